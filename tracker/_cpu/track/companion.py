"""A live track carries a lost point of the caller's, as in kernels/track/companion.cuh."""

import numpy as np

from tracker._contract.robust import Rules
from tracker._cpu.constants import Constants
from tracker._cpu.flow.lucas_kanade import Floats
from tracker._cpu.track.track_state import StateBuffer, States

_COMPANION = Constants("track/reacquire.cu")


def follow_companions(states: States, last: StateBuffer, rules: Rules) -> Floats:
    """Put right the last step of each that moves against the scene, by the nearest that did so.

    Returns how far each track's next step is likely to be from the expected one.
    """
    offsets = np.zeros((len(states), 2), np.float32)
    rows = np.flatnonzero(states["added"] & (states["missing"] > 0) & (states["drift_bound"] > 0))
    if not len(rows):
        return offsets
    live = (last.states["missing"] == 0) & (last.states["age"] > 0)
    points, steps, residuals = (last.states[name][live] for name in ("point", "step", "residual"))
    latest, rate = points - last.motion.warp(points - steps), _COMPANION.RESIDUAL_RATE
    earlier = (residuals - rate * latest) / (1 - rate)  # the means before the last step
    carried = last.motion.warp(states["point"][rows] - states["step"][rows])
    for row, start in zip(rows, carried, strict=True):
        point, residual = states["point"][row], states["residual"][row]
        tolerance = rules.min_residual + _COMPANION.LIKENESS * np.hypot(*residual)
        alike = np.flatnonzero(np.hypot(*(earlier - residual).T) < tolerance)
        if len(alike):
            other = alike[np.square(points[alike] - point).sum(axis=1).argmin()]
            states["point"][row], states["residual"][row] = start + latest[other], residuals[other]
            offsets[row] = latest[other] - residuals[other]
    return offsets
