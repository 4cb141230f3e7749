"""Launcher of lens.cu."""

from tracker._runtime.graph import Buffer, Graph
from tracker._runtime.kernels import constant
from tracker._runtime.sizes import ceil_div


def add_undistortion(
    graph: Graph,
    lenses: Buffer,
    capacity: int,
    count: Buffer,
    pixels: Buffer,
    points: Buffer | None,
    in_pixels: bool = False,
    bearings: Buffer | None = None,
) -> None:
    """Write `pixels` to `points` in normalised coordinates, or those times the focal lengths, and
    to `bearings` as unit rays."""
    threads = constant("motion/lens.cu", "THREADS")
    blocks = ceil_div(capacity, threads), 1
    lists = {"count": count, "pixels": pixels, "points": points, "bearings": bearings}
    arguments = {"lenses": lenses, "in_pixels": in_pixels, **lists}
    graph.add("motion/lens.cu:undistort_points", blocks, arguments)
