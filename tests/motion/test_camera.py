"""`Camera`, and a tracker's `undistorted`, against cv2's projections."""

import pickle

import cv2
import numpy as np
import pytest

from tracker import Camera, FeatureTracker

K = np.array([[110.0, 0, 81.5], [0, 108, 58.25], [0, 0, 1]])
FULL = [-0.28, 0.07, 2e-3, -1e-3, 0.01, 0.02, -0.01, 3e-3, 1e-3, -2e-3, 2e-3, 1e-3, 0.02, -0.03]
FISHEYE = np.array([-0.013, 0.021, -0.012, 0.002])
BLANK = np.zeros((120, 160), np.uint8)
PIXELS = np.float32([*(np.mgrid[:160:12, :120:9].reshape(2, -1).T), (159, 119), K[:2, 2]])


def undistorted(camera):
    klt = FeatureTracker(len(PIXELS), min_distance=1, camera=camera)
    klt.add(PIXELS)
    tracks = klt.update(BLANK)
    np.testing.assert_array_equal(tracks.points, PIXELS)
    return tracks.undistorted


def projected(points, matrix, distortion):
    rays = np.column_stack([points, np.ones(len(points))])
    return cv2.projectPoints(rays, np.zeros(3), np.zeros(3), matrix, np.array(distortion))[0][:, 0]


@pytest.mark.parametrize("length", [4, 5, 8, 12, 14])
def test_pinhole_points_project_back_to_their_pixels(rig, length):
    points = undistorted((K, FULL[:length]))
    np.testing.assert_allclose(projected(points, K, FULL[:length]), PIXELS, atol=1e-3)
    rough = cv2.undistortPoints(PIXELS[:, None], K, np.array(FULL[:length])).reshape(-1, 2)
    assert np.median(np.abs(points - rough)) < 1e-4  # cv2 stops after five steps


def test_fisheye_points_are_those_of_cv2(rig):
    for distortion in (FISHEYE, None):
        camera = Camera(K, distortion, "fisheye")
        expected = cv2.fisheye.undistortPoints(PIXELS[:, None], K, camera.distortion)
        np.testing.assert_allclose(undistorted(camera), expected.reshape(-1, 2), atol=1e-5)


def test_skew_is_undone(rig):
    skewed = K + np.diag([3, 0], 1)
    points = undistorted((skewed, FISHEYE, "fisheye")).astype(float)[:, None]
    pixels = cv2.fisheye.distortPoints(points, K, FISHEYE, alpha=3 / K[0, 0])
    np.testing.assert_allclose(pixels.reshape(-1, 2), PIXELS, atol=1e-3)


def test_pixels_that_no_ray_reaches_are_nan(rig):
    radii = np.hypot(*((PIXELS - K[:2, 2]) / np.diag(K)[:2]).T)
    # r - r**3 / 2 + r**5 / 10 rises to 0.6 at r = 1, falls, and rises again.
    folded = [-0.5, 0.1, 0, 0]
    points = undistorted((K, folded))
    np.testing.assert_array_equal(np.isnan(points).T, [radii > 0.6] * 2)
    kept = radii <= 0.6
    assert np.hypot(*points[kept].T).max() < 1
    np.testing.assert_allclose(projected(points[kept], K, folded), PIXELS[kept], atol=2e-3)
    wide = undistorted(Camera(K * [[0.4, 1, 1], [1, 0.4, 1], [1, 1, 1]], model="fisheye"))
    np.testing.assert_array_equal(np.isnan(wide[:, 0]), radii / 0.4 > np.pi / 2)


@pytest.mark.parametrize(
    "distortion",
    [
        [1.2, 0.5, 0, 0, -1.5],  # pincushion, where Newton's first step overshoots the fold
        [-3.3, 1.0, 0, 0, -0.3, -3.000003, 0, 0],  # a pole that a zero all but cancels
    ],
)
def test_awkward_lenses_are_inverted_everywhere(rig, distortion):
    points = undistorted((K, distortion))
    np.testing.assert_allclose(projected(points, K, distortion), PIXELS, atol=0.01)


def test_a_camera_comes_in_many_forms(rig):
    plain = (PIXELS - K[:2, 2]) / np.diag(K)[:2]
    for camera in (
        K,
        K.tolist(),
        rig.to_device(K),
        (K, None),
        [K, []],
        Camera(K, np.zeros((5, 1))),
    ):
        np.testing.assert_allclose(undistorted(camera), plain, atol=1e-6)
    camera = pickle.loads(pickle.dumps(Camera(K, FISHEYE[None], "fisheye")))
    assert repr(camera) == f"Camera({K.tolist()}, {FISHEYE.tolist()}, 'fisheye')"
    np.testing.assert_array_equal(undistorted((K, FISHEYE, "fisheye")), undistorted(camera))


@pytest.mark.parametrize(
    ("camera", "message"),
    [
        (np.eye(4), r"camera matrix has shape \(4, 4\)"),
        ((110, 108, 80, 60), r"camera matrix has shape \(4,\)"),
        (K.T, "transposed"),
        (np.diag([0, 1, 1]), "fx and fy above 0"),
        (K * np.nan, "camera matrix must be finite"),
        ((K, [0.1] * 6), "4 or 5 or 8 or 12 or 14"),
        ((K, np.eye(2)), "a row of"),
        ((K, [np.inf] * 4), "camera distortion must be finite"),
        ((K, [0] * 5, "fisheye"), "fisheye camera has a row of 4 "),
        ((K, None, "omni"), "model must be one of"),
        ((K, [0, 0.5], "ds"), "must be 'double-sphere' for what Kalibr or Basalt calls 'ds'"),
        ((K, None, "double-sphere"), r"needs \(xi, alpha\)"),
        ((K, [0.6, 1, 110, 108, 80, 60], "extended-unified"), r"needs \(alpha, beta\)"),
        ((K, [0.59, -0.17], "double-sphere"), r"alpha of .* \(xi, alpha\)"),
        ((K, [-1, 0.5], "double-sphere"), "xi of"),
        ((K, [1.04, 0.63], "extended-unified"), r"alpha of .* \(alpha, beta\)"),
        ((K, [0.6, 0], "extended-unified"), "beta of .* above 0"),
        ((K, None, "pinhole", 640), r"camera size must be \(width, height\)"),
        ((K, None, "pinhole", (480, 640, 3)), r"camera size must be \(width, height\)"),
        ((K, None, "pinhole", (640, 0)), "each side of camera size"),
    ],
)
def test_a_bad_camera_is_refused(camera, message):
    with pytest.raises(ValueError, match=message):
        FeatureTracker(camera=camera, backend="cpu")
