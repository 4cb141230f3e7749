"""Launcher of stereo_canvas.cu."""

import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from tracker._contract.stereo_canvas import canvas_of
from tracker._contract.tracker import TrackerSettings
from tracker._cuda.common.geometry import Bordered, Size
from tracker._cuda.image.pyramid import Pyramids
from tracker._runtime.graph import Buffer, Graph
from tracker._runtime.kernels import constant
from tracker._runtime.runtime import Runtime
from tracker._runtime.sizes import ceil_div

_FILE = "flow/stereo_canvas.cu"
_THREADS = constant(_FILE, "THREADS")


class Canvases(NamedTuple):
    """Each camera's `Canvas` of stereo_canvas.cu."""

    offset: Buffer
    vergence: Buffer
    grid: Buffer
    columns: int

    @classmethod
    def upload(cls, runtime: Runtime, each: Sequence[TrackerSettings], size: Size) -> "Canvases":
        def stacked(arrays: Sequence[Any]) -> Buffer:
            block = runtime.upload(np.stack(arrays))
            return Buffer(block.address, arrays[0].nbytes, block)

        offsets, vergences, grids = zip(*(canvas_of(one, size) for one in each), strict=True)
        return cls(stacked(offsets), stacked(vergences), stacked(grids), grids[0].shape[1])

    def draw(self, graph: Graph, left: Bordered, right: Bordered, views: Pyramids) -> None:
        arguments = {"canvas": self, "left": left, "right": right, "views": views.levels[0]}
        graph.add(f"{_FILE}:draw_views", _pixel_blocks(views), arguments)

    def blank(self, graph: Graph, views: Pyramids) -> None:
        arguments = {"canvas": self, "levels": {"at": views.levels, "count": len(views.levels)}}
        graph.add(f"{_FILE}:blank_views", _pixel_blocks(views), arguments)

    def place(
        self,
        graph: Graph,
        capacity: int,
        fields: Mapping[str, Buffer],
        image: Bordered,
        share: float = 0,
    ) -> Buffer:
        """Return a table's "points" on the canvas, moved by a share of the vergence."""
        placed = graph.buffer(8 * capacity)
        lists = {"count": fields["count"], "points": fields["points"], "placed": placed}
        arguments = {"canvas": self, "image": image, "share": share, **lists}
        graph.add(f"{_FILE}:place_tracks", (ceil_div(capacity, _THREADS), 1), arguments)
        return placed


def finish_matches(
    graph: Graph, capacity: int, fields: Mapping[str, Buffer], arguments: dict[str, Any]
) -> None:
    """Write a table's "right_bearings". With a canvas, first take its matches off that."""
    lists = {"count": fields["count"], "ends": fields["right_points"]}
    lists |= {"found": fields["right_found"], "bearings": fields["right_bearings"]}
    graph.add(f"{_FILE}:finish_matches", (ceil_div(capacity, _THREADS), 1), arguments | lists)


def _pixel_blocks(views: Pyramids) -> tuple[int, int]:
    return ceil_div(math.prod(views.levels[0].outer_size), _THREADS), 2
