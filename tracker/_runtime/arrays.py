"""Strided arrays, on the host or on a GPU."""

from typing import Any, NamedTuple, TypeVar, cast

import numpy as np
from numpy.typing import NDArray

from tracker._runtime.device import LEGACY_STREAM

_Rows = TypeVar("_Rows")

# What may overwrite an array: nothing, its stream, some other stream, or the host. The last is the
# host on a GPU where it may not touch the array while any kernel runs.
NEVER, ON_STREAM, UNKNOWN, HOST, HOST_ALONE = range(5)


class DeviceArray(NamedTuple):
    """A strided view of device memory."""

    address: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]  # bytes
    dtype: np.dtype[Any]
    stream: int = LEGACY_STREAM  # on which it is ready, or 0 if it is ready now
    owner: Any = None
    gpu: int = 0
    writer: int = ON_STREAM  # how it may be overwritten

    def transpose(self, axes: tuple[int, ...]) -> "DeviceArray":
        return self._replace(
            shape=tuple(self.shape[axis] for axis in axes),
            strides=tuple(self.strides[axis] for axis in axes),
        )

    def squeeze(self, axis: int) -> "DeviceArray":
        return self.transpose(tuple(other for other in range(len(self.shape)) if other != axis))


Array = NDArray[Any] | DeviceArray
# An array for each camera. A list has contiguous host arrays of one shape and type.
Stack = Array | list[NDArray[Any]]


def item_of(array: Array, index: int) -> Array:
    """View `array[index]`."""
    if not isinstance(array, DeviceArray):
        return array[index, ...]
    start = array.address + index * array.strides[0]
    return DeviceArray(start, array.shape[1:], array.strides[1:], *array[3:])


def rows_of(rows: _Rows, which: range) -> _Rows:
    """Slice a sequence, or an array along its first axis."""
    given: Any = rows
    if type(given) is not DeviceArray:
        return cast(_Rows, given[which.start : which.stop])
    start, shape = given.address + which.start * given.strides[0], (len(which), *given.shape[1:])
    return cast(_Rows, DeviceArray(start, shape, *given[2:]))


def repeated(array: Array, count: int, stride: int) -> Array:
    """View an array, and others like it that follow it at `stride` bytes, as one."""
    shape, strides = (count, *array.shape), (stride, *array.strides)
    if isinstance(array, DeviceArray):
        return array._replace(shape=shape, strides=strides)
    return np.lib.stride_tricks.as_strided(array, shape, strides, writeable=False)


def span(array: Array) -> tuple[int, int]:
    """Return the offset of the lowest byte from the first element, and the bytes covered."""
    low = high = 0
    for length, stride in zip(array.shape, array.strides, strict=True):
        if stride < 0:
            low += (length - 1) * stride
        else:
            high += (length - 1) * stride
    return low, high - low + array.dtype.itemsize
