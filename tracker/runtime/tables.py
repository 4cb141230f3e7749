"""Variable-length outputs: columns in one block, whose lengths are stored beside them."""

import ctypes
import math
import struct
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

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
_COUNT = struct.Struct("I")
_SMALL_TABLE = 1 << 20  # bytes; of a larger one, only the scalars are copied to a slot
_COLUMN_ALIGNMENT = 128  # bytes; a whole write to the host for each warp

_Value = TypeVar("_Value")

# Turns one word of findings into an error message, or None if all is well.
Check = Callable[[int], str | None]


def padding(dtype: np.dtype[Any]) -> float:
    """The value of rows past the count."""
    return {"f": math.nan, "i": -1}.get(dtype.kind, 0)


class Column(NamedTuple):
    dtype: DTypeLike
    shape: tuple[int, ...]  # at full capacity
    counter: str | None = "count"  # the int32 scalar that holds its length; None if always full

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
        head = -(-self.header_bytes // _COLUMN_ALIGNMENT) * _COLUMN_ALIGNMENT
        self.mirrored_bytes = self.nbytes if self.nbytes <= _SMALL_TABLE else head
        self._readers = {
            name: (
                np.dtype(column.dtype),
                column.shape,
                column.row_bytes,
                self.offsets[column.counter] if column.counter else 0,
            )
            for name, column in self.columns.items()
        }

    def unpack(self, data: bytes | memoryview, name: str) -> NDArray[Any]:
        """Return a read-only copy of a scalar, or of the used rows of a column."""
        start = self.offsets[name]
        if name in self.scalars:
            dtype = self.scalars[name]
            return np.ndarray((), dtype, bytes(data[start : start + dtype.itemsize]))
        dtype, shape, row_bytes, _ = self._readers[name]
        rows = self.rows(data, name)
        return np.ndarray((rows, *shape[1:]), dtype, bytes(data[start : start + rows * row_bytes]))

    def rows(self, data: bytes | memoryview, name: str) -> int:
        """Return how many rows of a column are in use. `data` need hold only the scalars."""
        _, shape, _, counter = self._readers[name]
        # A slot that is being overwritten may hold any count. Its reader then discards this.
        return min(_COUNT.unpack_from(data, counter)[0], shape[0]) if counter else shape[0]

    def pack(self, values: Mapping[str, Any]) -> NDArray[np.uint8]:
        """Return a table's bytes; whatever `values` leaves out is zero."""
        data = np.zeros(self.nbytes, np.uint8)
        for name, value in values.items():
            dtype = self.scalars[name] if name in self.scalars else self.columns[name].dtype
            np.ndarray(np.shape(value), dtype, data, self.offsets[name])[...] = value
        return data


class Slot:
    """Pinned memory that receives a copy of one result after another."""

    __slots__ = ("block", "address", "memory", "generation")

    def __init__(self) -> None:
        self.block: Block | None = None
        self.address, self.memory = 0, memoryview(b"")
        self.generation = 0  # advanced before the work that overwrites the slot is queued

    def take(self, block: Block) -> None:
        self.memory = memoryview((ctypes.c_char * block.nbytes).from_address(block.address))
        self.block, self.address = block, block.address


class DeviceTable:
    """One call's output: a block on the device, and a copy in a slot until that is reused."""

    __slots__ = ("layout", "block", "fence", "checks", "_runtime", "_slot", "_generation", "_head")

    def __init__(
        self,
        runtime: "Runtime",
        layout: Layout,
        checks: Sequence[Check],
        block: Block,
        slot: Slot,
        fence: Fence,
    ) -> None:
        self.layout, self.block, self.fence = layout, block, fence
        self._runtime, self.checks, self._slot = runtime, checks, slot
        self._generation = slot.generation
        self._head: memoryview | None = None  # what the slot held, downloaded

    def address(self, name: str) -> int:
        return self.block.address + self.layout.offsets[name]

    def wait(self) -> None:
        """Wait for the work, and raise if its kernels found an input to be bad."""
        self._finish()
        if self.checks:
            for check, word in zip(self.checks, self._on_host(_FINDINGS.unpack_from), strict=False):
                if problem := check(word):
                    raise ValueError(problem)

    def read(self, name: str) -> NDArray[Any]:
        self.wait()
        return self.read_unchecked(name)

    def read_unchecked(self, name: str) -> NDArray[Any]:
        self._finish()
        layout = self.layout
        if layout.offsets[name] < layout.mirrored_bytes:
            return self._on_host(layout.unpack, name)
        column = self.copy(name)
        column.flags.writeable = False
        return column

    def copy(self, name: str) -> NDArray[Any]:
        """Wait, and download a column's used rows into an array of the caller's own."""
        self._finish()
        column = self.layout.columns[name]
        rows = self._on_host(self.layout.rows, name) if column.counter else column.shape[0]
        data = self._download(self.layout.offsets[name], rows * column.row_bytes)
        return np.ndarray((rows, *column.shape[1:]), column.dtype, data)

    def count(self) -> int:
        return int(self.read("count"))

    def view(self, name: str, rows: int) -> Any:
        """Return a scalar or a column's first rows as an array for CuPy's current stream."""
        device, layout = self._runtime.device, self.layout
        self.share_with(device.current_stream())
        if name in layout.scalars:
            return device.view(self.address(name), (), layout.scalars[name], self.block)
        dtype, shape, _ = layout.columns[name]
        assert rows <= shape[0]
        return device.view(self.address(name), (rows, *shape[1:]), np.dtype(dtype), self.block)

    def share_with(self, stream: Any) -> None:
        """Order another library's stream after this table, and the block's reuse after it."""
        handle = stream_handle(stream)
        with self._runtime.lane():
            self.fence.hold_back(handle)
        # Any thread may release the block. The legacy stream follows every thread's default one.
        self.block.readers[LEGACY_STREAM if handle == PER_THREAD_STREAM else handle] = stream

    def _finish(self) -> None:
        self._runtime.refuse_if_forked()
        self.fence.wait()

    def _on_host(self, copy_out: Callable[..., _Value], *arguments: Any) -> _Value:
        """Apply `copy_out` to the finished table's first bytes: in its slot, or downloaded."""
        slot = self._slot
        if slot.generation == self._generation:
            value = copy_out(slot.memory, *arguments)
            if slot.generation == self._generation:  # another thread may have taken it meanwhile
                return value
        if self._head is None:
            self._head = self._download(0, self.layout.mirrored_bytes)
        return copy_out(self._head, *arguments)

    def _download(self, offset: int, nbytes: int) -> memoryview:
        with self._runtime.lane() as lane:
            return lane.download(self.block.address + offset, nbytes).data
