"""Read corresponding points: two sets of points, or one result that holds both sides."""

from typing import Any

import numpy as np

from tracker._contract.inputs import Points
from tracker._contract.motion import PointPairs, Provenance, is_wide
from tracker._inputs.points import capacity_of, point_rows, read_points
from tracker._results.base import Flow, Result
from tracker._results.matches import Matches
from tracker._results.tracks import Tracks
from tracker._runtime.arrays import DeviceArray, rows_of
from tracker._runtime.gpus import to_numpy
from tracker._runtime.table import DeviceTable


def read_pairs(source: Any, target: Any, backend: str) -> tuple[PointPairs, int]:
    """Return the pairs and their capacity. What is on the device stays there, without a wait."""
    if target is None:
        return _from_one(source, backend), source._capacity
    first, second = _read_side("source", source, backend), _read_side("target", target, backend)
    results = [side for side in (source, target) if isinstance(side, Result)]
    followed = isinstance(target, Flow) or (isinstance(source, Flow) and len(results) == 2)
    provenance: Provenance = "flow" if followed else "given"
    rows = [side.shape[0] for side in (first, second) if not isinstance(side, DeviceTable)]
    sized_by = (source, first) if isinstance(source, Result) or not results else (target, second)
    capacity = capacity_of(*sized_by)
    # An array beside a result may be padded as the result's `gpu.points` is.
    padded = len(results) == 1 and capacity in rows
    if len(rows) < 2:  # compared on the device, and reported at the first read
        return PointPairs(first, second, padded=padded, provenance=provenance), capacity
    if rows[0] != rows[1]:
        if not (padded and len(results[0]) < capacity):
            raise ValueError(f"source has {rows[0]} rows but target has {rows[1]}")
        first, second = rows_of(first, range(min(rows))), rows_of(second, range(min(rows)))
    return PointPairs(first, second, provenance=provenance), capacity


def _read_side(name: str, points: Any, backend: str) -> Points:
    """As `read_points`, but numbers that float32 cannot hold keep their digits."""
    if isinstance(points, Result):
        return read_points(name, points, backend)
    rows = point_rows(name, points)
    if isinstance(rows, DeviceArray) and backend == "cuda":
        return rows
    with np.errstate(over="ignore"):
        return np.ascontiguousarray(to_numpy(rows), float if is_wide(rows.dtype) else np.float32)


def _from_one(result: Any, backend: str) -> PointPairs:
    provenance: Provenance
    if isinstance(result, Tracks):
        columns, provenance = ("previous", "points"), "tracks"
    elif isinstance(result, Matches):
        columns, provenance = ("query_points", "train_points"), "matches"
        if not all(map(result._has, columns)):
            raise ValueError(
                "source is Matches of bare descriptors, which hold no points; match keypoints "
                "instead, or give match_descriptors query_points and train_points"
            )
    else:
        raise ValueError(
            "target is missing; it can be left out only if source is Tracks or Matches, "
            f"not {type(result).__name__}"
        )
    if backend == "cuda" and result._table is not None:
        return PointPairs(result._table, result._table, columns, provenance=provenance)
    source, target = map(result._column, columns)
    if isinstance(result, Tracks):
        tracked = result.ages > 0
        if result._has("returned"):
            tracked &= ~result.returned
        target = np.where(tracked[:, None], target, np.float32(np.nan))
        failed = len(result.lost_ids)
    else:  # the query rows up to the last that was matched
        failed = int(result.pairs[-1, 0]) + 1 - len(result) if len(result) else 0
    return PointPairs(source, target, provenance=provenance, failed=failed)
