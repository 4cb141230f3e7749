"""Where to look again for a stereo match, as in kernels/flow/stereo_guess.cu."""

import numpy as np
from scipy.spatial import cKDTree

from tracker._cpu.constants import Constants
from tracker._cpu.flow.lucas_kanade import Floats
from tracker._runtime.sizes import ceil_div

_GUESS = Constants("flow/stereo_guess.cu")


def shifts_of_neighbours(starts: Floats, ends: Floats, points: Floats, neighbours: int) -> Floats:
    """Return the median shift of the matches nearest to each point, or NaN if there are none."""
    seeds = np.arange(0, len(starts), max(ceil_div(len(starts), _GUESS.MAX_SEEDS), 1))
    seeds = seeds[~np.isnan(ends[seeds, 0])]
    taken = min(neighbours, len(seeds))
    if not taken:
        return np.full_like(points, np.nan)
    nearest = seeds[cKDTree(starts[seeds]).query(points, range(1, taken + 1))[1]]
    return np.sort(ends[nearest] - starts[nearest], axis=1)[:, (taken - 1) // 2]
