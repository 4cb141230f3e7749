"""The process's GPUs, and which of them a call runs on."""

import os
import threading
from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tracker._runtime.arrays import Array, DeviceArray, span
from tracker._runtime.context import StreamContext
from tracker._runtime.device import Driver
from tracker._runtime.errors import CudaError
from tracker._runtime.probe import Problem, avoid_unwritable_cache, driver_version
from tracker._runtime.runtime import FORKED
from tracker._runtime.stream_map import StreamMap
from tracker._runtime.streams import stream_handle
from tracker._runtime.table import DeviceTable


class Place(NamedTuple):
    """Where the caller asked for a call to run."""

    gpu: int | None
    stream: Any


class Gpus:
    """A runtime for each GPU, started when it is first used: each costs a CUDA context."""

    def __init__(self, driver: Driver) -> None:
        self.driver = driver
        self.forked = False
        self._limits: dict[int, int | None] = {}  # of the arenas, whether started or not
        self.runtimes: dict[int, StreamMap] = {}
        self._opening = threading.Lock()
        self.only = self.runtime(0) if driver.count == 1 else None

    def runtime(self, index: int | None = None) -> StreamMap:
        """Return a GPU's runtime; by default that of the calling thread's current GPU."""
        self.refuse_if_forked()
        if index is None:
            index = self.current()
        if index not in self.runtimes:
            with self._opening:
                if index not in self.runtimes:
                    runtime = StreamMap(self.driver.open(self.checked(index)))
                    runtime.arena.limit = self._limits.get(index)
                    self.runtimes[index] = runtime
        return self.runtimes[index]

    def current(self) -> int:
        index = self.driver.current_gpu()
        return self.driver.first_usable if index is None else index

    def limit(self, index: int | None) -> int | None:
        """Return one GPU's limit, or the sum for those in use if each has one."""
        indices = list(self.runtimes) if index is None else [index]
        limits = [limit for each in indices if (limit := self._limits.get(each)) is not None]
        return sum(limits) if 0 < len(limits) == len(indices) else None

    def in_use(self, index: int | None) -> list[StreamMap]:
        """Return the started runtimes: all, or that of one GPU."""
        indices = self._indices(index)
        return [self.runtimes[each] for each in indices if each in self.runtimes]

    def set_limit(self, nbytes: int | None, index: int | None) -> None:
        self.refuse_if_forked()
        with self._opening:
            self._limits.update(dict.fromkeys(self._indices(index), nbytes))
        for runtime in self.in_use(index):
            with runtime:
                runtime.arena.limit = nbytes
                if nbytes is not None and nbytes < runtime.arena.reserved:
                    runtime.arena.release()

    def refuse_if_forked(self) -> None:
        if self.forked:
            raise CudaError(FORKED)

    def checked(self, index: int) -> int:
        if not 0 <= index < self.driver.count:
            raise ValueError(
                f"device is {index}, but the visible GPUs are 0 to {self.driver.count - 1}"
            )
        return index

    def context(
        self, place: Place | None, inputs: Iterable[Any], usual: int | None
    ) -> StreamContext:
        self.refuse_if_forked()
        gpu, stream = place or (None, None)
        claims = [("device is", gpu)]
        if stream is not None:
            handle = stream_handle(stream)
            if self.only is None:
                claims.append(("stream is on", self.driver.gpu_of_stream(handle)))
        on_device = (value for value in inputs if type(value) in (DeviceArray, DeviceTable))
        claims += [("an input is on", value.gpu) for value in on_device]
        reasons = {index: who for who, index in reversed(claims) if index is not None}
        if len(reasons) > 1:
            clash = " and ".join(f"{who} GPU {index}" for index, who in sorted(reasons.items()))
            raise ValueError(
                f"a call runs on one GPU, but {clash}; copy the input over, "
                "or pass a result's to_host()"
            )
        runtime = self.runtime(next(iter(reasons), usual))
        return runtime.context() if stream is None else runtime.context_on(handle, stream)

    def _indices(self, index: int | None) -> Iterable[int]:
        return range(self.driver.count) if index is None else [self.checked(index)]


_state: Gpus | Problem | None = None
_starting = threading.Lock()


def _start() -> Gpus | Problem:
    global _state
    if _state is None:
        with _starting:
            if _state is None:
                driver = open_driver()
                _state = driver if isinstance(driver, Problem) else Gpus(driver)
    return _state


def problem() -> Problem | None:
    """Start CUDA if that has not been tried, and say why it cannot be used, if it cannot."""
    state = _state or _start()
    return state if isinstance(state, Problem) else None


def get() -> Gpus:
    state = _state or _start()
    if isinstance(state, Problem):
        raise CudaError(f"the CUDA back end cannot be used: {state.reason}")
    return state


def started() -> Gpus | None:
    return _state if isinstance(_state, Gpus) else None


def install(state: Gpus) -> None:
    """Replace the process's GPUs, as the emulator does."""
    global _state
    _state = state


def context(place: Place | None, inputs: Iterable[Any], usual: int | None = None) -> StreamContext:
    """Return the thread's context for a call. `usual` is its GPU if nothing else names one."""
    state = _state
    if place is None and type(state) is Gpus and state.only is not None:
        return state.only.context()
    return get().context(place, inputs, usual)


def context_of(gpu: int) -> StreamContext | None:
    """Return the calling thread's own stream context on a GPU, if that has been started."""
    runtime = _state.runtimes.get(gpu) if type(_state) is Gpus else None
    return runtime.context() if runtime else None


def to_numpy(array: Array) -> NDArray[Any]:
    """Return a host array as it is, or wait for a device array and copy it."""
    if not isinstance(array, DeviceArray):
        return array
    if 0 in array.shape:
        return np.empty(array.shape, array.dtype)
    low, nbytes = span(array)
    data = get().runtime(array.gpu).download(array.address + low, nbytes, array.stream or None)
    return np.ndarray(array.shape, array.dtype, data, -low, array.strides)


def _after_fork() -> None:
    global _starting
    _starting = threading.Lock()  # its holder, if there was one, is not in this process
    if isinstance(_state, Gpus):
        _state.forked = True
        for runtime in _state.runtimes.values():
            runtime.forked = True


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)


def open_driver() -> Driver | Problem:
    """Start CUDA."""
    version = driver_version()
    if isinstance(version, Problem):
        return version
    extra = "cuda13" if version >= 13000 else "cuda12"
    try:
        avoid_unwritable_cache()
        from tracker._runtime.driver import CudaDriver

        return CudaDriver()
    except Exception as error:  # a broken install fails in many ways, and each is the reason
        cause = " ".join(str(error).split())[:300]
        return Problem(
            f"{type(error).__name__}: {cause}. To install CUDA support, run "
            f'`pip install ".[{extra}]"` in the gpu-feature-tracker source folder',
            has_gpu=True,
        )
