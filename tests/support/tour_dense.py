"""Dense flow's part of the tour of every kernel."""

from unittest import mock

import numpy as np

import tracker.cv
from tests.support import fields, scenes
from tracker import dense_flow


def tour_dense(put):
    first, second = scenes.pan(2, shape=(67, 131))
    guess = np.full((67, 131, 2), -2.5)
    for settings in {}, {"window": 33, "gaussian": True}, {"initial": guess, "pyramid_scale": 0.7}:
        field = dense_flow(put(first), second, method="farneback", check=True, **settings)
        expected = fields.opencv_farneback(first, second, **settings)
        assert fields.share_near(field.flow, expected) > 0.995
    with mock.patch("tracker._cuda.flow.dense.farneback._FEW_TILES", 0):  # as on a large level
        floats = put(np.float32(first)), second
        flow = tracker.cv.calcOpticalFlowFarneback(*floats, None, 0.5, 3, 15, 3, 5, 1.2, 0)
    assert fields.share_near(flow.get(), fields.opencv_farneback(first, second)) > 0.995

    holed = np.float32(first)
    holed[:20, :30] = np.nan
    checked = dense_flow(put(holed), np.float32(second), initial=field, check=True)
    moved = checked.sample(put(np.array([[80, 40], [5, 5], [np.nan, 1], [1e9, -1e9], [130, 66]])))
    assert moved.found[:4].tolist() == [True, False, False, False]
    for shape, preset in ((16, 17), "fast"), ((131, 403), "ultrafast"):
        flow = dense_flow(*scenes.pan(2, (1, 1), shape), preset=preset).flow
        np.testing.assert_allclose(np.median(flow, axis=(0, 1)), -1, atol=0.25)
