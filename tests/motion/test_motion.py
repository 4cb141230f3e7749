import functools
import pickle

import cv2
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.flow.test_flow import POINT_FORMS
from tests.support import motions, scenes
from tests.support.motions import MIN_PAIRS, MODELS
from tracker import FeatureTracker, Motion, detect_corners, estimate_motion, track_points

fit = functools.partial(estimate_motion, max_iterations=512)  # the emulator runs every iteration
each_model = pytest.mark.parametrize("model", MODELS)


def assert_same(first, second):
    assert first.ok and second.ok
    assert first.matrix.tobytes() == second.matrix.tobytes()
    np.testing.assert_array_equal(first.inliers, second.inliers)


def assert_no_fit(motion, rows):
    assert motion.ok is False and not motion
    assert motion.inliers.shape == (rows,) and not motion.inliers.any()
    assert motion.matrix.shape == (3, 3) and np.isnan(motion.matrix).all()


@each_model
def test_the_matrix_has_its_form_and_the_inliers_follow_from_it(rig, model):
    scene = motions.scene(model, noise=1.2)
    motion = fit(scene.source, scene.target, model)
    matrix = motion.matrix
    assert motion.ok is True and (matrix.dtype, motion.inliers.dtype) == (np.float64, bool)
    distances = motions.distances(model, matrix, scene.source, scene.target)
    clear = np.abs(distances - 3) > 1e-3
    np.testing.assert_array_equal(motion.inliers[clear], distances[clear] <= 3)
    if model == "fundamental":
        assert np.linalg.matrix_rank(matrix) == 2 and np.linalg.norm(matrix) == pytest.approx(1)
        assert matrix.max() == np.abs(matrix).max()
    else:
        assert matrix[2, 2] == 1 and matrix[2, :2].any() == (model == "homography")
    if model == "similarity":
        assert (matrix[0, 0], matrix[0, 1]) == (matrix[1, 1], -matrix[1, 0])


@each_model
def test_as_accurate_as_opencv(rig, model):
    errors = []
    for scene in (motions.scene(model, noise=1, seed=seed) for seed in range(8)):
        ours = fit(scene.source, scene.target, model).matrix
        theirs = motions.opencv_fit(model, scene.source, scene.target)
        errors.append((scene.error(ours), scene.error(theirs)))
    ours, theirs = np.mean(errors, axis=0)
    assert ours <= 1.05 * theirs and ours < 0.4


@pytest.mark.parametrize(
    ("model", "share"), list(zip(MODELS, (0.04, 0.12, 0.15, 0.4), strict=True))
)
def test_the_defaults_find_a_small_share_of_inliers(rig, model, share):
    scene = motions.scene(model, 500, share)
    motion = estimate_motion(scene.source, scene.target, model)
    assert scene.error(motion.matrix) < 0.5 and motion.inliers[scene.good].mean() > 0.95


@pytest.mark.parametrize("name", ["astronaut", "camera"])
def test_unfiltered_orb_matches(rig, name):
    image = scenes.photo(name)
    corners = np.float32([[0, 0], [511, 0], [511, 511], [0, 511]])
    moved = np.float32([[120, 20], [480, 130], [430, 470], [10, 380]])
    warped = cv2.warpPerspective(image, cv2.getPerspectiveTransform(corners, moved), (512, 512))
    (first, query), (second, train) = (
        cv2.ORB_create().detectAndCompute(view, None) for view in (image, warped)
    )
    matches = cv2.BFMatcher(cv2.NORM_HAMMING).match(query, train)
    pairs = np.float32([(first[m.queryIdx].pt, second[m.trainIdx].pt) for m in matches])

    def error(matrix):
        return np.linalg.norm(motions.mapped(matrix, corners) - moved, axis=1).mean()

    shuffles = (np.random.default_rng(i).permutation(pairs).swapaxes(0, 1) for i in range(15))
    theirs = np.median([error(motions.opencv_fit("homography", *sides)) for sides in shuffles])
    assert error(estimate_motion(pairs[:, 0], pairs[:, 1]).matrix) <= max(
        1.1 * theirs, theirs + 0.3
    )


@each_model
@pytest.mark.parametrize(
    ("size", "offset", "noise"),
    [(16384, 0, 0.01), (200, 16000, 0.02), (1, -0.5, 1e-6), (1e-3, 0, 1e-8)],
)
def test_any_unit_and_origin(rig, model, size, offset, noise):
    scene = motions.scene(model, 150, 0.8, noise, size, offset)
    motion = fit(scene.source, scene.target, model, threshold=5 * noise)
    assert scene.error(motion.matrix) < noise / 2
    assert (motion.inliers == scene.good).mean() > 0.98


