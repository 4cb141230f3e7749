"""What `Motion.ok` means: the pairs fix the model, and chance does not explain them."""

import functools
import itertools
import pickle

import cv2
import numpy as np
import pytest

from tests.common.test_pickles import stored
from tests.support import motions, oracle, scenes
from tests.support.motions import MODELS, mapped
from tracker import (
    BatchTracker,
    FeatureTracker,
    Tracks,
    detect_corners,
    detect_orb,
    estimate_motion,
    match_descriptors,
    track_points,
)

fit = functools.partial(estimate_motion, max_iterations=256)
PERSPECTIVE = np.array([[1.1, 0.1, 20], [-0.2, 0.9, 8], [3e-4, 6e-4, 1]])
TURN = np.array([[0.96, 0.28, 5], [-0.28, 0.96, 9], [0, 0, 1]])
SQUARE = np.array([[0, 0], [1, 0], [1, 1], [0, 1.0]])
NAMES = "astronaut", "camera", "coins", "coffee", "chelsea", "gravel"
SIZE = 320, 240


def small(name):
    return cv2.resize(scenes.photo(name), SIZE, interpolation=cv2.INTER_AREA)


def captioned(image):
    """Its text has under a fifth of 100 corners, in OpenCV 4's wider font too."""
    scale = 0.4 if oracle.IS_OPENCV_4 else 0.5
    image = image.copy()
    image[182:204, 60:200] = 0
    return cv2.putText(image, "12:34:56 CAM 7", (62, 199), cv2.FONT_HERSHEY_SIMPLEX, scale, 255)


def tracks_of(first, second, count=200, mask=None, **options):
    klt = FeatureTracker(count, **{"backend": "cpu"} | options)
    klt.update(first, mask=mask)
    return klt.update(second, mask=mask)


def matches_of(first, second, ratio=0.8):
    sides = (detect_orb(image, backend="cpu") for image in (first, second))
    return match_descriptors(*sides, ratio=ratio, backend="cpu")


