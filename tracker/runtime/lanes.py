"""A lane: the stream that one thread queues its work on, and all that goes with it."""

import itertools
import threading
from collections import OrderedDict, deque
from collections.abc import Callable, Hashable, Sequence
from typing import TYPE_CHECKING, Any, Protocol, TypeVar

import numpy as np
from numpy.typing import NDArray

from tracker.runtime.arena import Block
from tracker.runtime.arrays import DeviceArray
from tracker.runtime.fences import Fence
from tracker.runtime.graphs import Graph, Port
from tracker.runtime.tables import SMALL_TABLE, Check, DeviceTable, Layout, Slot
from tracker.runtime.uploads import Uploads

if TYPE_CHECKING:
    from tracker.runtime.core import Runtime

MAX_IN_FLIGHT = 128  # calls; past this the host waits, so that queued work holds bounded memory
SLOT_COUNT = 16
_SLOT_BYTES = 64 << 10  # at least
_FEWEST_PLANS, _MOST_PLANS = 3, 32  # kept whatever they weigh; kept at most
_PLAN_BYTES = 256 << 20
_PLAN_LIFETIME = 256  # uses of other plans, after which an unused one goes


class Plan(Protocol):
    """One operation at one size and parameter set."""

    graph: Graph
    layout: Layout  # of its output
    checks: list[Check]
    output: Port  # takes the addresses of the output's block and slot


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
        self._plans: OrderedDict[Hashable, tuple[Any, int]] = OrderedDict()  # with last use
        self._plan_uses = 0
        self._in_flight: deque[tuple[Fence, list[Any]]] = deque()
        self._retiring = threading.Lock()
        self._last_work: Fence | None = None
        self._held: list[Any] = []  # by the call in progress
        self._producers: set[int] = set()

    def __enter__(self) -> "Lane":
        self._device.enter()
        return self

    def __exit__(self, *_: object) -> None:
        try:
            self._held = []
            self._producers.clear()
            self._uploads.finish()
        finally:
            self._device.leave()

    def inputs(self, *values: Any) -> list[Any]:
        """Order this lane after each input's producer. Host arrays come back as device arrays."""
        host = [value for value in values if isinstance(value, np.ndarray)]
        staged = self._uploads.start(host, self.stream, self._last_work) if host else []
        ready = []
        for value in values:
            if isinstance(value, DeviceArray):
                self._follow_producer(value)
            elif isinstance(value, DeviceTable):
                value.fence.hold_back(self.stream)
                self._held.append(value.block)
            elif value is not None:
                value = staged.pop(0)
            ready.append(value)
        return ready

    def plan(self, kind: Callable[..., _Plan], *arguments: Hashable) -> _Plan:
        """Return this lane's `kind(*arguments)`, building it if need be."""
        plans, key = self._plans, (kind, arguments)
        self._plan_uses += 1
        known = plans.pop(key, None)
        while plans and next(iter(plans.values()))[1] < self._plan_uses - _PLAN_LIFETIME:
            plans.popitem(last=False)
        if known is None:
            while len(plans) >= _MOST_PLANS or (
                len(plans) >= _FEWEST_PLANS
                and sum(plan.graph.nbytes for plan, _ in plans.values()) > _PLAN_BYTES
            ):
                plans.popitem(last=False)
        plan: _Plan = kind(*arguments) if known is None else known[0]
        plans[key] = (plan, self._plan_uses)
        return plan

    def launch(self, plan: Plan, after: Fence | None = None) -> DeviceTable:
        """Queue a plan. Nothing is queued unless every allocation has succeeded."""
        runtime, graph = self.runtime, plan.graph
        nbytes = plan.layout.nbytes * graph.cameras
        block = runtime.arena.allocate(nbytes)
        slot = self._next_slot(nbytes)
        mirror = None if slot is None else slot.block
        plan.output.set(block.address, 0 if mirror is None else mirror.address)
        if after is not None:
            after.hold_back(self.stream)
        executable = graph.ready()
        try:
            self._device.launch(executable, self.stream)
        finally:  # Ctrl-C can arrive with the work already queued
            fence = self._hold_until_done([graph, block, mirror])
        for producer in self._producers:
            self._device.stream_wait(producer, graph.inputs_read or fence.event)
        # Housekeeping comes after the launch, where the GPU's work hides it.
        self.retire(wait_for=len(self._in_flight) > MAX_IN_FLIGHT)
        runtime.arena.collect()
        return DeviceTable(runtime, plan.layout, plan.checks, block, slot, fence)

    def write(self, block: Block, data: NDArray[Any], after: Fence | None = None) -> Fence:
        """Queue a copy of an array that nobody else has into a block, in this lane's order."""
        if after is not None:
            after.hold_back(self.stream)
        self._device.upload(block.address, data.ctypes.data, data.nbytes, self.stream)
        fence = self._hold_until_done([data, block])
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

    def retire(self, wait_for: int = 0) -> None:
        """Let go of what finished calls held, waiting for the oldest few. Any thread may call."""
        for fence, _ in list(self._in_flight)[:wait_for] if wait_for else ():
            fence.wait()
        finished = []  # dropped outside the lock: a foreign array's finaliser may do anything
        with self._retiring:
            while self._in_flight and self._in_flight[0][0].is_done():
                finished.append(self._in_flight.popleft())
        self.runtime.destroy_dead_graphs()

    def shed(self) -> None:
        """Drop the plans and staging blocks that are kept only for speed."""
        self._plans.clear()
        self._uploads.release()

    def _follow_producer(self, array: DeviceArray) -> None:
        if not self._device.owns(array.address):
            raise ValueError(
                "an input is on another GPU than the first visible one, which this library uses; "
                "copy it there, or choose the GPU with CUDA_VISIBLE_DEVICES"
            )
        self._held.append(array.owner)
        if array.stream is not None and array.stream not in self._producers:
            self._producers.add(array.stream)
            if not self._device.is_idle(array.stream):  # asking is cheaper than an event
                self.runtime.fences.after(array.stream).hold_back(self.stream)

    def _hold_until_done(self, things: Sequence[Any]) -> Fence:
        fence = self._last_work = self.runtime.fences.after(self.stream)
        self._in_flight.append((fence, [*self._held, *things, self._uploads.read_until(fence)]))
        return fence

    def _next_slot(self, nbytes: int) -> Slot | None:
        if nbytes > SMALL_TABLE:
            return None
        slot = next(self._slots)
        slot.generation += 1
        if len(slot.memory) < nbytes:
            size = max(_SLOT_BYTES, 1 << (nbytes - 1).bit_length())
            slot.take(self.runtime.pinned.allocate(size))
        return slot
