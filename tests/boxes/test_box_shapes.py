"""Boxes on objects that change their shape, against their true boxes."""

import cv2
import numpy as np
import pytest

from tests.support import scenes
from tests.support.box_scenes import iou, morphing_clip
from tracker import BoxTracker

quick_rigs = pytest.mark.parametrize("rig", ["cpu", "cuda"], indirect=True)


def carried(frames, box, **settings):
    """Return the boxes, confidences and lost flags after one detection."""
    tracker = BoxTracker(1, **settings)
    results = [tracker.update(frames[0], box), *map(tracker.update, frames[1:])]
    return [np.array([getattr(r, f)[0] for r in results]) for f in ("boxes", "confidences", "lost")]


@quick_rigs
@pytest.mark.parametrize(
    ("growth", "velocity"),
    [((1.05, 0.96), (3, 1)), ((0.96, 1.06), (0, 1)), ((1, 1), (9, 4)), ((1.06, 1.06), (4, 1))],
    ids=["flattening", "rising", "running", "nearing"],
)
def test_each_side_follows_its_object(rig, growth, velocity):
    frames, truth = morphing_clip(14, growth, velocity)
    boxes, _, lost = carried(frames, truth[0])
    assert not lost.any() and iou(boxes, truth).min() > 0.8


@quick_rigs
def test_a_flexible_box_bears_a_change_of_light_but_is_lost_with_its_object(rig):
    frames, truth = morphing_clip(12, (1.03, 0.97))
    darker = frames[:5] + [np.uint8(frame * 0.6) for frame in frames[5:]]
    boxes, _, lost = carried(darker, truth[0])
    assert not lost.any() and iou(boxes, truth).min() > 0.8

    empty = morphing_clip(1, (1, 1), start=(-99, -99))[0][0]
    for last in empty, cv2.cvtColor(scenes.photo("camera")[200:350, :220], cv2.COLOR_GRAY2BGR):
        boxes, _, lost = carried([*frames[:5], last, frames[6]], truth[0])
        assert lost.tolist() == [False] * 5 + [True] * 2 and (boxes[5:] == boxes[4]).all()


@quick_rigs
def test_a_flexible_box_is_lost_as_its_object_leaves(rig):
    frames, truth = morphing_clip(16, (1, 1), (6, 0), start=(170, 60))
    boxes, _, lost = carried(frames, truth[0])
    assert not lost[:6].any() and lost[13:].all()
    assert iou(boxes.clip(0, 220), truth.clip(0, 220))[:9].min() > 0.7


def test_colours_count_in_any_form_of_frame_on_both_back_ends(gpu):
    frames, truth = morphing_clip(5, (1.06, 0.94), shape=(91, 131), start=(30, 45))
    frames[3:] = [np.uint8(frame * 0.7) for frame in frames[3:]]
    holed = np.float32(frames) / 255
    holed[:, 20:24, 50:54] = np.nan
    for form, settings in [
        (frames, {}),
        ([np.dstack([frame[..., ::-1], frame[..., 0]]) for frame in frames], {"channels": "rgb"}),
        (np.uint16(frames) * 16 + 300, {}),
        (holed, {}),
    ]:
        found = carried(list(map(gpu.to_device, form)), truth[0], **settings)
        expected = carried(form, truth[0], backend="cpu", **settings)
        np.testing.assert_allclose(found[0], expected[0], atol=0.1)
        np.testing.assert_allclose(found[1], expected[1], atol=0.02)
        assert iou(found[0][-1], truth[-1]) > 0.8
