"""What `tracker.cv` leaves to cv2, and how it says so."""

import threading

import cv2
import numpy as np
import pytest

import tracker.cv
from tests.cv.test_cv_calls import ALLOWED, FIRST, MASK, POINTS, QUERY, SECOND, STOP, TRAIN
from tests.support import scenes
from tests.support.dropin import agree, assert_same, both, in_order, places
from tracker import CudaError, _opencv
from tracker._runtime import gpus
from tracker._runtime.probe import Problem
from tracker.cv import CallCount, call_counts

COLOUR = scenes.colour_photo()


def flow(cv, *given, **settings):
    """Positions and status: cv2 leaves the errors of lost points unset."""
    return cv.calcOpticalFlowPyrLK(
        *given, *(FIRST, SECOND, POINTS, None)[len(given) :], **settings
    )[:2]


def in_place(cv):
    points = POINTS.copy()
    return flow(cv, FIRST, SECOND, points, points), points


def with_a_collection(cv):
    matcher = cv.BFMatcher(cv.NORM_HAMMING)
    matcher.add([TRAIN[:40], TRAIN[40:]])
    return matcher.match(QUERY), matcher.knnMatch(QUERY, 2), matcher.knnMatch(QUERY, k=2)


UNCOVERED = [
    lambda cv: cv.goodFeaturesToTrack(np.float32(FIRST), 30, 0.01, 10),
    lambda cv: cv.goodFeaturesToTrack(FIRST, 30, 0.01, 10, blockSize=1),
    lambda cv: cv.goodFeaturesToTrack(FIRST, 30, 0.01, 10, blockSize=33),
    lambda cv: cv.goodFeaturesToTrack(FIRST, 30, 0.01, 10, None, blockSize=3, gradientSize=5),
    lambda cv: cv.goodFeaturesToTrack(FIRST, 30, 0.01, 10, useHarrisDetector=True, k=-0.1),
    lambda cv: cv.goodFeaturesToTrack(FIRST, 30, 2, 10),
    lambda cv: cv.goodFeaturesToTrack(None, 30, 0.01, 10),
    lambda cv: cv.goodFeaturesToTrack(cv.UMat(FIRST), 30, 0.01, 10).get(),
    lambda cv: cv.goodFeaturesToTrack(np.tile(FIRST[:9], 90), 30, 0.01, 10),  # too wide
    lambda cv: cv.cornerHarris(FIRST, 2, 5, 0.04),
    lambda cv: cv.cornerHarris(np.float32(FIRST) / 255, 2, 3, 0.04),
    lambda cv: cv.cornerHarris(np.float32(FIRST) + 256, 2, 3, 0.04),
    lambda cv: cv.cornerMinEigenVal(FIRST, 3, borderType=cv.BORDER_REPLICATE),
    lambda cv: cv.cornerMinEigenVal(FIRST, 3, np.zeros((151, 300), np.float32)[:, :203]).copy(),
    lambda cv: cv.cornerSubPix(FIRST, POINTS.copy(), (5, 3), (-1, -1), STOP),
    lambda cv: cv.cornerSubPix(FIRST, POINTS.copy(), (5, 5), (0, 0), STOP),
    lambda cv: cv.cornerSubPix(FIRST, POINTS.copy(), (40, 40), (-1, -1), STOP),
    lambda cv: cv.cornerSubPix(np.float32(FIRST), POINTS.copy(), (5, 5), (-1, -1), STOP),
    lambda cv: flow(cv, COLOUR, COLOUR[::-1], winSize=(81, 81)),
    lambda cv: flow(cv, COLOUR[..., :2], COLOUR[::-1, :, :2]),
    lambda cv: flow(cv, winSize=(121, 121)),
    lambda cv: flow(cv, criteria=(3, 0, 0.01)),
    lambda cv: flow(cv, minEigThreshold=-1),
    lambda cv: flow(cv, flags=1),
    lambda cv: flow(cv, FIRST, SECOND, POINTS[:0]),
    lambda cv: flow(cv, FIRST, SECOND, POINTS, None, np.zeros(30, np.uint8)),
    in_place,
    lambda cv: cv.FastFeatureDetector_create(10, True, 0).detect(FIRST),
    lambda cv: cv.FastFeatureDetector_create().detect([FIRST, SECOND]),
    lambda cv: cv.ORB_create(WTA_K=3).detectAndCompute(FIRST, None),
    lambda cv: cv.ORB_create(firstLevel=1).detect(FIRST),
    lambda cv: cv.ORB_create(0).detect(FIRST),
    lambda cv: cv.ORB_create().detectAndCompute(FIRST, None, useProvidedKeypoints=True),
    lambda cv: cv.ORB_create().compute(FIRST, ()),
    lambda cv: cv.ORB_create().compute(FIRST, None),
    lambda cv: cv.ORB_create().compute([FIRST], [[cv.KeyPoint(70, 70, 7)]]),
    lambda cv: cv.ORB_create(edgeThreshold=0).compute(FIRST, [cv.KeyPoint(50, -0.6, 7)]),
    lambda cv: type(cv.BFMatcher(6))(cv.NORM_L1).match(QUERY, TRAIN),
    lambda cv: cv.BFMatcher().match(QUERY, TRAIN),  # L2, though these are bytes
    lambda cv: cv.BFMatcher(cv.NORM_HAMMING2).knnMatch(QUERY, TRAIN, 2),
    lambda cv: cv.BFMatcher(cv.NORM_HAMMING).match(None, TRAIN),
    lambda cv: cv.BFMatcher(cv.NORM_HAMMING).knnMatch(QUERY, TRAIN[:0], 2),
    lambda cv: cv.BFMatcher(cv.NORM_HAMMING).knnMatch(QUERY[:2], np.tile(TRAIN, (4, 1)), 300),
    with_a_collection,
]

