"""Variable-length outputs: columns in one block, whose lengths are stored beside them."""

import math
import struct
import weakref
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, TypeVar

import numpy as np
from numpy.typing import DTypeLike, NDArray

from tracker._runtime.arena import Block
from tracker._runtime.device import LEGACY_STREAM, PER_THREAD_STREAM
from tracker._runtime.fences import Fence, InFlight
from tracker._runtime.kernels import constant
from tracker._runtime.runtime import Runtime
from tracker._runtime.sizes import round_up
from tracker._runtime.streams import keeps_alive, stream_handle

FLAG_WORDS = constant("common/input_flags.cuh", "FLAG_WORDS")  # int32 words that open every table
MIRROR_BYTES = 1 << 20  # at most
_COUNT = struct.Struct("I")
_SCALAR_ALIGNMENT = 16  # bytes; JAX takes no array at a lesser one
_COLUMN_ALIGNMENT = 128  # bytes; a whole write to the host for each warp
_INPUT_FLAGS = struct.Struct(f"{FLAG_WORDS}i")

_Value = TypeVar("_Value")

# Turns one word of input flags into an error message, or None if all is well.
Check = Callable[[int], str | None]


def padding(dtype: np.dtype[Any]) -> float:
    """The value of rows past the count."""
    return {"f": math.nan, "i": -1}.get(dtype.kind, 0)


def padding_word(dtype: np.dtype[Any]) -> int:
    """Four bytes of `padding`."""
    return int(np.full(4, padding(dtype), dtype).view(np.uint32)[0])


class Column(NamedTuple):
    dtype: DTypeLike
    shape: tuple[int, ...]  # at full capacity
    counter: str | None = "count"  # the int32 scalar that holds its length; None if always full

    @property
    def row_bytes(self) -> int:
        return np.dtype(self.dtype).itemsize * math.prod(self.shape[1:])


class Layout:
    """Input flags, then scalars, then columns.

    A small table's mirror is a plain copy. A large table is often far from full, so its mirror has
    room for fewer rows, and holds each column whose used rows fit.
    """

    def __init__(self, scalars: Mapping[str, DTypeLike], columns: Mapping[str, Column]) -> None:
        self.scalars = {name: np.dtype(dtype) for name, dtype in scalars.items()}
        self.columns = dict(columns)
        self.offsets: dict[str, int] = {}
        end = 4 * FLAG_WORDS
        for name, dtype in self.scalars.items():
            self.offsets[name] = _aligned(end, _SCALAR_ALIGNMENT)
            end = self.offsets[name] + dtype.itemsize
        self.header_bytes = end

        self.mirror_rows = {name: column.shape[0] for name, column in columns.items()}
        offsets, self.nbytes = self._arrange(self.mirror_rows)
        self.offsets |= offsets
        if self.nbytes > MIRROR_BYTES:
            usable = MIRROR_BYTES - _aligned(end) - _COLUMN_ALIGNMENT * len(columns)
            room = usable // sum(column.row_bytes for column in columns.values())
            for name, (_, shape, counter) in columns.items():
                if shape[0] > room:
                    self.mirror_rows[name] = room if counter else 0
        self.mirror_offsets, self.mirror_bytes = self._arrange(self.mirror_rows)
        self._readers = {
            name: (
                np.dtype(column.dtype),
                column.shape[1:],
                column.row_bytes,
                self.offsets[column.counter] if column.counter else 0,
                self.mirror_offsets[name],
                self.mirror_rows[name] if column.counter or self.mirror_rows[name] else -1,
            )
            for name, column in self.columns.items()
        }

    def unpack(self, mirror: memoryview, base: int, name: str) -> NDArray[Any] | None:
        """Return a read-only copy of a scalar or of a column's used rows, if the mirror has them.

        The mirror begins `base` bytes into `mirror`.
        """
        reader = self._readers.get(name)
        if reader is None:
            dtype, start = self.scalars[name], base + self.offsets[name]
            return np.ndarray((), dtype, mirror[start : start + dtype.itemsize].tobytes())
        dtype, row_shape, row_bytes, counter, start, room = reader
        rows = _COUNT.unpack_from(mirror, base + counter)[0] if counter else room
        start += base
        end = start + rows * row_bytes
        if not 0 <= rows <= room or end > len(mirror):
            return None
        return np.ndarray((rows, *row_shape), dtype, mirror[start:end].tobytes())

    def unpack_each(self, mirrors: memoryview, count: int, name: str) -> list[NDArray[Any]]:
        """As `unpack`, for a counted column of adjoining mirrors, as views of one copy.

        It returns nothing if one of them lacks the column.
        """
        dtype, row_shape, row_bytes, counter, start, room = self._readers[name]
        step = self.mirror_bytes
        lengths = np.ndarray((count,), np.uint32, mirrors, counter, (step,)).tolist()
        if (max_rows := max(lengths)) > room:
            return []
        data = np.ndarray((count, max_rows * row_bytes), np.uint8, mirrors, start, (step, 1)).copy()
        stack = np.ndarray((count, max_rows, *row_shape), dtype, data)
        stack.flags.writeable = False
        return [
            each if rows == max_rows else each[:rows]
            for each, rows in zip(stack, lengths, strict=True)
        ]

    def rows(self, header: memoryview, base: int, name: str) -> int:
        """Return how many rows of a column are in use."""
        _, shape, counter = self.columns[name]
        if not counter:
            return shape[0]
        # A slot that is being overwritten may hold any count. Its reader then discards this.
        return min(int(_COUNT.unpack_from(header, base + self.offsets[counter])[0]), shape[0])

    def pack(self, values: Mapping[str, Any]) -> NDArray[np.uint8]:
        """Return a table's bytes; whatever `values` leaves out is zero."""
        data = np.zeros(self.nbytes, np.uint8)
        for name, value in values.items():
            dtype = self.scalars[name] if name in self.scalars else self.columns[name].dtype
            np.ndarray(np.shape(value), dtype, data, self.offsets[name])[...] = value
        return data

    def _arrange(self, rows: Mapping[str, int]) -> tuple[dict[str, int], int]:
        """Return the offsets of columns with so many rows, and the bytes of the whole."""
        offsets, end = {}, _aligned(self.header_bytes)
        for name, column in self.columns.items():
            offsets[name] = end
            end += _aligned(rows[name] * column.row_bytes)
        return offsets, end


