"""The runtime's device seam on the CPU.

It is as lazy as a GPU may be: queued work runs only when something waits for it, and then only
what that wait depends on. So a missing event gives a wrong answer every time.
"""

import collections
import ctypes
import itertools
import random
import threading

import numpy as np

from tests.emulator.compiler import load_module
from tests.emulator.memory import Allocation, EmulatedArray, host_view
from tracker.runtime.device import LEGACY_STREAM, EventNode, argument_pointers

_RUNNING = threading.RLock()  # the fibres are one set of globals


class Stream:
    """A queue of work. `with stream:` makes it current, as with CuPy."""

    def __init__(self, device, handle):
        self.ptr, self._device = handle, device
        self._queue = collections.deque()
        self.queued = self.finished = 0

    def __enter__(self):
        self._device.local.__dict__.setdefault("streams", []).append(self)
        return self

    def __exit__(self, *_):
        self._device.local.streams.pop()

    def enqueue(self, work):
        with _RUNNING:
            self._queue.append(work)
            self.queued += 1

    def run_until(self, position):
        with _RUNNING:
            while self.finished < position:
                self._queue.popleft()()
                self.finished += 1

    def synchronize(self):
        self.run_until(self.queued)


class Event:
    stream, position = None, 0


class Graph:
    def __init__(self, nodes):
        self.nodes = nodes
        self.arguments = {}
        for index, node in enumerate(nodes):
            if not isinstance(node, EventNode):
                self.refresh(index)

    def refresh(self, index):
        given = self.nodes[index].arguments
        self.arguments[index] = type(given).from_buffer_copy(given)


class EmulatedDevice:
    """`seed` orders graph branches, blocks and threads. `capacity` is its memory, in bytes."""

    description = "kernel emulator"
    is_only_gpu = False

    def __init__(self, seed=0, capacity=16 << 30):
        self.capacity = capacity
        self.local = threading.local()
        self.live_graphs = 0
        self._random = random.Random(seed)
        self._memory, self._pinned = {}, []
        self._streams = {LEGACY_STREAM: Stream(self, LEGACY_STREAM)}
        self._handles = itertools.count(16)

    def enter(self):
        self.local.depth = getattr(self.local, "depth", 0) + 1

    def leave(self):
        self.local.depth -= 1

    def allocate(self, nbytes):
        self._require_context()
        if nbytes + sum(held.nbytes for held in list(self._memory.values())) > self.capacity:
            raise MemoryError("the emulated device is out of memory")
        allocation = Allocation(nbytes)
        self._memory[allocation.address] = allocation
        return allocation.address

    def allocate_pinned(self, nbytes):
        self._require_context()
        allocation = Allocation(nbytes)
        self._pinned.append(allocation)
        return allocation.address

    def owns(self, address):
        return True

    def create_stream(self):
        stream = Stream(self, next(self._handles))
        self._streams[stream.ptr] = stream
        return stream

    def create_event(self):
        self._require_context()
        return Event()

    def record(self, event, stream):
        self._require_context()
        event.stream = self._resolve(stream)
        event.position = event.stream.queued

    def stream_wait(self, stream, event):
        self._require_context()
        other, position = event.stream, event.position
        self._resolve(stream).enqueue(lambda: other.run_until(position))

    def is_done(self, event):
        return event.stream.finished >= event.position

    def is_idle(self, stream):
        self._require_context()
        stream = self._resolve(stream)
        return stream.finished == stream.queued

    def wait(self, event):
        event.stream.run_until(event.position)

    def upload(self, target, source, nbytes, stream):
        self._require_context()
        if not any(allocation.holds(source) for allocation in self._pinned):
            source = ctypes.string_at(source, nbytes)  # the driver stages pageable memory at once
        stream.enqueue(lambda: ctypes.memmove(target, source, nbytes))

    def download(self, target, source, nbytes, stream):
        self._require_context()
        stream.synchronize()
        ctypes.memmove(target, source, nbytes)

    def compile(self, source):
        return load_module(source)

    def function(self, module, name):
        run = getattr(module, f"run_{name}")
        run.restype = ctypes.c_char_p
        return name, run, getattr(module, f"parameter_size_{name}")

    def build_graph(self, nodes):
        self._require_context()
        for node in nodes:
            if not isinstance(node, EventNode):
                name, _, size_of = node.function
                sizes = [ctypes.sizeof(kind) for _, kind in node.arguments._fields_]
                assert [size_of(i) for i in range(len(sizes) + 1)] == [*sizes, 0], name
        self.live_graphs += 1
        return Graph(nodes)

    def refresh_node(self, graph, index):
        self._require_context()
        graph.refresh(index)

    def launch(self, graph, stream):
        self._require_context()
        for index in self._some_order(graph.nodes):
            node = graph.nodes[index]
            if isinstance(node, EventNode):
                self.record(node.event, stream)
            else:
                stream.enqueue(self._kernel_run(node, graph.arguments[index]))

    def destroy_graph(self, graph):
        self._require_context()
        self.live_graphs -= 1

    def current_stream(self):
        streams = getattr(self.local, "streams", None)
        return streams[-1] if streams else self._streams[LEGACY_STREAM]

    def view(self, address, shape, dtype, owner):
        return EmulatedArray(self, host_view(address, shape, dtype), owner)

    def from_dlpack(self, array):
        return array.__dlpack__(stream=self.current_stream().ptr)

    def asarray(self, values):
        """Copy a host array to the device, as `cupy.asarray` does."""
        values = np.asarray(values)
        allocation = Allocation(values.nbytes, values.itemsize)
        array = self.view(allocation.address, values.shape, values.dtype, allocation)
        array.set(values)
        return array

    def release(self, address):
        del self._memory[address]

    def synchronize(self):
        for stream in list(self._streams.values()):
            stream.synchronize()

    def _require_context(self):
        assert getattr(self.local, "depth", 0), "a CUDA call was made without a current context"

    def _resolve(self, stream):
        return self._streams[stream] if isinstance(stream, int) else stream

    def _some_order(self, nodes):
        order = []
        while len(order) < len(nodes):
            ready = [i for i, node in enumerate(nodes) if set(node.after) <= set(order)]
            order.append(self._random.choice([i for i in ready if i not in order]))
        return order

    def _kernel_run(self, node, arguments):
        name, run, _ = node.function
        seed = self._random.getrandbits(30)

        def work():
            failure = run(argument_pointers(arguments), *node.grid, node.threads, seed)
            assert failure is None, f"{name}: {failure.decode()}"

        return work
