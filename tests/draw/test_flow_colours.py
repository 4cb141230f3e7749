"""`draw_flow`, against the colours of the Middlebury wheel."""

import numpy as np
import pytest

from tests.support import scenes
from tracker import dense_flow, detect_corners, draw_flow


def test_the_wheel_has_the_benchmarks_hues():
    steps = np.array([0, 15, 21, 25, 36, 49])  # of 54, to each pure colour
    angles = 2 * np.pi * steps / 54
    flow = np.dstack([np.cos(angles), np.sin(angles)])
    pure = np.array([[1, 0, 0], [1, 1, 0], [0, 1, 0], [0, 1, 1], [0, 0, 1], [1, 0, 1]])
    np.testing.assert_allclose(draw_flow(flow, channels="rgb")[0], 255 * pure, atol=2)
    np.testing.assert_allclose(draw_flow(flow, max_flow=2)[0], 127 + 128 * pure[:, ::-1], atol=2)
    np.testing.assert_allclose(draw_flow(flow, max_flow=0.5)[0], 191 * pure[:, ::-1], atol=2)


def test_still_is_white_unknown_is_black_and_outliers_bleach_nothing():
    flow = np.zeros((30, 30, 2))
    assert (draw_flow(flow) == 255).all() and not draw_flow(flow * np.nan).any()
    assert not draw_flow(np.ma.masked_equal(flow, 0)).any()
    flow[0, 0] = 3, -0.0
    assert draw_flow(flow)[0, 0].tolist() == [0, 0, 255]
    flow[10:, :, 0], flow[0, :4, 0] = 2, (500, np.nan, 1e10, 1e300)
    picture = draw_flow(flow)
    assert picture.dtype == np.uint8 and (picture[10:] == (0, 0, 255)).all()
    assert not picture[0, 1:4].any() and (picture[1:10] == 255).all()


def test_a_field_is_drawn_from_anywhere(rig):
    field = dense_flow(*scenes.pan(2, step=(3, 0), shape=(40, 60)))
    np.testing.assert_array_equal(draw_flow(field.gpu.flow), draw_flow(field))
    picture = draw_flow(field, max_flow=6)  # halfway from white to the wheel's (255, 209, 0)
    np.testing.assert_allclose(np.median(picture, axis=(0, 1)), (255, 232, 127), atol=3)


@pytest.mark.parametrize(
    ("field", "settings", "message"),
    [
        (np.zeros((2, 9, 9)), {}, r"\(height, width, 2\)"),
        (detect_corners(scenes.noise((9, 9)), backend="cpu"), {}, "field is a Keypoints"),
        (np.zeros((9, 9, 2)), {"max_flow": 0}, "max_flow must be"),
        (np.zeros((9, 9, 2)), {"channels": "nv12"}, "channels must be"),
    ],
)
def test_bad_arguments(field, settings, message):
    with pytest.raises((ValueError, TypeError), match=message):
        draw_flow(field, **settings)