@settings(max_examples=20)
@given(st.sampled_from(MODELS), st.integers(30, 1300), st.integers(0, 2**63 - 1))
def test_any_number_of_rows_and_any_seed(rig, model, rows, seed):
    scene = motions.scene(model, rows, 0.8, 0.01, seed=rows)
    motion = fit(scene.source, scene.target, model, threshold=0.1, seed=seed)
    assert scene.error(motion.matrix) < 0.02 and motion.inliers[scene.good].all()


def test_many_rows_whose_inliers_come_last_and_alternate(rig):
    scene = motions.scene("affine", 131_072, share=1)
    scene.target[:40_000] = scene.target[:40_000][::-1]
    scene.target[::2] = scene.target[::2][::-1]
    motion = fit(scene.source, scene.target, "affine")
    assert scene.error(motion.matrix) < 0.02 and motion.inliers[40_001::2].all()


@pytest.mark.parametrize("model", MODELS[:3])
@pytest.mark.parametrize("apart", [8, 50])
def test_the_larger_of_two_motions_wins_unblended(rig, model, apart):
    scene = motions.scene(model, 300, share=1, noise=0.3)
    scene.target[:135, 0] += apart
    motion = fit(scene.source, scene.target, model)
    np.testing.assert_array_equal(motion.inliers, np.arange(300) >= 135)
    assert scene.error(motion.matrix) < 0.15


@each_model
def test_the_fewest_pairs_fit_exactly_and_fewer_do_not(rig, model):
    source, target = motions.scene(model, MIN_PAIRS[model], 1, 0)[1:3]
    motion = fit(source, target, model)
    assert motion.inliers.all()
    assert motions.distances(model, motion.matrix, source, target).max() < 0.01
    for rows in (0, 1, MIN_PAIRS[model] - 1):
        assert_no_fit(fit(source[:rows], target[:rows], model), rows)


def test_sides_in_different_units_a_mirror_and_a_fold(rig):
    page = np.float32([[30, 50], [600, 10], [640, 400], [5, 470]])
    square = np.float32([[0, 0], [1, 0], [1, 1], [0, 1]])
    for source, target in [
        (page, square),
        (square, page),
        (page, page[::-1]),
        (page, page[[1, 0, 2, 3]]),
    ]:
        expected = cv2.getPerspectiveTransform(source, target.copy())
        np.testing.assert_allclose(fit(source, target).matrix, expected, rtol=1e-4, atol=1e-4)


@each_model
@pytest.mark.parametrize("jitter", [0, 0.3])
@pytest.mark.parametrize("flat_sides", ["source", "target", "both"])
def test_points_on_a_point_or_a_line(rig, model, jitter, flat_sides):
    random = np.random.default_rng(0)
    spread = random.uniform(0, 640, (60, 2))
    line = random.uniform(0, 640, (60, 1)) * [1, 0.37] + [3, 11]
    for flat in (np.full((60, 2), 77.7), line):
        source = spread if flat_sides == "target" else flat + random.normal(0, jitter, flat.shape)
        target = spread if flat_sides == "source" else flat + random.normal(0, jitter, flat.shape)
        motion = fit(source, target + 5, model)
        if model == "similarity" and flat is line and flat_sides == "both":
            np.testing.assert_allclose(motions.mapped(motion.matrix, line), line + 5, atol=0.3)
        else:
            assert_no_fit(motion, 60)


@pytest.mark.parametrize("model", MODELS[1:3])
def test_outliers_do_not_stand_in_for_points_off_a_line(rig, model):
    random = np.random.default_rng(0)
    source = random.uniform(0, 640, (60, 1)) * [1, 0.37]
    source[:10] = random.uniform(0, 640, (10, 2))
    target = source + random.normal(5, 0.2, source.shape)
    target[5:10] = random.uniform(0, 640, (5, 2))
    assert fit(source, target, model).inliers.sum() == 55
    assert_no_fit(fit(source[5:], target[5:], model), 55)


@each_model
@pytest.mark.parametrize("threshold", [1e-300, 1e6])
def test_extreme_thresholds(rig, model, threshold):
    scene = motions.scene(model, 40, share=1)
    motion = fit(scene.source, scene.target, model, threshold=threshold)
    assert motion.inliers.sum() == (40 if threshold > 1 else 0)
    assert not motion.ok or scene.error(motion.matrix) < 0.5


