"""From host arrays to the device."""

import ctypes
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tracker._runtime.arena import ALIGNMENT, Arena, Block
from tracker._runtime.arrays import DeviceArray, span
from tracker._runtime.device import Device, Event, Stream
from tracker._runtime.fences import Fence
from tracker._runtime.sizes import round_up

RING_LENGTH = 3  # staging blocks
_MAX_SPARSENESS = 4  # a view is sent with its gaps, unless they make it this many times larger
_MAX_SLACK = 32 << 20  # bytes; a block that is larger than needed by more than this is replaced
_STAGED = tuple(DeviceArray._field_defaults.values())


class Uploads:
    """Brings host arrays to the device through a ring of staging blocks.

    Copies never queue behind kernels: while the reader is busy they take their own stream.
    """

    def __init__(self, arena: Arena, device: Device, stream: Stream) -> None:
        self._arena, self._device = arena, device
        self._own_stream = self._stream = stream
        self._ring: list[tuple[Block, Fence]] = []  # each with its last reader, oldest first
        self._block: Block | None = None
        self._sources: list[Any] = []
        self._copied = device.create_event()  # after the latest copies, if `_recorded`
        self._recorded = False

    def start(
        self, arrays: Sequence[Any], reader: Stream, idle: bool, gates: Mapping[int, Event]
    ) -> list[DeviceArray]:
        """Queue the copies, and order `reader`, which may be known to be `idle`, after them.

        Or else record each of `gates` after so many of the copies, for the reader to wait on.
        A list of arrays, as a `Stack` has them, becomes one array.
        """
        pieces, total = [], 0
        for array in arrays:
            if type(array) is list:
                low, nbytes = 0, len(array) * array[0].nbytes
            elif array.flags.c_contiguous:
                low, nbytes = 0, array.nbytes
            else:
                low, nbytes = span(array)
                if nbytes > _MAX_SPARSENESS * array.nbytes:
                    array, low, nbytes = np.ascontiguousarray(array), 0, array.nbytes
            pieces.append((array, low, nbytes, total))
            total += round_up(nbytes, ALIGNMENT)
        start = self._begin(pieces, total, reader if idle and not gates else self._own_stream)
        device, stream, staged = self._device, self._stream, []
        for array, low, nbytes, offset in pieces:
            target = start + offset
            if type(array) is list:
                first, step = array[0], array[0].nbytes
                for index, item in enumerate(array):
                    device.upload(target + index * step, address_of(item), step, stream)
                fields = target, (len(array), *first.shape), (step, *first.strides), first.dtype
            else:
                if nbytes:
                    device.upload(target, address_of(array) + low, nbytes, stream)
                fields = target - low, array.shape, array.strides, array.dtype
            staged.append(tuple.__new__(DeviceArray, fields + _STAGED))  # twice as quick a way
            if len(staged) in gates:
                device.record(gates[len(staged)], stream)
        self._end(None if idle or gates else reader)
        return staged

    def start_one(self, array: NDArray[Any], reader: Stream, idle: bool) -> int:
        """As `start`, for one contiguous array that is not empty. Return its address."""
        nbytes = array.nbytes
        start = self._begin(array, nbytes, reader if idle else self._own_stream)
        self._device.upload(start, address_of(array), nbytes, self._stream)
        self._end(None if idle else reader)
        return start

    def read_until(self, fence: Fence) -> None:
        """Note when the work that reads the staged arrays ends."""
        if self._block is not None:
            fence.held.append(self._block)
            block, self._block = self._block, None
            self._ring.append((block, fence))

    def finish(self) -> None:
        """Wait for the copies alone, after which the caller may overwrite the arrays."""
        if self._sources:
            device = self._device
            if not self._recorded:  # Ctrl-C came among the copies
                device.record(self._copied, self._stream)
            device.wait(self._copied)
            self._sources.clear()
        self._block = None

    def release(self) -> None:
        self._ring = []

    def _begin(self, sources: object, nbytes: int, stream: Stream) -> int:
        self._recorded, self._stream = False, stream
        block = self._block = self._next_block(nbytes)
        self._sources.append(sources)
        return block.address

    def _end(self, reader: Stream | None) -> None:
        self._device.record(self._copied, self._stream)
        self._recorded = True
        if reader is not None:
            self._device.stream_wait(reader, self._copied)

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


def address_of(array: Any) -> int:
    """`array.ctypes` takes a microsecond, which tells with a frame for each of many cameras."""
    if array.flags.carray and array.size:
        return ctypes.addressof(ctypes.c_char.from_buffer(array))
    return int(array.ctypes.data)
