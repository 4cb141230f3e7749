"""FAST, ORB, grids, sub-pixel corners and the response map, beside CPU OpenCV."""

import itertools

import cv2
import numpy as np
import pytest

from tests import oracle, scenes
from tests.benchmarks.test_speed import measure, placed
from tracker import corner_response, describe_orb, detect_corners, detect_fast, detect_orb

GRID = (8, 6)
PLACES = ["numpy", "device"]
PATTERNS = {
    "2 px squares": lambda shape: scenes.checkerboard(shape, 2),
    "4 px squares": lambda shape: scenes.checkerboard(shape, 4),
    "8 px squares": lambda shape: scenes.checkerboard(shape, 8),
    "dots": scenes.dots,
    "noise": scenes.noise,
}
DETECTORS = {
    "corners": detect_corners,
    "fast": lambda image, count, **options: detect_fast(image, max_features=count, **options),
    "orb": lambda image, count, **options: detect_orb(image, 2 * count, **options),
}


def time_ours(benchmark, group, scene, where, backend, call):
    """Time `call` on the two frames in turn, and return its result for the first."""
    name, frames, _ = scene
    video = itertools.cycle([placed(frame, where, backend) for frame in frames])
    measure(benchmark, f"{group}, {name}", backend == "cuda", lambda: call(next(video)))
    return call(frames[0])


def time_opencv(benchmark, group, scene, call):
    name, frames, _ = scene
    video = itertools.cycle(frames)
    return measure(benchmark, f"{group}, {name}", False, lambda: call(next(video)))


@pytest.mark.parametrize("where", PLACES)
def test_fast(benchmark, scene, backend, where):
    found = time_ours(benchmark, "fast", scene, where, backend, lambda i: detect_fast(i).wait())
    np.testing.assert_array_equal(found.points, oracle.fast(scene[1][0])[0])


def test_fast_opencv(benchmark, scene):
    assert time_opencv(benchmark, "fast", scene, cv2.FastFeatureDetector_create(20).detect)


@pytest.mark.parametrize("where", PLACES)
def test_orb(benchmark, scene, backend, where):
    count = 2 * scene[2]
    found = time_ours(
        benchmark, "orb", scene, where, backend, lambda i: detect_orb(i, count).wait()
    )
    expected = oracle.orb(scene[1][0], count)["descriptors"]
    assert oracle.share_in_common(found.descriptors, expected) >= 0.995


def test_orb_opencv(benchmark, scene):
    orb = cv2.ORB_create(2 * scene[2])
    assert time_opencv(benchmark, "orb", scene, lambda i: orb.detectAndCompute(i, None))[0]


@pytest.mark.parametrize("where", PLACES)
def test_describe(benchmark, scene, backend, where):
    keypoints = detect_orb(scene[1][0], 2 * scene[2])
    found = time_ours(
        benchmark, "describe", scene, where, backend, lambda i: describe_orb(i, keypoints).wait()
    )
    np.testing.assert_array_equal(found.descriptors, keypoints.descriptors)


def test_describe_opencv(benchmark, scene):
    orb = cv2.ORB_create(2 * scene[2])
    keypoints = orb.detect(scene[1][0])
    assert time_opencv(benchmark, "describe", scene, lambda i: orb.compute(i, keypoints))[0]


def refined_by_opencv(image, count):
    return oracle.subpixel(image, oracle.corners(image, count))


@pytest.mark.parametrize("where", PLACES)
def test_subpixel(benchmark, scene, backend, where):
    def call(image):
        return detect_corners(image, scene[2], subpixel=True).wait()

    found = time_ours(benchmark, "sub-pixel corners", scene, where, backend, call)
    gaps = oracle.distances(found.points, refined_by_opencv(scene[1][0], scene[2])).min(axis=1)
    assert (gaps <= 0.07).mean() >= 0.99


def test_subpixel_opencv(benchmark, scene):
    assert len(
        time_opencv(benchmark, "sub-pixel corners", scene, lambda i: refined_by_opencv(i, scene[2]))
    )


@pytest.mark.parametrize("where", PLACES)
def test_response(benchmark, scene, backend, where):
    def call(image):
        response = corner_response(image)
        if not isinstance(response, np.ndarray):
            response.device.synchronize()
        return response

    response = time_ours(benchmark, "response", scene, where, backend, call)
    expected = cv2.cornerMinEigenVal(scene[1][0], 3)
    assert np.abs(response - expected).max() <= 1e-5 * expected.max()


def test_response_opencv(benchmark, scene):
    assert time_opencv(benchmark, "response", scene, lambda i: cv2.cornerMinEigenVal(i, 3)).any()


@pytest.mark.parametrize("grid", [None, GRID], ids=["whole", "grid"])
@pytest.mark.parametrize("detector", DETECTORS)
def test_grid(benchmark, scene, backend, detector, grid):
    def call(image):
        return DETECTORS[detector](image, scene[2], grid=grid).wait()

    assert len(time_ours(benchmark, "capped, whole or by grid", scene, "device", backend, call))


@pytest.mark.parametrize("pattern", PATTERNS)
@pytest.mark.parametrize("detector", DETECTORS)
def test_ties(benchmark, backend, detector, pattern):
    """To set beside a photograph's time in `test_grid`."""
    image = placed(PATTERNS[pattern]((1080, 1920)), "device", backend)
    found = measure(
        benchmark, "ties, 1080p", False, lambda: DETECTORS[detector](image, 1000).wait()
    )
    assert len(found) <= 2000
