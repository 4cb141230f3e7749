"""What a BatchTracker hands to a back end, and gets from it."""

from collections.abc import Sequence
from typing import Any, NamedTuple, Protocol

import numpy as np

from tracker._contract.inputs import Image, Output
from tracker._contract.ranges import ValueRange
from tracker._contract.tracker import Prediction, TrackState
from tracker._runtime.arrays import Stack
from tracker._runtime.table import DeviceTable


class Views(NamedTuple):
    """One kind of image for every camera. Only the CUDA back end gets a `stack`."""

    name: str
    size: tuple[int, int] | None  # None if no camera has one
    dtype: np.dtype[Any] | None  # None if that or `value_range` differs between cameras
    value_range: ValueRange | None
    images: Sequence[Image | None] = ()
    stack: Stack | None = None  # in place of `images`: (cameras, H, W) or (cameras, H, W, C)
    rgb: bool = False  # of the stack


class Batch(NamedTuple):
    """One call's checked inputs."""

    present: Sequence[bool]
    frames: Views
    masks: Views | None
    right: Views | None
    predicted: Sequence[Prediction | None] | None  # at least one, and all of one kind
    refill: bool


class BatchOutput(NamedTuple):
    cameras: Sequence[Output]  # that of a skipped camera has the same columns
    stacked: DeviceTable | None


class BatchEngine(Protocol):
    """As `Engine`, for every camera."""

    def update(self, batch: Batch, stream: Any) -> BatchOutput: ...
    def latest(self, camera: int) -> TrackState | DeviceTable: ...
    def count(self, camera: int) -> int: ...
    def get_state(self, camera: int) -> TrackState: ...
    def set_state(self, state: TrackState, camera: int) -> None: ...
    def twin(self) -> "BatchEngine": ...
