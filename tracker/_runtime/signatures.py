"""The little that a repeated call must know of an array, read much sooner than by `as_array`."""

import ctypes
import functools
import sys
import threading
from collections.abc import Callable, Hashable
from typing import Any

from tracker._runtime import probe
from tracker._runtime.device import LEGACY_STREAM, Memory
from tracker._runtime.table import DeviceTable

_ALIGNMENT = 16  # bytes; no plan cares for more
_MAX_TYPES = 256
_ATTRIBUTES = (ctypes.c_int * 3)(1, 2, 8)  # CU_POINTER_ATTRIBUTE_ CONTEXT, MEMORY_TYPE, IS_MANAGED
_HOST_MEMORY = 1

# Those whose streams our events can order. Memory from a pool or a mapping has no context.
_own_contexts = {0}


# An input's signature, which is all that checks and plans can depend on; its GPU; its address; what
# produces it, a stream or a table; and what keeps its memory alive. A named tuple would be slower.
ArrayRef = tuple[Hashable, int, int, int | DeviceTable, Any]
Reader = Callable[[Any], ArrayRef]  # its caller asks `memory_at` whether the stream is all there is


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
        signature = array.shape, array.strides, array.dtype, gpu, address % _ALIGNMENT
        return signature, gpu, address, current_stream(gpu).ptr or LEGACY_STREAM, array

    return read


def _torch_reader(torch: Any) -> Reader:
    def read(tensor: Any) -> ArrayRef:
        if not tensor.is_cuda:
            raise LookupError("it is on no GPU")
        gpu, address = tensor.get_device(), tensor.data_ptr()
        signature = tensor.shape, tensor.stride(), tensor.dtype, gpu, address % _ALIGNMENT
        stream = torch.cuda.current_stream(gpu).cuda_stream
        return signature, gpu, address, stream or LEGACY_STREAM, tensor

    return read


class _Query(threading.local):
    """A thread's room for a pointer's attributes, which come sooner by ctypes than the bindings."""

    def __init__(self) -> None:
        address, answers = ctypes.c_uint64(), (ctypes.c_uint64 * 3)()
        places = (ctypes.c_void_p * 3)(*(ctypes.addressof(answers) + 8 * i for i in range(3)))
        ask = ctypes.CDLL(probe.LIBRARY).cuPointerGetAttributes
        self.parts = functools.partial(ask, 3, _ATTRIBUTES, places, address), address, answers


_query = functools.cache(_Query)


def adopt_context(gpu: int, context: int) -> None:
    """Note a context that we run in. If it is a green one, it shares the primary one's memory."""
    primary = ctypes.c_void_p()
    ctypes.CDLL(probe.LIBRARY).cuDevicePrimaryCtxRetain(ctypes.byref(primary), gpu)
    _own_contexts.update((context, primary.value or 0))


def memory_at(address: int) -> Memory | None:
    """Return None for the usual kind, which only work on our own context's streams can touch."""
    ask, asked, answers = _query().parts
    asked.value = address
    ask()
    context, kind, managed = answers[:]
    if context not in _own_contexts:
        return Memory(bool(managed), context)
    return Memory(bool(managed)) if managed or kind == _HOST_MEMORY else None
