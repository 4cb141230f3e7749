"""Tracks in the right image; the plain statement of kernels/stereo.cu."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from tracker._settings import FlowSettings
from tracker._stereo import MAX_REFINEMENT, REFINEMENT, SEARCH
from tracker.cpu.flow import inside, lucas_kanade

Points = NDArray[np.float32]


def match_stereo(
    left: NDArray[Any], right: NDArray[Any], points: Points, max_backward_error: float
) -> dict[str, NDArray[Any]]:
    rough = _there_and_back(left, right, points, points, SEARCH, max_backward_error)
    ends = _there_and_back(left, right, points, rough, REFINEMENT, max_backward_error)
    found = np.square(ends - rough).sum(axis=1) < np.float32(MAX_REFINEMENT**2)
    ends[~found] = np.nan
    return {"right_points": ends, "right_found": found}


def _there_and_back(
    left: NDArray[Any],
    right: NDArray[Any],
    starts: Points,
    guesses: Points,
    flow: FlowSettings,
    max_backward_error: float,
) -> Points:
    """Return the matches, with NaN for those that fail."""
    ends, found, _ = lucas_kanade(left, right, starts, guesses, flow)
    ends[~(found & inside(ends, (left.shape[1], left.shape[0])))] = np.nan
    back, returned, _ = lucas_kanade(right, left, ends, ends - (guesses - starts), flow)
    near = np.square(back - starts).sum(axis=1) < np.float32(max_backward_error**2)
    ends[~(returned & near)] = np.nan
    return ends
