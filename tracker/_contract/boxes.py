"""What a box tracker hands to a back end, and the constants that both back ends share."""

from typing import Any, NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from tracker._contract.inputs import Image, Output
from tracker._contract.settings import FlowSettings
from tracker._runtime.arrays import Array
from tracker._runtime.kernels import constant

MAX_BOXES = constant("boxes/detections.cu", "THREADS")  # one block pairs them with detections
MAX_DELAY = 64  # frames, each of which is kept
MISSED = "missed_"  # before the names of the missed boxes' columns

# The window is small so that most of it can lie on a small object.
FLOW = FlowSettings((9, 9), max_level=7, max_iterations=20, epsilon=0.01, min_eigenvalue=1e-4)


class BoxSettings(NamedTuple):
    max_boxes: int
    min_confidence: float
    min_iou: float
    max_missed: int
    max_delay: int


class Detections(NamedTuple):
    boxes: Array  # (N, 4); float32 if on the host
    ids: NDArray[np.int64] | None  # (N,)


class BoxEngine(Protocol):
    """One tracker's frames and boxes. Its caller serialises access."""

    def update(
        self, frame: Image, detections: Detections | None, delay: int, stream: Any
    ) -> Output:
        """The detections are from `delay` frames before this one, at most `open_frames`."""

    def reset(self) -> None: ...

    def open_frames(self) -> int:
        """How many frames have come since the last detections or reset, if `max_delay` or fewer."""

    def has_started(self) -> bool:
        """Whether a frame has been accepted since the last reset. This may wait for it."""

    def warm_up(self, frames: list[Image]) -> None:
        """Get ready for frames like these, and change no box."""
