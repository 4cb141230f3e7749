"""`Camera.project`, `Camera.unproject` and a tracker's `bearings`, against cv2 and geometry."""

import pickle

import cv2
import numpy as np
import pytest

from tests.motion.test_camera import BLANK, FISHEYE, FULL, PIXELS, K
from tests.support import scenes
from tracker import Camera, FeatureTracker, detect_corners, track_points

STILL = np.zeros(3), np.zeros(3)
SKEWED = K + np.diag([3, 0], 1)
SHORT = K * [[0.35, 1, 1], [1, 0.35, 1], [1, 1, 1]]
WIDE = [
    Camera(SHORT, [0.0035, 0.0007, -0.002, 0.0002], "fisheye"),
    Camera(SHORT, [-0.17, 0.59], "double-sphere"),
    Camera(SHORT, [0.6, 0.3], "double-sphere"),
    Camera(SHORT, [0.63, 1.04], "extended-unified"),
    Camera(SHORT, [0.48, 1.3], "extended-unified"),
]


def fan(degrees, count=500):
    """Unit rays on a spiral, from the axis out to that angle."""
    angles, turns = np.radians(np.linspace(0, degrees, count)), np.arange(count) * 2.4
    sines = np.sin(angles)
    return np.column_stack([sines * np.cos(turns), sines * np.sin(turns), np.cos(angles)])


def on_sensor(points, matrix):
    return points @ matrix[:2, :2].T + matrix[:2, 2]


def assert_both_ways(camera, rays, pixels):
    np.testing.assert_allclose(camera.project(7 * rays), pixels, atol=1e-8)
    np.testing.assert_allclose(camera.unproject(pixels), rays, atol=1e-9)


@pytest.mark.parametrize("length", [4, 5, 8, 12, 14])
@pytest.mark.parametrize("matrix", [K, SKEWED])
def test_a_pinhole_is_that_of_cv2(length, matrix):
    rays, distortion = fan(45), np.array(FULL[:length])
    points = cv2.projectPoints(rays, *STILL, np.eye(3), distortion)[0].reshape(-1, 2)
    assert_both_ways(Camera(matrix, distortion), rays, on_sensor(points, matrix))


def test_a_fisheye_is_that_of_cv2_and_goes_on_past_a_right_angle():
    rays = fan(89)
    pixels = cv2.fisheye.projectPoints(rays[None], *STILL, K, FISHEYE, alpha=3 / K[0, 0])[0]
    assert_both_ways(Camera(SKEWED, FISHEYE, "fisheye"), rays, pixels.reshape(-1, 2))
    angles = np.array([np.pi / 2, 2, 3])
    rays = np.column_stack([np.sin(angles), 0 * angles, np.cos(angles)])
    points = np.column_stack([angles + 0.01 * angles**3, 0 * angles])
    assert_both_ways(Camera(K, [0.01, 0, 0, 0], "fisheye"), rays, on_sensor(points, K))


def through_sphere(rays, shift):
    """Each ray's point on the unit sphere, as seen from so far behind its centre."""
    return rays / np.linalg.norm(rays, axis=1, keepdims=True) + (0, 0, shift)


@pytest.mark.parametrize(("xi", "alpha"), [(-0.17, 0.59), (0.6, 0.3), (0, 0.5), (1, 0)])
def test_a_double_sphere_is_a_pinhole_behind_two_spheres(xi, alpha):
    rays = fan(115)
    seen = through_sphere(through_sphere(rays, xi), alpha / (1 - alpha))
    pixels = on_sensor(seen[:, :2] / seen[:, 2:] / (1 - alpha), SKEWED)
    assert_both_ways(Camera(SKEWED, [xi, alpha], "double-sphere"), rays, pixels)


@pytest.mark.skipif(not hasattr(cv2, "omnidir"), reason="needs the contrib build of cv2")
@pytest.mark.parametrize(("alpha", "beta"), [(0.63, 1.04), (0.45, 0.8), (0.5, 2)])
def test_an_extended_unified_lens_is_cv2s_unified_one_of_a_stretched_world(alpha, beta):
    rays, stretch = fan(115), np.sqrt([beta, beta, 1])
    arguments = *STILL, np.eye(3), alpha / (1 - alpha), np.zeros(4)
    points = cv2.omnidir.projectPoints((rays * stretch)[None], *arguments)[0].reshape(-1, 2)
    pixels = on_sensor(points / stretch[0] / (1 - alpha), K)
    assert_both_ways(Camera(K, [alpha, beta], "extended-unified"), rays, pixels)


