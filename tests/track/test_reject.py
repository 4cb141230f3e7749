"""A tracker's `reject`, on scenes in which a known part moves by itself."""

import pickle

import cv2
import numpy as np
import pytest

from tests.support import rooms, scenes
from tests.support.calls import digest
from tracker import FeatureTracker, LostReason

SHAPE = (150, 200)
PATCH = np.s_[50:100, 110:160]


def view(shift, name="gravel"):
    return scenes.photo(name)[20 - shift[1] :, 20 - shift[0] :][: SHAPE[0], : SHAPE[1]].copy()


def second_frame(model):
    """The camera slides to the side, past one plane or three, and a patch moves down."""
    frame = view((2, 0))
    if model == "fundamental":
        frame[:50], frame[100:] = view((6, 0))[:50], view((9, 0))[100:]
        frame[50:100, :60] = view((-3, 0))[50:100, :60]
    frame[PATCH] = view((2, 5))[PATCH]
    return frame


def run(frames, count=100, **options):
    klt = FeatureTracker(count, window=11, max_level=2, **options)
    return [klt.update(frame) for frame in frames][-1]


@pytest.mark.parametrize("model", ["homography", "fundamental"])
def test_outliers_are_lost_and_replaced_in_the_same_frame(rig, model):
    frames = view((0, 0)), second_frame(model)
    plain, tracks = run(frames), run(frames, reject=model)
    down = np.abs(plain.points - plain.previous)[:, 1]
    movers, others = plain.ids[down > 4], plain.ids[(down < 0.3) & (plain.ages > 0)]
    assert len(movers) > 3 and np.isin(movers, tracks.lost_ids).all()
    assert len(others) > 50 and np.isin(others, tracks.ids).mean() > 0.95
    assert len(tracks) == 100 and (tracks.ages == 0).sum() == len(tracks.lost_ids)
    assert digest(run(frames, reject=model, reject_threshold=20)) == digest(plain)


def test_with_a_camera_the_fit_is_made_on_undistorted_points(rig):
    matrix, distortion = (
        np.array([[150, 0, 100], [0, 150, 75], [0, 0, 1.0]]),
        np.array([-0.3, 0.1, 0, 0]),
    )
    pixels = np.float32(np.dstack(np.mgrid[: SHAPE[0], : SHAPE[1]][::-1]))
    ideal = cv2.undistortPoints(pixels.reshape(-1, 1, 2), matrix, distortion, P=matrix)
    ideal = ideal.reshape(pixels.shape) + 100
    frames = [cv2.remap(scenes.photo("gravel"), ideal + x, None, cv2.INTER_CUBIC) for x in (0, 7)]
    options = {"reject": "homography", "reject_threshold": 0.5}
    lost = len(run(frames).lost_ids)
    assert len(run(frames, **options).lost_ids) > lost + 10
    assert len(run(frames, camera=(matrix, distortion), **options).lost_ids) <= lost + 3
    frames[1][PATCH] = frames[0][PATCH]  # the threshold is still in pixels
    tracks = run(frames, camera=(matrix, distortion), **options)
    assert np.abs(tracks.points - tracks.previous)[tracks.ages > 0].max(axis=1).min() > 3


@pytest.mark.parametrize("model", ["homography", "fundamental"])
def test_nothing_is_dropped_without_a_fit_or_without_motion(rig, model):
    frames = view((0, 0)), second_frame(model)
    assert digest(run(frames, 3, reject=model)) == digest(run(frames, 3))
    klt = FeatureTracker(40, window=11, reject=model)
    klt.add(np.random.default_rng(0).permutation(np.mgrid[20:140:20, 20:140:20].reshape(2, -1).T))
    assert [len(klt.update(frames[0]).lost_ids) for _ in range(2)] == [0, 0]


@pytest.mark.parametrize(
    "options", [{"reject": "essential"}, {"reject": True}, {"reject_threshold": 0}]
)
def test_bad_settings_are_named(options):
    with pytest.raises(ValueError, match=f"{next(iter(options))} must be"):
        FeatureTracker(**options, backend="cpu")


@pytest.mark.parametrize("camera", [None, [[180, 0, 90], [0, 170, 80], [0, 0, 1]]])
@pytest.mark.parametrize("model", ["homography", "fundamental"])
def test_the_motion_is_the_one_that_the_survivors_agree_with(rig, mode, model, camera):
    klt = FeatureTracker(100, mode=mode, window=11, max_level=2, reject=model, camera=camera)
    klt.add(np.mgrid[20:140:30, 20:140:30].reshape(2, -1).T)
    first = klt.update(view((0, 0))).motion
    assert not first and np.isnan(first.matrix).all() and first.inliers.tolist() == [False] * 100
    tracks = klt.update(second_frame(model))
    motion, old = tracks.motion, tracks.ages > 0
    assert motion.ok and motion.inliers.tolist() == old.tolist() and not old.all()
    assert (tracks.lost_reasons == LostReason.OUTLIER).sum() > 3
    if model == "homography":
        misses = cv2.perspectiveTransform(tracks.previous[None], motion.matrix)[0] - tracks.points
        assert np.hypot(*misses[old].T).max() <= 1 == motion.matrix[2, 2]
    else:
        lines = cv2.computeCorrespondEpilines(tracks.previous[old], 1, motion.matrix)[:, 0]
        assert np.abs((lines[:, :2] * tracks.points[old]).sum(axis=1) + lines[:, 2]).max() <= 1
        assert np.linalg.norm(motion.matrix) == pytest.approx(1)
    np.testing.assert_array_equal(rig.to_host(motion.gpu.matrix), motion.matrix)
    for copy in motion.to_host(), pickle.loads(pickle.dumps(tracks)).motion:
        assert digest(copy) == digest(motion)
    if model == "homography":
        assert (klt.update(view((4, 0)), predicted=motion).ages == 2).sum() > 60
    with pytest.raises(AttributeError, match="reject="):
        _ = FeatureTracker(5).update(view((0, 0))).motion


@pytest.mark.parametrize(("model", "baseline"), [("homography", 0), ("fundamental", 0.06)])
def test_the_rim_of_a_wide_lens_is_judged_by_angle(rig, model, baseline):
    camera = rooms.lens("fisheye", (240, 240), zoom=0.8)
    room = rooms.Room(camera, camera, (0.5, 1.5, 0.5), baseline)
    first, second = np.uint8(0.8 * room.left), room.right.copy()
    second[:50, :50] = np.roll(second, (4, 4), (0, 1))[:50, :50]  # all behind the camera
    plain, tracks = (run([first, second], 200, camera=camera, reject=r) for r in (None, model))
    errors = np.hypot(*(plain.points - room.truth(plain.previous)).T)
    errors[plain.ages == 0] = np.nan
    ended, on_rim = np.isin(plain.ids, tracks.lost_ids), plain.bearings[:, 2] < 0.3
    movers, good = (errors > 3) & (plain.points < 45).all(axis=1), on_rim & (errors < 0.4)
    assert movers.sum() > 3 and ended[movers].all()
    assert good.sum() > 40 and not ended[good].any()
