"""Pinned host memory, and what the library holds."""

import dataclasses
import math
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from tracker import _backends
from tracker.runtime import core


@dataclasses.dataclass(frozen=True, kw_only=True)
class MemoryStats:
    """The library's memory, in bytes. All zero until the CUDA back end is first used."""

    device_reserved: int = 0  # taken from the driver
    device_in_use: int = 0  # of that, held by trackers, plans, results and work in flight
    pinned_reserved: int = 0
    pinned_in_use: int = 0
    driver_allocations: int = 0  # how many times memory of either kind was taken from the driver


def memory_stats() -> MemoryStats:
    """Report the library's GPU and pinned memory. This never waits and never starts CUDA."""
    runtime = core.started()
    if runtime is None:
        return MemoryStats()
    runtime.collect()
    return MemoryStats(
        device_reserved=runtime.arena.reserved,
        device_in_use=runtime.arena.in_use,
        pinned_reserved=runtime.pinned.reserved,
        pinned_in_use=runtime.pinned.in_use,
        driver_allocations=runtime.arena.slab_count + runtime.pinned.slab_count,
    )


def pinned_empty(
    shape: int | tuple[int, ...], dtype: DTypeLike = np.uint8, *, backend: str | None = None
) -> NDArray[Any]:
    """Return an uninitialised NumPy array in page-locked memory, which uploads fastest.

    Have the camera or decoder write into it: copying a frame into it costs more than it saves.
    On the CPU back end this is ``numpy.empty``.

    Examples
    --------
    >>> frame = pinned_empty((1080, 1920, 3))
    >>> while capture.read(frame)[0]:
    ...     tracks = klt.update(frame)
    """
    shape, dtype = np.broadcast_shapes(shape), np.dtype(dtype)
    if dtype.kind not in "biuf":
        raise TypeError(f"dtype must be a boolean, integer or floating type, not {dtype}")
    if _backends.resolve(backend) == "cpu":
        return np.empty(shape, dtype)
    nbytes = math.prod(shape) * dtype.itemsize
    return core.runtime().pinned_bytes(nbytes).view(dtype).reshape(shape)
