"""Warm a tracker up with frames that leave its tracks as they were."""

import itertools
from collections.abc import Callable, Sequence
from typing import TypeVar, cast

import numpy as np

from tracker._api.track_edits import NO_ID, DeviceStore, TrackStore
from tracker._contract.tracker import Edit, TrackerSettings
from tracker._results.base import Result
from tracker._runtime.table import DeviceTable

_Call = TypeVar("_Call")


def rehearse(
    cameras: Sequence[TrackStore],
    update: Callable[[_Call], Result],
    calls: Sequence[_Call],
    backend: str,
    settings: TrackerSettings,
) -> None:
    """The last call's result is read, so it must have no prediction, which need not fit."""
    states = [camera.get_state() for camera in cameras]
    # On the GPU, frames after a drop have graphs of their own, which follow the barred places.
    rounds = 2 if backend == "cuda" and settings.detects and not settings.reject else 1
    try:
        for _ in range(rounds):
            # The two pyramids take turns, and each has its graph.
            for call, _ in itertools.product(calls, range(2)):
                result = update(call)
            result.wait()
            for camera in cameras:
                if isinstance(camera.latest(), DeviceTable):  # a drop that changes nothing
                    cast(DeviceStore, camera).queue_edit(Edit(NO_ID, ids=np.array([-1], np.int64)))
    finally:
        for camera, state in zip(cameras, states, strict=True):
            camera.set_state(state)
