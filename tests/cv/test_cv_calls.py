"""The calls of `tracker.cv` that run on the GPU, against cv2's."""

import cv2
import numpy as np
import pytest

import tracker.cv
from tests.support import scenes
from tests.support.dropin import agree, assert_same, both, in_order, places

FIRST = scenes.frozen(scenes.photo()[20:171, 130:333].copy())
SECOND = scenes.frozen(scenes.warped(FIRST, 0.5, 1, (1.6, -0.7)))
BLANK = scenes.frozen(np.full_like(FIRST, 9))
MASK = scenes.frozen(scenes.checkerboard(FIRST.shape, 50))
POINTS = scenes.frozen(cv2.goodFeaturesToTrack(FIRST, 30, 0.01, 10))
STOP = (cv2.TERM_CRITERIA_COUNT | cv2.TERM_CRITERIA_EPS, 40, 0.001)
QUERY, TRAIN = (scenes.frozen(scenes.noise((rows, 32), rows) & 3) for rows in (70, 90))  # ties


@pytest.mark.parametrize(
    "call",
    [
        lambda cv: cv.goodFeaturesToTrack(FIRST, 100, 0.01, 10),
        lambda cv: cv.goodFeaturesToTrack(FIRST, 0, 0.001, 0),
        lambda cv: cv.goodFeaturesToTrack(FIRST, 0, 0.001, 2.4),
        lambda cv: cv.goodFeaturesToTrack(FIRST, 2**31 - 1, 0.01, 30),
        lambda cv: cv.goodFeaturesToTrack(FIRST, np.int64(1), np.float32(0.3), np.uint8(7)),
        lambda cv: cv.goodFeaturesToTrack(FIRST[..., None], 40, 0.01, 5, mask=MASK // 255),
        lambda cv: cv.goodFeaturesToTrack(FIRST.T[::-1], 40, 0.01, 5, None, MASK.T, 7, 1, 0.1),
        lambda cv: cv.goodFeaturesToTrack(FIRST, 40, 0.01, 5, MASK, blockSize=3, gradientSize=3),
        lambda cv: cv.goodFeaturesToTrack(FIRST, 40, 0.01, 5, MASK),  # taken for `corners`
        lambda cv: cv.goodFeaturesToTrack(FIRST, 40, 0.01, 5, np.array([]), k=-1),
        lambda cv: cv.goodFeaturesToTrack(cv.Mat(FIRST.copy()), 40, 0.01, 5),
        lambda cv: cv.goodFeaturesToTrack(np.ma.masked_less(FIRST, 99), 40, 0.01, 5),
        lambda cv: cv.goodFeaturesToTrack(BLANK, 40, 0.01, 5),
        lambda cv: cv.goodFeaturesToTrack(FIRST[:1], 40, 0.01, 5),
        lambda cv: cv.goodFeaturesToTrackWithQuality(FIRST, 40, 0.01, 5, MASK),
        lambda cv: cv.goodFeaturesToTrackWithQuality(BLANK, 40, 0.01, 5, None),
    ],
)
def test_good_features(gpu, call, monkeypatch):
    monkeypatch.setitem(globals(), "MASK", MASK.copy())  # cv2 takes no read-only `corners`
    agree(call, tolerance=1e-6)


def test_a_changing_number_of_corners_builds_few_plans(gpu):
    gpu.runtime.context().shed()
    built = gpu.spy.calls["build_graph"]
    for wanted in (33, 64, 41, 57):
        agree(lambda cv, wanted=wanted: cv.goodFeaturesToTrack(FIRST, wanted, 0.01, 5))
    assert gpu.spy.calls["build_graph"] == built + 1


def test_no_corner_is_dropped_at_the_limit(gpu, monkeypatch):
    monkeypatch.setattr(tracker.cv._corners, "MAX_CORNERS", 64)
    assert len(agree(lambda cv: cv.goodFeaturesToTrack(FIRST, 0, 0.001, 1), "cv2")) > 64


@pytest.mark.parametrize("image", [FIRST, np.float32(FIRST), FIRST[:, ::-2, None]])
@pytest.mark.parametrize(
    "call",
    [
        lambda cv, image: cv.cornerHarris(image, 2, 3, 0.04),
        lambda cv, image: cv.cornerMinEigenVal(image, blockSize=3, borderType=cv.BORDER_DEFAULT),
    ],
)
def test_corner_maps(gpu, call, image):
    ours, theirs = both(lambda cv: call(cv, image))
    assert_same(ours, theirs, 1e-5 * theirs.max())


@pytest.mark.parametrize("criteria", [STOP, (1, 0, 9), (2, 0, 0.1), (3, 500, -1)], ids=str)
@pytest.mark.parametrize("shape", [(-1, 1, 2), (-1, 2)], ids=str)
def test_subpixel_corners_are_refined_in_place(gpu, criteria, shape):
    def refine(cv):
        corners = POINTS.reshape(shape) + np.float32(0.3)
        assert cv.cornerSubPix(FIRST, corners, (5, 5), (-1, -1), criteria) is corners
        return corners

    assert np.median(np.abs(agree(refine, tolerance=0.01) - POINTS.reshape(shape) - 0.3)) > 0.1


def assert_same_flow(ours, theirs):
    assert_same(ours[:2], theirs[:2], 0.01)
    tracked = theirs[1] == 1  # elsewhere cv2 leaves its errors unset
    assert_same(ours[2] * tracked, np.where(tracked, theirs[2], 0), 0.05)


@pytest.mark.parametrize(
    ("points", "settings"),
    [
        (POINTS, {}),
        (POINTS[:, 0], {"winSize": (15, 15), "maxLevel": 2, "criteria": (3, 10, 0.03)}),
        (POINTS[None, :, 0], {"winSize": [50, 50], "criteria": [3, 10, 0]}),
        (POINTS[:1], {"winSize": np.array([9, 31]), "maxLevel": 100}),
        (np.asfortranarray(POINTS[:, 0]), {"criteria": (0, 0, 0)}),
        (POINTS, {"criteria": (1, 1000, 5), "minEigThreshold": 0.05}),
        (POINTS, {"criteria": (2, 1, 50)}),
    ],
)
def test_flow(gpu, points, settings):
    ours, theirs = both(lambda cv: cv.calcOpticalFlowPyrLK(FIRST, SECOND, points, None, **settings))
    assert_same_flow(ours, theirs)
    assert ours[1].any()


@pytest.mark.parametrize(
    ("channels", "settings"),
    [([0, 1, 2], {}), ([2, 1, 0, 1], {"winSize": (50, 31)}), ([0, 1, 2], {"flags": 8})],
)
def test_flow_in_colour(gpu, channels, settings):
    """Only the hues move here: the grey is flat."""
    red = np.uint8(FIRST // 2 + 64)
    first = np.dstack([red[::-1], np.uint8(255 - 0.51 * red - 0.194 * red[::-1]), red])
    second = np.dstack([scenes.warped(first[..., n], 0.5, 1, (1.6, -0.7)) for n in range(3)])
    points = np.float32([*POINTS[:, 0], [0, 0], [202, 150], [-500, 9]])
    frames = first[..., channels], second[..., channels]
    assert np.ptp(cv2.cvtColor(first, cv2.COLOR_BGR2GRAY)) <= 2
    ours, theirs = both(lambda cv: cv.calcOpticalFlowPyrLK(*frames, points, None, **settings))
    assert_same_flow(ours, theirs)
    assert np.median(np.abs(ours[0] - points)) > 0.5
    on_gpu = tracker.cv.calcOpticalFlowPyrLK(*map(gpu.to_device, frames), points, None, **settings)
    assert_same(tuple(map(gpu.to_host, on_gpu)), ours)


@pytest.mark.parametrize("flags", [0, 4, 8, 12])
def test_flow_keeps_cv2s_answers_for_points_that_are_outside_or_lost(gpu, flags):
    """Programs use positions without looking at the status."""
    image = FIRST.copy()
    image[:60, :60] = 0
    starts = np.float32([[-4, 90], [205, 90], [25, 25], [-500, 9], [1e9, 9], [99, 99], [120, 80]])
    guesses = starts + np.float32([[1, 0]] * 5 + [[900, 0], [0, 0]])
    moved = np.roll(image, 1, axis=0)
    ours, theirs = both(
        lambda cv: cv.calcOpticalFlowPyrLK(image, moved, starts, guesses.copy(), flags=flags)
    )
    assert_same_flow(ours, theirs)
    assert ours[1].ravel().tolist() == [1, 1, 0, 0, 0, not flags & 4, 1]
    if flags & cv2.OPTFLOW_LK_GET_MIN_EIGENVALS:
        np.testing.assert_allclose(ours[2], theirs[2], rtol=1e-4)


def test_flow_between_large_images(gpu, monkeypatch):
    monkeypatch.setattr(cv2, "getNumThreads", lambda: 8)  # so they are copied to pinned memory
    first = scenes.mosaic((1024, 1031))
    first[::9, ::9] = 0
    second, points = np.roll(first, 2, axis=1)[..., None], POINTS * 4
    assert_same_flow(*both(lambda cv: cv.calcOpticalFlowPyrLK(first, second, points, None)))


def test_flow_writes_into_the_arrays_that_fit(gpu):
    def track(cv):
        fitting = np.zeros_like(POINTS), np.zeros((30, 1), np.uint8), np.zeros((30, 1), np.float32)
        results = cv.calcOpticalFlowPyrLK(FIRST, SECOND, POINTS, *fitting)
        assert all(result is given for result, given in zip(results, fitting, strict=True))
        unfit = np.zeros((4, 1, 2), np.float32), np.zeros((30, 1)), np.array([])
        assert_same(cv.calcOpticalFlowPyrLK(FIRST, SECOND, POINTS, *unfit)[:2], results[:2])
        assert not any(array.any() for array in unfit)
        guesses = POINTS[:, 0] + 1
        assert cv.calcOpticalFlowPyrLK(FIRST, SECOND, POINTS, guesses, flags=4)[0] is guesses
        return results

    assert_same_flow(*both(track))


def test_other_calls_write_into_the_arrays_that_fit(gpu):
    def fill(cv):
        corners, response = np.zeros((9, 1, 2), np.float32), np.zeros(FIRST.shape, np.float32)
        assert cv.goodFeaturesToTrack(FIRST, 9, 0.01, 10, corners) is corners
        assert cv.cornerMinEigenVal(FIRST, 3, response) is response
        bits = np.zeros((1, 32), np.uint8)
        assert cv.ORB_create().compute(FIRST, [cv.KeyPoint(70, 70, 7)], bits)[1] is bits
        return corners, response, bits

    agree(fill, tolerance=1e-6)


@pytest.mark.parametrize(
    "call",
    [
        lambda cv: cv.FastFeatureDetector_create().detect(FIRST),
        lambda cv: cv.FastFeatureDetector_create(0).detect(FIRST, mask=MASK // 255),
        lambda cv: cv.FastFeatureDetector.create(25, False).detect(scenes.colour_photo(), None),
        lambda cv: cv.FastFeatureDetector_create().detect(np.dstack([FIRST, SECOND] * 2)),
        lambda cv: cv.FastFeatureDetector_create().detect(BLANK),
    ],
)
def test_fast(gpu, call):
    agree(call)


@pytest.mark.parametrize(
    ("image", "mask", "settings"),
    [
        (scenes.colour_photo(), None, {}),
        (FIRST, MASK, {"nfeatures": 7}),  # the levels' rounded shares add up to more
        (FIRST, None, {"nfeatures": 40, "scoreType": cv2.ORB_FAST_SCORE}),
        (FIRST, None, {"nlevels": 1, "edgeThreshold": 30, "patchSize": 20, "fastThreshold": 0}),
        (BLANK, None, {}),
    ],
)
def test_orb(gpu, image, mask, settings):
    ours, theirs = both(lambda cv: cv.ORB_create(**settings).detectAndCompute(image, mask))
    assert_same(in_order(*ours), in_order(*theirs))
    assert_same(tracker.cv.ORB.create(**settings).detect(image, mask), ours[0])


@pytest.mark.parametrize("score", [cv2.ORB_HARRIS_SCORE, cv2.ORB_FAST_SCORE])
def test_orb_keeps_every_tie(gpu, score):
    dots = scenes.dots((151, 203), 4)
    ours, theirs = both(
        lambda cv: cv.ORB_create(20, nlevels=2, scoreType=score).detectAndCompute(dots, None)
    )
    assert_same(in_order(*ours), in_order(*theirs))
    assert len(ours[0]) > 600


def test_orb_compute_drops_regroups_and_copies(gpu):
    given = [*cv2.FastFeatureDetector_create(40).detect(FIRST), *cv2.ORB_create().detect(FIRST)]
    given = [cv2.KeyPoint(80.4, 70.6, 3, 400, 6, 2, 77), cv2.KeyPoint(np.nan, 50, 1), *given[::-1]]
    kept, _ = agree(lambda cv: cv.ORB_create().compute(scenes.colour_photo(), given))
    assert 100 < len(kept) < len(given) and not set(map(id, kept)) & set(map(id, given))
    agree(lambda cv: cv.ORB_create().compute(FIRST, np.array(given[:9])))
    assert agree(lambda cv: cv.ORB_create().compute(FIRST, (cv.KeyPoint(3, 3, 7),))) == ((), None)


def test_setters_take_effect(gpu):
    def detect(cv):
        fast, orb = cv.FastFeatureDetector_create(), cv.ORB_create()
        fast.setThreshold(60)
        orb.setMaxFeatures(30)
        orb.setNLevels(2)
        return fast.detect(FIRST), in_order(orb.detect(FIRST))

    agree(detect)


ALLOWED = scenes.frozen(np.tril(np.ones((70, 90), np.uint8), -1))  # rows of none, one and more


@pytest.mark.parametrize(
    "call",
    [
        lambda cv: cv.BFMatcher(cv.NORM_HAMMING).match(QUERY, TRAIN),
        lambda cv: cv.BFMatcher(cv.NORM_HAMMING).match(QUERY, TRAIN, ALLOWED),
        lambda cv: cv.BFMatcher(cv.NORM_HAMMING, crossCheck=True).match(QUERY, TRAIN),
        lambda cv: cv.BFMatcher.create(cv.NORM_HAMMING, 1).knnMatch(QUERY, TRAIN, 1),
        lambda cv: cv.BFMatcher_create(normType=6).knnMatch(QUERY, trainDescriptors=TRAIN, k=2),
        lambda cv: type(cv.BFMatcher())(6, True).match(QUERY, TRAIN),
        lambda cv: cv.BFMatcher(6).knnMatch(QUERY, TRAIN[:1], k=2),
        lambda cv: cv.BFMatcher(6).knnMatch(QUERY[::2], TRAIN, 1000),
        lambda cv: cv.BFMatcher(6).knnMatch(QUERY, TRAIN, 3, ALLOWED),
        lambda cv: cv.BFMatcher(6).knnMatch(QUERY, TRAIN, 3, ALLOWED, True),
        lambda cv: cv.BFMatcher(6).knnMatch(QUERY, TRAIN, 2, ALLOWED * 0),
        lambda cv: cv.BFMatcher(6).knnMatch(QUERY, TRAIN, 2, ALLOWED * 0, compactResult=True),
        lambda cv: cv.DescriptorMatcher_create("BruteForce-Hamming").match(QUERY, TRAIN, None),
        lambda cv: cv.DescriptorMatcher.create(5).knnMatch(QUERY, TRAIN, 2),
    ],
)
def test_matching(gpu, call):
    agree(call)


def test_cupy_arrays_give_cupy_arrays(gpu):
    def run(cv, put):
        first, second = put(FIRST), put(SECOND)
        corners = cv.goodFeaturesToTrack(first, 30, 0.01, 10, mask=MASK)
        assert cv.cornerSubPix(first, corners, (5, 5), (-1, -1), STOP) is corners
        guesses = put(POINTS + 1)
        flow = cv.calcOpticalFlowPyrLK(first, second, put(POINTS), guesses, flags=4)
        assert flow[0] is guesses
        keypoints, bits = cv.ORB_create().compute(
            first, cv.FastFeatureDetector_create().detect(first)
        )
        maps = cv.cornerMinEigenVal(first, 3), cv.cornerMinEigenVal(put(np.float32(BLANK)), 3)
        objects = keypoints, cv.BFMatcher(cv.NORM_HAMMING).knnMatch(bits, TRAIN, 2)
        return (corners, *flow, bits, *maps), objects

    places()
    arrays, objects = run(tracker.cv, gpu.to_device)
    assert places() == {"cuda"}
    expected = run(cv2, np.copy)
    assert_same((tuple(map(gpu.to_host, arrays)), objects), expected, 0.02)


def test_flow_on_cupy_arrays_does_not_wait(gpu):
    first, second, points = map(gpu.to_device, (FIRST, SECOND, POINTS))
    waits = gpu.spy.waits
    there, _, _ = tracker.cv.calcOpticalFlowPyrLK(first, second, points, None)
    back, _, _ = tracker.cv.calcOpticalFlowPyrLK(second, first, there, None)
    assert gpu.spy.waits == waits
    assert np.median(np.abs(gpu.to_host(back) - POINTS)) < 0.05


def test_results_are_the_callers_own(gpu):
    results = tracker.cv.calcOpticalFlowPyrLK(FIRST, SECOND, POINTS, None)
    before = [array.copy() for array in results]
    for array in tracker.cv.calcOpticalFlowPyrLK(SECOND, FIRST, POINTS, None):
        array[...] = 7
    assert_same(list(results), before)
