"""Variable-length outputs: columns in one block, whose lengths are stored beside them."""

import ctypes
import math
import struct
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import DTypeLike, NDArray

from tracker.runtime.arena import Block
from tracker.runtime.arrays import stream_handle
from tracker.runtime.device import LEGACY_STREAM, PER_THREAD_STREAM
from tracker.runtime.fences import Fence

if TYPE_CHECKING:
    from tracker.runtime.core import Runtime

FINDINGS = 4  # int32 words that open every table: what kernels noticed about the inputs
_FINDINGS = struct.Struct(f"{FINDINGS}i")
_COUNT = struct.Struct("i")
_COLUMN_ALIGNMENT = 128  # bytes; a whole write to the host for each warp

# Turns one word of findings into an error message, or None if all is well.
Check = Callable[[int], str | None]


def padding(dtype: np.dtype[Any]) -> float:
    """The value of rows past the count."""
    return {"f": math.nan, "i": -1}.get(dtype.kind, 0)


class Column(NamedTuple):
    dtype: DTypeLike
    shape: tuple[int, ...]  # at full capacity
    counter: str = "count"  # the int32 scalar that holds its length

    @property
    def row_bytes(self) -> int:
        return np.dtype(self.dtype).itemsize * math.prod(self.shape[1:])


class Layout:
    """Where a table keeps its findings, then its scalars, then its columns."""

    def __init__(self, scalars: Mapping[str, DTypeLike], columns: Mapping[str, Column]) -> None:
        self.scalars = {name: np.dtype(dtype) for name, dtype in scalars.items()}
        self.columns = dict(columns)
        self.offsets: dict[str, int] = {}
        end = _FINDINGS.size
        for name, dtype in self.scalars.items():
            self.offsets[name] = -(-end // dtype.itemsize) * dtype.itemsize
            end = self.offsets[name] + dtype.itemsize
        self.header_bytes = end
        for name, column in self.columns.items():
            self.offsets[name] = -(-end // _COLUMN_ALIGNMENT) * _COLUMN_ALIGNMENT
            end = self.offsets[name] + column.shape[0] * column.row_bytes
        self.nbytes = -(-end // _COLUMN_ALIGNMENT) * _COLUMN_ALIGNMENT

    def unpack(self, data: bytes, name: str) -> NDArray[Any]:
        """Return a read-only view of a scalar, or of the used rows of a column."""
        if name in self.scalars:
            return np.ndarray((), self.scalars[name], data, self.offsets[name])
        dtype, shape, counter = self.columns[name]
        rows = _COUNT.unpack_from(data, self.offsets[counter])
        return np.ndarray(rows + shape[1:], dtype, data, self.offsets[name])

    def pack(self, values: Mapping[str, Any]) -> NDArray[np.uint8]:
        """Return a table's bytes; whatever `values` leaves out is zero."""
        data = np.zeros(self.nbytes, np.uint8)
        for name, value in values.items():
            dtype = self.scalars[name] if name in self.scalars else self.columns[name].dtype
            np.ndarray(np.shape(value), dtype, data, self.offsets[name])[...] = value
        return data


class Slot:
    """Pinned memory that receives a copy of one result after another."""

    __slots__ = ("block", "generation")

    def __init__(self) -> None:
        self.block: Block | None = None
        self.generation = 0  # advanced before the work that overwrites the slot is queued


class DeviceTable:
    """One call's output: a block on the device, and a copy in a slot until that is reused."""

    __slots__ = ("layout", "block", "fence", "_runtime", "_checks", "_slot", "_generation", "_data")

    def __init__(
        self,
        runtime: "Runtime",
        layout: Layout,
        checks: Sequence[Check],
        block: Block,
        slot: Slot | None,
        fence: Fence,
    ) -> None:
        self.layout, self.block, self.fence = layout, block, fence
        self._runtime, self._checks, self._slot = runtime, checks, slot
        self._generation = 0 if slot is None else slot.generation
        self._data: bytes | None = None

    def address(self, name: str) -> int:
        return self.block.address + self.layout.offsets[name]

    def wait(self) -> None:
        """Wait for the work, and raise if its kernels found an input to be bad."""
        self.fence.wait()
        if self._checks:
            for check, word in zip(self._checks, _FINDINGS.unpack_from(self.data()), strict=False):
                if problem := check(word):
                    raise ValueError(problem)

    def read(self, name: str) -> NDArray[Any]:
        self.wait()
        return self.layout.unpack(self.data(), name)

    def count(self) -> int:
        return int(self.read("count"))

    def data(self) -> bytes:
        """Wait, and return the whole table without looking at its findings."""
        if self._data is None:
            self.fence.wait()
            self._data = self._from_slot() or self._download()
        return self._data

    def view(self, name: str, rows: int) -> Any:
        """Return a scalar or a column's first rows as an array for CuPy's current stream."""
        device, layout = self._runtime.device, self.layout
        self.share_with(device.current_stream())
        if name in layout.scalars:
            return device.view(self.address(name), (), layout.scalars[name], self.block)
        dtype, shape, _ = layout.columns[name]
        return device.view(self.address(name), (rows, *shape[1:]), np.dtype(dtype), self.block)

    def share_with(self, stream: Any) -> None:
        """Order another library's stream after this table, and the block's reuse after it."""
        handle = stream_handle(stream)
        with self._runtime.lane():
            self.fence.hold_back(handle)
        # Any thread may release the block. The legacy stream follows every thread's default one.
        self.block.readers[LEGACY_STREAM if handle == PER_THREAD_STREAM else handle] = stream

    def _from_slot(self) -> bytes | None:
        slot = self._slot
        if slot is None or slot.generation != self._generation or slot.block is None:
            return None
        data = ctypes.string_at(slot.block.address, self.layout.nbytes)
        # Another thread may have taken the slot during the copy.
        return data if slot.generation == self._generation else None

    def _download(self) -> bytes:
        with self._runtime.lane() as lane:
            return lane.download(self.block.address, self.layout.nbytes).tobytes()
