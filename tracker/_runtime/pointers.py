"""What kind of memory lies behind another library's GPU array.

Every call asks this of every such array, so it goes through ctypes, sooner than by the bindings.
"""

import ctypes
import functools
import threading

from tracker._runtime import probe
from tracker._runtime.device import Memory

_ATTRIBUTES = (ctypes.c_int * 3)(1, 2, 8)  # CU_POINTER_ATTRIBUTE_ CONTEXT, MEMORY_TYPE, IS_MANAGED
_HOST_MEMORY = 1

# Those whose streams our events can order. Memory from a pool or a mapping has no context.
_own_contexts = {0}


class _Query(threading.local):
    """A thread's room for the driver's answers, made once."""

    def __init__(self) -> None:
        address, answers = ctypes.c_uint64(), (ctypes.c_uint64 * 3)()
        places = (ctypes.c_void_p * 3)(*(ctypes.addressof(answers) + 8 * i for i in range(3)))
        ask = ctypes.CDLL(probe.LIBRARY).cuPointerGetAttributes
        self.parts = functools.partial(ask, 3, _ATTRIBUTES, places, address), address, answers


_query = functools.cache(_Query)


def adopt(gpu: int, context: int) -> None:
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
