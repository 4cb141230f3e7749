"""The CPU back end's spacing of tracks, against the rules applied to every pair and pixel."""

import numpy as np
import pytest

from tracker._cpu.track.spacing import clear_discs, uncrowded

pytestmark = pytest.mark.parametrize("distance", [0, 0.4, 1, 2.5, 5, 13.7, 200])


@pytest.fixture(params=["anywhere", "on half pixels"])
def points(request):
    """In and around an image of 90x60."""
    points = np.random.default_rng(0).uniform(-15, (105, 75), (150, 2)).astype(np.float32)
    return points if request.param == "anywhere" else np.rint(2 * points) / 2


def are_near(points, others, distance):
    return np.square(points[..., None, :] - others).sum(axis=-1) < np.float32(distance**2)


def test_a_point_is_kept_unless_an_earlier_kept_one_is_near(points, distance):
    expected = np.zeros(len(points), bool)
    for row, point in enumerate(points):
        expected[row] = not are_near(point, points[expected], distance).any()
    np.testing.assert_array_equal(uncrowded(points, distance), expected)


def test_discs_cover_the_pixels_near_a_centre(points, distance):
    mask, centres = np.full((60, 90), 255, np.uint8), points[:25]
    clear_discs(mask, centres, distance)
    pixels = np.indices((90, 60), np.float32).T
    np.testing.assert_array_equal(mask == 0, are_near(pixels, centres, distance).any(axis=-1))
