"""Take arrays from NumPy, CuPy, PyTorch, JAX and others without copying them."""

import sys
from typing import Any

import numpy as np

from tracker._runtime import gpus
from tracker._runtime.arrays import (
    HOST,
    HOST_ALONE,
    NEVER,
    ON_STREAM,
    UNKNOWN,
    Array,
    DeviceArray,
    span,
)
from tracker._runtime.device import LEGACY_STREAM
from tracker._runtime.streams import stream_handle

_DLPACK_ON_GPU = (2, 13)  # kDLCUDA and kDLCUDAManaged
_ADDED_TYPE = 2  # to NumPy by another library, as JAX's 8-bit floats are
_DLPACK_VERSION = (1, 0)  # the newest that CuPy reads


def as_array(name: str, value: Any) -> Array:
    """View `value` as a host or device array of real numbers. `name` is for messages."""
    array: Array
    cupy: Any = sys.modules.get("cupy")
    cupy_array: Any = getattr(cupy, "ndarray", ())
    if type(value) is np.ndarray:
        array = value
    elif isinstance(value, cupy_array):  # sooner than by its array interface
        data, dtype = value.data, value.dtype
        gpu = data.device_id
        stream = cupy.cuda.get_current_stream(gpu).ptr or LEGACY_STREAM
        fields = data.ptr, value.shape, value.strides, dtype, stream, value, gpu, ON_STREAM
        array = tuple.__new__(DeviceArray, fields)  # in half the time of its constructor
        if dtype.itemsize > 1:
            _check_alignment(name, array)
        array = _with_writer(array)
    else:
        array = _convert(name, value)
    if array.dtype.kind not in "biuf" or array.dtype.isbuiltin == _ADDED_TYPE:
        if array.dtype.name == "bfloat16" and hasattr(value, "astype"):
            return as_array(name, value.astype(np.float32))
        got = f"an array of {array.dtype}" if array.shape else repr(value)[:80]
        raise TypeError(f"{name} must be an array of real numbers, not {got}")
    return array


def _is_a(value: Any, library: str, kind: str) -> bool:
    """Imports nothing, and allows for a library that another thread is still importing."""
    return isinstance(value, getattr(sys.modules.get(library), kind, ()))


def _convert(name: str, value: Any) -> Array:
    if type(value) is DeviceArray:
        return value
    if _is_a(value, "torch", "Tensor"):
        return _from_torch(name, value)
    if _is_a(value, "jax", "Array"):
        return _from_jax(name, value)
    interface = getattr(value, "__cuda_array_interface__", None)
    if interface is not None and interface.get("stream") is not None:
        return _from_interface(name, value, interface)
    if hasattr(value, "__dlpack_device__"):
        if value.__dlpack_device__()[0] in _DLPACK_ON_GPU:
            return _from_dlpack(name, value, UNKNOWN)
        if not hasattr(value, "__array__"):
            return np.from_dlpack(value)
    if interface is not None:
        return _from_interface(name, value, interface)
    try:
        return np.asarray(value)
    except ValueError as error:
        raise ValueError(f"{name} is not a rectangular array: {error}") from None


def _from_torch(name: str, tensor: Any) -> Array:
    torch = sys.modules["torch"]
    if tensor.requires_grad:
        tensor = tensor.detach()
    if tensor.layout != torch.strided:
        tensor = tensor.to_dense()
    if tensor.dtype == torch.bfloat16:  # NumPy has no such type
        tensor = tensor.float()
    if not tensor.is_cuda:
        return np.asarray(tensor.cpu())
    gpu = tensor.get_device()
    stream = torch.cuda.current_stream(gpu).cuda_stream  # PyTorch's interface names none
    # Nor does that have bool or uint16 before PyTorch 2.5.
    kind = str(tensor.dtype).removeprefix("torch.")
    if kind not in np.sctypeDict:
        raise TypeError(f"{name} must be an array of real numbers, not a tensor of {kind}")
    strides = [step * tensor.element_size() for step in tensor.stride()]
    interface = {"shape": tensor.shape, "strides": strides, "typestr": kind}
    array = _view(name, tensor, interface | {"data": (tensor.data_ptr(), False)})
    return _with_writer(array._replace(stream=stream or LEGACY_STREAM, gpu=gpu))