WRONG = [
    lambda cv: cv.goodFeaturesToTrack(COLOUR, 30, 0.01, 10),
    lambda cv: cv.goodFeaturesToTrack(FIRST / 255, 30, 0.01, 10),
    lambda cv: cv.goodFeaturesToTrack(FIRST, 30.0, 0.01, 10),
    lambda cv: cv.goodFeaturesToTrack(FIRST, True, 0.01, 10),
    lambda cv: cv.goodFeaturesToTrack(FIRST, -1, 0.01, 10),
    lambda cv: cv.goodFeaturesToTrack(FIRST, 30, 0, 10),
    lambda cv: cv.goodFeaturesToTrack(FIRST, 30, 0.01, np.nan),
    lambda cv: cv.goodFeaturesToTrack(FIRST, 30, 0.01, "10"),
    lambda cv: cv.goodFeaturesToTrack(FIRST, 30, 0.01, 10, mask=MASK[1:]),
    lambda cv: cv.goodFeaturesToTrack(FIRST, 30, 0.01, 10, mask=np.float32(MASK)),
    lambda cv: cv.goodFeaturesToTrack(FIRST, 30, 0.01, 10, MASK),  # read-only, as `corners`
    lambda cv: cv.goodFeaturesToTrack(FIRST, 30, 0.01, 10, gradientSize=3),
    lambda cv: cv.goodFeaturesToTrack(FIRST, 30, 0.01, 10, backend="cpu"),
    lambda cv: cv.goodFeaturesToTrack(FIRST, 30),
    lambda cv: cv.cornerHarris(COLOUR, 2, 3, 0.04),
    lambda cv: cv.cornerSubPix(FIRST, POINTS, (5, 5), (-1, -1), STOP),  # read-only
    lambda cv: cv.cornerSubPix(FIRST, POINTS[:0].copy(), (5, 5), (-1, -1), STOP),
    lambda cv: cv.cornerSubPix(FIRST, None, (5, 5), (-1, -1), STOP),
    lambda cv: cv.cornerSubPix(COLOUR, POINTS.copy(), (5, 5), (-1, -1), STOP),
    lambda cv: cv.cornerSubPix(FIRST, POINTS + 100, (5, 5), (-1, -1), STOP),
    lambda cv: cv.cornerSubPix(FIRST[:9], POINTS * 0, (5, 5), (-1, -1), STOP),
    lambda cv: flow(cv, FIRST, SECOND[1:]),
    lambda cv: flow(cv, FIRST, COLOUR),
    lambda cv: flow(cv, FIRST, SECOND, None),
    lambda cv: flow(cv, FIRST, SECOND, np.float64(POINTS)),
    lambda cv: flow(cv, FIRST, SECOND, POINTS.tolist()),
    lambda cv: flow(cv, FIRST, SECOND, POINTS[::2]),
    lambda cv: flow(cv, FIRST, SECOND, POINTS, POINTS[:9].copy(), flags=4),
    lambda cv: flow(cv, flags=4),
    lambda cv: flow(cv, winSize=21),
    lambda cv: flow(cv, winSize=(2, 2)),
    lambda cv: flow(cv, maxLevel=-1),
    lambda cv: flow(cv, criteria=(3, 10.0, 0.1)),
    lambda cv: cv.ORB_create().detect(FIRST[:1, :1]),
    lambda cv: cv.ORB_create().detect(np.float32(FIRST)),
    lambda cv: cv.ORB_create().detect(FIRST, MASK > 0),
    lambda cv: cv.ORB_create().detectAndCompute(FIRST),
    lambda cv: cv.ORB_create().compute(FIRST, [(70, 70)]),
    lambda cv: cv.ORB_create().compute(FIRST, [cv.KeyPoint(70, 70, 7, octave=-1)]),
    lambda cv: cv.BFMatcher(6).match(QUERY, None),
    lambda cv: cv.BFMatcher(6).match(QUERY, TRAIN[:, :16]),
    lambda cv: cv.BFMatcher(6).match(np.float32(QUERY), np.float32(TRAIN)),
    lambda cv: cv.BFMatcher(6).match(QUERY, TRAIN, ALLOWED.T),
    lambda cv: cv.BFMatcher(6).match(QUERY, np.zeros((1 << 18, 32), np.uint8)),
    lambda cv: cv.BFMatcher(6).knnMatch(QUERY, TRAIN, 0),
    lambda cv: cv.BFMatcher(6, True).knnMatch(QUERY, TRAIN, 2),
]