@each_model
@pytest.mark.parametrize("jitter", [0, 0.4])
def test_many_matches_to_one_point_do_not_hide_the_motion(rig, model, jitter):
    scene = motions.scene(model, 200, share=1, noise=0.2)
    scene.target[:110] = np.random.default_rng(1).normal(300, jitter, (110, 2))
    motion = fit(scene.source, scene.target, model, max_iterations=2048)
    assert scene.error(motion.matrix) < 0.5 and motion.inliers[110:].all()


@each_model
@pytest.mark.parametrize("rows", [15, 300])
def test_unrelated_points(rig, model, rows):
    assert_no_fit(fit(*np.random.default_rng(0).uniform(0, 640, (2, rows, 2)), model), rows)


@pytest.mark.parametrize("noise", [0, 0.3])
@pytest.mark.parametrize("still", [False, True])
def test_a_planar_or_still_scene_gets_one_of_its_fundamental_matrices(rig, still, noise):
    source, target = motions.scene("homography", 100, 1, noise)[1:3]
    if still:
        target = source + np.random.default_rng(1).normal(0, noise, source.shape)
    motion = fit(source, target, "fundamental")
    assert motion.inliers.all() and np.linalg.matrix_rank(motion.matrix) == 2
    assert motions.distances("fundamental", motion.matrix, source, target).max() <= 3


@each_model
def test_unusable_rows_change_nothing(rig, model):
    scene = motions.scene(model, 80)
    pairs = np.float64(np.hstack([scene.source, scene.target]))
    places = np.arange(0, 72, 3)
    spoilt = np.insert(pairs, places, pairs[places], axis=0)
    bad = places + np.arange(24)
    spoilt[bad, np.arange(24) % 4] = np.repeat([np.nan, np.inf, -np.inf, 1e9, -1e9, 1e300], 4)
    motion = fit(spoilt[:, :2], spoilt[:, 2:], model)
    clean = fit(scene.source, scene.target, model)
    assert clean.ok and motion.matrix.tobytes() == clean.matrix.tobytes()
    np.testing.assert_array_equal(motion.inliers, np.insert(clean.inliers, places, False))
    assert_no_fit(fit(pairs[:, :2] * np.nan, pairs[:, 2:], model), 80)


@each_model
def test_wild_outliers_do_not_blur_the_fit(rig, model):
    scene = motions.scene(model, share=1, noise=0.1)
    scene.source[:10] *= 1e4
    scene.target[10:20] *= -1e4
    assert scene.error(fit(scene.source, scene.target, model).matrix) < 0.1


@each_model
def test_a_seed_repeats(rig, model):
    scene = motions.scene(model, 1500, noise=1)
    runs = [fit(scene.source, scene.target, model, seed=seed) for seed in (5, 6, 5)]
    assert_same(runs[0], runs[2])
    assert runs[0].matrix.tobytes() != runs[1].matrix.tobytes()


@pytest.mark.parametrize("on_device", [False, True])
@pytest.mark.parametrize("form", POINT_FORMS)
def test_point_forms(rig, form, on_device):
    source = np.float32(np.random.default_rng(0).integers(0, 100, (12, 2)))
    target = source * 2 + 7
    given = POINT_FORMS[form](source, rig.to_device if on_device else np.asarray)
    assert_same(fit(given, target, "affine"), fit(source, target, "affine"))
    assert_same(fit(target, given, "affine"), fit(target, source, "affine"))


def test_corners_and_their_flow(rig):
    first, second = scenes.pan(2, step=(9, 0))
    corners = detect_corners(first, 500)
    flow = track_points(first, second, corners)
    motion = fit(corners, flow, "similarity")
    np.testing.assert_allclose(motion.matrix, [[1, 0, -9], [0, 1, 0], [0, 0, 1]], atol=0.1)
    assert not flow.found.all() and not motion.inliers[~flow.found].any() and len(flow) < 500
    for source in (corners.to_host(), corners.points, corners.gpu.points):
        for target in (flow, flow.to_host()):
            assert_same(fit(source, target, "similarity"), motion)
    assert_same(fit(flow, corners.gpu.points, "affine"), fit(flow, corners, "affine"))


def test_new_tracks_are_left_out(rig):
    frames, klt = scenes.pan(2, step=(2, 1)), FeatureTracker(60)
    tracks = klt.update(frames[0])
    assert_no_fit(fit(tracks), 60)
    klt.drop(tracks.ids[:40])  # the new ones will outnumber the rest, and be within the threshold
    tracks = klt.update(frames[1])
    motion = fit(tracks, "similarity")
    np.testing.assert_allclose(motion.matrix, [[1, 0, -2], [0, 1, -1], [0, 0, 1]], atol=0.25)
    np.testing.assert_array_equal(motion.inliers, tracks.ages > 0)
    assert_same(fit(tracks.to_host(), model="similarity"), motion)
    assert fit(tracks, backend="cpu").inliers.sum() == motion.inliers.sum()


