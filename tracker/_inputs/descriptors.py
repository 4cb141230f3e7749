"""Check what the matching calls are given, and bring it to the form that the back ends take."""

import math
from typing import Any

import numpy as np

from tracker._contract.checks import number, remembered
from tracker._contract.inputs import Points
from tracker._contract.matching import MAX_WIDTH, Pairing, Side
from tracker._inputs.points import MAX_POINTS, read_points
from tracker._results.base import Keypoints, Result
from tracker._results.tracks import Tracks
from tracker._runtime.arrays import Array, DeviceArray
from tracker._runtime.gpus import to_numpy
from tracker._runtime.interop import as_array
from tracker._runtime.table import DeviceTable

_UINT8 = np.dtype(np.uint8)
_FLOAT32 = np.finfo(np.float32)
_build = tuple.__new__  # a named tuple, in half the time of its constructor
_NO_ROWS = np.empty((0, 0), np.uint8)


def read_pairing(
    query: Any,
    train: Any,
    query_points: Any,
    train_points: Any,
    positions: Any,
    mask: Any,
    radius: float | None,
    backend: str,
) -> Pairing:
    """Check everything that the host can without waiting for the device."""
    has_radius = radius is not None
    squared_radius = _squared_radius(radius) if has_radius else None
    queries = _read_side("query", query, query_points, backend)
    trains = _read_side("train", train, train_points, backend)
    if queries.width != trains.width and queries.width and trains.width:
        raise ValueError(
            f"query has descriptors of {queries.width} bytes but train has {trains.width}; "
            "they must be of one kind"
        )
    unchecked = False
    if query_points is not None:
        unchecked |= _check_points("query_points", queries.points, "query", queries)
    if train_points is not None:
        unchecked |= _check_points("train_points", trains.points, "train", trains)
    if positions is not None:
        if not has_radius:
            raise ValueError("positions has no effect without a radius")
        positions = read_points("positions", positions, backend)
        unchecked |= _check_points("positions", positions, "query", queries)
    elif has_radius:
        positions = queries.points
    if has_radius and positions is None and not isinstance(query, Result):
        raise ValueError("radius needs positions, as query is not Keypoints")
    if has_radius and train_points is None and not isinstance(train, Result):
        raise ValueError("radius needs train_points, as train is not Keypoints")
    if mask is not None:
        mask = as_array("mask", mask)
        if len(mask.shape) != 2:
            raise ValueError(f"mask has shape {mask.shape}; it must be (query rows, train rows)")
        unchecked |= _check_length("mask", mask.shape[0], "rows", "query", queries)
        unchecked |= _check_length("mask", mask.shape[1], "columns", "train", trains)
        if backend == "cpu" or 0 in mask.shape:
            mask = to_numpy(mask)
        elif not isinstance(mask, DeviceArray) and mask.itemsize > 1:
            mask = mask != 0
    return _build(Pairing, (queries, trains, positions, squared_radius, mask, unchecked))


@remembered
def _squared_radius(radius: Any) -> float:
    radius = number("radius", radius, 0, math.inf)
    # Normal, as the GPU flushes anything smaller; finite, so that an infinite point is never near.
    return float(np.float32(min(max(radius * radius, float(_FLOAT32.tiny)), float(_FLOAT32.max))))


def _read_side(name: str, given: Any, points: Any, backend: str) -> Side:
    if points is not None:
        points = read_points(f"{name}_points", points, backend)
    if not isinstance(given, Result):
        array = _read_descriptors(name, given, backend)
        rows, width = array.shape
        return _build(Side, (array, None, points, width, rows))
    if not isinstance(given, (Keypoints, Tracks)):
        raise TypeError(f"{name} is a {type(given).__name__}, which has no descriptors")
    table = given._table
    if table is not None and backend != "cpu":
        column = table.layout.columns.get("descriptors")
        if column is not None:
            return _build(Side, (table, None, points, column.shape[1], given._capacity))
    if not given._has("descriptors"):
        kind, cure = "Keypoints", "describe_orb(image, keypoints)"
        if isinstance(given, Tracks):
            kind, cure = "Tracks", "FeatureTracker(describe=True)"
        raise ValueError(f"{name} is {kind} without descriptors; {cure} adds them")
    array = _read_descriptors(name, given.descriptors, backend)
    flags = "described" if isinstance(given, Tracks) else "valid"
    valid = np.ascontiguousarray(given._column(flags)) if given._has(flags) else None
    valid = None if valid is None or valid.all() else valid
    points = given.points if points is None else points
    return Side(array, valid, points, array.shape[1], given._capacity)


def _read_descriptors(name: str, given: Any, backend: str) -> Array:
    if given is None:  # what cv2 gives for an image without features
        return _NO_ROWS
    array = as_array(name, given)
    shape = array.shape
    if shape and not shape[0]:
        return _NO_ROWS
    if array.dtype != _UINT8:
        advice = {
            "f": "Float descriptors, such as SIFT's, need another norm than Hamming's",
            "b": "numpy.packbits(bits, axis=1) packs them",
        }.get(array.dtype.kind, "Convert them, or view them as bytes")
        raise ValueError(f"{name} is {array.dtype}, but binary descriptors are uint8. {advice}")
    if len(shape) != 2 or not 1 <= shape[1] <= MAX_WIDTH:
        raise ValueError(
            f"{name} has shape {shape}; descriptors are (N, width), of 1 to {MAX_WIDTH} bytes"
        )
    if shape[0] > MAX_POINTS:
        raise ValueError(f"{name} has {shape[0]:,} rows; the limit is {MAX_POINTS:,}")
    return to_numpy(array) if backend == "cpu" else array


def _check_points(name: str, points: Points | None, side_name: str, side: Side) -> bool:
    """Raise if the lengths differ. Return whether it takes the device to tell."""
    assert points is not None
    if isinstance(points, DeviceTable):
        return True
    return _check_length(name, points.shape[0], "rows", side_name, side)


def _check_length(name: str, length: int, unit: str, side_name: str, side: Side) -> bool:
    if length == side.capacity:  # padded, as the fields of `gpu` are
        return False
    if isinstance(side.descriptors, DeviceTable):
        return True
    rows = side.descriptors.shape[0]
    if length != rows:
        raise ValueError(f"{name} has {length} {unit} but {side_name} has {rows} descriptors")
    return False
