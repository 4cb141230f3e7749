"""Read the caller's points, in whatever form they come."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from tracker._inputs import Points
from tracker._results import Flow, Keypoints, PointResult, Result
from tracker.runtime.arrays import Array, DeviceArray, as_array
from tracker.runtime.core import to_numpy

MAX_POINTS = 16_777_216


def read_points(name: str, points: Any, backend: str) -> Points:
    """Check points, and leave them on the device if they are there and the back end is too."""
    if backend == "cpu":
        return host_points(name, points)
    if isinstance(points, PointResult):
        return host_points(name, points) if points._table is None else points._table
    array = _as_rows(name, points)
    return array if isinstance(array, DeviceArray) else _as_float32(array)


def host_points(name: str, points: Any) -> NDArray[np.float32]:
    """Return points as contiguous float32 (N, 2), with NaN for those that are lost or invalid."""
    if isinstance(points, Flow):
        return np.where(points.found[:, None], points.points, np.float32(np.nan))
    if isinstance(points, Keypoints) and points._has("valid"):
        return np.where(points.valid[:, None], points.points, np.float32(np.nan))
    if isinstance(points, PointResult):
        return points.points
    return _as_float32(to_numpy(_as_rows(name, points)))


def _as_float32(array: NDArray[Any]) -> NDArray[np.float32]:
    if array.dtype == np.float32:
        return np.ascontiguousarray(array)
    with np.errstate(over="ignore"):
        return np.ascontiguousarray(array, np.float32)


def _as_rows(name: str, points: Any) -> Array:
    if points is None:
        raise ValueError(
            f"{name} is None (as cv2.goodFeaturesToTrack returns for no corners); "
            "pass an empty list for no points"
        )
    if isinstance(points, Result):
        raise TypeError(f"{name} is a {type(points).__name__}, which is not one set of points")
    if isinstance(points, (list, tuple)) and points and hasattr(points[0], "pt"):
        points = [keypoint.pt for keypoint in points]
    array = as_array(name, points)
    shape = array.shape
    if shape[:1] == (0,):
        return np.empty((0, 2), np.float32)
    if shape == (2,):
        return to_numpy(array)[None]
    if len(shape) == 3 and 1 in shape[:2]:
        array = array.squeeze(1 if shape[1] == 1 else 0)
    if len(array.shape) != 2 or array.shape[1] != 2:
        raise ValueError(f"{name} has shape {shape}; points are (N, 2) or (N, 1, 2), as x and y")
    if array.shape[0] > MAX_POINTS:
        raise ValueError(f"{name} has {array.shape[0]:,} rows; the limit is {MAX_POINTS:,}")
    return array
