"""Launch a tracker's frame again with nothing made or set.

After a camera's pause the processor's caches are cold, and Python runs several times slower. Then
the Python around a launch takes longer than the frame's kernels, so this path has almost none.
"""

from sys import getrefcount
from types import SimpleNamespace
from typing import Any

from tracker._runtime.bindings import Binding
from tracker._runtime.context import StreamContext
from tracker._runtime.fences import Fence
from tracker._runtime.table import DeviceTable

_probe = SimpleNamespace(value=object())
_ONE_OWNER = getrefcount(_probe.value)  # what it gives for an attribute that nothing else holds


class Replay:
    """A plan of one input, and its last result.

    Once nothing else holds that result, its block or its fence, they serve as the next one's. So
    the graph's parameters stand, but for an input that has moved.
    """

    __slots__ = ("binding", "_graph", "_table", "_context", "_launches", "_address", "_kept")

    def __init__(self, binding: Binding) -> None:
        self.binding, self._graph = binding, binding.plan.graph
        self._table: Any = None
        self._context: StreamContext | None = None  # of that table, if it is fit to serve again
        self._launches = self._address = 0
        self._kept: Any = None  # what a launch needs, in one place: each object is a cache miss

    def launch(
        self, context: StreamContext, after: Fence | None, address: int, producer: Any, owner: Any
    ) -> DeviceTable:
        """The input is ready on the stream `producer`, or at once if that is 0."""
        graph = self._graph
        if (
            context is self._context
            and graph.launches == self._launches
            and getrefcount(self._table) == _ONE_OWNER
            and getrefcount(self._table.block) == _ONE_OWNER
            and getrefcount(self._table.fence) == _ONE_OWNER
            and after is not None
            and (after.passed or after.stream is context.stream)
        ):
            table: DeviceTable = self._table
            launch, prepared, slot, readers = self._kept
            if table.fence.passed and slot.generation == table.generation and not readers:
                self._context = None  # in case of Ctrl-C
                if address != self._address or graph.stale:
                    with context.runtime:
                        self.binding.bind((address,))
                        graph.refresh()
                    self._address = address
                try:
                    if launch(prepared, producer):
                        fence = context.last_work = table.fence
                        fence.passed, fence.held = False, [owner, graph, table.block, slot.memory]
                        context.in_flight.succeed(fence)
                        self._context = context
                        return table
                except BaseException:
                    context.fence_unknown_work([owner, graph, table.block, slot.memory], producer)
                    raise
            del table

        self._context = self._table = self._kept = None
        with context:
            addresses = context.known_inputs(((None, 0, address, producer, owner),))
            table = context.launch(self.binding.bind(addresses), after)
        if context.callers_stream is None:
            device, done = context.runtime.device, table.fence.event
            read = graph.inputs_read or done
            prepared = device.prepare_launch(graph.executable, context.stream, done, read)
            self._kept = device.launch_if_ready, prepared, table.slot, table.block.readers
            self._table, self._launches, self._address = table, graph.launches, address
            self._context = context
        return table
