"""The stages of a tracker's `reject`. Launcher of reject.cu."""

from collections.abc import Mapping
from typing import Any

from tracker._contract.motion import MotionSettings
from tracker._contract.tracker import MOTION_COLUMNS
from tracker._cuda.motion.lens import add_undistortion
from tracker._cuda.motion.ransac import PairRows, add_motion_fit
from tracker._cuda.track.layout import TRACK_FIELDS, pick
from tracker._runtime.graph import Buffer, Graph
from tracker._runtime.kernels import constant
from tracker._runtime.sizes import ceil_div

_FILE = "track/reject.cu"


def add_rejection(
    graph: Graph,
    settings: MotionSettings,
    lenses: Buffer | None,
    capacity: int,
    fields: Mapping[str, Buffer],
    moved: Buffer,
) -> Buffer:
    """Fit a motion from a table's points to `moved`, and set its outliers there to NaN.

    Returns where those went.
    """
    count, starts = fields["count"], fields["points"]
    rows = PairRows(starts, moved, count, "tracks")
    if lenses is not None:
        sides = graph.buffer(8 * capacity), graph.buffer(8 * capacity)
        rows = PairRows(*sides, count, "tracks", starts=starts)
        for pixels, points in (starts, rows.source), (moved, rows.target):
            add_undistortion(graph, lenses, capacity, count, pixels, points, in_pixels=True)
    fit = {"matrix": graph.buffer(72), "ok": graph.buffer(1), "inliers": graph.buffer(capacity)}
    add_motion_fit(graph, rows, capacity, settings, fit)
    outliers = graph.buffer(8 * capacity)
    arguments = {
        "rows": rows,
        "fit": fit,
        "epipolar": settings.model == "fundamental",
        "threshold": settings.threshold,
        "capacity": capacity,
        "lenses": lenses,
        "moved": moved,
        "outliers": outliers,
    }
    _add(graph, "reject_outliers", capacity, fields, arguments)
    return outliers


def add_inliers(graph: Graph, capacity: int, fields: Mapping[str, Buffer]) -> None:
    """Write "inliers" for the final tracks of a table."""
    optional = {name: fields.get(name) for name in ("returned", "bearings")}
    _add(graph, "mark_inliers", capacity, fields, optional)


def _add(
    graph: Graph, kernel: str, capacity: int, fields: Mapping[str, Buffer], own: dict[str, Any]
) -> None:
    table = {"tracks": pick(fields, TRACK_FIELDS), "reported": pick(fields, MOTION_COLUMNS)}
    graph.add(f"{_FILE}:{kernel}", (ceil_div(capacity, constant(_FILE, "THREADS")), 1), own | table)
