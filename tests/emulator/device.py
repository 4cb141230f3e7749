"""The runtime's device seam on the CPU."""

import ctypes
import functools
import itertools
import random
import threading
import weakref

import numpy as np

from tests.emulator.compiler import load_module
from tests.emulator.memory import Allocation, EmulatedArray, host_view, is_mapped
from tests.emulator.streams import Event, Stream
from tracker._runtime.device import LEGACY_STREAM, EventNode, argument_pointers
from tracker._runtime.signatures import READERS


def ref_to(array):
    """As for a CuPy array, so that repeated calls take the fast path here too."""
    interface, gpu = array.__cuda_array_interface__, array.__dlpack_device__()[1]
    address = interface["data"][0]
    signature = array.shape, array.strides, array.dtype, gpu, address % 16
    return signature, gpu, address, interface["stream"], array


READERS[EmulatedArray] = ref_to


class Graph:
    def __init__(self, device, nodes):
        self.device, self.nodes = device, nodes
        self.arguments = {}
        for index, node in enumerate(nodes):
            if not isinstance(node, EventNode):
                self.refresh(index)

    def refresh(self, index):
        given = self.nodes[index].arguments
        self.arguments[index] = type(given).from_buffer_copy(given)


class EmulatedDriver:
    """`seed` orders graph branches, blocks and threads. Each GPU has `capacity` bytes."""

    def __init__(self, count=1, seed=0, capacity=16 << 30):
        self.count, self.first_usable = count, 0
        self.local = threading.local()  # `contexts`: the stack of current devices
        self.streams = {}  # by handle, but for the legacy ones
        self.handles = itertools.count(1 << 20)
        self.pinned = {}
        self.unusual = {}  # a `Memory` by its address
        self.devices = [EmulatedDevice(self, index, seed, capacity) for index in range(count)]

    def open(self, index):
        return self.devices[index]

    def current_gpu(self):
        contexts = getattr(self.local, "contexts", None)
        return contexts[-1].index if contexts else None

    def gpu_of_address(self, address):
        """Kernels can read any memory of the process, so what no other GPU has is the first's."""
        for device in self.devices[1:]:
            if device.holds(address):
                return device.index
        return 0 if is_mapped(address) else None

    def memory_at(self, address):
        return self.unusual.get(address)

    def finish(self, context, stream):
        """Another context is stood in for by its legacy stream."""
        self.streams[context if stream == LEGACY_STREAM else stream].synchronize()

    def is_pinned(self, address):
        return any(allocation.holds(address) for allocation in list(self.pinned.values()))

    def gpu_of_stream(self, handle):
        return None if handle == LEGACY_STREAM else self.streams[handle].device.index


