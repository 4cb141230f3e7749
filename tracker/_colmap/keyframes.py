"""Choose sharp keyframes, as the view changes."""

import itertools
from collections.abc import Iterator

import numpy as np

from tracker._colmap.frames import Tracked
from tracker._colmap.geometry import Optics, shared

# A keyframe is due at any of these since the last.
_PARALLAX = 0.015  # in diagonals
_SHIFT = 0.12  # of the median track, likewise
_LOSS = 0.5  # of the tracks

_RAMP = 12  # keyframes over which the first two rise to that, so that a short clip has enough
_BROKEN = 0.25  # the share of its tracks that a frame passes on, at a cut or a gap
_BLURRED = 0.6  # of the last keyframe's sharpness
_PATIENCE = 1.6  # how long a keyframe waits for a frame that is not blurred, where 1 is due


def by_parallax(frames: Iterator[Tracked], optics: Optics) -> Iterator[Tracked]:
    """Yield the sharpest of the frames from when a keyframe is half due until it is due."""
    count = 0
    for run in _unbroken(frames):
        last = best = latest = next(run)
        is_open = False
        for latest in run:
            if not is_open:  # a run opens with the sharpest frame before one is half due
                is_blurred = best.sharpness < _BLURRED * latest.sharpness
                if _how_due(last, latest, optics, _RAMP if is_blurred else count) < 0.5:
                    best = max(best, latest, key=lambda each: each.sharpness)
                    last = best if is_blurred else last
                    continue
                yield best
                last, is_open, count = best, True, count + 1
            due = _how_due(last, latest, optics, count)
            if due < 0.5:
                continue
            if best is last or latest.sharpness > best.sharpness:
                best = latest
            if best.sharpness < _BLURRED * last.sharpness:
                due = _how_due(last, latest, optics, _RAMP) / _PATIENCE
            if due >= 1:
                yield best
                last, count = best, count + 1
        if not is_open or best is not last:
            yield best
        if is_open and latest is not best and latest.sharpness > _BLURRED * best.sharpness:
            yield latest  # the nearest view to whatever follows


def _how_due(last: Tracked, now: Tracked, optics: Optics, count: int) -> float:
    rows, partners = shared(last.ids, now.ids)
    loss = (1 - len(rows) / len(last.ids)) / _LOSS
    if not len(rows):
        return loss
    first, second = last.points[rows], now.points[partners]
    motion = max(optics.shift(first, second) / _SHIFT, optics.parallax(first, second) / _PARALLAX)
    return max(loss, motion / min((count + 1) / _RAMP, 1))


def _unbroken(frames: Iterator[Tracked]) -> Iterator[Iterator[Tracked]]:
    """Leave out blank frames, and split the rest into runs where the tracks break."""
    run, before = 0, np.empty(0, np.int64)

    def run_of(tracked: Tracked) -> int:
        nonlocal run, before
        run += len(shared(before, tracked.ids)[0]) < _BROKEN * len(before)
        before = tracked.ids
        return run

    textured = (tracked for tracked in frames if len(tracked.ids))
    return (members for _, members in itertools.groupby(textured, run_of))
