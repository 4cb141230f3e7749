"""The node that turns a tracker's `predicted` into guesses. Launcher of predict.cu."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from tracker._inputs import BAD_HOMOGRAPHY, Prediction
from tracker.cuda.ingest import FAILED_INPUT, NUMBER_TYPES, point_source
from tracker.cuda.plan import Plan
from tracker.runtime.arrays import DeviceArray
from tracker.runtime.graphs import Buffer
from tracker.runtime.kernels import constant
from tracker.runtime.tables import DeviceTable

_FILE = "predict.cu"
_FLOAT32, _FLOAT64 = NUMBER_TYPES[np.dtype(np.float32)], NUMBER_TYPES[np.dtype(np.float64)]
_NO_MATRIX, _NO_VALUES = (0,) * 5, (0,) * 9  # the two parts of `Homography`


class PredictionForm(NamedTuple):
    """What a plan must know of a prediction."""

    is_homography: bool
    checked: bool  # it can have a fault that only the device can see

    @classmethod
    def of(cls, prediction: Prediction) -> "PredictionForm":
        unseen = (DeviceTable, DeviceArray) if prediction.is_homography else DeviceTable
        return cls(prediction.is_homography, isinstance(prediction.values, unseen))


def prediction_arrays(prediction: Prediction) -> tuple[Any, Any]:
    """What must be on the device. A homography on the host goes as an argument instead."""
    by_value = prediction.is_homography and isinstance(prediction.values, np.ndarray)
    return None if by_value else prediction.values, prediction.origins


class PredictionInput:
    """Fills `guesses`: float2 (capacity,), a row for each live track, NaN for no prediction."""

    def __init__(
        self, plan: Plan, form: PredictionForm, tracks: Mapping[str, Buffer], capacity: int
    ) -> None:
        graph, threads = plan.graph, constant(_FILE, "THREADS")
        self.guesses = graph.buffer(8 * capacity)
        findings = plan.add_check(_problem) if form.checked else None
        arguments: dict[str, Any] = {
            "tracks": tracks,
            "guesses": self.guesses,
            "findings": findings,
        }
        if form.is_homography:
            kernel, port = "guess_from_homography", "homography"
        else:
            kernel, port = "guess_from_points", "expected"
            arguments["capacity"] = capacity
        blocks = (-(-capacity // threads), 1)
        node = graph.add(f"{_FILE}:{kernel}", blocks, threads, arguments | {port: None})
        self._port = graph.port(node, port)

    def set(self, prediction: Prediction, values: Any, origins: DeviceArray | None) -> None:
        """`values` and `origins` are what the lane made of `prediction_arrays`."""
        if not prediction.is_homography:
            kind = _FLOAT32 if isinstance(values, DeviceTable) else NUMBER_TYPES[values.dtype]
            edits = (0, -1) if origins is None else (origins.address, prediction.reported_rows)
            self._port.set(*point_source(values), kind, *edits)
        elif values is None:
            words = np.asarray(prediction.values).view(np.int64).ravel().tolist()
            self._port.set(*_NO_MATRIX, *words)
        elif isinstance(values, DeviceTable):
            matrix = values.address("matrix"), 24, 8, _FLOAT64, values.block.address
            self._port.set(*matrix, *_NO_VALUES)
        else:
            kind = NUMBER_TYPES[values.dtype]
            self._port.set(values.address, *values.strides, kind, 0, *_NO_VALUES)


def _problem(findings: int) -> str | None:
    if findings & constant(_FILE, "SINGULAR"):
        return BAD_HOMOGRAPHY
    if findings & constant(_FILE, "LENGTHS_DIFFER"):
        return "predicted must have one row for each track of the last result"
    return FAILED_INPUT.format("predicted") if findings else None
