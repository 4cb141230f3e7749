"""The little that a repeated call must know of an array, read much sooner than by `as_array`."""

import sys
from collections.abc import Callable, Hashable
from typing import Any

from tracker._runtime.device import LEGACY_STREAM
from tracker._runtime.pointers import memory_at
from tracker._runtime.table import DeviceTable

_ALIGNMENT = 16  # bytes; no plan cares for more
_MAX_TYPES = 256


# An input's signature, which is all that checks and plans can depend on; its GPU; its address; what
# produces it, a stream or a table; and what keeps its memory alive. A named tuple would be slower.
ArrayRef = tuple[Hashable, int, int, int | DeviceTable, Any]
Reader = Callable[[Any], ArrayRef]


class _Readers(dict[type, Reader | None]):
    """By type. Those of other libraries are found at first sight, so that none is imported."""

    def __missing__(self, kind: type) -> Reader | None:
        cupy, torch = sys.modules.get("cupy"), sys.modules.get("torch")
        reader = None
        if kind is getattr(cupy, "ndarray", None):
            reader = _cupy_reader(cupy)
        elif kind is getattr(torch, "Tensor", None):
            reader = _torch_reader(torch)
        if len(self) < _MAX_TYPES:
            self[kind] = reader
        return reader


READERS = _Readers()
# What a reader raises for an array that it cannot read, such as a sparse one, and what `hash` does.
UNREADABLE = (LookupError, RuntimeError, TypeError, ValueError)


def _cupy_reader(cupy: Any) -> Reader:
    current_stream = cupy.cuda.get_current_stream

    def read(array: Any) -> ArrayRef:
        data = array.data
        gpu, address = data.device_id, data.ptr
        if memory_at(address):
            raise LookupError("more than its stream can write it")
        signature = array.shape, array.strides, array.dtype, gpu, address % _ALIGNMENT
        return signature, gpu, address, current_stream(gpu).ptr or LEGACY_STREAM, array

    return read


def _torch_reader(torch: Any) -> Reader:
    def read(tensor: Any) -> ArrayRef:
        if not tensor.is_cuda:
            raise LookupError("it is on no GPU")
        gpu, address = tensor.get_device(), tensor.data_ptr()
        if memory_at(address):
            raise LookupError("more than its stream can write it")
        signature = tensor.shape, tensor.stride(), tensor.dtype, gpu, address % _ALIGNMENT
        stream = torch.cuda.current_stream(gpu).cuda_stream
        return signature, gpu, address, stream or LEGACY_STREAM, tensor

    return read
