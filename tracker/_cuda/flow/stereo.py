"""The stage of a tracker's `right`. Launcher of stereo.cu."""

import math
from collections.abc import Callable, Mapping

from tracker._contract.stereo import MAX_REFINEMENT, PYRAMID, REFINEMENT, SEARCH
from tracker._contract.tracker import TrackerSettings
from tracker._cuda.common.geometry import Bordered, Size
from tracker._cuda.flow.window import add_lucas_kanade, geometry
from tracker._cuda.image.contrast import add_contrast_normalisation
from tracker._cuda.image.ingest import copy_image
from tracker._cuda.image.pyramid import Pyramids
from tracker._cuda.image.samples import Samples, gaps_of
from tracker._runtime.graph import Buffer, Graph, Node


class Stereo:
    """Both views' pyramids, raw and with normalised contrast. They last for one frame."""

    def __init__(self, allocate: Callable[[int], Buffer], size: Size, capacity: int) -> None:
        border = max(geometry(flow.window).border for flow in (SEARCH, REFINEMENT))
        self._raw, self._normalised = (Pyramids(allocate, size, PYRAMID, border) for _ in range(2))
        self._capacity, self._rough = capacity, allocate(8 * capacity)
        self.right = self._raw.frame(1)  # for the plan to ingest into

    def match(
        self,
        graph: Graph,
        settings: TrackerSettings,
        fields: Mapping[str, Buffer],
        left: Bordered,
        right: Samples | None,
        images_ready: tuple[Node, ...],
    ) -> None:
        """Write "right_points" and "right_found" for the "points" of a table."""
        raw, normalised = self._raw, self._normalised
        with graph.branch(images_ready):
            copy_image(graph, left, raw.frame(0))
            if right:
                right.mark_gaps(graph)
            raw.build(graph, None)
            for view in range(2):
                add_contrast_normalisation(graph, raw, normalised, view)
        shared = {
            "gaps": gaps_of(right),
            "backward_squared": settings.max_backward_error**2,
            "count": fields["count"],
            "starts": fields["points"],
            "found": fields["right_found"],
        }
        search = {
            "pyramids": normalised,
            "min_correlation": -1,
            "change_squared": math.inf,
            "guesses": fields["points"],
            "ends": self._rough,
        }
        refinement = {
            "pyramids": {"levels": normalised.levels, "top_level": 0},
            "min_correlation": settings.min_correlation,
            "change_squared": MAX_REFINEMENT**2,
            "guesses": self._rough,
            "ends": fields["right_points"],
        }
        kernel = "flow/stereo.cu:match_stereo"
        add_lucas_kanade(graph, kernel, self._capacity, SEARCH, shared | search)
        add_lucas_kanade(graph, kernel, self._capacity, REFINEMENT, shared | refinement)
