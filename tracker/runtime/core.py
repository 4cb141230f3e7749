"""The runtime of one device, and the process's one instance of it."""

import os
import sys
import threading
from collections import deque
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tracker._errors import CudaError
from tracker.runtime.arena import Arena, Block
from tracker.runtime.arrays import Array, DeviceArray, span
from tracker.runtime.device import Device, GraphHandle
from tracker.runtime.fences import Fences
from tracker.runtime.kernels import Kernels
from tracker.runtime.lanes import Lane
from tracker.runtime.probe import Problem, open_device

_FIRST_SLAB = 64 << 20  # bytes; holds a 1080p tracker
_FIRST_PINNED_SLAB = 4 << 20
_FORKED = (
    "CUDA was started before this process was forked, and cannot be used in the child; "
    "use multiprocessing's 'spawn' start method"
)


class _Loan:
    """A thread's hold on a lane. It dies with the thread, and makes no CUDA call as it does."""

    def __init__(self, lane: Lane, idle: deque[Lane]) -> None:
        self.lane, self._idle = lane, idle

    def __del__(self) -> None:
        self._idle.append(self.lane)


class _PinnedBytes:
    """Shows a pinned block to NumPy, which keeps this alive as the array's base."""

    def __init__(self, block: Block, nbytes: int) -> None:
        self._block = block
        self.__array_interface__ = {
            "version": 3,
            "data": (block.address, False),
            "shape": (nbytes,),
            "typestr": "|u1",
        }


class Runtime:
    """A device with its arenas, compiled kernels and map from threads to lanes."""

    def __init__(self, device: Device) -> None:
        self.device = device
        self.forked = False
        self.fences = Fences(device)
        self.kernels = Kernels(device)
        self.arena = Arena("GPU", device.allocate, _FIRST_SLAB, self.fences, self._reclaim)
        self.pinned = Arena(
            "pinned", device.allocate_pinned, _FIRST_PINNED_SLAB, self.fences, self._reclaim
        )
        self.dead_graphs: deque[GraphHandle] = deque()
        self._lanes: list[Lane] = []
        self._idle: deque[Lane] = deque()
        self._local = threading.local()

    def lane(self) -> Lane:
        """Return the calling thread's lane."""
        if self.forked:
            raise CudaError(_FORKED)
        try:
            loan: _Loan = self._local.loan
        except AttributeError:
            loan = self._local.loan = _Loan(self._borrow(), self._idle)
        return loan.lane

    def refuse_if_forked(self) -> None:
        if self.forked:
            raise CudaError(_FORKED)

    def collect(self) -> None:
        """Take back all memory whose work has finished, without waiting for any."""
        with self.lane():
            self._reclaim(False)
            self.arena.collect()
            self.pinned.collect()

    def pinned_bytes(self, nbytes: int) -> NDArray[np.uint8]:
        with self.lane():
            return np.asarray(_PinnedBytes(self.pinned.allocate(nbytes), nbytes))

    def destroy_dead_graphs(self) -> None:
        while self.dead_graphs:
            try:
                graph = self.dead_graphs.pop()
            except IndexError:  # another thread took it
                return
            self.device.destroy_graph(graph)

    def _borrow(self) -> Lane:
        try:
            return self._idle.pop()
        except IndexError:
            pass
        self.device.enter()
        try:
            lane = Lane(self)
        finally:
            self.device.leave()
        self._lanes.append(lane)
        return lane

    def _reclaim(self, desperate: bool) -> None:
        if desperate:
            self.lane().shed()
            for _ in range(len(self._idle)):
                idle = self._borrow()
                idle.shed()
                self._idle.appendleft(idle)
        for lane in self._lanes:
            lane.retire(wait_for=sys.maxsize if desperate else 0)


_state: Runtime | Problem | None = None
_starting = threading.Lock()


def _start() -> Runtime | Problem:
    global _state
    if _state is None:
        with _starting:
            if _state is None:
                device = open_device()
                _state = device if isinstance(device, Problem) else Runtime(device)
    return _state


def problem() -> Problem | None:
    """Start CUDA if that has not been tried, and say why it cannot be used, if it cannot."""
    state = _state or _start()
    return state if isinstance(state, Problem) else None


def runtime() -> Runtime:
    state = _state or _start()
    if isinstance(state, Problem):
        raise CudaError(f"CUDA cannot be used: {state.reason}")
    return state


def started() -> Runtime | None:
    return _state if isinstance(_state, Runtime) else None


def install(state: Runtime | Problem | None) -> Runtime | Problem | None:
    """Replace the process's runtime, as the emulator does, and return the one before."""
    global _state
    before, _state = _state, state
    return before


def to_numpy(array: Array) -> NDArray[Any]:
    """Return a host array as it is, or wait for a device array and copy it."""
    if not isinstance(array, DeviceArray):
        return array
    if 0 in array.shape:
        return np.empty(array.shape, array.dtype)
    low, nbytes = span(array)
    with runtime().lane() as lane:
        data = lane.download(array.address + low, nbytes, after=array.stream)
    return np.ndarray(array.shape, array.dtype, data, -low, array.strides)


def _after_fork() -> None:
    if isinstance(_state, Runtime):
        _state.forked = True


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)