@pytest.mark.parametrize("capacity", [200, 518_400])
def test_matches(rig, capacity):
    scene = motions.scene("affine")
    matches = motions.matches(scene.source, scene.target, capacity)
    expected = fit(scene.source, scene.target, "affine")
    assert_same(fit(matches, "affine"), expected)
    assert_same(fit(matches.to_host(), model="affine"), expected)
    assert fit(matches).gpu.inliers.shape == (capacity,)
    with pytest.raises(ValueError, match="Matches of bare descriptors"):
        fit(motions.matches(scene.source, None, 200))


def test_a_motion_is_like_other_results(rig):
    scene = motions.scene("affine", 50, 0.8, 0.1)
    motion = fit(motions.matches(scene.source, scene.target, 64), "affine")
    assert motion.wait() is motion and len(motion) == 50 and motion
    assert repr(motion) == "<Motion: 40 of 50 pairs are inliers>"
    assert repr(fit([], [])) == "<Motion: no fit to 0 pairs>"
    assert not motion.matrix.flags.writeable and not motion.inliers.flags.writeable
    copies = motion.to_host(), pickle.loads(pickle.dumps(motion))
    for result, to_host in [(motion, rig.to_host), *((copy, np.asarray) for copy in copies)]:
        assert isinstance(result, Motion)
        assert_same(result, motion)
        ok, count = to_host(result.gpu.ok), to_host(result.gpu.count)
        assert (ok.shape, ok.dtype, ok, count) == ((), bool, True, 50)
        np.testing.assert_array_equal(to_host(result.gpu.matrix), motion.matrix)
        np.testing.assert_array_equal(to_host(result.gpu.inliers), np.pad(scene.good, (0, 14)))


def test_different_lengths_are_an_error(rig):
    image = scenes.pan(1)[0]
    many, few = detect_corners(image, 20), detect_corners(image, 20, min_distance=120)
    for pair in [(many, few), (many, few.points), (few, np.ones((5000, 2))), (many, [])]:
        for sides in (pair, pair[::-1]):
            with pytest.raises(ValueError, match=r"source.*target.*rows|rows but target"):
                fit(*sides).wait()


def test_a_failed_input_fails_the_motion(gpu):
    frames, klt = scenes.pan(2), FeatureTracker(30)
    bad = gpu.to_device(scenes.refused(frames[1]))
    corners = detect_corners(frames[0], 30)
    klt.update(frames[0]), klt.update(frames[1])
    for motion in (fit(klt.update(bad)), fit(corners, track_points(frames[0], bad, corners))):
        assert not gpu.to_host(motion.gpu.ok)
        with pytest.raises(ValueError, match="result of a call that failed"):
            motion.wait()


def test_a_chain_on_the_device_never_waits(gpu):
    first, second = map(gpu.to_device, scenes.pan(2))
    klt = FeatureTracker(40)

    def chain():
        corners = detect_corners(first, 40)
        flow = track_points(first, second, corners)
        klt.update(first)
        return fit(corners, flow), fit(corners.gpu.points, flow), fit(klt.update(second))

    chain()
    waits = gpu.spy.waits
    results = chain()
    assert gpu.spy.waits == waits and all(results)


def test_changing_rows_and_seeds_keep_to_one_plan(gpu):
    source, target = motions.scene("affine", 900)[1:3]
    fit(source, target, "affine")
    before = gpu.spy.calls.copy()
    assert all(fit(source[:rows], target[:rows], "affine", seed=rows) for rows in (20, 300, 899))
    assert not {"compile", "build_graph"} & set(gpu.spy.calls - before)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"model": "rigid"}, "model must be one of 'similarity', 'affine'"),
        ({"target": "rigid"}, "model must be one of"),
        ({"target": "affine", "model": "similarity"}, "model was given twice"),
        ({"threshold": 0}, "threshold must be a number above 0"),
        ({"threshold": np.nan}, "threshold"),
        ({"max_iterations": 0}, "max_iterations must be an integer from 1"),
        ({"seed": -1}, "seed"),
        ({"seed": 0.5}, "seed"),
        ({"target": None}, "target is missing"),
        ({"source": None}, "source is None"),
        ({"target": np.zeros((4, 3))}, r"target has shape \(4, 3\)"),
        ({"target": np.zeros((5, 2))}, "source has 4 rows but target has 5"),
    ],
)
def test_bad_arguments(rig, arguments, message):
    with pytest.raises(ValueError, match=message):
        estimate_motion(**{"source": np.ones((4, 2)), "target": np.ones((4, 2))} | arguments)
