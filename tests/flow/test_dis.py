"""DIS, against known flow and against cv2's errors."""

import numpy as np
import pytest

from tests.support import fields, scenes
from tracker import dense_flow


def far_pan():
    first, second = scenes.pan(2, step=(21, 9), shape=(160, 256), name="astronaut")
    truth = np.full((160, 256, 2), np.nan)
    truth[9:, 21:] = -21, -9
    return first, second, truth


def darkened():
    first, second, truth = fields.bent(scenes.photo("coffee")[100:300, 100:401], seed=2)
    return first, np.uint8(0.85 * second + 10), truth


@pytest.mark.parametrize("preset", fields.PRESETS)
def test_it_is_as_accurate_as_cv2s(rig, preset):
    cases = [
        fields.motorcycle(),
        fields.bent(scenes.photo("camera")[60:261, 150:403]),
        fields.sliding_square((5, -3)),
        far_pan(),
        darkened(),
    ]
    ratios = [
        fields.error(dense_flow(first, second, preset=preset).flow, truth)
        / fields.error(fields.opencv_dis(first, second, preset), truth)
        for first, second, truth in cases
    ]
    if rig.name == "cpu":
        assert ratios == [1] * len(cases)
    assert np.exp(np.log(ratios).mean()) <= 1.02 and max(ratios) < 1.25, ratios


@pytest.mark.parametrize("preset", ["ultrafast", "medium"])
@pytest.mark.parametrize("shape", [(16, 16), (17, 101), (65, 16), (16, 1027), (31, 500), (97, 99)])
def test_sizes(rig, shape, preset):
    """cv2 by itself crashes on some of these."""
    image = np.tile(scenes.photo("gravel"), (1, 3))
    first, second = (image[at:, at:][: shape[0], : shape[1]] for at in (1, 0))
    flow = dense_flow(first, second, preset=preset).flow
    assert flow.shape == (*shape, 2) and np.isfinite(flow).all()
    assert fields.share_near(flow, 1, within=0.5) > 0.8


@pytest.mark.parametrize("preset", ["ultrafast", "medium"])
def test_nothing_moves_in_a_still_scene(gpu, preset):
    stripes = np.uint8(np.indices((90, 130))[1] // 8 % 2 * 200)
    for image in scenes.photo()[:90, :130], stripes, scenes.checkerboard((90, 130), 4), 0 * stripes:
        assert np.abs(dense_flow(image, image, preset=preset).flow).max() < 1e-3
    random = np.random.default_rng(0)
    for image in stripes, 0 * stripes:  # where noise alone could lead a patch
        frames = [np.uint8(image + random.normal(20, 2, image.shape)) for _ in range(2)]
        ours, theirs = dense_flow(*frames, preset=preset).flow, fields.opencv_dis(*frames, preset)
        assert fields.error(ours, 0 * ours) < max(1.5 * fields.error(theirs, 0 * ours), 0.5)


def test_a_slow_pan_over_fine_texture_has_no_bias(gpu):
    flow = dense_flow(*scenes.pan(2, (1, 1), (200, 300), "grass"), preset="fast").flow
    np.testing.assert_allclose(flow.mean(axis=(0, 1)), -1, atol=0.04)


def test_plain_shapes_move_with_their_edges(gpu):
    drawing = np.full((200, 280), 230.0)
    for n, (x, y) in enumerate([(30, 30), (150, 20), (70, 110), (190, 120)]):
        drawing[y : y + 50, x : x + 60] = 40 * n
    random, truth = np.random.default_rng(0), np.full((190, 270, 2), (5, 3))
    views = drawing[3:193, 5:275], drawing[:190, :270]
    frames = [np.uint8(view + random.normal(10, 2, view.shape)) for view in views]
    for preset in fields.PRESETS:
        ours, theirs = dense_flow(*frames, preset=preset).flow, fields.opencv_dis(*frames, preset)
        assert fields.error(ours, truth) < 1.1 * fields.error(theirs, truth)


def test_the_tiles_leave_no_seams(gpu):
    first, second, _ = fields.motorcycle()
    steps = np.abs(np.diff(dense_flow(first, second).flow, axis=1)).sum(axis=2).clip(0, 0.5)
    assert steps[:, 47::48].mean() < 1.3 * steps.mean()


def test_an_initial_flow_reaches_further_and_a_wrong_one_does_no_harm(rig):
    first, second = scenes.pan(2, step=(45, 0), shape=(100, 140))
    guess = np.full((100, 140, 2), (-44, 1))
    shares = [
        fields.share_near(dense_flow(first, second, initial=each).flow[:, 55:], (-45, 0), 0.5)
        for each in (None, guess)
    ]
    assert shares[0] < 0.5 and shares[1] > 0.95
    flow = dense_flow(*scenes.pan(2, shape=(100, 140)), initial=guess).flow
    assert fields.share_near(flow, (-3, -2), 0.5) > 0.95
