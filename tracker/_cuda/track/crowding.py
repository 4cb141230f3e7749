"""Launcher of crowding.cu."""

from typing import Any

from tracker._cuda.common.plan import clear
from tracker._cuda.detect.corners import Allocate, kept_grids, spacing
from tracker._runtime.graph import Buffer, Graph
from tracker._runtime.kernels import constant
from tracker._runtime.sizes import ceil_div

_FILE = "track/crowding.cu"
MANY_TRACKS = 3000  # from here on, seeking neighbours on the whole GPU is worth its four nodes


def point_grid(allocate: Allocate, points: int, distance: float) -> dict[str, Any]:
    """`PointGrid` in point_grid.cuh."""
    return kept_grids(allocate, points, 1) | spacing(distance)


def thinning(allocate: Allocate, room: int, distance: float) -> dict[str, Any]:
    """`Thinning` in thinning.cuh."""
    grid, kept = kept_grids(allocate, room, 1), allocate(8 * room)
    return {"crowding": spacing(distance), "grid": grid, "kept": kept}


class CrowdThinning:
    """The memory for thinning up to `room` points, and the stages that do it."""

    def __init__(self, allocate: Allocate, room: int, distance: float) -> None:
        self._blocks = ceil_div(room, constant(_FILE, "THREADS")), 1
        self._neighbours = point_grid(allocate, room, distance)
        self._contested = allocate(4 * ceil_div(room, 32))
        self._scratch = {"thinning": thinning(allocate, room, distance), "rows": allocate(4 * room)}

    def add(self, graph: Graph, count: Buffer, points: Buffer, added: Buffer) -> None:
        listed: dict[str, Any] = {"count": count, "points": points}
        neighbours, contested = {"neighbours": self._neighbours}, {"contested": self._contested}
        clear(graph, self._neighbours["heads"], self._neighbours["slots"])
        graph.add(f"{_FILE}:insert_points", self._blocks, listed | neighbours)
        graph.add(f"{_FILE}:find_contested", self._blocks, listed | neighbours | contested)
        arguments = listed | contested | self._scratch | {"added": added}
        graph.add(f"{_FILE}:thin_contested", (1, 1), arguments)