@pytest.mark.parametrize("call", UNCOVERED)
def test_an_uncovered_setting_is_cv2s(gpu, call):
    agree(call, "cv2")


@pytest.mark.parametrize("call", WRONG)
def test_a_wrong_call_raises_cv2s_error(gpu, call):
    def message(cv):
        with pytest.raises(cv.error) as caught:
            call(cv)
        assert caught.value.__context__ is None
        return str(caught.value)

    agree(message, "cv2")


@pytest.mark.parametrize("backend", ["auto", "cpu", "cuda"])
def test_flow_in_an_empty_image_raises_without_reaching_cv2(gpu, monkeypatch, backend):
    """Which, before 5.1, would never return."""
    monkeypatch.setenv("TRACKER_BACKEND", backend)
    nothing = np.empty((0, 0), np.uint8)
    agree(lambda cv: flow(cv, nothing, nothing, POINTS[:0]), "cv2")  # no points are no error
    monkeypatch.setattr(_opencv, "calcOpticalFlowPyrLK", lambda *_, **__: pytest.fail("reached"))
    shapes = (0,), (0, 0), (0, 9), (9, 0), (0, 0, 3)
    for empty in None, cv2.UMat(), *(np.empty(shape, np.uint8) for shape in shapes):
        with pytest.raises(cv2.error, match="prevImg is empty") as caught:
            flow(tracker.cv, empty, empty)
        assert caught.value.code == cv2.Error.StsAssert
        with tracker.cv.install(), pytest.raises(cv2.error, match="nextImg is empty"):
            cv2.calcOpticalFlowPyrLK(cv2.UMat(FIRST), nextImg=empty, prevPts=POINTS, nextPts=None)
    with pytest.raises(cv2.error, match="nextImg is empty"):
        flow(tracker.cv, FIRST, gpu.to_device(nothing))


def test_cupy_arrays_are_copied_for_cv2_and_back(gpu):
    def run(cv, put):
        corners = cv.goodFeaturesToTrack(put(FIRST), 30, 0.01, 10, blockSize=33)
        assert cv.cornerSubPix(FIRST, corners, (5, 3), (-1, -1), criteria=STOP) is corners
        return corners, *cv.calcOpticalFlowPyrLK(
            put(COLOUR), COLOUR, corners, nextPts=None, flags=1
        )

    places()
    ours = run(tracker.cv, gpu.to_device)
    assert places() == {"cv2"}
    assert_same(tuple(map(gpu.to_host, ours)), run(cv2, np.copy))


def test_counts_name_the_function_the_place_and_the_reason(gpu):
    places()
    for _ in range(2):
        tracker.cv.cornerHarris(FIRST, 2, 5, 0.04)
    tracker.cv.cornerHarris(FIRST, 2, 3, 0.04)
    tracker.cv.BFMatcher().match(QUERY, TRAIN)
    expected = [
        CallCount("BFMatcher.match", "cv2", "the norm is not NORM_HAMMING", 1),
        CallCount("cornerHarris", "cuda", "", 1),
        CallCount("cornerHarris", "cv2", "ksize is not 3", 2),
    ]
    assert call_counts() == call_counts(reset=True) == expected
    assert call_counts() == []


