"""Bring host arrays to the device through a small ring of staging blocks."""

import ctypes
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tracker.runtime.arena import ALIGNMENT, Arena, Block
from tracker.runtime.arrays import DeviceArray, span
from tracker.runtime.device import Event, Stream
from tracker.runtime.fences import Fence, Fences

RING_LENGTH = 3
_MAX_SPARSENESS = 4  # a view is sent with its gaps, unless they make it this many times larger
_MAX_SLACK = 32 << 20  # bytes; a block that is larger than needed by more than this is replaced
_STAGED = tuple(DeviceArray._field_defaults.values())


def _address(array: Any) -> int:
    """`array.ctypes` takes a microsecond, which tells with a frame for each of many cameras."""
    if array.flags.carray and array.size:
        return ctypes.addressof(ctypes.c_char.from_buffer(array))
    return int(array.ctypes.data)


class Uploads:
    """Copies never queue behind kernels: while the reader is busy they take their own stream."""

    def __init__(self, arena: Arena, fences: Fences, stream: Stream) -> None:
        self._arena, self._fences = arena, fences
        self._own_stream = self._stream = stream
        self._ring: list[tuple[Block, Fence]] = []  # each with its last reader, oldest first
        self._block: Block | None = None
        self._sources: list[NDArray[Any]] = []
        self._copied: Fence | None = None

    def start(
        self,
        arrays: Sequence[NDArray[Any]],
        reader: Stream,
        idle: bool,
        gates: Mapping[int, Event],
    ) -> list[DeviceArray]:
        """Queue the copies, and order `reader`, which may be known to be `idle`, after them.

        Or else record each of `gates` after so many of the copies, for the reader to wait on.
        """
        self._copied = None
        stream = self._stream = reader if idle and not gates else self._own_stream
        pieces, total = [], 0
        for array in arrays:
            low, nbytes = 0, array.nbytes
            if not array.flags.c_contiguous:
                low, nbytes = span(array)
                if nbytes > _MAX_SPARSENESS * array.nbytes:
                    array, low, nbytes = np.ascontiguousarray(array), 0, array.nbytes
            pieces.append((array, low, nbytes, total))
            total += -(-nbytes // ALIGNMENT) * ALIGNMENT
        self._block = self._next_block(total)
        self._sources += [piece[0] for piece in pieces]
        device, start, staged = self._fences.device, self._block.address, []
        for array, low, nbytes, offset in pieces:
            if nbytes:
                device.upload(start + offset, _address(array) + low, nbytes, stream)
            fields = start + offset - low, array.shape, array.strides, array.dtype, *_STAGED
            staged.append(tuple.__new__(DeviceArray, fields))  # in half the time of its constructor
            if len(staged) in gates:
                device.record(gates[len(staged)], stream)
        self._copied = self._fences.after(stream)
        if not gates:
            self._copied.hold_back(reader)
        return staged

    def read_until(self, fence: Fence) -> None:
        """Note when the work that reads the staged arrays ends."""
        if self._block is not None:
            fence.held.append(self._block)
            block, self._block = self._block, None
            self._ring.append((block, fence))

    def finish(self) -> None:
        """Wait for the copies alone, after which the caller may overwrite the arrays."""
        if self._sources:
            copied = self._copied or self._fences.after(self._stream)
            self._copied = None
            copied.wait()
            self._sources.clear()
        self._block = None

    def release(self) -> None:
        self._ring = []

    def _next_block(self, nbytes: int) -> Block:
        ring = self._ring
        while len(ring) > 1 and ring[1][1].is_done():
            del ring[0]
        if ring and (ring[0][1].is_done() or len(ring) == RING_LENGTH):
            block, reader = ring.pop(0)
            reader.wait()
            if nbytes <= block.nbytes <= nbytes + _MAX_SLACK:
                return block
            del block
        return self._arena.allocate(nbytes)
