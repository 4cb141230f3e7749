"""A box tracker's frame, as in kernels/boxes: a variant of Median Flow (Kalal et al. 2010)."""

from collections.abc import Callable
from typing import Any, NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray

from tracker._contract.boxes import FLOW, BoxSettings, Detections
from tracker._contract.inputs import Image
from tracker._cpu.boxes.box import STILL, Box, moved, with_corners
from tracker._cpu.boxes.consensus import CELLS
from tracker._cpu.boxes.corners import Scene, track_corners
from tracker._cpu.boxes.edges import is_valid
from tracker._cpu.boxes.exposure import exposure_curve
from tracker._cpu.boxes.look import look_alike, take_look
from tracker._cpu.boxes.ring import Surroundings
from tracker._cpu.constants import Constants
from tracker._cpu.flow.lucas_kanade import pyramid
from tracker._cpu.image.gaps import Gaps
from tracker._cpu.image.grey import Frame

_K = Constants("boxes/detections.cu")


class _State(NamedTuple):
    boxes: list[Box]
    next_id: int
    frame: Frame | None = None


class CpuBoxEngine:
    def __init__(self, settings: BoxSettings) -> None:
        self._settings, self._state = settings, _State([], 0)

    def has_started(self) -> bool:
        return self._state.frame is not None

    def reset(self) -> None:
        self._state = _State([], self._state.next_id)

    def warm_up(self, frames: list[Image]) -> None:
        """The CPU has nothing to compile or build."""

    def update(
        self, frame: Image, detections: Detections | None, stream: None
    ) -> dict[str, NDArray[Any]]:
        boxes, next_id, previous = self._state
        current = Frame(frame, FLOW.reach, kept=True)
        levels = pyramid(current.grey(previous), FLOW)
        if previous is not None and boxes:
            before = previous.grey(current)
            if (curve := exposure_curve(before, levels[0])) is not None:
                before = cv2.LUT(before, curve)
                boxes = [
                    box._replace(picture=box.picture and box.picture.exposed(curve))
                    for box in boxes
                ]
            boxes = self._carry(boxes, pyramid(before, FLOW), levels, (previous.gaps, current.gaps))
        if detections is not None:
            boxes, next_id = _adopt(boxes, next_id, detections, levels[0], self._settings.min_iou)
        boxes = [with_corners(box, levels) if box.confidence else box for box in boxes]
        confidences = np.array([box.confidence for box in boxes], np.float32)
        columns: dict[str, NDArray[Any]] = {
            "ids": np.array([box.id for box in boxes], np.int64),
            "boxes": _rectangles(boxes),
            "confidences": confidences,
            "lost": confidences == 0,
        }
        self._state = _State(boxes, next_id, current)
        return columns

    def _carry(
        self,
        boxes: list[Box],
        before: list[NDArray[Any]],
        after: list[NDArray[Any]],
        gaps: tuple[Gaps, Gaps],
    ) -> list[Box]:
        carried = [
            box._replace(frames_away=box.frames_away and box.frames_away + 1) for box in boxes
        ]

        scene = Scene(before[0], after[0], gaps)
        for level in {box.level for box in boxes if box.confidence}:
            rows = [row for row, box in enumerate(boxes) if box.confidence and box.level == level]
            corners = np.array([boxes[row].corners for row in rows])
            velocities = np.array([boxes[row].velocity for row in rows]) / 2**level
            moves = track_corners(before[level], after[level], corners, velocities, gaps, level)
            for row, own in zip(rows, moves, strict=True):
                around = Surroundings(own[CELLS:], scene, level)
                carried[row] = moved(
                    boxes[row], own[:CELLS], around, after, gaps[1], self._settings.min_confidence
                )
        return carried


def _adopt(
    boxes: list[Box], next_id: int, detections: Detections, pixels: NDArray[Any], min_iou: float
) -> tuple[list[Box], int]:
    """Start a box at each detection, with the id and velocity of the box that it continues."""
    given = np.array(detections.boxes)
    looks = [take_look(pixels, edges) if is_valid(edges) else None for edges in given]

    def may_pair(row: int, source: int) -> bool:
        box, look = boxes[source], looks[row]
        assert look is not None and box.look is not None  # only valid boxes overlap
        waiting = box.frames_away <= _K.MAX_FRAMES_AWAY
        return box.confidence > 0 or (waiting and look_alike(look, box.look))

    if detections.ids is None:
        sources = _pair(given, _rectangles(boxes), min_iou, may_pair)
        ids = [boxes[source].id if source >= 0 else -1 for source in sources]
        for row in np.flatnonzero(np.less(sources, 0)):
            ids[row], next_id = next_id, next_id + 1
    else:
        ids, rows = detections.ids.tolist(), {box.id: row for row, box in enumerate(boxes)}
        sources = [rows.get(each, -1) for each in ids]
        next_id = max(next_id, max(ids, default=-1) + 1)
    velocities = [boxes[source].velocity if source >= 0 else STILL for source in sources]
    return list(map(Box, ids, given, velocities, looks)), next_id


def _pair(
    new: NDArray[np.float32],
    old: NDArray[np.float32],
    min_iou: float,
    may_pair: Callable[[int, int], bool],
) -> list[int]:
    """Return each new box's row in `old`, or -1. The pairs that overlap most are made first."""
    a, b = (np.where(is_valid(side)[:, None], side, np.float32(np.nan)) for side in (new, old))
    shared = np.minimum(a[:, None, 2:], b[:, 2:]) - np.maximum(a[:, None, :2], b[:, :2])
    both = shared.clip(0).prod(axis=2)
    areas = [(side[:, 2:] - side[:, :2]).prod(axis=1) for side in (a, b)]
    overlaps = both / (areas[0][:, None] + areas[1] - both)
    pairs = np.argwhere(overlaps >= np.float32(min_iou))
    sources, taken = [-1] * len(new), set()
    for row, source in pairs[np.argsort(-overlaps[tuple(pairs.T)], kind="stable")].tolist():
        if sources[row] < 0 and source not in taken and may_pair(row, source):
            sources[row] = source
            taken.add(source)
    return sources


def _rectangles(boxes: list[Box]) -> NDArray[np.float32]:
    return np.array([box.edges for box in boxes], np.float32).reshape(-1, 4)
