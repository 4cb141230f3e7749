"""A tracker's `right_camera` and `right_rotation`, on rendered rooms and a real pair."""

import functools

import cv2
import numpy as np
import pytest
from scipy.spatial.transform import Rotation
from skimage import data

from tests.flow.test_stereo_geometry import tiles
from tests.support import scenes
from tests.support.calls import digest
from tests.support.rooms import Room, lens, shares
from tracker import BatchTracker, Camera, FeatureTracker

SIZE = 320, 240
# The two lenses, the right one's zoom, its turn in degrees, and the baseline in metres.
RIGS = {
    "diverging": ("pinhole", "pinhole", 1, (0, 30, 0), 0.15),
    "converging": ("narrow", "narrow", 1, (0, -30, 0), 0.15),
    "far apart": ("pinhole", "pinhole", 1, (0, 60, 0), 0.15),
    "fisheyes": ("fisheye", "fisheye", 1, (0, 60, 0), 0.15),
    "every axis": ("barrel", "barrel", 1, (15, 20, 40), 0.15),
    "two lenses": ("pinhole", "double-sphere", 1, (0, 30, 0), 0.15),
    "two focal lengths": ("extended-unified", "extended-unified", 1.5, (-30, 0, 0), 0.15),
    "long baseline": ("pinhole", "pinhole", 1, (0, 30, 0), 0.4),
}
slow = pytest.mark.parametrize("rig", ["cpu", "cuda"], indirect=True)


@functools.cache
def room(name):
    left, right, zoom, degrees, baseline = RIGS[name]
    return Room(lens(left, SIZE), lens(right, SIZE, zoom), degrees, baseline)


def options(pair):
    left, right = pair.cameras
    return {"camera": left, "right_camera": right, "right_rotation": pair.rotation}


def assert_consistent(tracks, camera):
    found, ends = tracks.right_found, tracks.right_points
    assert np.isnan(ends[~found]).all()
    assert ((ends[found] >= 0) & (ends[found] <= np.subtract(camera.size, 1))).all()
    np.testing.assert_allclose(tracks.right_bearings, camera.unproject(ends), atol=2e-5)


@slow
@pytest.mark.parametrize("name", RIGS)
def test_most_shared_points_are_found_and_few_are_wrong(rig, name):
    pair = room(name)
    tracks = FeatureTracker(400, min_distance=7, **options(pair)).update(
        pair.left, right=pair.right
    )
    found, correct = shares(tracks.right_points, pair.truth(tracks.points))
    # Corners on depth edges may take the other side's shift, which a longer lens magnifies.
    assert found >= 0.7 and correct >= (0.93 if name == "two focal lengths" else 0.95)
    assert_consistent(tracks, pair.cameras[1])


@slow
def test_cameras_that_are_turned_to_their_subject(rig):
    pair = Room(*[lens("narrow", SIZE)] * 2, (0, -30, 0), baseline=1.5, boards=0)
    tracks = FeatureTracker(400, **options(pair)).update(pair.left, right=pair.right)
    found, correct = shares(tracks.right_points, pair.truth(tracks.points))
    assert found >= 0.5 and correct >= 0.95


@slow
def test_the_motorcycle_from_a_turned_camera(rig):
    left, right, disparities = data.stereo_motorcycle()
    matrix, turn = np.array([[600, 0, 370], [0, 600, 250], [0, 0, 1]]), room("diverging").rotation
    homography = matrix @ turn @ np.linalg.inv(matrix)
    klt = FeatureTracker(600, channels="rgb", camera=matrix, right_rotation=turn)
    tracks = klt.update(left, right=cv2.warpPerspective(right, homography, (741, 500)))
    x, y = np.rint(tracks.points).astype(int).T
    known = np.isfinite(disparities[y, x])
    straight = (tracks.points - np.column_stack([disparities[y, x], 0 * x]))[known]
    truth = cv2.perspectiveTransform(straight[None], homography)[0]
    truth[((truth < 0) | (truth > (740, 499))).any(axis=1)] = np.nan
    found, correct = shares(tracks.right_points[known], truth)
    assert found >= 0.65 and correct >= 0.93  # hidden points count as shared


