"""The stage of a tracker's `right`. Launcher of stereo.cu."""

import math
from collections.abc import Callable, Mapping

from tracker._stereo import MAX_REFINEMENT, REFINEMENT, SEARCH
from tracker.cuda.geometry import Bordered, Size
from tracker.cuda.ingest import copy_image
from tracker.cuda.pyramid import Pyramids
from tracker.cuda.window import add_lucas_kanade, geometry
from tracker.runtime.graphs import Buffer, Graph, Node


class Stereo:
    """The pyramids of both views. They hold nothing from one frame to the next."""

    def __init__(self, allocate: Callable[[int], Buffer], size: Size, capacity: int) -> None:
        border = max(geometry(flow.window).border for flow in (SEARCH, REFINEMENT))
        self._pyramids = Pyramids(allocate, size, SEARCH, border)
        self._capacity, self._rough = capacity, allocate(8 * capacity)
        self.right = self._pyramids.frame(1)  # for the plan to ingest into

    def match(
        self,
        graph: Graph,
        max_backward_error: float,
        fields: Mapping[str, Buffer],
        left: Bordered,
        images_ready: tuple[Node, ...],
    ) -> None:
        """Write "right_points" and "right_found" for the "points" of a table."""
        pyramids = self._pyramids
        with graph.branch(images_ready):
            copy_image(graph, left, pyramids.frame(0))
            pyramids.build(graph, None)
        shared = {
            "backward_squared": max_backward_error**2,
            "count": fields["count"],
            "starts": fields["points"],
            "found": fields["right_found"],
        }
        for flow, top_level, change, guesses, ends in (
            (SEARCH, pyramids.top_level, math.inf, fields["points"], self._rough),
            (REFINEMENT, 0, MAX_REFINEMENT, self._rough, fields["right_points"]),
        ):
            arguments = {
                "pyramids": {"levels": pyramids.levels, "top_level": top_level},
                "change_squared": change**2,
                "guesses": guesses,
                "ends": ends,
            }
            add_lucas_kanade(
                graph, "stereo.cu:match_stereo", self._capacity, flow, shared | arguments
            )
