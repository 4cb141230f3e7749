"""Launcher of crowding.cu."""

from typing import Any

from tracker._cuda.common.plan import clear
from tracker._cuda.detect.corners import Allocate, kept_grids, spacing
from tracker._runtime.graph import Buffer, Graph
from tracker._runtime.kernels import constant
from tracker._runtime.sizes import ceil_div

_FILE = "track/crowding.cu"
MANY_TRACKS = 3000  # from here on, seeking neighbours on the whole GPU is worth three more nodes


def point_grid(allocate: Allocate, points: int, distance: float) -> dict[str, Any]:
    """`PointGrid` in point_grid.cuh."""
    return kept_grids(allocate, points, 1) | spacing(distance)


class Thinning:
    """The memory for thinning up to `room` points, and the stages that do it."""

    def __init__(self, allocate: Allocate, room: int, distance: float, many: bool) -> None:
        self._room = room
        self._neighbours = point_grid(allocate, room, distance) if many else None
        self._scratch = {
            "crowding": spacing(distance),
            "grid": kept_grids(allocate, room, 1),
            "kept": allocate(8 * room),
            "rows": allocate(4 * room) if many else None,
            "contested": allocate(4 * ceil_div(room, 32)) if many else None,
        }

    def add(self, graph: Graph, count: Buffer, points: Buffer, added: Buffer) -> None:
        listed: dict[str, Any] = {"count": count, "points": points}
        if self._neighbours:
            clear(graph, self._neighbours["heads"], self._neighbours["slots"])
            blocks = ceil_div(self._room, constant(_FILE, "THREADS")), 1
            search = listed | {"neighbours": self._neighbours}
            graph.add(f"{_FILE}:insert_points", blocks, search)
            search = search | {"contested": self._scratch["contested"]}
            graph.add(f"{_FILE}:find_contested", blocks, search)
        graph.add(f"{_FILE}:thin_points", (1, 1), listed | self._scratch | {"added": added})
