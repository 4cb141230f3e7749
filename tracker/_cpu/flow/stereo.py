"""Stereo matching by forward-backward Lucas-Kanade, as in kernels/flow/stereo.cu."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tracker._contract.inputs import Image
from tracker._contract.lens import unproject
from tracker._contract.settings import FlowSettings
from tracker._contract.stereo import (
    CANTED_ROUNDS,
    MAX_REFINEMENT,
    PLAIN_ROUNDS,
    PYRAMID,
    REFINEMENT,
    SEARCH,
    Attempt,
)
from tracker._contract.stereo_canvas import canvas_of
from tracker._contract.tracker import TrackerSettings
from tracker._cpu.flow.lucas_kanade import (
    Floats,
    Pixels,
    correlations,
    inside,
    pyramid,
    track_levels,
)
from tracker._cpu.flow.stereo_canvas import draw_views, place_tracks, to_right
from tracker._cpu.flow.stereo_check import agreeing
from tracker._cpu.flow.stereo_guess import shifts_of_neighbours
from tracker._cpu.image.contrast import normalise_contrast
from tracker._cpu.image.gaps import Gaps
from tracker._cpu.image.grey import Frame


def match_stereo(
    left: NDArray[Any], view: Image, starts: NDArray[np.float32], settings: TrackerSettings
) -> dict[str, NDArray[Any]]:
    right = Frame(view, SEARCH.reach)
    if settings.right_rotation:
        canvas = canvas_of(settings, view.size)
        pair = _Pair(*draw_views(canvas, left, right.grey()), Gaps(None, 0), settings)
        ends = pair.match(partial(place_tracks, canvas, starts, view.size), CANTED_ROUNDS)
        ends = to_right(canvas, ends, view.size)
        ends[right.gaps.are_near(ends)] = np.nan
    else:
        lefts = list(map(normalise_contrast, pyramid(left, PYRAMID)))
        rights = list(map(normalise_contrast, pyramid(right.grey(), PYRAMID)))
        ends = _Pair(lefts, rights, right.gaps, settings).match(lambda _: starts, PLAIN_ROUNDS)
    columns = {"right_points": ends, "right_found": ~np.isnan(ends[:, 0])}
    if settings.right_lens:
        columns["right_bearings"] = unproject(settings.right_lens, ends).astype(np.float32)
    return columns


class _Pair(NamedTuple):
    """Two views' pyramids, with normalised contrast. A match that fails is NaN."""

    lefts: list[Pixels]
    rights: list[Pixels]
    gaps: Gaps  # of the right view
    settings: TrackerSettings

    def match(
        self, place: Callable[[float], Floats], rounds: Sequence[Sequence[Attempt]]
    ) -> Floats:
        """`place` gives the tracks, moved by a share of the vergence."""
        starts = place(0)
        ends, views = np.full_like(starts, np.nan), (self.lefts[0], self.rights[0])
        for attempts in rounds:
            for attempt in attempts:
                rows = np.isnan(ends[:, 0]) & ~np.isnan(starts[:, 0])
                guesses = place(attempt.vergence)[rows]
                if attempt.neighbours:
                    guesses += shifts_of_neighbours(starts, ends, guesses, attempt.neighbours)
                ends[rows] = self._find(starts[rows], guesses, attempt.top_level(len(self.lefts)))
            found = ~np.isnan(ends[:, 0])
            found[found] = agreeing(*views, starts, ends, found, self.settings.min_correlation)
            ends[~found] = np.nan
        return ends

    def _find(self, starts: Floats, guesses: Floats, top_level: int) -> Floats:
        rough = self._forward_backward(starts, guesses, SEARCH._replace(max_level=top_level))
        ends = self._forward_backward(starts, rough, REFINEMENT)
        found = np.square(ends - rough).sum(axis=1) < np.float32(MAX_REFINEMENT**2)
        views = self.lefts[0], self.rights[0]
        similarity = correlations(*views, starts[found], ends[found], REFINEMENT.window)
        found[found] = similarity >= self.settings.min_correlation
        ends[~found] = np.nan
        return ends

    def _forward_backward(self, starts: Floats, guesses: Floats, flow: FlowSettings) -> Floats:
        sources, targets = self.lefts[: flow.max_level + 1], self.rights[: flow.max_level + 1]
        ends, found = track_levels(sources, targets, starts, guesses, flow)
        ends[~(found & inside(ends, targets[0].shape[::-1])) | self.gaps.are_near(ends)] = np.nan
        back, returned = track_levels(targets, sources, ends, ends - (guesses - starts), flow)
        limit = np.float32(self.settings.max_backward_error**2)
        ends[~(returned & (np.square(back - starts).sum(axis=1) < limit))] = np.nan
        return ends
