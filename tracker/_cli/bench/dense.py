"""Dense flow, beside cv2's."""

from typing import Any

import cv2
import numpy as np

from tracker import _opencv
from tracker._api.dense_flow import dense_flow
from tracker._cli.bench.agreement import same_fields
from tracker._cli.bench.calls import Call
from tracker._cli.bench.scene import Scene
from tracker._contract.dense import FarnebackSettings

FARNEBACK = *FarnebackSettings()[:-1], 0  # cv2's arguments for our defaults

# The settings of each row.
METHODS: dict[str, dict[str, Any]] = {
    "DIS, medium": {"method": "dis", "preset": "medium"},
    "DIS, fast": {"method": "dis", "preset": "fast"},
    "DIS, ultrafast": {"method": "dis", "preset": "ultrafast"},
    "Farneback": {"method": "farneback"},
}


def dense(scene: Scene, method: str, preset: str = "medium") -> Call:
    """From frames on the host, the time includes reading the field there."""

    def ours(backend: str | None, first: Any, second: Any) -> Any:
        field = dense_flow(first, second, method=method, preset=preset, backend=backend)
        if isinstance(first, np.ndarray):
            _ = field.flow
        return field.wait()

    dis = _opencv.DISOpticalFlow.create(getattr(cv2, f"DISOPTICAL_FLOW_PRESET_{preset.upper()}"))

    def theirs(first: Any, second: Any) -> Any:
        if method == "dis":
            return dis.calc(first, second, None)  # type: ignore[call-overload]
        return _opencv.calcOpticalFlowFarneback(first, second, None, *FARNEBACK)

    first, second = scene.frames[:2]
    return Call(
        [(first, second), (second, first)],
        ours,
        theirs,
        lambda field, expected, _: same_fields(field.flow, expected, method),
    )
