"""Launcher of points.cu: read the caller's points, or an earlier result's."""

from typing import Any

import numpy as np

from tracker._cuda.common.plan import Plan
from tracker._runtime.arrays import Array, DeviceArray
from tracker._runtime.graph import Buffer
from tracker._runtime.kernels import constant, enumerators
from tracker._runtime.sizes import ceil_div
from tracker._runtime.table import Check, DeviceTable

NUMBER_TYPES: dict[np.dtype[Any], int] = {
    np.dtype("?" if name == "BOOL" else f"{name[0].lower()}{int(name[1:]) // 8}"): value
    for name, value in enumerators("common/numbers.cuh", "NumberType").items()
}
POINT_SOURCE = ("data", "row_stride", "column_stride", "rows", "count", "kept", "input_flags")
_FLOAT32 = np.dtype(np.float32)
FAILED_INPUT = "{} is the result of a call that failed; read that result to see the cause"


def may_be_faulty(*points: Array | DeviceTable | None) -> bool:
    """Whether these points can have a fault that only the device can see."""
    tables = [table for table in points if isinstance(table, DeviceTable)]
    return len(tables) > 1 or any(table.checks for table in tables)


def dtype_of(array: Array | DeviceTable | None) -> np.dtype[Any] | None:
    if isinstance(array, DeviceTable):
        return _FLOAT32
    return None if array is None else array.dtype


class PointsInput:
    """Points and their guesses, as `starts` and `guesses`."""

    def __init__(
        self,
        plan: Plan,
        capacity: int,
        dtypes: tuple[np.dtype[Any] | None, np.dtype[Any] | None],
        checked: bool,
        count: Buffer,
        starts: Buffer | None = None,
    ) -> None:
        graph, threads = plan.graph, constant("common/points.cu", "THREADS")
        self.starts, self.guesses = starts or graph.buffer(8 * capacity), graph.buffer(8 * capacity)
        input_flags = plan.add_check(two_sets_check("points", "initial")) if checked else None
        points_type, initial_type = (
            None if dtype is None else NUMBER_TYPES[dtype] for dtype in dtypes
        )
        arguments = {
            "points": None,
            "points_type": points_type,
            "initial": None,
            "initial_type": initial_type,
            "starts": self.starts,
            "guesses": self.guesses,
            "count": count,
            "input_flags": input_flags,
        }
        blocks = (ceil_div(capacity, threads), 1)
        node = graph.add("common/points.cu:ingest_points", blocks, arguments)
        self._parameters = [
            graph.parameter(node, name, POINT_SOURCE) for name in ("points", "initial")
        ]

    def set(self, *sources: DeviceArray | DeviceTable | None) -> None:
        for parameter, source in zip(self._parameters, sources, strict=True):
            if source is not None:
                parameter.set(*point_source(source))


def point_source(source: DeviceArray | DeviceTable, column: str = "points") -> tuple[int, ...]:
    """The words of POINT_SOURCE, which is `PointSource` in points.cuh."""
    if isinstance(source, DeviceArray):
        return source.address, *source.strides, source.shape[0], 0, 0, 0
    offsets, start = source.layout.offsets, source.start
    kept = offsets.get("found") or offsets.get("valid")
    return (
        start + offsets[column],
        8,
        4,
        0,
        start + offsets["count"],
        kept + start if kept else 0,
        start,
    )


def failed_input_check(name: str) -> Check:
    """The check on an earlier result, by its argument's name."""
    return lambda input_flags: FAILED_INPUT.format(name) if input_flags else None


def two_sets_check(first: str, second: str) -> Check:
    """The check on two sets of points, by their arguments' names."""

    def problem(input_flags: int) -> str | None:
        if input_flags & constant("common/points.cuh", "LENGTHS_DIFFER"):
            return f"{first} and {second} have different numbers of rows"
        return FAILED_INPUT.format(f"{first} or {second}") if input_flags else None

    return problem
