"""The stage of a tracker's `reject`. Launcher of reject.cu."""

from collections.abc import Mapping

from tracker._contract.motion import MotionSettings
from tracker._cuda.motion.lens import add_undistortion
from tracker._cuda.motion.ransac import PairRows, add_motion_fit
from tracker._runtime.graph import Buffer, Graph
from tracker._runtime.kernels import constant
from tracker._runtime.sizes import ceil_div


def add_rejection(
    graph: Graph,
    settings: MotionSettings,
    lenses: Buffer | None,
    capacity: int,
    tracks: Mapping[str, Buffer],
    moved: Buffer,
) -> None:
    """Fit a motion from the tracks' points to `moved`, and set its outliers there to NaN."""
    count = tracks["count"]
    rows = PairRows(tracks["points"], moved, count, "tracks")
    if lenses is not None:
        sides = graph.buffer(8 * capacity), graph.buffer(8 * capacity)
        rows = PairRows(*sides, count, "tracks", starts=tracks["points"])
        for pixels, points in (tracks["points"], rows.source), (moved, rows.target):
            add_undistortion(graph, lenses, capacity, count, pixels, points, in_pixels=True)
    verdict = {"ok": graph.buffer(1), "inliers": graph.buffer(capacity)}
    add_motion_fit(graph, rows, capacity, settings, verdict | {"matrix": graph.buffer(72)})
    threads = constant("track/reject.cu", "THREADS")
    arguments = {"rows": rows, "ages": tracks["ages"], "moved": moved, **verdict}
    blocks = ceil_div(capacity, threads), 1
    graph.add("track/reject.cu:reject_outliers", blocks, arguments)