@pytest.mark.parametrize(
    ("distortion", "model", "degrees", "radius"),
    [
        (None, "pinhole", 90, np.inf),
        ([-1 / 3, 0, 0, 0], "pinhole", 45, 2 / 3),
        ([-1 / 12, 0, 0, 0], "fisheye", np.degrees(2), 4 / 3),
        ([2 / 3, 1], "extended-unified", 120, 3**0.5),
        ([1 / 3, 1], "extended-unified", 120, np.inf),
        ([1, 3], "extended-unified", 90, 3**-0.5),
        ([0.5, 1], "double-sphere", 120, 1),
        ([-0.5, 0], "double-sphere", 60, np.inf),
        ([1, 0.75], "double-sphere", 180, 4 / 3),
    ],
)
def test_a_lens_ends_at_a_cone_of_rays_and_a_circle_of_pixels(distortion, model, degrees, radius):
    camera, rays = Camera(K, distortion, model), fan(179.5, 180)
    shown = np.isfinite(camera.project(rays)).T
    np.testing.assert_array_equal(shown, [rays[:, 2] > np.cos(np.radians(degrees))] * 2)
    radii = np.arange(0.013, 5, 0.05)
    reached = np.isfinite(camera.unproject(on_sensor(np.outer(radii, [0.6, 0.8]), K))).T
    np.testing.assert_array_equal(reached, [radii < radius] * 3)


@pytest.mark.parametrize("camera", [Camera(K, FULL), *WIDE], ids=lambda camera: camera.model)
def test_bearings_are_the_rays_of_the_points(rig, camera):
    klt = FeatureTracker(len(PIXELS), min_distance=1, camera=camera)
    klt.add(PIXELS)
    tracks, rays = klt.update(BLANK), camera.unproject(PIXELS)
    assert tracks.bearings.dtype == np.float32
    np.testing.assert_allclose(tracks.bearings, rays, atol=2e-5)
    assert (rays[:, 2] < 0).sum() > 10 or camera.model == "pinhole"
    np.testing.assert_array_equal(np.isfinite(tracks.undistorted).T, [rays[:, 2] > 0] * 2)
    front = rays[:, 2] > 0.1
    np.testing.assert_allclose(tracks.undistorted[front], (rays / rays[:, 2:])[front, :2], 0, 1e-4)


def test_any_array_of_any_shape_gives_numpy(rig):
    camera, rays = Camera(K), np.array([[1, 2, 4], [0, 0, 1], [-2, 1, 8], [3, 3, 5]])
    pixels = on_sensor(rays[:, :2] / rays[:, 2:], K)
    units = rays / np.linalg.norm(rays, axis=1, keepdims=True)
    for form in (np.ndarray.tolist, np.float32, rig.to_device):
        for pick in (np.s_[:], np.s_[0], np.s_[:, None], np.s_[None], np.s_[:0], [[0, 1], [2, 3]]):
            seen, back = camera.project(form(rays[pick])), camera.unproject(form(pixels[pick]))
            assert type(seen) is type(back) is np.ndarray and seen.dtype == back.dtype == float
            assert (seen.shape, back.shape) == (pixels[pick].shape, rays[pick].shape)
            np.testing.assert_allclose(seen, pixels[pick])
            np.testing.assert_allclose(back, units[pick], atol=1e-7)


def test_a_result_gives_its_points_and_a_lost_one_has_no_ray(rig):
    camera, image = Camera(K, FULL), scenes.photo("gravel")[:120, :160]
    corners = detect_corners(image, 5)
    keypoints = [cv2.KeyPoint(x, y, 1) for x, y in corners.points.tolist()]
    for pixels in corners, keypoints:
        np.testing.assert_allclose(camera.project(camera.unproject(pixels)), corners.points)
    rays = camera.unproject(track_points(image, image, [[50, 50], [-5, 50]]))
    assert np.isfinite(rays).tolist() == [[True] * 3, [False] * 3]
    with pytest.raises(TypeError, match="rays is a Keypoints"):
        camera.project(corners)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("camera", [Camera(K, FULL), *WIDE], ids=lambda camera: camera.model)
def test_what_is_no_ray_or_pixel_gives_nan_and_another_shape_an_error(camera):
    assert np.isnan(camera.project([[0, 0, 0], [0, 0, -1], [np.nan, 0, 1], [np.inf, 0, 1]])).all()
    assert np.isnan(camera.unproject([[np.nan, 0], [0, np.inf]])).all()
    with pytest.raises(ValueError, match=r"rays has shape \(3, 5\); its last axis .* \(x, y, z\)"):
        camera.project(np.ones((3, 5)))
    with pytest.raises(ValueError, match=r"pixels has shape \(5, 3\)"):
        camera.unproject(np.ones((5, 3)))


def test_a_camera_is_pickled_as_its_arguments():
    copy = pickle.loads(pickle.dumps(WIDE[1]))
    np.testing.assert_array_equal(copy.project(fan(100)), WIDE[1].project(fan(100)))
    released = b"ctracker._camera\nCamera\n(((I2\nI0\nI5\nt(I0\nI2\nI4\nt(I0\nI0\nI1\ntttR."
    np.testing.assert_allclose(pickle.loads(released).project([1, 1, 1]), [7, 6])
