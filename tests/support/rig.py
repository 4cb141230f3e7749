"""One interface to the three places where the suite runs: the CPU, the emulator and a GPU."""

import collections
import contextlib
import gc
import threading

import numpy as np
import pytest

from tests.emulator import EmulatedDriver
from tracker._runtime import gpus
from tracker._runtime.arena import Arena

PATIENCE = 20  # seconds, after which a test takes a wait to be for ever
CREATING = {"create_stream", "create_event", "build_graph", "allocate", "allocate_pinned"}


class Spy:
    """Counts the calls that reach a device."""

    def __init__(self, device):
        self.real, self.calls = device, collections.Counter()
        self.unfinished = {}  # the name of each call in progress

    def __getattr__(self, name):
        if not callable(getattr(self.real, name)):
            return getattr(self.real, name)

        def counted(*arguments):
            self.calls[name] += 1
            self.unfinished[call := object()] = name
            try:
                return getattr(self.real, name)(*arguments)
            finally:
                del self.unfinished[call]

        return counted

    @property
    def waits(self):
        return self.calls["wait"] + self.calls["download"]

    @property
    def allocations(self):
        return self.calls["allocate"] + self.calls["allocate_pinned"]


class SpiedDriver:
    def __init__(self, driver):
        self._real = driver

    def __getattr__(self, name):
        return getattr(self._real, name)

    def open(self, index):
        return Spy(self._real.open(index))


class IsolatingArena(Arena):
    """Gives each block an allocation of its own, so that guard pages and compute-sanitizer see
    an overrun or a use after release, which a shared slab would hide."""

    def __init__(self, runtime):
        super().__init__(runtime.arena._supply, runtime.fences, runtime._reclaim)

    def allocate(self, nbytes):
        self.collect()
        nbytes = max(nbytes, 1)
        with self._lock:
            self.in_use += nbytes
            return self._lend(self._supply.allocate(nbytes), nbytes)

    def _free(self, start, nbytes):
        self.in_use -= nbytes
        self._supply.free(start)


class CpuRig:
    name = "cpu"
    to_device = to_host = staticmethod(np.asarray)


class DeviceRig:
    """`runtime` and `spy` are the first GPU's. Arrays and streams are made on the current one."""

    def __init__(self, driver, isolate):
        self.gpus = gpus.Gpus(SpiedDriver(driver))
        self.runtime = self.gpus.runtime(0)
        self.spy = self.runtime.device
        if isolate:
            self.runtime.arena = IsolatingArena(self.runtime)

    @staticmethod
    def to_host(array):
        return array.get()

    def settle(self):
        """Finish all work and take back all that is no longer held."""
        for _ in range(2):  # the second time, for blocks that waited for a reader
            gc.collect()
            self.synchronize()
            self.runtime.collect()

    def close(self):
        for runtime in self.gpus.in_use(None):
            with runtime:
                runtime.arena.release()
                runtime.pinned.release()

    @contextlib.contextmanager
    def stalled(self):
        """Hold up the current stream, and fail if the body waits for it.

        Now and then the driver waits for the whole GPU as it creates something. That is outside
        the library's promise, and leaves nothing to judge.
        """
        ended, stuck_in = threading.Event(), []

        def rescue():
            for seconds in range(1, PATIENCE + 1):
                before = dict(self.spy.unfinished)
                if ended.wait(1):
                    return
                names = {name for call, name in before.items() if call in self.spy.unfinished}
                if seconds == PATIENCE or names & CREATING:
                    stuck_in.append(names)
                    return open_gate()

        with self.runtime:  # fill the pool of events
            [self.runtime.fences.lend_event(owner) for owner in [set() for _ in range(100)]]
        open_gate = self.close_gate()
        threading.Thread(target=rescue, daemon=True).start()
        try:
            yield
        finally:
            ended.set()
            open_gate()
            if stuck_in and stuck_in[0] & CREATING:
                pytest.skip(f"the driver waited for the stalled stream in {stuck_in[0]}")
            assert not stuck_in, f"the host waited for a stalled stream in {stuck_in[0]}"


class EmulatorRig(DeviceRig):
    name = "emulator"

    def __init__(self, isolate, seed=0, count=1):
        self.driver = EmulatedDriver(count, seed)
        self.on_gpu, self.synchronize = self.driver.open, self.driver.open(0).synchronize
        super().__init__(self.driver, isolate)

    def to_device(self, array):
        return self._current().asarray(array)

    def new_stream(self):
        return self._current().create_stream()

    def close_gate(self):
        """Hold up the current stream until the function that this returns is called."""
        gate = threading.Event()
        self._current().current_stream().stall(gate)
        return gate.set

    def keep_busy(self, seconds):
        threading.Timer(seconds, self.close_gate()).start()

    def _current(self):
        return self.driver.open(self.driver.current_gpu() or 0)


class GpuRig(DeviceRig):
    name = "cuda"

    def __init__(self, driver, isolate):
        import cupy
        from cuda.bindings import driver as cu

        self._cupy, self._cu = cupy, cu
        self.to_device, self.synchronize = cupy.asarray, cupy.cuda.runtime.deviceSynchronize
        self.on_gpu = cupy.cuda.Device
        super().__init__(driver, isolate)

    def new_stream(self):
        return self._cupy.cuda.Stream(non_blocking=True)

    def close_gate(self):
        memory = self._cupy.cuda.alloc_pinned_memory(4)
        gate, stream = np.frombuffer(memory, np.uint32, 1), self._cupy.cuda.get_current_stream()
        gate[0], passed = 0, self._cupy.cuda.Event()
        assert not self._cu.cuStreamWaitValue32(stream.ptr, memory.ptr, 1, 0)[0]
        stream.record(passed)

        def open_gate():
            gate[0] = 1
            passed.synchronize()

        return open_gate

    def keep_busy(self, seconds):
        """Hold up the current stream. Unlike a gate, this ends while a call holds the GIL."""
        spin = "for (long long start = clock64(); clock64() - start < cycles;) {}"
        source = f'extern "C" __global__ void spin(long long cycles) {{ {spin} }}'
        self._cupy.RawKernel(source, "spin")((1,), (1,), (np.int64(seconds * 2e9),))
