"""A box tracker's frame, which cv2 has no twin of."""

import cv2
import numpy as np
import pytest

from tests.benchmarks.recording import unchecked
from tracker import BoxTracker
from tracker._cli.bench.scene import placed
from tracker._cli.bench.timing import Trial

STEPS = {
    "carry": "Carrying them",
    "bend": "Carrying flexible ones",
    "detect": "With new detections",
}


def rippled(frame, phase):
    y, x = np.indices(frame.shape, np.float32)
    return cv2.remap(
        frame, x + 3 * np.sin(y / 8 + phase), y + 3 * np.sin(x / 8 + phase), cv2.INTER_LINEAR
    )


@pytest.mark.gpu
@pytest.mark.parametrize("count", [1, 10, 100])
@pytest.mark.parametrize("step", STEPS)
def test_boxes(record, scene_at, step, count):
    scene = scene_at("1080p")
    corners = np.random.default_rng(0).uniform(0.1, 0.7, (count, 2)) * scene.size
    boxes = placed(np.hstack([corners, corners + np.array([50, 100])]), "device")
    frames = (
        [rippled(scene.frames[0], phase) for phase in range(3)] if step == "bend" else scene.frames
    )
    first, *between, last = (placed(frame, "device") for frame in frames)
    box_tracker, detections = BoxTracker(), boxes if step == "detect" else None

    def restart():  # so that every round has all its boxes to carry
        box_tracker.update(first, boxes).wait()
        for frame in between:
            box_tracker.update(frame).wait()

    trial = Trial(lambda: box_tracker.update(last, detections).wait(), unchecked, restart)
    found = record.time(("boxes", STEPS[step], "1 box" if count == 1 else f"{count} boxes"), trial)
    assert len(found) == count and (count == 1 or found.lost.mean() < 0.5)
