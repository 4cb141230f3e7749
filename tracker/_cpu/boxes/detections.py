"""Put a detector's boxes in the place of the tracker's, as in kernels/boxes/detections.cu."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tracker._contract.boxes import BoxSettings, Detections
from tracker._cpu.boxes.box import STILL, Box, rectangles
from tracker._cpu.boxes.edges import is_valid
from tracker._cpu.boxes.look import look_alike, take_look
from tracker._cpu.constants import Constants

_K = Constants("boxes/detections.cu")


def adopt(
    boxes: list[Box],
    next_id: int,
    detections: Detections,
    pixels: NDArray[Any],
    settings: BoxSettings,
) -> tuple[list[Box], int]:
    """Start a box at each detection, with the id and velocity of the box that it continues.

    The missed boxes that go on come after those.
    """
    given, old = np.array(detections.boxes), rectangles(boxes)
    looks = [take_look(pixels, edges) if is_valid(edges) else None for edges in given]
    overlaps = _overlaps(given, old)
    waiting = is_valid(old) & np.less_equal([box.frames_away for box in boxes], _K.MAX_FRAMES_AWAY)

    def may_pair(row: int, source: int) -> bool:
        box, look = boxes[source], looks[row]
        assert look is not None and box.look is not None  # only valid boxes overlap
        return box.confidence > 0 or (waiting[source] and look_alike(look, box.look))

    if detections.ids is None:
        sources = _pair(overlaps, settings.min_iou, may_pair)
        ids = [boxes[source].id if source >= 0 else -1 for source in sources]
        for row in np.flatnonzero(np.less(sources, 0)):
            ids[row], next_id = next_id, next_id + 1
    else:
        ids, rows = detections.ids.tolist(), {box.id: row for row, box in enumerate(boxes)}
        sources = [rows.get(each, -1) for each in ids]
        next_id = max(next_id, max(ids, default=-1) + 1)
    velocities = [boxes[source].velocity if source >= 0 else STILL for source in sources]

    spare = waiting & ~(overlaps >= np.float32(_K.DOUBLE_IOU)).any(axis=0)
    missed = [
        boxes[row]._replace(misses=boxes[row].misses + 1)
        for row in np.setdiff1d(np.flatnonzero(spare), sources)
        if boxes[row].misses < settings.max_missed
    ]
    return [*map(Box, ids, given, velocities, looks), *missed][: settings.max_boxes], next_id


def _overlaps(new: NDArray[np.float32], old: NDArray[np.float32]) -> NDArray[np.float32]:
    """Return the IoU of each new box with each old one, or NaN if either is not valid."""
    a, b = (np.where(is_valid(side)[:, None], side, np.float32(np.nan)) for side in (new, old))
    shared = np.minimum(a[:, None, 2:], b[:, 2:]) - np.maximum(a[:, None, :2], b[:, :2])
    both = shared.clip(0).prod(axis=2)
    areas = [(side[:, 2:] - side[:, :2]).prod(axis=1) for side in (a, b)]
    return np.asarray(both / (areas[0][:, None] + areas[1] - both))


def _pair(
    overlaps: NDArray[np.float32], min_iou: float, may_pair: Callable[[int, int], bool]
) -> list[int]:
    """Return each new box's old one, or -1. The pairs that overlap most are made first."""
    pairs = np.argwhere(overlaps >= np.float32(min_iou))
    sources, taken = [-1] * len(overlaps), set()
    for row, source in pairs[np.argsort(-overlaps[tuple(pairs.T)], kind="stable")].tolist():
        if sources[row] < 0 and source not in taken and may_pair(row, source):
            sources[row] = source
            taken.add(source)
    return sources
