"""A tracker's frame in types deeper than uint8."""

import itertools

import numpy as np
import pytest

from tracker import FeatureTracker, track_points
from tracker._cli.bench.agreement import common_rows, same_places
from tracker._cli.bench.scene import PLACES, placed
from tracker._cli.bench.timing import Trial


def with_a_gap(frame):
    frame = frame / np.float32(255)
    frame[:, : frame.shape[1] // 10] = np.nan
    return frame


TYPES = {
    "uint8": np.copy,
    "uint16, thermal": lambda frame: np.uint16(frame) * 3 + 29_300,
    "float32, 0 to 1": lambda frame: frame / np.float32(255),
    "float32, a tenth NaN": with_a_gap,
}


@pytest.mark.gpu
@pytest.mark.parametrize("place", ["numpy", "pinned", "device"])
@pytest.mark.parametrize("kind", TYPES)
def test_depth(record, scene_at, kind, place):
    scene = scene_at("1080p")
    frames = list(map(TYPES[kind], scene.frames[:2]))
    given, klt = [placed(frame, place) for frame in frames], FeatureTracker(scene.features)
    before = after = klt.update(given[0])
    turns, turn = itertools.cycle([1, 0]), 0

    def prepare():
        nonlocal before, turn
        before, turn = after, next(turns)

    def update():
        nonlocal after
        after = klt.update(given[turn])
        return after.points

    def check(_):
        earlier, later = common_rows(before, after)
        flow = track_points(frames[1 - turn], frames[turn], before.points[earlier], backend="cpu")
        return same_places(after.points[later], flow.points)

    record.check(("depths", kind, PLACES[place]), Trial(update, check, prepare))
