"""Stereo matching by forward-backward Lucas-Kanade, as in kernels/flow/stereo.cu."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from tracker._contract.inputs import Image
from tracker._contract.lens import unproject
from tracker._contract.settings import FlowSettings
from tracker._contract.stereo import MAX_REFINEMENT, PYRAMID, REFINEMENT, SEARCH
from tracker._contract.tracker import TrackerSettings
from tracker._cpu.flow.lucas_kanade import correlations, inside, pyramid, track_levels
from tracker._cpu.flow.stereo_check import agreeing
from tracker._cpu.image.contrast import normalise_contrast
from tracker._cpu.image.grey import Frame


def match_stereo(
    left: NDArray[Any], view: Image, starts: NDArray[np.float32], settings: TrackerSettings
) -> dict[str, NDArray[Any]]:
    right = Frame(view, SEARCH.reach)
    lefts = list(map(normalise_contrast, pyramid(left, PYRAMID)))
    rights = list(map(normalise_contrast, pyramid(right.grey(), PYRAMID)))

    def forward_backward(guesses: NDArray[np.float32], flow: FlowSettings) -> NDArray[np.float32]:
        """Return the matches, with NaN for those that fail."""
        sources, targets = lefts[: flow.max_level + 1], rights[: flow.max_level + 1]
        ends, found = track_levels(sources, targets, starts, guesses, flow)
        ends[~(found & inside(ends, left.shape[::-1])) | right.gaps.are_near(ends)] = np.nan
        back, returned = track_levels(targets, sources, ends, ends - (guesses - starts), flow)
        near = np.square(back - starts).sum(axis=1) < np.float32(settings.max_backward_error**2)
        ends[~(returned & near)] = np.nan
        return ends

    rough = forward_backward(starts, SEARCH)
    ends = forward_backward(rough, REFINEMENT)
    found = np.square(ends - rough).sum(axis=1) < np.float32(MAX_REFINEMENT**2)
    similarity = correlations(lefts[0], rights[0], starts[found], ends[found], REFINEMENT.window)
    found[found] = similarity >= settings.min_correlation
    found[found] = agreeing(lefts[0], rights[0], starts, ends, found, settings.min_correlation)
    ends[~found] = np.nan
    columns = {"right_points": ends, "right_found": found}
    if settings.right_lens:
        columns["right_bearings"] = unproject(settings.right_lens, ends).astype(np.float32)
    return columns
