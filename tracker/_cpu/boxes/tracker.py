"""A box tracker's frame, as in kernels/boxes."""

from typing import Any, NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray

from tracker._contract.boxes import FLOW, MISSED, BoxSettings, Detections
from tracker._contract.inputs import Image
from tracker._cpu.boxes.box import Box, moved, rectangles, reshaped, with_corners
from tracker._cpu.boxes.consensus import CELLS
from tracker._cpu.boxes.detections import adopt
from tracker._cpu.boxes.edges import is_valid
from tracker._cpu.boxes.exposure import exposure_curve
from tracker._cpu.boxes.flow import Scene, track_corners
from tracker._cpu.boxes.ring import Surroundings
from tracker._cpu.boxes.shape import learn_shape
from tracker._cpu.boxes.view import Colours, read_bgr
from tracker._cpu.flow.lucas_kanade import pyramid
from tracker._cpu.image.gaps import Gaps
from tracker._cpu.image.grey import Frame


class _State(NamedTuple):
    """A frame, and the boxes in it."""

    boxes: list[Box]
    next_id: int
    frame: Frame | None = None
    bgr: NDArray[np.uint8] | None = None
    detected: bool = False


class CpuBoxEngine:
    def __init__(self, settings: BoxSettings) -> None:
        self._settings, self._states = settings, [_State([], 0)]

    def has_started(self) -> bool:
        return self._states[-1].frame is not None

    def open_frames(self) -> int:
        shut = [state.detected or state.frame is None for state in reversed(self._states)]
        return [*shut, True].index(True)

    def reset(self) -> None:
        self._states = [_State([], self._states[-1].next_id)]

    def warm_up(self, frames: list[Image]) -> None:
        """The CPU has nothing to compile or build."""

    def update(
        self, frame: Image, detections: Detections | None, delay: int, stream: None
    ) -> dict[str, NDArray[Any]]:
        settings, split = self._settings, len(self._states) - delay
        states, frames = self._states[:split], [each[2:4] for each in self._states[split:]]
        frames.append(
            (Frame(frame, FLOW.reach, kept=True), read_bgr(frame, settings.max_delay > 0))
        )
        for current, bgr in frames:
            assert current is not None  # a delay stays within the open frames
            states.append(self._step(states[-1], current, bgr, detections))
            detections = None
        boxes = states[-1].boxes
        columns = _columns([box for box in boxes if not box.misses])
        if settings.max_missed:
            missed = _columns([box for box in boxes if box.misses])
            columns |= {MISSED + name: column for name, column in missed.items()}
        self._states = states[-1 - settings.max_delay :]
        return columns

    def _step(
        self,
        last: _State,
        current: Frame,
        bgr: NDArray[np.uint8] | None,
        detections: Detections | None,
    ) -> _State:
        boxes, next_id, previous = last[:3]
        levels = pyramid(current.grey(previous), FLOW)
        colours = Colours(levels[0], bgr, None)
        if previous is not None and boxes:
            before = previous.grey(current)
            if (curve := exposure_curve(before, levels[0])) is not None:
                before, colours = cv2.LUT(before, curve), colours._replace(curve=curve)
                boxes = [
                    box._replace(picture=box.picture and box.picture.exposed(curve))
                    for box in boxes
                ]
            gaps = previous.gaps, current.gaps
            boxes = self._carry(boxes, pyramid(before, FLOW), levels, colours, gaps)
        if detections is not None:
            boxes, next_id = adopt(boxes, next_id, detections, levels[0], self._settings)
        boxes = [_readied(box, levels, colours) if box.confidence else box for box in boxes]
        return _State(boxes, next_id, current, bgr, detections is not None)

    def _carry(
        self,
        boxes: list[Box],
        before: list[NDArray[Any]],
        after: list[NDArray[Any]],
        colours: Colours,
        gaps: tuple[Gaps, Gaps],
    ) -> list[Box]:
        carried = [
            box._replace(frames_away=box.frames_away and box.frames_away + 1) for box in boxes
        ]
        rigid = [row for row, box in enumerate(boxes) if box.confidence and not box.flexible]
        scene, least = Scene(before[0], after[0], gaps), self._settings.min_confidence
        for level in {boxes[row].level for row in rigid}:
            rows = [row for row in rigid if boxes[row].level == level]
            corners = np.array([boxes[row].corners for row in rows])
            velocities = np.array([boxes[row].velocity for row in rows]) / 2**level
            moves = track_corners(before[level], after[level], corners, velocities, gaps, level)
            for row, own in zip(rows, moves, strict=True):
                around = Surroundings(own[CELLS:], scene, level)
                carried[row], bends = moved(boxes[row], own[:CELLS], around, after, gaps[1], least)
                if bends:
                    carried[row] = reshaped(boxes[row], carried[row], colours, scene, least)
        return [
            reshaped(last, box, colours, scene, least) if last.flexible and last.confidence else box
            for last, box in zip(boxes, carried, strict=True)
        ]


def _readied(box: Box, levels: list[NDArray[Any]], colours: Colours) -> Box:
    """Ready a live box for the next frame."""
    if is_valid(box.edges):
        box = box._replace(shape=learn_shape(colours, box.edges, box.shape))
    return box if box.flexible else with_corners(box, levels)


def _columns(boxes: list[Box]) -> dict[str, NDArray[Any]]:
    confidences = np.array([box.confidence for box in boxes], np.float32)
    return {
        "ids": np.array([box.id for box in boxes], np.int64),
        "boxes": rectangles(boxes),
        "confidences": confidences,
        "lost": confidences == 0,
    }
