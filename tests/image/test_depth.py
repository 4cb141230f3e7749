"""Frames deeper than 8 bits, with no `value_range`."""

from itertools import pairwise

import cv2
import numpy as np
import pytest

from tests.support import scenes
from tests.support.batches import Beside, clips, fields
from tracker import (
    BoxTracker,
    FeatureTracker,
    corner_response,
    detect_corners,
    draw_keypoints,
    track_points,
)

STEP, SHAPE, LENGTH = np.array([1.7, 0.6]), (100, 140), 4


def clip(scene):
    """Floats, in which the scene moves by minus STEP a frame."""
    shifts = [np.column_stack([np.eye(2), -(n * STEP + (130, 40))]) for n in range(LENGTH)]
    return np.array(
        [cv2.warpAffine(np.float32(scene), each, SHAPE[::-1]) for each in shifts], float
    )


def counts(frames):
    return np.uint16(np.rint(frames + np.random.default_rng(0).normal(0, 1, frames.shape)))


def with_value(frames, where, value):
    frames = frames.copy()
    frames[(slice(None), *where)] = value
    return frames


def with_hot_object(scene):
    scene = scene.copy()
    scene[70:90, 200:225] += 15
    return scene


def under_a_sky(scene):
    sky = np.linspace(0.8, 0.85, 122)[:, None] * np.ones(512)
    return np.vstack([sky, 0.4 * scene[122:]])


SCENE = scenes.photo() / 255
THERMAL = counts(29_300 + 600 * clip(SCENE))
DRIFT = 12 * np.arange(LENGTH, dtype=np.uint16)[:, None, None]
# Each with the range that one would set by hand.
DEEP = {
    "thermal": (THERMAL, (29_300, 29_900)),
    "drifting": (THERMAL + DRIFT, (29_300, 29_936)),
    "12 bits": (counts(20 + 4000 * clip(SCENE)), (0, 4095)),
    "signed": (np.int16(2000 * clip(SCENE) - 1000), (-1000, 1000)),
    "kelvin": (np.float32(285 + 20 * clip(SCENE)), (285, 305)),
    "faint floats": (1e-9 * clip(SCENE), (0, 1e-9)),
    "stuck pixels": (with_value(THERMAL, np.s_[5::90, 5::130], 65_535), (29_300, 29_900)),
    "stuck cluster": (with_value(THERMAL, np.s_[:4, :4], 65_535), (29_300, 29_900)),
    "dead cluster": (with_value(THERMAL - 28_500, np.s_[:4, :4], 0), (800, 1400)),
    "enlarged": (
        with_value(THERMAL[:, ::2, ::2], np.s_[2, 2], 65_535).repeat(2, 1).repeat(2, 2),
        (29_300, 29_900),
    ),
    "dead column": (with_value(THERMAL, np.s_[:, 139], 0), (29_300, 29_900)),
    "black border": (with_value(THERMAL, np.s_[:15, :], 0), (29_300, 29_900)),
    "hot object": (counts(29_300 + 600 * clip(with_hot_object(SCENE))), (29_300, 29_900)),
    "cold sky": (
        with_value(THERMAL, np.s_[:30, :], np.c_[24_000:27_000:100] + THERMAL[0, :30] % 3),
        (29_300, 29_900),
    ),
    "few counts": (np.int16(np.rint(12 * clip(SCENE))), (0, 12)),
    "mostly sky": (counts(100 + 4000 * clip(under_a_sky(scenes.photo("gravel") / 255))), (0, 4095)),
}


def errors(frames, put=np.asarray, **options):
    """Of every step of every track."""
    klt = FeatureTracker(40, **options)
    steps = [klt.update(put(frame)) for frame in frames]
    return np.concatenate(
        [np.linalg.norm(t.points - t.previous + STEP, axis=1)[t.ages > 0] for t in steps]
    )


@pytest.mark.parametrize("kind", DEEP)
@pytest.mark.parametrize("options", [{}, {"mode": "robust"}, {"detector": "fast"}], ids=str)
def test_deep_frames_are_tracked_as_well_as_with_a_range_set_by_hand(kind, options):
    frames, value_range = DEEP[kind]
    ours = errors(frames, backend="cpu", **options)
    by_hand = errors(frames, backend="cpu", value_range=value_range, **options)
    assert (ours < 0.3).sum() >= 0.9 * (by_hand < 0.3).sum() > 10
    assert np.median(ours) <= 1.1 * np.median(by_hand) + 0.005


def in_two_parts(low, high):
    """Faint texture on both sides of a soft edge, at x = 70 in the first frame."""
    edge = cv2.GaussianBlur(np.float32(np.indices((512, 512))[1] >= 200), (0, 0), 1)
    return counts(clip(low + (high - low) * edge + cv2.blur(scenes.photo("gravel"), (3, 3))))


@pytest.mark.parametrize(("low", "high"), [(1000, 60_000), (29_000, 35_000)])
def test_two_objects_whose_values_lie_far_apart_are_both_tracked(mode, low, high):
    klt = FeatureTracker(60, mode=mode, backend="cpu")
    last = [klt.update(frame) for frame in in_two_parts(low, high)][-1]
    right = np.linalg.norm(last.points - last.previous + STEP, axis=1) < 0.3
    x = last.points[right & (last.ages == LENGTH - 1), 0]
    assert min((x < 55).sum(), (x > 75).sum()) >= 10


