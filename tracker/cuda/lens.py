"""Launcher of lens.cu."""

from tracker._settings import Lens
from tracker.runtime.graphs import Buffer, Graph
from tracker.runtime.kernels import constant


def add_undistortion(
    graph: Graph,
    lens: Lens,
    capacity: int,
    count: Buffer,
    pixels: Buffer,
    points: Buffer,
    in_pixels: bool = False,
) -> None:
    """Write `pixels` to `points` in normalised coordinates, or those times the focal lengths."""
    threads = constant("lens.cu", "THREADS")
    arguments = {"lens": lens, "in_pixels": in_pixels, "count": count}
    lists = {"pixels": pixels, "points": points}
    graph.add("lens.cu:undistort_points", (-(-capacity // threads), 1), threads, arguments | lists)