class EmulatedDevice:
    """`with device:` makes it current, as with CuPy."""

    description = "kernel emulator"
    multiprocessors = 2
    shares_managed = True

    def __init__(self, driver, index, seed, capacity):
        self.driver, self.index, self.capacity = driver, index, capacity
        self.context = id(self)
        self.local = threading.local()  # `streams`: the stack of current ones
        self._random = random.Random(seed)
        self._memory, self._arrays = {}, weakref.WeakSet()
        self._legacy = Stream(self, LEGACY_STREAM)

    def enter(self):
        self.driver.local.__dict__.setdefault("contexts", []).append(self)

    def leave(self, *_):
        self.driver.local.contexts.pop()

    __enter__, __exit__ = enter, leave

    def admit_thread(self):
        pass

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
        self.driver.pinned[allocation.address] = allocation
        return allocation.address

    def free(self, address):
        del self._memory[address]

    def free_pinned(self, address):
        del self.driver.pinned[address]

    def create_stream(self):
        stream = Stream(self, next(self.driver.handles))
        self.driver.streams[stream.ptr] = stream
        return stream

    def handle(self, stream):
        return getattr(stream, "ptr", stream)

    def is_capturing(self, handle):
        self._require_context()
        return self.stream_of(handle).capturing

    def create_event(self):
        self._require_context()
        return Event(self)

    def record(self, event, stream):
        stream = self._own(stream)
        assert event.device is self, "the event belongs to another GPU"
        event.stream, event.position = stream, stream.queued

    def stream_wait(self, stream, event):
        self._own(stream).enqueue(functools.partial(event.stream.advance, event.position))

    def is_done(self, event):
        return event.stream.poll(event.position)

    def is_idle(self, handle):
        stream = self._own(handle)
        return stream.finished == stream.queued

    def wait(self, event):
        event.stream.run_until(event.position)

    def upload(self, target, source, nbytes, stream):
        stream = self._own(stream)
        if not self.driver.is_pinned(source):
            source = ctypes.string_at(source, nbytes)  # the driver stages pageable memory at once
        stream.enqueue(lambda: ctypes.memmove(target, source, nbytes))

    def download(self, target, source, nbytes, stream):
        self._own(stream).synchronize()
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
                sizes[:0] = [ctypes.sizeof(node.subgrid)] if node.subgrid else []
                assert [size_of(i) for i in range(len(sizes) + 1)] == [*sizes, 0], name
        return Graph(self, nodes)

    def refresh_node(self, graph, index):
        self._require_context()
        graph.refresh(index)

    def launch(self, graph, stream):
        stream = self._own(stream)
        assert graph.device is self, "the graph belongs to another GPU"
        for index in self._some_order(graph.nodes):
            node = graph.nodes[index]
            if isinstance(node, EventNode):
                if not node.waits:
                    self.record(node.event, stream)
                elif node.event.stream is not None:
                    self.stream_wait(stream, node.event)
            else:
                stream.enqueue(self._kernel_run(node, graph.arguments[index]))

    def prepare_launch(self, graph, stream, done, read):
        return graph, stream, done, read

    def launch_if_ready(self, launch, producer):
        graph, stream, done, read = launch
        with self:
            if producer and not self.is_idle(producer):
                return False
            self.launch(graph, stream)
            self.record(done, stream)
            if producer:
                self.stream_wait(producer, read)
        return True

    def destroy_graph(self, graph):
        self._require_context()

    def current_streams(self):
        return [self.current_stream()]

    def view(self, address, shape, dtype, owner):
        return EmulatedArray(self, host_view(address, shape, dtype), owner)

    def from_capsule(self, capsule):
        return capsule

    def current_stream(self):
        streams = getattr(self.local, "streams", None)
        return streams[-1] if streams else self._legacy

    def asarray(self, values):
        """Copy a host array to the device, as `cupy.asarray` does."""
        values = np.asarray(values)
        allocation = Allocation(values.nbytes, values.itemsize)
        if self.index:
            self._arrays.add(allocation)
        array = self.view(allocation.address, values.shape, values.dtype, allocation)
        array.set(values)
        return array

    def holds(self, address):
        return any(held.holds(address) for held in [*self._memory.values(), *self._arrays])

    def synchronize(self):
        for stream in [self._legacy, *list(self.driver.streams.values())]:
            stream.synchronize()

    def order_after_current(self, handle):
        """What CuPy does with a DLPack consumer's stream: by the current GPU, not the array's."""
        current = self.driver.open(self.driver.current_gpu() or 0).current_stream()
        self.stream_of(handle).enqueue(functools.partial(current.advance, current.queued))

    def _require_context(self):
        contexts = getattr(self.driver.local, "contexts", None)
        assert contexts and contexts[-1] is self, "a CUDA call was made without its GPU current"

    def stream_of(self, stream):
        if isinstance(stream, int):
            return self._legacy if stream == LEGACY_STREAM else self.driver.streams[stream]
        return stream

    def _own(self, stream):
        self._require_context()
        stream = self.stream_of(stream)
        assert stream.device is self, "the stream belongs to another GPU"
        assert not stream.capturing, "a capture was spoilt"
        return stream

    def _some_order(self, nodes):
        order = {}
        while len(order) < len(nodes):
            waiting = (i for i in range(len(nodes)) if i not in order)
            ready = [i for i in waiting if all(j in order for j in nodes[i].after)]
            order[self._random.choice(ready)] = None
        return order

    def _kernel_run(self, node, arguments):
        (name, run, _), node = node.function, node._replace(arguments=arguments)
        seed = self._random.getrandbits(30)

        def work():
            failure = run(argument_pointers(node), *node.grid, node.threads, seed)
            assert failure is None, f"{name}: {failure.decode()}"

        return work
