"""The columns of a tracker's table."""

from collections.abc import Iterable, Mapping

import numpy as np

from tracker._contract.tracker import TrackerSettings
from tracker._cuda.detect.orb import descriptor_column
from tracker._runtime.graph import Buffer
from tracker._runtime.table import Column, Layout

# `Tracks` in common/tracks.cuh, and `RobustColumns` in track_state.cuh.
_COUNTS = "count", "lost_count", "removed_count", "started"
TRACK_FIELDS = (
    *("next_id", *_COUNTS),
    *("ids", "points", "previous", "ages", "added", "lost_ids", "lost_reasons"),
)
ROBUST_FIELDS = "remembered_count", "remembered_ids", "scores", "returned"


def pick(fields: Mapping[str, Buffer], names: Iterable[str]) -> dict[str, Buffer]:
    return {name: fields[name] for name in names}


def barred_fields(fields: Mapping[str, Buffer]) -> dict[str, Buffer]:
    """`Barred` in barred.cuh."""
    return {name: fields[f"barred_{name}"] for name in ("count", "points", "frames")}


def state_layout(settings: TrackerSettings) -> Layout:
    """What lasts from frame to frame, and every scalar."""
    capacity = settings.corners.max_features
    points, flags = Column(np.float32, (capacity, 2)), Column(np.bool_, (capacity,))
    scalars: dict[str, type] = {"next_id": np.int64}
    scalars |= dict.fromkeys((*_COUNTS, "barred_count"), np.int32)
    columns = {
        "ids": Column(np.int64, (capacity,)),
        "points": points,
        "previous": points,
        "ages": Column(np.int32, (capacity,)),
        "added": flags,
        "lost_ids": Column(np.int64, (2 * capacity,), "lost_count"),
        "lost_reasons": Column(np.int8, (2 * capacity,), "lost_count"),
        "barred_points": Column(np.float32, (capacity, 2), "barred_count"),
        "barred_frames": Column(np.int8, (capacity,), "barred_count"),
    }
    if settings.robust:
        scalars["remembered_count"] = np.int32
        columns["remembered_ids"] = Column(np.int64, (capacity,), "remembered_count")
        columns |= {"scores": Column(np.float32, (capacity,)), "returned": flags}
    if settings.reject:
        scalars["ok"] = np.bool_
    return Layout(scalars, columns)


def result_layout(settings: TrackerSettings, stereo: bool) -> Layout:
    """The state's columns at their own offsets, and then those that each frame writes anew."""
    capacity, state = settings.corners.max_features, state_layout(settings)
    points, rays = Column(np.float32, (capacity, 2)), Column(np.float32, (capacity, 3))
    columns, flags = state.columns, Column(np.bool_, (capacity,))
    if settings.covariance:
        columns["covariances"] = Column(np.float32, (capacity, 2, 2))
    if settings.lens:
        columns |= {"undistorted": points, "bearings": rays}
    if settings.reject:
        columns |= {"matrix": Column(np.float64, (3, 3), None), "inliers": flags}
    if settings.describe:
        columns |= {"descriptors": descriptor_column(capacity), "described": flags}
    if stereo:
        columns |= {"right_points": points, "right_found": flags}
    if stereo and settings.right_lens:
        columns["right_bearings"] = rays
    return Layout(state.scalars, columns)
