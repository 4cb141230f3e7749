"""The stage of a tracker's `right`. Launcher of stereo.cu, and of its guesses and its check."""

import ctypes
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from tracker._contract.stereo import (
    CANTED_ROUNDS,
    MAX_REFINEMENT,
    PLAIN_ROUNDS,
    PYRAMID,
    REFINEMENT,
    SEARCH,
    Attempt,
)
from tracker._contract.tracker import TrackerSettings
from tracker._cuda.common.geometry import Bordered, Size
from tracker._cuda.common.lens import upload_lenses
from tracker._cuda.flow.stereo_canvas import Canvases, finish_matches
from tracker._cuda.flow.window import add_lucas_kanade, geometry
from tracker._cuda.image.contrast import add_contrast_normalisation
from tracker._cuda.image.ingest import copy_image
from tracker._cuda.image.pyramid import Pyramids
from tracker._cuda.image.samples import Samples, gaps_of
from tracker._runtime.graph import Buffer, Graph, Node
from tracker._runtime.kernels import constant, value_type
from tracker._runtime.runtime import Runtime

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
        border = max(geometry(flow.window).border for flow in (SEARCH, REFINEMENT))
        self._raw, self._normalised = (Pyramids(allocate, size, PYRAMID, border) for _ in range(2))
        self._capacity, self._rough = capacity, allocate(8 * capacity)
        self._lenses, self._canvas = rigs.lenses if rigs else None, None
        self.right = self._raw.frame(1)  # for the plan to ingest into
        if rigs and rigs.each[0].right_rotation:
            self._canvas = Canvases.upload(rigs.runtime, rigs.each, size)
            self.right = Bordered.over(allocate(Bordered.nbytes(size, border)), size, border)

    def match(
        self,
        graph: Graph,
        settings: TrackerSettings,
        fields: Mapping[str, Buffer],
        left: Bordered,
        right: Samples | None,
        images_ready: tuple[Node, ...],
    ) -> None:
        """Write the columns named "right_" for the "points" of a table."""
        canvas, capacity, gaps = self._canvas, self._capacity, gaps_of(right)
        with graph.branch(images_ready):
            self._prepare(graph, left, right)
        starts = canvas.place(graph, capacity, fields, left) if canvas else fields["points"]
        matches = {"count": fields["count"], "starts": starts, "ends": fields["right_points"]}
        shared = {**matches, "found": fields["right_found"], "gaps": None if canvas else gaps}
        settled = None
        for attempts in CANTED_ROUNDS if canvas else PLAIN_ROUNDS:
            for attempt in attempts:
                guesses = starts
                if attempt.neighbours:
                    guesses = self._ask_neighbours(graph, matches, attempt.neighbours)
                elif canvas and attempt.vergence:
                    guesses = canvas.place(graph, capacity, fields, left, attempt.vergence)
                self._find(graph, settings, attempt, guesses, shared | {"settled": settled})
                settled = matches["ends"]
            self._check(graph, matches, fields["right_found"], settings.min_correlation)
        if self._lenses:
            arguments = {
                "canvas": canvas,
                "right": self.right,
                "gaps": gaps,
                "lenses": self._lenses,
            }
            finish_matches(graph, capacity, fields, arguments)

    def _prepare(self, graph: Graph, left: Bordered, right: Samples | None) -> None:
        raw, canvas = self._raw, self._canvas
        if canvas:
            canvas.draw(graph, left, self.right, raw)
        else:
            copy_image(graph, left, raw.frame(0))
        if right:
            right.mark_gaps(graph)
        raw.build(graph, None)
        for view in range(2):
            add_contrast_normalisation(graph, raw, self._normalised, view)
        if canvas:
            canvas.blank(graph, self._normalised)

    def _ask_neighbours(self, graph: Graph, matches: dict[str, Buffer], neighbours: int) -> Buffer:
        guesses = graph.buffer(8 * self._capacity)
        arguments = {**matches, "neighbours": neighbours, "guesses": guesses}
        graph.add("flow/stereo_guess.cu:guess_from_neighbours", (self._capacity, 1), arguments)
        return guesses

    def _find(
        self,
        graph: Graph,
        settings: TrackerSettings,
        attempt: Attempt,
        guesses: Buffer,
        shared: dict[str, Any],
    ) -> None:
        levels = self._normalised.levels
        shared = shared | {"backward_squared": settings.max_backward_error**2}
        search = {
            "pyramids": {"levels": levels, "top_level": attempt.top_level(len(levels))},
            "min_correlation": -1,
            "change_squared": math.inf,
            "guesses": guesses,
            "ends": self._rough,
        }
        refinement = {
            "pyramids": {"levels": levels, "top_level": 0},
            "min_correlation": settings.min_correlation,
            "change_squared": MAX_REFINEMENT**2,
            "guesses": self._rough,
        }
        kernel = "flow/stereo.cu:match_stereo"
        for flow, own in (SEARCH, search), (REFINEMENT, refinement):
            add_lucas_kanade(graph, kernel, self._capacity, flow, shared | own)

    def _check(
        self, graph: Graph, matches: dict[str, Buffer], found: Buffer, min_correlation: float
    ) -> None:
        """Drop the matches that disagree with the rest."""
        baselines, votes = constant(_RIG, "BASELINES"), constant(_RIG, "VOTES")
        left, right = map(self._normalised.frame, range(2))
        rig_bytes = ctypes.sizeof(value_type(_RIG, "Rig"))
        fitted = {"votes": graph.buffer(16 * votes), "rigs": graph.buffer(baselines * rig_bytes)}
        graph.add(f"{_RIG}:fit_rig", (baselines, 1), fitted | matches | {"image": left})
        shared = fitted | {"left": left, "right": right, "anchors": graph.buffer(votes)}
        graph.add(f"{_CHECK}:find_anchors", (votes, 1), shared)
        arguments = shared | matches | {"found": found, "min_correlation": min_correlation}
        graph.add(f"{_CHECK}:check_stereo", (self._capacity, 1), arguments)
