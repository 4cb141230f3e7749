"""A BatchTracker on the CPU: a lone tracker for each camera, one after another."""

import copy
from collections.abc import Sequence

import numpy as np

from tracker._contract.batch import Batch, BatchOutput
from tracker._contract.inputs import Image, Output
from tracker._contract.tracker import Extras, TrackerSettings, TrackState
from tracker._cpu.track.tracker import CpuEngine

_BLANK = Image("frame", np.zeros((1, 1), np.uint8), False, None)


class CpuBatchEngine:
    def __init__(self, settings: Sequence[TrackerSettings]) -> None:
        self._settings, self._engines = settings, list(map(CpuEngine, settings))

    def update(self, batch: Batch, stream: None) -> BatchOutput:
        engines = list(map(copy.copy, self._engines))  # so that Ctrl-C moves every camera or none
        outputs = [_update(engine, batch, camera) for camera, engine in enumerate(engines)]
        self._engines = engines
        return BatchOutput(outputs, None)

    def count(self, camera: int) -> int:
        return self._engines[camera].count()

    def get_state(self, camera: int) -> TrackState:
        return self._engines[camera].get_state()

    latest = get_state

    def set_state(self, state: TrackState, camera: int) -> None:
        self._engines[camera].set_state(state)

    def twin(self) -> "CpuBatchEngine":
        return CpuBatchEngine(self._settings)


def _update(engine: CpuEngine, batch: Batch, camera: int) -> Output:
    frame = batch.frames.images[camera]
    if frame is None:  # the same columns, with no rows
        return engine.twin().update(_BLANK, None, None, Extras(None, batch.right and _BLANK))
    mask, right = batch.masks and batch.masks.images[camera], None
    if batch.right:
        black = _BLANK._replace(pixels=np.zeros(frame.size[::-1], np.uint8))
        right = batch.right.images[camera] or black
    predicted = batch.predicted[camera] if batch.predicted else None
    return engine.update(frame, mask and mask.pixels, None, Extras(predicted, right), batch.refill)
