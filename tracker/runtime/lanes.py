"""A lane: the stream that one thread queues its work on, and all that goes with it."""

import itertools
import threading
from collections import Counter, deque
from collections.abc import Callable, Hashable
from typing import TYPE_CHECKING, Any, Protocol, TypeVar

import numpy as np
from numpy.typing import NDArray

from tracker.runtime.arena import Block
from tracker.runtime.arrays import DeviceArray
from tracker.runtime.fences import Fence
from tracker.runtime.graphs import Graph, Port
from tracker.runtime.tables import Check, DeviceTable, Layout, Slot
from tracker.runtime.uploads import Uploads

if TYPE_CHECKING:
    from tracker.runtime.core import Runtime

MAX_IN_FLIGHT = 128  # calls; past this the host waits, so that queued work holds bounded memory
SLOT_COUNT = 16
_SLOT_BYTES = 64 << 10  # at least
_MOST_PLANS = 32
_FEWEST_PLANS, _FEWEST_OF_A_KIND = 8, 3  # kept whatever they weigh: one frame's calls
_PLAN_BYTES = 256 << 20
_PLAN_LIFETIME = 256  # uses of other plans, after which an unused one goes
_EVICTION_PERIOD = 32  # uses of plans


class Plan(Protocol):
    """One operation at one size and parameter set."""

    graph: Graph
    layout: Layout  # of its output
    checks: list[Check]
    output: Port  # takes the addresses of the output's block and slot
    last_use: int


_Plan = TypeVar("_Plan", bound=Plan)