def _aligned(nbytes: int, alignment: int = _COLUMN_ALIGNMENT) -> int:
    return round_up(nbytes, alignment)


_WARM_UP = Layout({"count": np.int32}, {"rows": Column(np.float32, (1, 2))})
_BLANK = _WARM_UP.pack({"count": 1}).data


def _input_flags(mirror: memoryview, base: int, _: str) -> tuple[int, ...]:
    return _INPUT_FLAGS.unpack_from(mirror, base)


class Slot:
    """Pinned memory that receives the mirror of one result after another."""

    __slots__ = ("address", "memory", "generation", "table")

    def __init__(self) -> None:
        self.address, self.memory = 0, memoryview(b"")
        self.generation = 0  # advanced before the work that overwrites the slot is queued
        self.table: Callable[[], DeviceTable | None] = lambda: None  # the last, held weakly


class DeviceTable:
    """One call's output: a block on the device, and a mirror in a slot until that is reused."""

    __slots__ = (
        "runtime",
        "layout",
        "checks",
        "block",
        "start",
        "fence",
        "_in_flight",
        "_stream",
        "slot",
        "generation",
        "_head",
        "_whole",
        "_mirror_start",
        "__weakref__",
    )

    def __init__(
        self,
        runtime: Runtime,
        layout: Layout,
        checks: Sequence[Check],
        block: Block,
        slot: Slot,
        fence: Fence,
        in_flight: InFlight,
        callers_stream: Any,
    ) -> None:
        self.runtime, self.layout, self.checks = runtime, layout, checks
        self.block, self.fence = block, fence
        self._in_flight, self._stream = in_flight, callers_stream
        self.slot, self.generation = slot, slot.generation if slot.address else -1
        slot.table = weakref.ref(self)
        self._head: memoryview | None = None  # downloaded, in place of the slot
        self.start, self._mirror_start = block.address, 0
        self._whole: DeviceTable | None = None  # of a part, whose slot must stay taken

    def part(
        self, layout: Layout, offset: int, mirror_offset: int = 0, checks: Sequence[Check] = ()
    ) -> "DeviceTable":
        """Return another table in the same block and slot, at these offsets."""
        part = DeviceTable.__new__(DeviceTable)
        part.runtime, part.layout, part.checks = self.runtime, layout, checks
        part.block, part.fence = self.block, self.fence
        part._in_flight, part._stream = self._in_flight, self._stream
        part.slot, part.generation, part._head = self.slot, self.generation, None
        part.start, part._mirror_start, part._whole = self.start + offset, mirror_offset, self
        return part

    @property
    def gpu(self) -> int:
        return self.runtime.device.index

    def address(self, name: str) -> int:
        return self.start + self.layout.offsets[name]

    def is_done(self) -> bool:
        self.runtime.admit()
        if not self.fence.is_done():
            return False
        self._finish()  # which lets go of the inputs
        return True

    def wait(self) -> None:
        """Wait for the work, and raise if its kernels found an input to be bad."""
        self._finish()
        if self.checks:
            for check, word in zip(self.checks, self._on_host(_input_flags, ""), strict=False):
                if problem := check(word):
                    raise ValueError(problem)

    def read(self, name: str, checked: bool = True) -> NDArray[Any]:
        """Wait, and return a read-only copy of a scalar or of a column's used rows."""
        if checked and self.checks:
            self.wait()
        elif self.fence.held is not None or self.runtime.forked:
            # After a pause the code below is cold, and slow. It warms up while the GPU works.
            _WARM_UP.unpack(_BLANK, 0, "rows")
            self._finish()
        slot = self.slot
        if slot.generation == self.generation:  # as `_on_host`, less its call
            column = self.layout.unpack(slot.memory, self._mirror_start, name)
            if column is not None and slot.generation == self.generation:
                return column
        column = self._on_host(self.layout.unpack, name)
        if column is None:
            column = self.copy(name)
            column.flags.writeable = False
        return column

    def read_each(self, name: str, count: int) -> list[NDArray[Any]]:
        """As `read`, for the first of a batch's tables and all after it, which is quicker.

        It returns nothing unless the slot has them all. It makes no checks.
        """
        self._finish()
        slot = self.slot
        if slot.generation != self.generation:
            return []
        columns = self.layout.unpack_each(slot.memory, count, name)
        return columns if slot.generation == self.generation else []

    def copy(self, name: str) -> NDArray[Any]:
        """Wait, and return a column's used rows in an array of the caller's own."""
        self._finish()
        layout, column = self.layout, self.layout.columns[name]
        if (mirrored := self._on_host(layout.unpack, name)) is not None:
            return mirrored.copy()
        rows = self._on_host(layout.rows, name)
        data = self.runtime.download(self.address(name), rows * column.row_bytes)
        return np.ndarray((rows, *column.shape[1:]), column.dtype, data)

    def count(self) -> int:
        return int(self.read("count"))

    def view(self, name: str, rows: int) -> Any:
        """Return a scalar or a column's first rows as an array for the current streams."""
        device, layout = self.runtime.device, self.layout
        self.runtime.admit()
        # CuPy exports an array in the order of the current GPU's stream, whichever GPU it is on.
        if device.driver.count > 1 and (device.driver.current_gpu() or 0) != device.index:
            self._finish()
        with self.runtime:
            streams = device.current_streams()
            if keeps_alive(self._stream):
                streams.append(self._stream)
            for handle, stream in {stream_handle(each): each for each in streams}.items():
                self._share(handle, stream)
        if name in layout.scalars:
            return device.view(self.address(name), (), layout.scalars[name], self.block)
        dtype, shape, _ = layout.columns[name]
        assert rows <= shape[0]
        return device.view(self.address(name), (rows, *shape[1:]), np.dtype(dtype), self.block)

    def share_with(self, handle: int, stream: Any) -> None:
        """Order another library's stream after this table, and the block's reuse after it."""
        with self.runtime:
            if (gpu := self.runtime.device.driver.gpu_of_stream(handle)) not in (None, self.gpu):
                raise ValueError(f"stream is on GPU {gpu}, but the result is on GPU {self.gpu}")
            self._share(handle, stream)

    def _share(self, handle: int, stream: Any) -> None:
        self.fence.hold_back(handle)
        # Any thread may release the block. The legacy stream follows every thread's default one.
        self.block.readers.setdefault(
            LEGACY_STREAM if handle == PER_THREAD_STREAM else handle, stream
        )

    def _finish(self) -> None:
        runtime = self.runtime
        if runtime.forked or not runtime.thread.admitted:
            runtime.admit()
        if self.fence.held is not None:
            self.fence.wait()
            if len(self._in_flight) > 1:  # earlier calls may still hold the caller's arrays
                self._in_flight.retire()

    def _on_host(self, copy_out: Callable[[memoryview, int, str], _Value], name: str) -> _Value:
        """Apply `copy_out` to the finished table's mirror, or to as much of it as a block has."""
        slot = self.slot
        if slot.generation == self.generation:
            value = copy_out(slot.memory, self._mirror_start, name)
            if slot.generation == self.generation:  # another thread may have taken it meanwhile
                return value
        if self._head is None:
            layout = self.layout
            nbytes = layout.nbytes if layout.nbytes <= MIRROR_BYTES else layout.header_bytes
            self._head = self.runtime.download(self.start, nbytes).data
        return copy_out(self._head, 0, name)