@pytest.mark.parametrize("kind", [*DEEP, "two parts"])
def test_the_gpu_chooses_the_curve_that_the_cpu_does(gpu, kind):
    frames = DEEP[kind][0] if kind in DEEP else in_two_parts(1000, 60_000)
    first, second = frames[:2, :99, :139]
    colour = np.dstack([first, second, first])
    for image, options in (first, {}), (colour, {"channels": "rgb"}):
        expected = corner_response(image, backend="cpu", **options)
        ours = corner_response(image, **options)
        assert np.abs(ours - expected).max() <= 1e-5 * expected.max()
    points = detect_corners(first, 10, backend="cpu").points
    ours = track_points(gpu.to_device(first), second, points)
    expected = track_points(first, second, points, backend="cpu")
    np.testing.assert_allclose(ours.errors, expected.errors, atol=0.01)


def test_a_deep_frame_costs_no_wait_and_one_launch(fresh):
    frames, klt = list(map(fresh.to_device, THERMAL)), FeatureTracker(10)
    klt.warm_up(frames[0])
    before = fresh.spy.calls.copy()
    last = [klt.update(frame) for frame in frames][-1]
    calls = fresh.spy.calls - before
    assert calls["launch"] == LENGTH and not calls.keys() & {"wait", "download", "build_graph"}
    assert last.ages.max() == LENGTH - 1


def test_both_frames_of_a_step_have_one_curve(rig, mode):
    """Something warm comes into view, and then the level jumps past the whole range."""
    frames = THERMAL.copy()
    frames[2:, :30, :40] += 500
    frames[3] += 20_000
    klt = FeatureTracker(30, mode=mode)
    steps = [klt.update(rig.to_device(frame)) for frame in frames]
    for before, tracks in pairwise(steps[1:]):
        away = (before.points > (70, 15)).all(axis=1) & (before.points < (125, 85)).all(axis=1)
        kept = np.isin(tracks.ids, before.ids[away])
        assert kept.sum() >= 0.9 * away.sum() > 5
        assert np.abs(tracks.points - tracks.previous + STEP)[kept].max() < 0.3
    if mode == "classic":
        flow = track_points(frames[1], frames[2], steps[2].previous)
        old = steps[2].ages > 0
        np.testing.assert_array_equal(flow.points[old], steps[2].points[old])
        assert np.median(flow.errors[old]) < 3


def test_8_bit_pictures_give_their_own_bytes_in_any_type_and_order(rig, mode):
    frames = [
        frame // dimming
        for frame, dimming in zip(scenes.pan(6, shape=SHAPE), [1, 1, 9, 9, 2, 2], strict=True)
    ]
    forms = [
        np.uint8,
        lambda a: a / 255,
        lambda a: np.uint16(a) * 257,
        np.uint8,
        np.int32,
        np.int32,
    ]
    klt, plain = (FeatureTracker(15, mode=mode) for _ in range(2))
    for frame, form in zip(frames, forms, strict=True):
        assert fields(klt.update(form(frame))) == fields(plain.update(frame))


@pytest.mark.parametrize("white", [1.0, np.uint16(65_535)])
def test_a_frame_that_uses_its_types_range_keeps_that_range(rig, white):
    y, x = np.indices(SHAPE)
    spot = np.exp(-((x - 30.0) ** 2 + (y - 40.0) ** 2) / 30)
    stars = cv2.GaussianBlur(scenes.dots(SHAPE, 40) / 255, (0, 0), 0.8)
    for picture in clip(SCENE)[1], spot, stars / stars.max():
        frame = (picture * white).astype(type(white))
        expected = corner_response(frame, value_range=(0, white))
        np.testing.assert_array_equal(corner_response(frame), expected)


def test_each_camera_of_a_batch_has_its_own_type_and_curve(rig, mode):
    video, both = clips(3, 5), Beside(3, 6, mode=mode)
    both.update(video[0])
    for index, (plain, warm, cold) in enumerate(video[1:]):
        frames = [
            plain,
            np.uint16(warm) * 3 + 30_000 + 9 * index,
            cold - np.float32(400),
        ]
        frames[index % 3] = None
        result = both.update(frames, **{"right": frames} if index == 3 else {})
    assert result[1].ages.max() == 3 and result[1].right_found.all()
    stack = np.uint16(video[4] * np.array([1, 4, 16])[:, None, None] + 300)
    both.update(stack), both.update(stack, given={"frames": rig.to_device(stack)})


def test_a_box_follows_a_deep_frame(rig):
    follower, box = BoxTracker(), np.array([40, 20, 100, 80])
    for index, frame in enumerate(THERMAL + DRIFT):
        found = follower.update(frame, None if index else [box])
    np.testing.assert_allclose(found.boxes[0], box - (LENGTH - 1) * np.tile(STEP, 2), atol=0.6)


def test_a_deep_frame_is_drawn_as_it_is_tracked():
    picture = draw_keypoints(DEEP["stuck pixels"][0][0], np.empty((0, 2)))
    assert np.corrcoef(picture[..., 0].ravel(), clip(SCENE)[0].ravel())[0, 1] > 0.99
    assert picture.std() > 0.8 * 255 * clip(SCENE)[0].std()