class Lane:
    """Used by one thread at a time, as a context manager around each call.

    A call takes its `inputs`, sets a plan's ports, and has the lane `launch` it. The lane holds
    everything that the work touches until the work is done.
    """

    def __init__(self, runtime: "Runtime") -> None:
        self.runtime, self._device = runtime, runtime.device
        self.stream = self._device.create_stream()
        self._copy_stream = self._device.create_stream()
        self._uploads = Uploads(runtime.arena, runtime.fences, self._copy_stream)
        self._slots = itertools.cycle([Slot() for _ in range(SLOT_COUNT)])
        self._slot, self._last_address = next(self._slots), 0  # of the last result
        self._plans: dict[Hashable, Any] = {}
        self._plan_uses = 0
        self._in_flight: deque[tuple[Fence, Any]] = deque()
        self._retiring = threading.Lock()
        self._last_work: Fence | None = None
        self._held: list[Any] = []  # by the call in progress
        self._producers: list[int] = []
        self._uploading = False

    def __enter__(self) -> "Lane":
        self._device.enter()
        return self

    def __exit__(self, kind: object, error: object, traceback: object) -> None:
        try:
            self._held, self._producers = [], []
            if self._uploading:
                self._uploads.finish()
                self._uploading = False
        finally:
            self._device.leave()

    def inputs(self, *values: Any) -> list[Any]:
        """Order this lane after each input's producer. Host arrays come back as device arrays."""
        ready, on_host = list(values), []
        for index, value in enumerate(values):
            if type(value) is DeviceArray:
                address, _, _, _, stream, owner = value
                if not self._device.is_only_gpu:
                    self._refuse_other_gpu(address)
                self._held.append(owner)
                if stream is not None and stream not in self._producers:
                    self._producers.append(stream)
                    if not self._device.is_idle(stream):  # asking is cheaper than an event
                        self.runtime.fences.after(stream).hold_back(self.stream)
            elif type(value) is DeviceTable:
                value.fence.hold_back(self.stream)
                self._held.append(value.block)
            elif value is not None:
                on_host.append(index)
        if on_host:
            self._uploading = True
            arrays = [values[index] for index in on_host]
            staged = self._uploads.start(arrays, self.stream, self._last_work)
            for index, array in zip(on_host, staged, strict=True):
                ready[index] = array
        return ready

    def plan(self, kind: Callable[..., _Plan], *arguments: Hashable) -> _Plan:
        """Return this lane's `kind(*arguments)`, building it if need be."""
        plan: _Plan | None = self._plans.get((kind, arguments))
        if plan is None:
            self._evict(make_room=True)
            plan = self._plans[kind, arguments] = kind(*arguments)
        plan.last_use = self._plan_uses = self._plan_uses + 1
        if self._plan_uses % _EVICTION_PERIOD == 0:
            self._evict(make_room=False)
        return plan

    def launch(self, plan: Plan, after: Fence | None = None) -> DeviceTable:
        """Queue a plan. Nothing is queued unless every allocation has succeeded."""
        runtime, device, graph, layout = self.runtime, self._device, plan.graph, plan.layout
        if self._last_work is not None and self._last_work.passed:
            self.retire()
        block = runtime.arena.allocate(layout.nbytes * graph.cameras)
        slot = self._slot_for(block, layout.mirrored_bytes * graph.cameras)
        plan.output.set(block.address, slot.address)
        if after is not None:
            after.hold_back(self.stream)
        executable = graph.ready()
        try:
            device.launch(executable, self.stream)
        finally:  # Ctrl-C can arrive with the work already queued
            fence = self._last_work = runtime.fences.after(self.stream)
            staging = self._uploads.read_until(fence) if self._uploading else None
            self._in_flight.append((fence, (self._held, graph, block, slot.block, staging)))
        for producer in self._producers:
            device.stream_wait(producer, graph.inputs_read or fence.event)
        # Housekeeping comes after the launch, where the GPU's work hides it.
        if len(self._in_flight) > 1:
            self.retire(wait_for=len(self._in_flight) > MAX_IN_FLIGHT, spare=1)
        runtime.arena.tidy()
        return DeviceTable(runtime, layout, plan.checks, block, slot, fence)

    def write(self, block: Block, data: NDArray[Any], after: Fence | None = None) -> Fence:
        """Queue a copy of an array that nobody else has into a block, in this lane's order."""
        if after is not None:
            after.hold_back(self.stream)
        self._device.upload(block.address, data.ctypes.data, data.nbytes, self.stream)
        fence = self._last_work = self.runtime.fences.after(self.stream)
        self._in_flight.append((fence, (data, block)))
        self.retire()
        return fence

    def download(self, address: int, nbytes: int, after: int | None = None) -> NDArray[np.uint8]:
        """Copy device memory to the host and wait; first for the stream `after`, if given."""
        if after is not None:
            self.runtime.fences.after(after).hold_back(self._copy_stream)
        data = np.empty(nbytes, np.uint8)
        if nbytes:
            self._device.download(data.ctypes.data, address, nbytes, self._copy_stream)
        return data

    def retire(self, wait_for: int = 0, spare: int = 0) -> None:
        """Let go of what finished calls held. Any thread may call.

        It waits for the oldest `wait_for` calls, and does not ask after the newest `spare`.
        """
        in_flight = self._in_flight
        for fence, _ in list(in_flight)[:wait_for] if wait_for else ():
            fence.wait()
        finished = []  # dropped outside the lock: a foreign array's finaliser may do anything
        with self._retiring:
            while len(in_flight) > spare and in_flight[0][0].is_done():
                finished.append(in_flight.popleft())
        if self.runtime.dead_graphs:
            self.runtime.destroy_dead_graphs()

    def shed(self) -> None:
        """Drop the plans and staging blocks that are kept only for speed."""
        self._plans.clear()
        self._uploads.release()

    def _evict(self, make_room: bool) -> None:
        plans = self._plans
        weight = sum(plan.graph.nbytes for plan in plans.values())
        of_kind = Counter(map(type, plans.values()))
        for key, plan in sorted(plans.items(), key=lambda item: item[1].last_use):
            spare = len(plans) >= _FEWEST_PLANS or of_kind[type(plan)] >= _FEWEST_OF_A_KIND
            full = len(plans) >= _MOST_PLANS or (spare and weight > _PLAN_BYTES)
            if (make_room and full) or plan.last_use < self._plan_uses - _PLAN_LIFETIME:
                weight -= plans.pop(key).graph.nbytes
                of_kind[type(plan)] -= 1

    def _refuse_other_gpu(self, address: int) -> None:
        if not self._device.owns(address):
            raise ValueError(
                "an input is on another GPU than the first visible one, which this library uses; "
                "copy it there, or choose the GPU with CUDA_VISIBLE_DEVICES"
            )

    def _slot_for(self, block: Block, nbytes: int) -> Slot:
        # If the last result's block is back, its slot is free too, and the plan needs no update.
        if block.address != self._last_address:
            self._slot, self._last_address = next(self._slots), block.address
        slot = self._slot
        slot.generation += 1
        if len(slot.memory) < nbytes:
            size = max(_SLOT_BYTES, 1 << (nbytes - 1).bit_length())
            slot.take(self.runtime.pinned.allocate(size))
        return slot
