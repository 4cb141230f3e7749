"""A stream context: the stream that one thread queues its work on, and all that goes with it."""

import bisect
import ctypes
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tracker._runtime.arena import Block
from tracker._runtime.arrays import HOST, HOST_ALONE, ON_STREAM, UNKNOWN, DeviceArray
from tracker._runtime.device import Event, Stream
from tracker._runtime.fences import Fence, InFlight
from tracker._runtime.plans import Plan, Plans
from tracker._runtime.runtime import Runtime
from tracker._runtime.signatures import ArrayRef
from tracker._runtime.table import DeviceTable, Slot
from tracker._runtime.uploads import Uploads, address_of

MAX_IN_FLIGHT = 128  # calls; past this the host waits, so that queued work holds bounded memory
SLOT_COUNT = 16
_SLOT_BYTES = 64 << 10  # at least


class StreamContext:
    """Used by one thread at a time, as a context manager around each call.

    A call takes its `inputs`, sets the parameters of one of its `plans`, and has it launched.
    The stream context holds everything that the work touches until the work is done.
    """

    def __init__(self, runtime: Runtime) -> None:
        self.runtime, self._device = runtime, runtime.device
        self.stream = self.own_stream = self._device.create_stream()
        self.copy_stream = self._device.create_stream()
        self.plans = Plans(runtime)
        self.last_work: Fence | None = None
        self.callers_stream: Any = None  # the object that `stream` is the handle of
        self.handle = self._device.handle(self.stream)
        self._uploads = Uploads(runtime.arena, self._device, self.copy_stream)
        self._slots = _new_slots()  # the last used comes first
        self._in_place: list[int] = []  # the addresses of those that `inputs` last found on the GPU
        self.in_flight = InFlight()
        # Of the call in progress:
        self._held: list[Any] = []
        self._producers: list[int] = []
        self._uploading = self._unfenced = False
        self._writer = ON_STREAM  # of the input that is hardest to guard

    def __enter__(self) -> "StreamContext":
        self._device.enter()
        return self

    def __exit__(self, kind: object, error: object, traceback: object) -> None:
        try:
            if self._unfenced:  # Ctrl-C can arrive with the work already queued
                self._fence(None)
            if self._uploading:
                self._uploads.finish()
                self._uploading = False
            self._held = []
        finally:
            self._device.leave()

    def move_to(self, stream: Stream, callers_stream: Any = None) -> None:
        """Go on in another stream, after the work so far, which shares the plans' buffers."""
        if self.last_work is not None:
            self.last_work.hold_back(stream)
        self.stream, self.callers_stream = stream, callers_stream
        self.handle = self._device.handle(stream)

    def inputs(self, *values: Any, gates: Sequence[tuple[int, Event]] = ()) -> list[Any]:
        """Order this context after each input's producer. Host arrays come back as device arrays.

        With `gates` the context does not wait for the uploads, and its plan must: each is an index,
        and an event for the host arrays between the index before and that one.
        """
        ready, on_host = list(values), []
        self._held, self._producers, self._in_place = [], [], []
        self._writer, waiting = ON_STREAM, self.callers_stream is not None
        for index, value in enumerate(values):
            if type(value) is DeviceArray:
                if value.writer > self._writer:
                    self._writer = value.writer
                waiting |= self._follow(value.stream, value.owner, value.writer == ON_STREAM)
                self._in_place.append(value.address)
            elif type(value) is DeviceTable:
                waiting |= self._follow(value, value.block)
                self._in_place.append(value.start)
            elif value is not None:
                on_host.append(index)
        if on_host:
            self._uploading = True
            idle = not waiting and self.is_idle()
            # Of gates with no host array between them, only the first has anything to wait for.
            due = (
                {bisect.bisect_left(on_host, end): event for end, event in gates[::-1]}
                if gates
                else {}
            )
            staged = self._uploads.start(
                [values[index] for index in on_host], self.stream, idle, due
            )
            for index, array in zip(on_host, staged, strict=True):
                ready[index] = array
        return ready

    def pinned_copy(self, array: NDArray[Any]) -> int:
        """After `inputs`, for an array that kernels read once. Return where they can."""
        data = array.tobytes()
        self._held.append(block := self.runtime.pinned.allocate(len(data)))
        ctypes.memmove(block.address, data, len(data))
        return block.address

    def known_inputs(self, refs: Iterable[ArrayRef]) -> list[int]:
        """As `inputs`, for those on the device. Return their addresses."""
        self._held, self._producers, self._writer, addresses = [], [], ON_STREAM, []
        for _, _, address, producer, owner in refs:
            self._follow(producer, owner)
            addresses.append(address)
        return addresses

    def known_host_input(self, array: NDArray[Any]) -> int:
        """As `inputs`, for one contiguous host array. Return its address on the device."""
        self._held, self._producers, self._writer, self._uploading = [], [], ON_STREAM, True
        idle = self.callers_stream is None and self.is_idle()
        return self._uploads.start_one(array, self.stream, idle)

    def launch(self, plan: Plan, after: Fence | None = None) -> DeviceTable:
        """Queue a plan. Nothing is queued unless every allocation has succeeded."""
        runtime, graph, layout = self.runtime, plan.graph, plan.layout
        block = runtime.arena.allocate(layout.nbytes * graph.cameras + plan.spare_bytes)
        slot = self._slot_for(layout.mirror_bytes * graph.cameras) if plan.mirrored else Slot()
        graph.launches += 1
        for output, offset, mirror_offset in graph.outputs:
            output.set(block.address + offset, slot.address + mirror_offset)
        if after is not None:
            after.hold_back(self.stream)
        executable = graph.refresh()
        self._held += graph, block, slot.memory
        self._unfenced = True
        self._device.launch(executable, self.stream)
        fence = self._fence(graph.inputs_read)
        # Housekeeping comes after the launch, where the GPU's work hides it.
        if len(self.in_flight) > 1:
            self.in_flight.retire(wait_for=len(self.in_flight) > MAX_IN_FLIGHT, spare=1)
        if runtime.dead_graphs:
            runtime.destroy_dead_graphs()
        runtime.arena.tidy()
        return DeviceTable(
            runtime, layout, plan.checks, block, slot, fence, self.in_flight, self.callers_stream
        )

    def fence_unknown_work(self, held: list[Any], producer: int) -> None:
        """After Ctrl-C in a `Replay`, which may have queued work that reads `held`."""
        self._held, self._producers, self._writer = held, [producer] if producer else [], ON_STREAM
        with self:
            self._unfenced = True

    def plan_of(self, table: DeviceTable, addresses: list[int]) -> Plan | None:
        """Return the latest call's plan, if it made `table` from inputs that it read in place."""
        matches = table.fence is self.last_work and addresses == self._in_place
        return self.plans.latest() if matches else None

    def write(
        self, block: Block, data: NDArray[np.uint8], after: Fence | None, offset: int = 0
    ) -> Fence:
        """Queue a copy of an array that nobody else has into a block, in this context's order."""
        if after is not None:
            after.hold_back(self.stream)
        self._held, self._producers, self._writer = [data, block], [], ON_STREAM
        self._unfenced = True
        self._device.upload(block.address + offset, data.ctypes.data, data.nbytes, self.stream)
        fence = self._fence(None)
        self.in_flight.retire()
        return fence

    def is_idle(self) -> bool:
        return self.last_work is None or self.last_work.is_done()

    def shed(self, pinned: bool = False) -> None:
        """Drop the device memory, or the pinned, that is kept only for speed. Any thread may call.

        A result keeps the slot that it has.
        """
        if pinned:
            self._slots = _new_slots()
        else:
            self.plans.clear()
            self._uploads.release()

    def _follow(self, producer: int | DeviceTable, owner: Any, overwrites: bool = True) -> bool:
        """Order this context after an input, and hold it. Return whether that may take a while.

        A producer of 0 means that the host has written it.
        """
        self._held.append(owner)
        if isinstance(producer, DeviceTable):
            producer.fence.hold_back(self.stream)
            return not producer.fence.passed
        if producer in (0, self.handle) or producer in self._producers:
            return False
        if overwrites:
            self._producers.append(producer)
        if self._device.is_idle(producer):  # asking is cheaper than an event
            return False
        self.runtime.fences.after(producer).hold_back(self.stream)
        return True

    def _fence(self, inputs_read: Event | None) -> Fence:
        """End a call whose work is queued. It is safe to begin this again."""
        fence = self.runtime.fences.after(self.stream)
        fence.held = self._held
        if self._uploading:
            self._uploads.read_until(fence)
        self.last_work = fence
        self.in_flight.append(fence)
        for producer in self._producers:
            self._device.stream_wait(producer, inputs_read or fence.event)
        self._unfenced = False
        if self._writer != ON_STREAM:
            self._guard_inputs(inputs_read or fence.event)
        return fence

    def _guard_inputs(self, read: Event) -> None:
        """No stream can hold back what may overwrite them, so the caller must be held back."""
        if self._writer == HOST_ALONE:
            self.runtime.finish_all()
        elif self._writer == HOST or (self._writer == UNKNOWN and self.callers_stream is None):
            self._device.wait(read)

    def _slot_for(self, nbytes: int) -> Slot:
        """Take the latest slot whose result is gone, or else the oldest: a loop pins few."""
        slots = self._slots
        for slot in slots:
            if slot.table() is None:
                break
        if slot is slots[1]:  # a loop holds one result while it makes the next
            slots[0], slots[1] = slot, slots[0]
        elif index := slots.index(slot):
            slots[: index + 1] = slot, *slots[:index]
        slot.generation += 1
        if len(slot.memory) < nbytes:
            size = max(_SLOT_BYTES, 1 << (nbytes - 1).bit_length())
            # Whoever still reads the memory before, or holds it for a kernel, keeps its block.
            memory = self.runtime.pinned.allocate_array(size)
            slot.address, slot.memory = address_of(memory), memory.data
        return slot


def _new_slots() -> list[Slot]:
    return [Slot() for _ in range(SLOT_COUNT)]
