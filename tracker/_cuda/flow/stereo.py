"""The stage of a tracker's `right`. Launcher of stereo.cu, stereo_rig.cu and stereo_check.cu."""

import ctypes
import math
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

from tracker._contract.stereo import MAX_REFINEMENT, PYRAMID, REFINEMENT, SEARCH
from tracker._contract.tracker import TrackerSettings
from tracker._cuda.common.geometry import Bordered, Size
from tracker._cuda.common.lens import upload_lenses
from tracker._cuda.flow.window import add_lucas_kanade, geometry
from tracker._cuda.image.contrast import add_contrast_normalisation
from tracker._cuda.image.ingest import copy_image
from tracker._cuda.image.pyramid import Pyramids
from tracker._cuda.image.samples import Samples, gaps_of
from tracker._runtime.graph import Buffer, Graph, Node
from tracker._runtime.kernels import constant, value_type
from tracker._runtime.runtime import Runtime
from tracker._runtime.sizes import ceil_div

_RIG, _CHECK = "flow/stereo_rig.cu", "flow/stereo_check.cu"


class Rigs(NamedTuple):
    """What is known of each camera's right one."""

    runtime: Runtime
    each: Sequence[TrackerSettings]
    lenses: Buffer


def upload_rigs(runtime: Runtime, each: Sequence[TrackerSettings]) -> Rigs | None:
    """Every camera has a `right_lens` or none does, and likewise a `right_rotation`."""
    lenses = [one.right_lens for one in each if one.right_lens]
    return Rigs(runtime, each, upload_lenses(runtime, lenses)) if lenses else None


class Stereo:
    """Both views' pyramids, raw and with normalised contrast. They last for one frame."""

    def __init__(
        self, allocate: Callable[[int], Buffer], size: Size, capacity: int, rigs: Rigs | None = None
    ) -> None:
        self._rigs = rigs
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
        self._check(graph, fields, settings.min_correlation)
        if self._rigs:
            blocks = ceil_div(self._capacity, constant("flow/stereo_rays.cu", "THREADS")), 1
            arguments = {"lenses": self._rigs.lenses, "count": fields["count"]}
            arguments |= {"ends": fields["right_points"], "bearings": fields["right_bearings"]}
            graph.add("flow/stereo_rays.cu:unproject_matches", blocks, arguments)

    def _check(self, graph: Graph, fields: Mapping[str, Buffer], min_correlation: float) -> None:
        """Drop the matches that disagree with the rest."""
        baselines, votes = constant(_RIG, "BASELINES"), constant(_RIG, "VOTES")
        left, right = map(self._normalised.frame, range(2))
        rig_bytes = ctypes.sizeof(value_type(_RIG, "Rig"))
        fitted = {"votes": graph.buffer(16 * votes), "rigs": graph.buffer(baselines * rig_bytes)}
        matches = {
            "count": fields["count"],
            "starts": fields["points"],
            "ends": fields["right_points"],
        }
        graph.add(f"{_RIG}:fit_rig", (baselines, 1), fitted | matches | {"image": left})
        shared = fitted | {"left": left, "right": right, "anchors": graph.buffer(votes)}
        graph.add(f"{_CHECK}:find_anchors", (votes, 1), shared)
        arguments = (
            shared | matches | {"found": fields["right_found"], "min_correlation": min_correlation}
        )
        graph.add(f"{_CHECK}:check_stereo", (self._capacity, 1), arguments)
