"""Take arrays from NumPy, CuPy, PyTorch, JAX and others without copying them."""

import sys
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tracker.runtime.device import LEGACY_STREAM

_DLPACK_ON_GPU = (2, 13)  # kDLCUDA and kDLCUDAManaged


class DeviceArray(NamedTuple):
    """A strided view of device memory."""

    address: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]  # bytes
    dtype: np.dtype[Any]
    stream: int | None = None  # of the library that writes it
    owner: Any = None

    def transpose(self, axes: tuple[int, ...]) -> "DeviceArray":
        return self._replace(
            shape=tuple(self.shape[axis] for axis in axes),
            strides=tuple(self.strides[axis] for axis in axes),
        )

    def squeeze(self, axis: int) -> "DeviceArray":
        return self.transpose(tuple(other for other in range(len(self.shape)) if other != axis))


Array = NDArray[Any] | DeviceArray


def as_array(name: str, value: Any) -> Array:
    """View `value` as a host or device array of real numbers. `name` is for messages."""
    kind, cupy = type(value), sys.modules.get("cupy")
    array: Array
    if kind is np.ndarray:
        array = value
    elif cupy is not None and kind is cupy.ndarray:  # sooner than by its array interface
        stream = cupy.cuda.get_current_stream().ptr or LEGACY_STREAM
        fields = value.data.ptr, value.shape, value.strides, value.dtype, stream, value
        array = tuple.__new__(DeviceArray, fields)  # in half the time of its constructor
    else:
        array = _convert(name, value)
    if array.dtype.kind not in "biuf":
        got = f"an array of {array.dtype}" if array.shape else repr(value)[:80]
        raise TypeError(f"{name} must be an array of real numbers, not {got}")
    return array


def span(array: Array) -> tuple[int, int]:
    """Return the offset of the lowest byte from the first element, and the bytes covered."""
    low = high = 0
    for length, stride in zip(array.shape, array.strides, strict=True):
        if stride < 0:
            low += (length - 1) * stride
        else:
            high += (length - 1) * stride
    return low, high - low + array.dtype.itemsize


def stream_handle(stream: Any) -> int:
    """Return the driver's handle for a stream of any library."""
    if hasattr(stream, "__cuda_stream__"):
        handle = stream.__cuda_stream__()[1]
    else:
        handle = getattr(stream, "ptr", getattr(stream, "cuda_stream", stream))
    if not isinstance(handle, int):
        raise TypeError(f"stream must be a CuPy or PyTorch stream or a handle, not {stream!r}")
    return handle or LEGACY_STREAM


def _convert(name: str, value: Any) -> Array:
    torch = sys.modules.get("torch")
    if torch is not None and isinstance(value, torch.Tensor):
        tensor = value.detach() if value.requires_grad else value
        if tensor.dtype == torch.bfloat16:  # NumPy has no such type
            tensor = tensor.float()
        if not tensor.is_cuda:
            return np.asarray(tensor.cpu())
        # PyTorch's interface names no stream.
        stream = torch.cuda.current_stream(tensor.device).cuda_stream
        return _from_interface(
            name, tensor, tensor.__cuda_array_interface__, stream or LEGACY_STREAM
        )
    interface = getattr(value, "__cuda_array_interface__", None)
    if interface is not None and "stream" in interface:
        return _from_interface(name, value, interface, interface["stream"])
    if hasattr(value, "__dlpack_device__"):
        if value.__dlpack_device__()[0] in _DLPACK_ON_GPU:
            from tracker.runtime.core import runtime

            return as_array(name, runtime().device.from_dlpack(value))
        if not hasattr(value, "__array__"):
            return np.from_dlpack(value)
    if interface is not None:
        return _from_interface(name, value, interface, LEGACY_STREAM)
    try:
        return np.asarray(value)
    except ValueError as error:
        raise ValueError(f"{name} is not a rectangular array: {error}") from None


def _from_interface(
    name: str, owner: Any, interface: dict[str, Any], stream: int | None
) -> DeviceArray:
    shape, dtype = tuple(interface["shape"]), np.dtype(interface["typestr"])
    strides = interface.get("strides")
    if strides is None:
        strides, step = [], dtype.itemsize
        for length in reversed(shape):
            strides.insert(0, step)
            step *= length
    address = interface["data"][0]
    if not dtype.isnative or any(step % dtype.itemsize for step in (address, *strides)):
        raise ValueError(f"{name} is misaligned or byte-swapped on the device; pass a plain copy")
    return DeviceArray(address, shape, tuple(strides), dtype, stream, owner)