@slow
def test_the_rotation_may_be_a_little_wrong(rig):
    pair = room("diverging")
    turn = Rotation.from_rotvec([1, 1, 1], degrees=True) * Rotation.from_matrix(pair.rotation)
    klt = FeatureTracker(400, camera=pair.cameras[0], right_rotation=turn)
    tracks = klt.update(pair.left, right=pair.right)
    found, correct = shares(tracks.right_points, pair.truth(tracks.points))
    assert found >= 0.7 and correct >= 0.95


@slow
def test_another_scene_or_a_fence_gives_no_match(rig):
    pair = room("diverging")
    klt = FeatureTracker(400, **options(pair))
    for other in pair.right[::-1], scenes.photo("grass")[:240, :320], 0 * pair.right:
        assert not klt.update(pair.left, right=other).right_found.any()
    matrix, fence = pair.cameras[0].matrix, tiles((240, 400), 16)
    homography = matrix @ pair.rotation @ np.linalg.inv(matrix)
    right = cv2.warpPerspective(fence[:, 13:], homography, SIZE)
    klt.reset()
    assert not klt.update(fence[:, :320], right=right).right_found.any()


def test_no_match_lies_in_a_gap_of_the_right_image(rig):
    pair = room("diverging")
    right = pair.right / 255
    right[80:160, 40:100] = np.nan
    tracks = FeatureTracker(150, **options(pair)).update(pair.left, right=rig.to_device(right))
    truth = pair.truth(tracks.points)
    near, clear = (np.abs(truth - (70, 120)) < (34, 44)).all(axis=1), truth[:, 0] > 115
    assert near.sum() > 3 and not tracks.right_found[near].any()
    assert tracks.right_found[clear].mean() > 0.7
    assert_consistent(tracks, pair.cameras[1])


def test_a_right_camera_alone_only_adds_bearings(rig):
    left, right = scenes.pan(2, step=(9, 3), shape=(100, 160))
    first, second = lens("barrel", (160, 100)), lens("double-sphere", (160, 100))
    tracks = FeatureTracker(40, camera=first, right_camera=second).update(left, right=right)
    plain = FeatureTracker(40).update(left, right=right)
    assert 20 < plain.right_found.sum() < 40
    np.testing.assert_array_equal(tracks.right_points, plain.right_points)
    assert_consistent(tracks, second)


def test_each_rig_of_a_batch_gets_what_it_would_alone_in_one_launch(gpu):
    pairs = room("converging"), room("two lenses")
    each = {name: [options(pair)[name] for pair in pairs] for name in options(pairs[0])}
    results = BatchTracker(2, 100, **each).update(
        [pair.left for pair in pairs], right=[pair.right for pair in pairs]
    )
    for pair, batched in zip(pairs, results, strict=True):
        klt = FeatureTracker(100, **options(pair))
        left, right = gpu.to_device(pair.left), gpu.to_device(pair.right)
        klt.warm_up(left, right=True)
        before = gpu.spy.calls.copy()
        with gpu.stalled():
            tracks = klt.update(left, right=right)
        calls = gpu.spy.calls - before
        assert (calls["launch"], calls["build_graph"], calls["wait"]) == (1, 0, 0)
        assert digest(tracks) == digest(batched)
        found, correct = shares(tracks.right_points, pair.truth(tracks.points))
        assert found >= 0.7 and correct >= 0.95


def test_a_rotation_comes_in_many_forms():
    pair = room("diverging")
    forms = pair.rotation, pair.rotation.round(3).tolist(), Rotation.from_matrix(pair.rotation)
    first, *others = (
        FeatureTracker(50, camera=pair.cameras[0], right_rotation=form, backend="cpu")
        .update(pair.left, right=pair.right)
        .right_points
        for form in forms
    )
    assert np.isfinite(first[:, 0]).sum() > 10
    for ends in others:
        assert np.nanmedian(np.abs(ends - first)) < 0.02


@pytest.mark.parametrize(
    ("rotation", "message"),
    [
        (np.eye(4), r"of a pose, give \[:3, :3\]"),
        ([0, 0.5, 0], "give a SciPy Rotation"),
        (30, r"it must be \(3, 3\)"),
        (np.diag([1, -1, 1]), "mirror"),
        (2 * np.eye(3), "not a rotation"),
        (np.full((3, 3), np.nan), "must be finite"),
    ],
)
def test_a_bad_rotation_is_refused(rotation, message):
    with pytest.raises(ValueError, match=f"right_rotation .*{message}"):
        FeatureTracker(camera=Camera(np.eye(3)), right_rotation=rotation, backend="cpu")