def test_counts_stay_few_when_the_reasons_vary(gpu):
    places()
    for step in range(1000):
        tracker.cv.goodFeaturesToTrack(FIRST[:9, :9], 1, 2 + step, 1)
    rows = call_counts(reset=True)
    assert len(rows) < 300 and sum(row.calls for row in rows) == 1000


def test_only_auto_leaves_small_calls_to_cv2(gpu, monkeypatch):
    small = FIRST[:40, :40]
    calls = [
        lambda cv: cv.goodFeaturesToTrack(small, 9, 0.01, 5),
        lambda cv: cv.cornerMinEigenVal(small, 3),
        lambda cv: cv.cornerSubPix(FIRST, POINTS[:2].copy(), (5, 5), (-1, -1), STOP),
        lambda cv: flow(cv, small, small, np.float32([[20, 20]])),
        lambda cv: cv.calcOpticalFlowFarneback(small, small, None, 0.5, 3, 15, 3, 5, 1.2, 0),
        lambda cv: cv.DISOpticalFlow_create().calc(FIRST, SECOND, None),
        lambda cv: cv.FastFeatureDetector_create().detect(small),
        lambda cv: cv.ORB_create().detect(small),
        lambda cv: cv.BFMatcher(6).match(QUERY[:9], TRAIN[:9]),
    ]
    for call in calls:
        both(call, "cuda")
    monkeypatch.setenv("TRACKER_BACKEND", "auto")
    for call in calls:
        agree(call, "cv2")
    tracker.cv.cornerMinEigenVal(gpu.to_device(small), 3)
    tracker.cv.cornerMinEigenVal(scenes.photo(), 3)
    assert places() == {"cuda"}


def test_a_small_call_starts_no_cuda(monkeypatch):
    monkeypatch.setattr(gpus, "_state", None)
    monkeypatch.setenv("TRACKER_BACKEND", "auto")
    agree(lambda cv: cv.cornerMinEigenVal(FIRST[:40, :40], 3), "cv2")
    assert gpus._state is None


def test_without_a_gpu_auto_is_cv2_and_cuda_is_an_error(monkeypatch):
    monkeypatch.setattr(gpus, "_state", Problem("there is no GPU", has_gpu=False))
    places()
    for name, reason in [("auto", "there is no GPU"), ("cpu", "TRACKER_BACKEND is cpu")]:
        monkeypatch.setenv("TRACKER_BACKEND", name)
        assert_same(tracker.cv.goodFeaturesToTrack(FIRST, 30, 0.01, 10), POINTS)
        assert call_counts(reset=True) == [("goodFeaturesToTrack", "cv2", reason, 1)]
    for name, error in [("cuda", CudaError), ("gpu", ValueError)]:
        monkeypatch.setenv("TRACKER_BACKEND", name)
        with pytest.raises(error, match=r"no GPU|TRACKER_BACKEND"):
            tracker.cv.goodFeaturesToTrack(FIRST, 30, 0.01, 10)


def test_a_forked_child_goes_on_with_cv2(gpu, monkeypatch):
    monkeypatch.setattr(gpu.gpus, "forked", True)
    monkeypatch.setattr(gpu.runtime, "forked", True)
    with pytest.raises(CudaError, match="spawn"):
        tracker.cv.cornerMinEigenVal(scenes.photo(), 3)
    monkeypatch.setenv("TRACKER_BACKEND", "auto")
    tracker.cv._routing._warn_of_fork.cache_clear()
    with pytest.warns(RuntimeWarning, match="spawn"):
        agree(lambda cv: cv.cornerMinEigenVal(scenes.photo(), 3), "cv2")


def test_threads_share_one_detector(gpu):
    tiles = [scenes.photo()[100 * row :, 150:250][:100] for row in range(4)]
    orb, results = tracker.cv.ORB_create(50, nlevels=2), {}
    places()

    def work(row):
        results[row] = [in_order(*orb.detectAndCompute(tiles[row], None)) for _ in range(3)]

    threads = [threading.Thread(target=work, args=[row]) for row in range(4)]
    [thread.start() for thread in threads]
    [thread.join() for thread in threads]
    assert call_counts() == [("ORB.detectAndCompute", "cuda", "", 12)]
    for row, tile in enumerate(tiles):
        expected = in_order(*cv2.ORB_create(50, nlevels=2).detectAndCompute(tile, None))
        assert_same(results[row], [expected] * 3)