def _from_jax(name: str, array: Any) -> Array:
    """Only DLPack says when a JAX array is ready. Nothing can overwrite it while it is held."""
    if array.dtype.name == "bfloat16":
        array = array.astype(np.float32)
    devices = array.devices()
    if all(device.platform == "cpu" for device in devices):
        return np.asarray(array)
    if len(devices) > 1:
        raise ValueError(f"{name} is sharded over {len(devices)} devices; jax.device_put it on one")
    return _from_dlpack(name, array, NEVER)


def _from_dlpack(name: str, value: Any, writer: int) -> DeviceArray:
    """The producer orders one of our streams after the array, which keeps the legacy one free."""
    gpu = int(value.__dlpack_device__()[1])
    with gpus.get().runtime(gpu) as runtime:
        stream = runtime.import_stream()
        try:
            capsule = _capsule(value, stream)
        except (
            BufferError,
            RuntimeError,
        ):  # TensorFlow takes no stream, which means the legacy one
            capsule, stream = value.__dlpack__(), LEGACY_STREAM
        view = runtime.device.from_capsule(capsule)
        array = _view(name, view, view.__cuda_array_interface__)
    return _with_writer(array._replace(stream=stream, gpu=gpu, writer=writer))


def _capsule(value: Any, stream: int) -> Any:
    try:
        return value.__dlpack__(stream=stream, max_version=_DLPACK_VERSION)
    except TypeError:  # a producer from before DLPack 1.0
        return value.__dlpack__(stream=stream)


def _from_interface(name: str, owner: Any, interface: dict[str, Any]) -> Array:
    """Such an interface is often written by hand, and a stray read would end the CUDA context."""
    if interface.get("mask") is not None:
        raise ValueError(f"{name} is a masked array; fill in its masked values first")
    array = _view(name, owner, interface)
    if 0 in array.shape:
        return np.empty(array.shape, array.dtype)
    low, nbytes = span(array)
    first, last = array.address + low, array.address + low + nbytes - 1
    process = gpus.get()
    process.refuse_if_forked()
    gpu = process.driver.gpu_of_address(first) if 0 <= first <= last < 1 << 64 else None
    if gpu is None or gpu != process.driver.gpu_of_address(last):
        raise ValueError(
            f"{name}'s __cuda_array_interface__ describes {nbytes:,} bytes at {first:#x}, "
            "which are not memory of one GPU; check its pointer, shape and strides"
        )
    # Numba names no stream for an array that the legacy stream is still writing.
    stream = interface.get("stream")
    writer = UNKNOWN if stream is None else ON_STREAM
    return _with_writer(array._replace(stream=stream_handle(stream or 0), gpu=gpu, writer=writer))


def _with_writer(array: DeviceArray) -> DeviceArray:
    """Allow for memory that the host or another context can write, out of any stream's order."""
    process = gpus.get()
    if array.writer == NEVER or not process.driver.memory_at(array.address):
        return array
    device = process.runtime(array.gpu).device  # only now may its context be known as ours
    if not (memory := process.driver.memory_at(array.address)):
        return array
    if memory.context:  # our events cannot be recorded there, and its legacy stream is not ours
        process.driver.finish(memory.context, array.stream)
        array = array._replace(stream=0)
    alone = memory.is_managed and not device.shares_managed
    return array._replace(writer=HOST_ALONE if alone else HOST)


def _view(name: str, owner: Any, interface: dict[str, Any]) -> DeviceArray:
    shape, dtype = tuple(map(int, interface["shape"])), np.dtype(interface["typestr"])
    strides = interface.get("strides")
    if strides is None:
        strides, step = [], dtype.itemsize
        for length in reversed(shape):
            strides.insert(0, step)
            step *= length
    address = int(interface["data"][0])
    array = DeviceArray(address, shape, tuple(map(int, strides)), dtype, owner=owner)
    if dtype.itemsize > 1:
        _check_alignment(name, array)
    return array


def _check_alignment(name: str, array: DeviceArray) -> None:
    address, shape, strides, dtype = array[:4]
    for length, stride in zip(shape, strides, strict=True):
        address |= stride if length > 1 else 0
    if dtype.kind in "iuf" and (address % dtype.itemsize or not dtype.isnative):
        raise ValueError(f"{name} is misaligned or byte-swapped on the device; pass a plain copy")
