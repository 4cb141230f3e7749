"""A calibration for another frame size is refused, and one for this size is not."""

import itertools
import pickle

import numpy as np
import pytest

from tests.support import scenes
from tests.support.calls import digest
from tracker import BatchTracker, Camera, FeatureTracker, warm_up

FRAME = scenes.photo("gravel")[:48, :64]


def matrix(focal, cx, cy):
    return np.array([[focal, 0, cx], [0, focal, cy], [0, 0, 1]])


def start(camera, size):
    FeatureTracker(1, camera=camera, backend="cpu").update(np.zeros(size[::-1], np.uint8))


@pytest.mark.parametrize(
    "sizes",
    [
        [(320, 240), (480, 360), (640, 480), (800, 600), (960, 720), (1280, 960)],
        [(1280, 720), (1600, 900), (1920, 1080), (1080, 1920)],
        [(640, 360), (640, 480), (752, 480), (480, 640)],
        [(1920, 1080), (1440, 1080), (1920, 1440)],
        [(480, 640), (360, 640), (480, 848)],
        [(500, 400), (400, 500), (750, 600)],
    ],
)
def test_each_size_refuses_the_calibrations_of_the_others(sizes):
    for (width, height), frame in itertools.permutations(sizes, 2):
        names = f"about {width}x{height}.* frame is {frame[0]}x{frame[1]} .*size="
        for half in (0, 0.5):
            with pytest.raises(ValueError, match=names):
                start(matrix(width, width / 2 - half, height / 2 - half), frame)
        for x, y in itertools.product((0.49, 0.51), repeat=2):  # no lens is quite in the middle
            with pytest.raises(ValueError, match="camera is for frames of about"):
                start(matrix(width, x * width, y * height), frame)


@pytest.mark.parametrize(
    ("camera", "message"),
    [
        (np.eye(3), "about 1x1, .* frame is 640x480"),
        (matrix(0.8, 0.5, 0.5), "about 1x1, .* frame is 640x480"),
        (matrix(500, -100, 240), "as for a crop"),
        (matrix(4.2, 320, 240), "give them in pixels"),
    ],
)
def test_other_units_are_refused(camera, message):
    with pytest.raises(ValueError, match=message):
        start(camera, (640, 480))


@pytest.mark.parametrize(
    ("size", "intrinsics"),
    [
        ((1241, 376), (719, 607, 185)),  # a car's rectified pair
        ((1392, 512), (960, 696, 224)),  # and its raw frames
        ((1408, 376), (553, 682, 239)),  # rectified, with the sky kept
        ((752, 480), (458, 380, 255)),
        ((640, 480), (517, 319, 255)),
        ((640, 480), (520, 352, 211)),
        ((512, 512), (191, 255, 257)),  # a fisheye
        ((741, 500), (995, 311, 255)),  # the left view of a converged pair, rectified
        ((800, 400), (502, 422, 168)),
        ((240, 180), (199, 132, 111)),
        ((1080, 1920), (1500, 556, 930)),
        ((1, 1), (1, 0, 0)),
    ],
)
def test_a_centre_may_be_some_way_off_the_middle(size, intrinsics):
    tracks = FeatureTracker(camera=matrix(*intrinsics), backend="cpu")
    tracks.add([[0, 0]])
    focal, *centre = intrinsics
    ray = tracks.update(np.zeros(size[::-1], np.uint8)).undistorted
    np.testing.assert_allclose(ray, [-np.array(centre) / focal], atol=1e-5)


@pytest.mark.parametrize(
    ("size", "intrinsics", "distortion", "model"),
    [
        ((512, 512), (158, 255, 257), [-0.17, 0.59], "double-sphere"),
        ((1024, 1024), (313, 513, 513), [-0.18, 0.59], "double-sphere"),
        ((512, 512), (191, 255, 257), [0.63, 1.04], "extended-unified"),
        ((752, 480), (350, 366, 249), [-0.24, 0.57], "double-sphere"),
        ((752, 480), (362, 379, 256), [-0.21, 0.58], "double-sphere"),
        ((848, 800), (286, 432, 391), [-0.007, 0.043, -0.04, 0.007], "fisheye"),
        ((848, 800), (205, 421, 409), [-0.28, 0.56], "double-sphere"),
    ],
)
def test_wide_lenses_pass(size, intrinsics, distortion, model):
    klt = FeatureTracker(camera=Camera(matrix(*intrinsics), distortion, model), backend="cpu")
    klt.add([intrinsics[1:]])
    np.testing.assert_allclose(klt.update(np.zeros(size[::-1], np.uint8)).bearings, [[0, 0, 1]])


def test_a_stated_size_alone_decides(rig):
    crop = pickle.loads(pickle.dumps(Camera(matrix(100, -30, 90), size=np.array([64, 48]))))
    assert crop.size == (64, 48) and repr(crop).endswith("'pinhole', size=(64, 48))")
    tracks = FeatureTracker(5, camera=crop).update(FRAME)
    np.testing.assert_allclose(tracks.undistorted, (tracks.points - (-30, 90)) / 100, atol=1e-5)
    with pytest.raises(ValueError, match=r"frames of 64x49 but frame is 64x48"):
        FeatureTracker(camera=Camera(matrix(60, 32, 24), size=(64, 49))).update(FRAME)


def test_a_refusal_changes_nothing(rig, mode):
    camera, small = matrix(60, 32, 24), rig.to_device(FRAME[:24, :32])
    klt, control = (FeatureTracker(5, mode=mode, camera=camera) for _ in range(2))
    for _ in range(2):
        klt.add([[20, 20]]), control.add([[20, 20]])
        for call in (klt.update, klt.warm_up):
            with pytest.raises(ValueError, match=r"about 64x48.* frame is 32x24"):
                call(small)
        assert digest(klt.update(FRAME)) == digest(control.update(FRAME))
        klt.reset(), control.reset()
    with pytest.raises(ValueError, match="about 64x48"):
        warm_up((32, 24), FeatureTracker, camera=camera)


def test_each_camera_of_a_batch_is_checked(rig):
    cameras = [matrix(60, 32, 24)] * 3 + [matrix(120, 64, 48)]
    batch = BatchTracker(4, 5, camera=cameras)
    for call, frames in [(batch.update, [FRAME] * 3 + [None]), (batch.warm_up, (64, 48))]:
        with pytest.raises(ValueError, match=r"camera 3: .* about 128x96.* frame is 64x48"):
            call(frames)
    batch = BatchTracker(2, 5, camera=cameras[0])
    assert len(batch.update([FRAME] * 2)[1].undistorted) == 5
    batch.reset()
    with pytest.raises(ValueError, match=r"about 64x48.* frame is 32x24"):
        batch.update([FRAME[:24, :32]] * 2)
