"""What one GPU's threads share: its memory, events, compiled kernels and graphs."""

import abc
import os
import sys
import threading
from collections import deque
from functools import partial
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from tracker._runtime.arena import Arena, Block, Supply
from tracker._runtime.device import Device, EventNode, GraphHandle, KernelNode, Stream
from tracker._runtime.errors import CudaError
from tracker._runtime.fences import Fences
from tracker._runtime.kernels import Kernels
from tracker._runtime.watches import Watch

_Self = TypeVar("_Self", bound="Runtime")

_FIRST_SLAB = 64 << 20  # bytes; holds a 1080p tracker
_FIRST_PINNED_SLAB = 4 << 20
FORKED = (
    "CUDA was started before this process was forked, and cannot be used in the child; "
    "use multiprocessing's 'spawn' start method"
)


class _Thread(threading.local):
    admitted = False
    context: Any = None  # its own stream context, once it has borrowed one


class Runtime(abc.ABC):
    """`StreamMap` completes it with each thread's streams.

    `with` makes its device current, as a stream context does for the calls that launch.
    """

    def __init__(self, device: Device) -> None:
        self.device = device
        self.forked = False
        self.thread = _Thread()
        self.fences = Fences(device)
        self.kernels = Kernels(device)
        memory = Supply("GPU", device.allocate, device.free, _FIRST_SLAB, device.capacity)
        self.arena = Arena(memory, self.fences, self._reclaim)
        pinned = Supply(
            "pinned", device.allocate_pinned, device.free_pinned, _FIRST_PINNED_SLAB, _half_of_ram()
        )
        self.pinned = Arena(pinned, self.fences, partial(self._reclaim, pinned=True))
        self.dead_graphs: deque[Watch] = deque()
        self._graphs: dict[int, Watch] = {}  # by the handle's id

    def __enter__(self: _Self) -> _Self:
        self.admit()
        self.device.enter()
        return self

    def __exit__(self, kind: object, error: object, traceback: object) -> None:
        self.device.leave()

    def admit(self) -> None:
        """Comes before a thread's CUDA calls."""
        if self.forked:
            raise CudaError(FORKED)
        if not self.thread.admitted:
            self.device.admit_thread()
            self.thread.admitted = True

    def upload(self, data: NDArray[Any]) -> Block:
        """Copy an array into a new block, and wait for that copy alone."""
        data, stream = np.ascontiguousarray(data), self._copy_stream()
        with self:
            block = self.arena.allocate(data.nbytes)
            try:
                self.device.upload(block.address, data.ctypes.data, data.nbytes, stream)
            finally:
                self.fences.after(stream).wait()
        return block

    def download(self, address: int, nbytes: int, after: int | None = None) -> NDArray[np.uint8]:
        """Copy device memory to the host and wait; first for the stream `after`, if given."""
        self.download_into(data := np.empty(nbytes, np.uint8), address, after)
        return data

    def download_into(self, data: NDArray[Any], address: int, after: int | None = None) -> None:
        """As `download`, to fill a contiguous array."""
        stream = self._copy_stream()
        with self:
            if after is not None:
                self.fences.after(after).wait()
            if data.nbytes:
                self.device.download(data.ctypes.data, address, data.nbytes, stream)

    def collect(self) -> None:
        """Take back all memory whose work has finished, without waiting for any."""
        with self:
            self._reclaim(False)
            self.arena.collect()
            self.pinned.collect()

    def build_graph(self, nodes: list[KernelNode | EventNode], owner: object) -> GraphHandle:
        """Return an executable graph, which is destroyed some time after `owner` has died."""
        handle = self.device.build_graph(nodes)
        watch = self._graphs[id(handle)] = Watch(owner, self.dead_graphs.append)
        watch.value = handle
        return handle

    def destroy_dead_graphs(self) -> None:
        while self.dead_graphs:
            try:
                handle = self.dead_graphs.pop().value
            except IndexError:  # another thread took it
                return
            del self._graphs[id(handle)]
            self.device.destroy_graph(handle)

    @abc.abstractmethod
    def finish_all(self) -> None:
        """Wait for every thread's calls so far."""

    @abc.abstractmethod
    def _copy_stream(self) -> Stream:
        """Return the calling thread's stream for copies."""

    @abc.abstractmethod
    def _reclaim(self, desperate: bool, pinned: bool = False) -> None:
        """Drop references to blocks, as `Arena` asks."""


def _half_of_ram() -> int:
    """Page-locking much more than this can bring a machine down."""
    if sys.platform == "win32":  # which sets such a limit itself
        return sys.maxsize
    return os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") // 2
