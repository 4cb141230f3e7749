"""A box tracker's frame, as in kernels/boxes: a variant of Median Flow (Kalal et al. 2010)."""

from typing import Any, NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray

from tracker._contract.boxes import FLOW, BoxSettings, Detections
from tracker._contract.inputs import Image
from tracker._cpu.boxes.corners import find_corners, level_of, track_corners
from tracker._cpu.boxes.fit import CELLS, CENTRALITY, MIN_CORNERS, BoxModel, fit_box
from tracker._cpu.constants import Constants
from tracker._cpu.flow.lucas_kanade import pyramid
from tracker._cpu.image.gaps import Gaps
from tracker._cpu.image.grey import Frame

_BOXES = Constants("boxes/exposure.cu")


class _Box(NamedTuple):
    """`Box` in state.cuh, with its cells."""

    id: int
    edges: NDArray[np.float32]  # x1, y1, x2, y2
    velocity: NDArray[np.float32]  # (2,), pixels a frame
    confidence: float = 1.0  # zero once lost
    model: BoxModel = BoxModel()
    level: int = 0
    corners: NDArray[np.float32] = np.empty((0, 2), np.float32)  # (CELLS, 2), at `level`


class _State(NamedTuple):
    boxes: list[_Box]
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
            before = pyramid(_exposed_like(previous.grey(current), levels[0]), FLOW)
            boxes = self._carry(boxes, before, levels, (previous.gaps, current.gaps))
        if detections is not None:
            boxes, next_id = _adopt(boxes, next_id, detections, self._settings.min_iou)
        boxes = [_with_corners(box, levels) if box.confidence else box for box in boxes]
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
        boxes: list[_Box],
        before: list[NDArray[Any]],
        after: list[NDArray[Any]],
        gaps: tuple[Gaps, Gaps],
    ) -> list[_Box]:
        carried = list(boxes)
        for level in {box.level for box in boxes if box.confidence}:
            rows = [row for row, box in enumerate(boxes) if box.confidence and box.level == level]
            starts = np.concatenate([boxes[row].corners for row in rows])
            guesses = np.repeat([boxes[row].velocity / 2**level for row in rows], CELLS, axis=0)
            moves = track_corners(before[level], after[level], starts, guesses, gaps, level)
            for row, its_moves in zip(rows, moves.reshape(-1, CELLS, 2), strict=True):
                carried[row] = _moved(boxes[row], its_moves, self._settings.min_confidence)
        return carried


def _exposed_like(previous: NDArray[Any], current: NDArray[Any]) -> NDArray[Any]:
    """Scale a frame by the median ratio of the next one's pixels to its own."""
    samples, unit = _BOXES.SAMPLES, _BOXES.UNIT_GAIN
    places = np.ix_(*((2 * np.arange(samples) + 1) * n // (2 * samples) for n in current.shape))
    old, new = previous[places].astype(int), current[places].astype(int)
    usable = (np.minimum(old, new) >= _BOXES.DARK) & (np.maximum(old, new) <= _BOXES.BRIGHT)
    if not usable.any():
        return previous
    gains = np.sort((unit * new + old // 2)[usable] // old[usable])
    gain = min(gains[len(gains) // 2], _BOXES.THREADS - 1)
    if abs(gain - unit) <= _BOXES.STEADY_GAIN:
        return previous
    table = np.minimum((np.arange(256) * gain + unit // 2) // unit, 255)
    return cv2.LUT(previous, table.astype(np.uint8))


def _moved(box: _Box, moves: NDArray[np.float32], min_confidence: float) -> _Box:
    centre, reach = (box.edges[:2] + box.edges[2:]) / 2, (box.edges[2:] - box.edges[:2]) / 2
    offsets = box.corners - centre / 2**box.level
    fit = fit_box(offsets.view(np.complex64)[:, 0], moves.view(np.complex64)[:, 0], box.model)
    if fit is None or fit.confidence < min_confidence:
        return box._replace(confidence=0.0, velocity=np.zeros(2, np.float32))
    velocity = np.array([fit.shift.real, fit.shift.imag], np.float32) * 2**box.level
    centre, reach = centre + velocity, reach * np.float32(fit.scale)
    edges = np.concatenate([centre - reach, centre + reach])
    return _Box(box.id, edges, velocity, fit.confidence, fit.model)


def _with_corners(box: _Box, levels: list[NDArray[Any]]) -> _Box:
    if _is_valid(box.edges):
        level = level_of(box.edges, len(levels) - 1)
        corners = find_corners(levels[level], box.edges / 2**level)
        found = np.isfinite(corners[:, 0])
        if found.sum() >= MIN_CORNERS:
            texture = max(box.model.texture, float(CENTRALITY @ found))
            model = box.model._replace(texture=texture)
            return box._replace(level=level, corners=corners, model=model)
    return box._replace(confidence=0.0)


def _adopt(
    boxes: list[_Box], next_id: int, detections: Detections, min_iou: float
) -> tuple[list[_Box], int]:
    """Start a box at each detection, with the id and velocity of the box that it continues."""
    given = np.array(detections.boxes)
    if detections.ids is None:
        sources = _pair(given, _rectangles(boxes), min_iou)
        ids = [boxes[source].id if source >= 0 else -1 for source in sources]
        for row in np.flatnonzero(np.less(sources, 0)):
            ids[row], next_id = next_id, next_id + 1
    else:
        ids, rows = detections.ids.tolist(), {box.id: row for row, box in enumerate(boxes)}
        sources = [rows.get(each, -1) for each in ids]
        next_id = max(next_id, max(ids, default=-1) + 1)
    still = np.zeros(2, np.float32)
    velocities = [boxes[source].velocity if source >= 0 else still for source in sources]
    return list(map(_Box, ids, given, velocities)), next_id


def _pair(new: NDArray[np.float32], old: NDArray[np.float32], min_iou: float) -> list[int]:
    """Return each new box's row in `old`, or -1. The pairs that overlap most are made first."""
    a, b = (np.where(_is_valid(side)[:, None], side, np.float32(np.nan)) for side in (new, old))
    shared = np.minimum(a[:, None, 2:], b[:, 2:]) - np.maximum(a[:, None, :2], b[:, :2])
    both = shared.clip(0).prod(axis=2)
    areas = [(side[:, 2:] - side[:, :2]).prod(axis=1) for side in (a, b)]
    overlaps = both / (areas[0][:, None] + areas[1] - both)
    pairs = np.argwhere(overlaps >= np.float32(min_iou))
    sources, taken = [-1] * len(new), set()
    for row, source in pairs[np.argsort(-overlaps[tuple(pairs.T)], kind="stable")].tolist():
        if sources[row] < 0 and source not in taken:
            sources[row] = source
            taken.add(source)
    return sources


def _rectangles(boxes: list[_Box]) -> NDArray[np.float32]:
    return np.array([box.edges for box in boxes], np.float32).reshape(-1, 4)


def _is_valid(boxes: NDArray[np.float32]) -> NDArray[np.bool_]:
    """Whether each has sides of at least a pixel, and is not absurdly far."""
    near = (np.abs(boxes) < _BOXES.MAX_COORDINATE).all(axis=-1)
    return np.asarray(near & (boxes[..., 2:] >= boxes[..., :2] + 1).all(axis=-1))
