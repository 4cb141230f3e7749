"""Read a flow field that the caller gives as an array."""

from typing import Any

import numpy as np

from tracker._results.base import Result
from tracker._runtime.arrays import Array
from tracker._runtime.gpus import to_numpy
from tracker._runtime.interop import as_array


def read_vectors(name: str, field: Any, backend: str) -> Array:
    """On the host they are float32, and NaN where masked. The caller checks their shape."""
    if isinstance(field, Result):
        raise TypeError(f"{name} is a {type(field).__name__}, but must be a FlowField or an array")
    vectors = as_array(name, field)
    if backend != "cpu" and not isinstance(vectors, np.ndarray):
        return vectors
    with np.errstate(over="ignore"):
        vectors = np.require(to_numpy(vectors), np.float32, "A")
    if np.ma.is_masked(field):
        return np.where(np.ma.getmaskarray(field), np.float32(np.nan), vectors)
    return vectors
