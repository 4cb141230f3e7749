"""Votes for the global motion in a tracker with no detector, as in kernels/track/probe.cu."""

import numpy as np

from tracker._contract.settings import FlowSettings
from tracker._cpu.constants import Constants
from tracker._cpu.flow.lucas_kanade import Floats, Pixels, correlations, track_levels

_CELLS = Constants("track/global_motion.cu").CELLS
_MIN_CORRELATION = Constants("track/probe.cu").MIN_CORRELATION


def probe_points(size: tuple[int, int]) -> Floats:
    """The middle of each cell of the global motion's grid, row by row."""
    x, y = ((np.arange(_CELLS) + 0.5) * (side - 1) / _CELLS for side in size)
    return np.stack(np.meshgrid(x, y), axis=-1, dtype=np.float32).reshape(-1, 2)


def follow_probes(
    previous: list[Pixels], current: list[Pixels], starts: Floats, guess: Floats, flow: FlowSettings
) -> Floats:
    """Where each went in the normalised pyramids' first level, or NaN."""
    ends, found = track_levels(previous, current, starts, guess, flow)
    similarity = correlations(previous[0], current[0], starts[found], ends[found], flow.window)
    found[found] = similarity >= _MIN_CORRELATION
    return np.where(found[:, None], ends, np.float32(np.nan))
