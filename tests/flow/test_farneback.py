"""Farnebäck's flow, against cv2's."""

import cv2
import numpy as np
import pytest

from tests.support import fields, scenes
from tracker import dense_flow

FIRST, SECOND, _ = fields.bent(scenes.photo()[20:171, 130:333])


def assert_is_cv2s(first, second, **settings):
    flow = dense_flow(first, second, method="farneback", **settings).flow
    expected = fields.opencv_farneback(first, second, **settings)
    assert (flow.dtype, flow.shape) == (np.float32, expected.shape)
    assert fields.share_near(flow, expected) >= 0.995
    assert np.median(np.abs(flow - expected)) < 1e-3


def test_photographs(gpu, pair):
    assert_is_cv2s(*pair)


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"gaussian": True, "poly_n": 7, "poly_sigma": 1.5},
        {"pyramid_scale": 0.83, "levels": 100, "iterations": 1},
        {"pyramid_scale": 0.23, "iterations": 10},
        {"levels": 0, "window": 14},
        {"window": 5, "poly_n": 2, "poly_sigma": 0.5},
        {"window": 31, "poly_n": 15, "poly_sigma": 4},
        {"window": 32},
        {"window": 255, "gaussian": True, "iterations": 1},
    ],
    ids=str,
)
def test_settings(rig, settings):
    assert_is_cv2s(FIRST, SECOND, **settings)


@pytest.mark.parametrize("settings", [{}, {"levels": 0}, {"pyramid_scale": 0.3}], ids=str)
def test_an_initial_flow(rig, settings):
    settings = settings | {"iterations": 1}  # more would forget it
    guess = np.float32(np.random.default_rng(0).normal(9, 3, (*FIRST.shape, 2)))
    assert_is_cv2s(FIRST, SECOND, initial=scenes.frozen(guess), **settings)
    from_rest = dense_flow(FIRST, SECOND, method="farneback", **settings).flow
    assert (
        fields.share_near(from_rest, fields.opencv_farneback(FIRST, SECOND, guess, **settings))
        < 0.99
    )


@pytest.mark.parametrize("shape", [(16, 16), (17, 101), (65, 16), (64, 64), (33, 2051), (1029, 67)])
def test_sizes(gpu, shape):
    first = np.tile(scenes.photo("gravel"), (3, 5))[: shape[0], : shape[1]]
    assert_is_cv2s(first, np.roll(first, (1, -1), (0, 1)))


def test_pictures_that_strain_the_rounding(gpu):
    for first in np.full((70, 90), 255, np.uint8), scenes.noise((70, 90)), scenes.dots((70, 90)):
        assert_is_cv2s(first, np.roll(first, (2, 1), (0, 1)))


def test_a_drawing_differs_about_as_cv2_does_from_itself(gpu):
    """Along a perfect edge rounding decides the flow, so cv2's changes if it is transposed."""
    first = np.zeros((120, 200), np.uint8)
    cv2.fillPoly(first, [np.int32([[30, 50], [170, 30], [110, 100]])], 220, cv2.LINE_AA)
    second = np.roll(first, (2, 3), (0, 1))
    theirs = fields.opencv_farneback(first, second)
    turned = fields.opencv_farneback(first.T, second.T).transpose(1, 0, 2)[..., ::-1]
    ours = dense_flow(first, second, method="farneback").flow
    assert 1 - fields.share_near(ours, theirs) <= 0.005 + 2 * (
        1 - fields.share_near(turned, theirs)
    )
