"""One interface to the three places where the suite runs: the CPU, the emulator and a GPU."""

import collections
import contextlib
import gc
import threading

import numpy as np

from tests.emulator import EmulatedDevice
from tracker.runtime import core
from tracker.runtime.arena import Arena, Block


class Spy:
    """Counts the calls that reach a device."""

    def __init__(self, device):
        self.real, self.calls = device, collections.Counter()

    def __getattr__(self, name):
        if not callable(getattr(self.real, name)):
            return getattr(self.real, name)

        def counted(*arguments):
            self.calls[name] += 1
            return getattr(self.real, name)(*arguments)

        return counted

    @property
    def waits(self):
        return self.calls["wait"] + self.calls["download"]


class IsolatingArena(Arena):
    """Gives each block an allocation of its own, so that guard pages and compute-sanitizer see
    an overrun or a use after release, which a shared slab would hide."""

    def __init__(self, runtime, release):
        super().__init__("GPU", runtime.device.allocate, 0, runtime.fences, runtime._reclaim)
        self._release = release

    def allocate(self, nbytes):
        self.collect()
        self.in_use += max(nbytes, 1)
        return Block(self._reserve(max(nbytes, 1)), max(nbytes, 1), self._released)

    def _free(self, start, nbytes):
        self.in_use -= nbytes
        self._release(start)


class CpuRig:
    name = "cpu"
    to_device = to_host = staticmethod(np.asarray)


class DeviceRig:
    def __init__(self, device, isolate):
        self.spy = Spy(device)
        self.runtime = core.Runtime(self.spy)
        if isolate:
            self.runtime.arena = IsolatingArena(self.runtime, self.release)

    @staticmethod
    def to_host(array):
        return array.get()

    def settle(self):
        """Finish all work and take back all that is no longer held."""
        for _ in range(2):  # the second time, for blocks that waited for a reader
            gc.collect()
            self.synchronize()
            self.runtime.collect()


class EmulatorRig(DeviceRig):
    name = "emulator"

    def __init__(self, isolate, seed=0):
        self.device = EmulatedDevice(seed)
        self.to_device, self.synchronize = self.device.asarray, self.device.synchronize
        self.new_stream, self.release = self.device.create_stream, self.device.release
        super().__init__(self.device, isolate)

    @contextlib.contextmanager
    def stalled(self):
        """Every emulated stream is stalled until something waits for it."""
        yield


class GpuRig(DeviceRig):
    name = "cuda"

    def __init__(self, device, isolate):
        import cupy
        from cuda.bindings import driver

        self._cupy, self._driver = cupy, driver
        self.to_device, self.synchronize = cupy.asarray, cupy.cuda.runtime.deviceSynchronize
        self.release = driver.cuMemFree
        super().__init__(device, isolate)

    def new_stream(self):
        return self._cupy.cuda.Stream(non_blocking=True)

    @contextlib.contextmanager
    def stalled(self):
        """Hold up the current stream, and fail if the body waits for it."""
        gate = self.runtime.pinned_bytes(4).view(np.uint32)
        gate[0] = 0
        stream = self._cupy.cuda.get_current_stream()
        assert not self._driver.cuStreamWaitValue32(stream.ptr, gate.ctypes.data, 1, 0)[0]
        rescue = threading.Timer(20, gate.fill, [2])
        rescue.start()
        try:
            yield
            assert gate[0] == 0, "the host waited for a stalled stream"
        finally:
            rescue.cancel()
            gate[0] = 1
            stream.synchronize()
