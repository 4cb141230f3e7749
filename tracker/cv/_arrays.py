"""CuPy arrays in cv2's calls, and results that go into the caller's own arrays."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from tracker._runtime import gpus
from tracker._runtime.arrays import DeviceArray
from tracker._runtime.interop import as_array


def is_cupy(value: Any) -> bool:
    return _is_cupy_type(value.__class__)


@functools.lru_cache(maxsize=256)
def _is_cupy_type(kind: type) -> bool:
    return all(hasattr(kind, name) for name in ("__cuda_array_interface__", "get", "set"))


def first_cupy(*values: Any) -> Any:
    return next(filter(is_cupy, values), None)


def unmasked(image: Any) -> Any:
    """cv2 reads the values under a masked array's mask."""
    return np.asarray(image) if isinstance(image, np.ndarray) else image


def to_host(array: Any) -> NDArray[Any]:
    return np.asarray(array.get() if is_cupy(array) else array)


def target(name: str, given: Any, shape: tuple[int, ...], dtype: DTypeLike) -> Any:
    """Return an output argument if cv2 would write this result into it, and otherwise None."""
    if given is None:
        return None
    on_host = isinstance(given, np.ndarray)
    if not (on_host or is_cupy(given)) or given.dtype.char not in "BbHhifd":
        raise ValueError(f"{name} is not an array of one of cv2's usual types")
    if not given.flags.c_contiguous or (on_host and not given.flags.writeable):
        raise ValueError(f"{name} is read-only or has gaps")
    if given.dtype != dtype or given.size != np.prod(shape):
        return None
    if given.shape != shape:  # whether cv2 uses it depends on the call and the version
        raise ValueError(f"{name} has the result's size in another shape")
    return given


def deliver(result: Any, into: Any, like: Any) -> Any:
    """Return `result` in the array `into` if there is one, or else on the GPU of a CuPy `like`."""
    on_host = isinstance(result, np.ndarray)
    if into is None:
        return _upload(result, like) if on_host and like is not None else result
    if isinstance(into, np.ndarray):
        np.copyto(into, to_host(result))
    elif on_host:
        into.set(result)
    else:
        into[...] = result
    return into


def call_on_host(
    function: Callable[..., Any], arguments: tuple[Any, ...], named: dict[str, Any]
) -> Any:
    """Call cv2. CuPy arrays are copied to the host for it, and its arrays then come back."""
    on_gpu = list(filter(is_cupy, (*arguments, *named.values())))
    if not on_gpu:
        return function(*arguments, **named)
    copies = {id(array): to_host(array) for array in on_gpu}
    originals = {id(copies[id(array)]): array for array in on_gpu}

    def back(value: Any) -> Any:
        is_array = isinstance(value, np.ndarray)
        return deliver(value, originals.get(id(value)), on_gpu[0]) if is_array else value

    result = function(
        *(copies.get(id(value), value) for value in arguments),
        **{name: copies.get(id(value), value) for name, value in named.items()},
    )
    return tuple(map(back, result)) if isinstance(result, tuple) else back(result)


def _upload(values: NDArray[Any], like: Any) -> Any:
    beside = as_array("input", like)
    gpu = beside.gpu if isinstance(beside, DeviceArray) else None  # an empty array has none
    with gpus.get().runtime(gpu) as runtime:
        return runtime.device.asarray(values)