@pytest.mark.parametrize("noise", [0, 0.3])
@pytest.mark.parametrize("count", [3, 8, 200])
def test_a_layout_that_leaves_the_model_open(rig, count, noise):
    random = np.random.default_rng(count)

    def is_ok(model, truth, *parts, outliers=0):
        source = np.vstack(parts)
        sides = np.array([source, mapped(truth, source)])
        sides += random.normal(0, noise, sides.shape)
        return fit(*np.hstack([sides, random.uniform(0, 640, (2, outliers, 2))]), model).ok

    line = np.linspace((40, 60), (560, 300), count)
    spots = [np.tile(place, (count, 1)) for place in [(90, 400), (500, 30), (600, 450)]]
    assert not is_ok("homography", PERSPECTIVE, line, spots[0][0])
    assert not is_ok("homography", PERSPECTIVE, line, spots[0])
    assert not is_ok("homography", PERSPECTIVE, *spots)
    assert not is_ok("affine", TURN, *spots[:2])
    assert not is_ok("similarity", TURN, spots[0], outliers=4)
    assert is_ok("affine", TURN, line, spots[0][0])
    assert is_ok("homography", PERSPECTIVE, line[: count // 2 + 1], *spots)


@pytest.mark.parametrize(("model", "count"), [("affine", 3), ("fundamental", 8)])
def test_a_line_that_outliers_would_complete(rig, model, count):
    line = np.linspace((40, 60), (560, 300), count)
    for strays in np.random.default_rng(0).uniform(0, 640, (3, 2, 9, 2)):
        assert not fit(*np.hstack([[line, mapped(TURN, line)], strays]), model).ok


def test_a_line_among_so_many_outliers_that_more_are_met_by_luck(rig):
    line = np.linspace((40, 60), (560, 300), 60)
    for strays in np.random.default_rng(0).uniform(0, 640, (6, 2, 150, 2)):
        pairs = np.hstack([[line, mapped(TURN, line)], strays])
        assert not fit(*pairs, "fundamental", max_iterations=1024).ok


@pytest.mark.parametrize("threshold", [0.01, 10])
def test_exact_pairs_in_a_thin_layout_fit(rig, threshold):
    source = np.array([[20, 30], [620, 50], [300, 43.0], [200, 400]])
    for model, truth, rows in ("homography", PERSPECTIVE, 4), ("affine", TURN, 3):
        motion = fit(source[:rows], mapped(truth, source[:rows]), model, threshold=threshold)
        corners = SQUARE * 600
        np.testing.assert_allclose(mapped(motion.matrix, corners), mapped(truth, corners), atol=0.1)


@pytest.mark.parametrize("sides", [(210, 297), (8, 8), (400, 30)])
def test_the_exact_corners_of_a_page_a_marker_or_a_ruler_fit(rig, sides):
    corners = SQUARE * sides + 300
    for model, truth, rows in ("homography", PERSPECTIVE, 4), ("similarity", TURN, 2):
        motion = fit(corners[:rows], mapped(truth, corners[:rows]), model)
        np.testing.assert_allclose(
            mapped(motion.matrix, corners), mapped(truth, corners), atol=0.01
        )


@pytest.mark.parametrize("origin", [(500000.123, 4649776.456), (3e7, -5e9)])
@pytest.mark.parametrize("model", MODELS[:3])
def test_map_coordinates_keep_their_precision(rig, put, model, origin):
    pixels = np.random.default_rng(0).uniform(0, 1000, (60, 2))
    exact = mapped(TURN, pixels) * 0.05 + origin
    given = exact.copy()
    given[:10], given[10], given[11] = exact[9::-1], np.nan, 1e300
    for source in np.float32(pixels), pixels * 0.05 + origin:
        motion = fit(put(source), put(given), model, threshold=0.001)
        np.testing.assert_array_equal(motion.inliers, np.arange(60) >= 12)
        ends = np.c_[source, np.ones(60)] @ motion.matrix.T
        np.testing.assert_allclose(ends[:, :2] / ends[:, 2:], exact, rtol=0, atol=1e-4)


@functools.cache
def unrelated():
    """Tracks of both modes, flows and matches, across cuts. In some the two shots share text."""
    sources = []
    for index, names in enumerate(itertools.combinations(NAMES, 2)):
        first, second = map(small, names)
        if index % 5 == 4:
            first, second = captioned(first), captioned(second)
        corners = detect_corners(first, 100, backend="cpu")
        sources += [
            (tracks_of(first, second, mode="robust" if index % 3 == 0 else "classic"),),
            (corners, track_points(first, second, corners, max_level=index % 4, backend="cpu")),
            (matches_of(first, second, 0.6 + index % 4 / 10),),
        ]
    textures = (scenes.photo(name)[:300, :300] for name in ("gravel", "grass"))
    return [*sources, (tracks_of(*textures, 1500, min_distance=5, window=11, max_level=0),)]


@pytest.mark.parametrize("model", MODELS)
def test_unrelated_photographs(rig, model):
    assert not [index for index, pair in enumerate(unrelated()) if fit(*pair, model=model).ok]


@functools.cache
def related():
    """Few, confined and still pairs under a true shift, each with a place where it holds."""
    scene = small("astronaut")
    moved, mask = np.roll(scene, (2, 5), (0, 1)), np.zeros_like(scene)
    mask[70:140, 100:170] = 1
    pasted, hidden = small("coffee"), scene.copy()
    pasted[90:170, 190:270], hidden[:, :130] = scene[40:120, 100:180], small("coins")[:, :130]
    return [
        (tracks_of(scene, moved, 10), (5, 2)),
        (tracks_of(scene, moved, mask=mask, min_distance=5), (5, 2)),
        (tracks_of(scene, hidden), (0, 0)),
        (matches_of(scene, hidden), (0, 0)),
        (matches_of(scene, pasted), (90, 50)),
    ]


@pytest.mark.parametrize("model", MODELS)
def test_true_motions_of_few_or_confined_points(rig, model):
    for source, shift in related():
        motion = fit(source, model)
        assert motion.ok
        if model != "fundamental":
            place = np.array([[140, 90]])
            np.testing.assert_allclose(mapped(motion.matrix, place), place + shift, atol=1)


def test_float64_points_far_from_the_origin_are_seen_to_move(rig):
    scene = scenes.photo("gravel")[:400, :400]
    points = np.full((90, 2), np.nan)
    points[:14] = np.random.default_rng(0).uniform(320, 370, (14, 2))
    flow = track_points(scene, np.roll(scene, (2, 4), (0, 1)), points, backend="cpu")
    motion = fit(points, flow, "similarity")
    np.testing.assert_allclose(
        mapped(motion.matrix, points[:14]), np.add(points[:14], (4, 2)), atol=0.1
    )


def test_tracks_in_one_spot_do_not_fix_a_homography_over_the_frame(rig):
    random = np.random.default_rng(0)
    spot, new = random.uniform(500, 550, (24, 2)), random.uniform(0, (1920, 1080), (100, 2))
    moved = spot + random.normal((4, 2), 0.3, spot.shape)
    columns = {
        "ids": np.arange(100, 224),
        "previous": np.float32([*spot, *new]),
        "points": np.float32([*moved, *new]),
        "ages": np.int32([1] * 24 + [0] * 100),
        "lost_ids": np.arange(100),
    }
    tracks = Tracks(columns, 124)
    assert fit(tracks, "similarity").ok and fit(spot, moved).ok and not fit(tracks).ok


def test_copies_of_a_result_get_its_verdict(gpu):
    first = small("camera")[40:160, 80:240]
    for second, related in (np.roll(first, 2, 1), True), (small("coins")[:120, :160], False):
        batch = BatchTracker(2, max_features=40)
        batch.update([first, first])
        matches = match_descriptors(detect_orb(first, 60), detect_orb(second, 60), ratio=0.8)
        for result in batch.update([first, second])[1], matches:
            motion = fit(result, "similarity")
            assert motion.ok == related == fit(result, "similarity", backend="cpu").ok
            copied = fit(pickle.loads(pickle.dumps(result)), "similarity")
            assert copied.matrix.tobytes() == motion.matrix.tobytes()


def test_what_the_first_release_pickled_is_fitted(rig):
    for tracks in stored("tracks"), stored("robust_tracks"), stored("batch")[0]:
        motion = fit(tracks, "similarity")
        ends = tracks.previous[motion.inliers], tracks.points[motion.inliers]
        assert motion.ok and motions.distances("similarity", motion.matrix, *ends).max() < 3
    assert fit(stored("matches"), "similarity").ok
