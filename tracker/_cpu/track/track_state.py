"""What robust mode knows of each track, as in kernels/track/track_state.cuh."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tracker._contract.robust import Rules
from tracker._contract.tracker import UNBORN, TrackState
from tracker._cpu.flow.lucas_kanade import Flags, Floats, inside
from tracker._cpu.track.global_motion import GlobalMotion
from tracker._cpu.track.look import LOOK
from tracker._cpu.track.template import TEMPLATE

States = NDArray[Any]

_ROBUST_STATE = np.dtype(
    [
        ("id", np.int64),
        ("point", np.float32, 2),  # in the last frame; where it was expected, if it was not found
        ("step", np.float32, 2),  # that brought it there
        ("residual", np.float32, 2),  # running mean of its step, less the global motion
        ("slip", np.float32, 2),  # the sum of its residual steps over the last `still` frames
        ("found", np.float32, 2),  # in this frame, or NaN
        ("shape", np.float32, (2, 2)),  # from its template to `found`, or else to `point`
        ("score", np.float32),
        ("drift_bound", np.float32),  # pixels by which `point` may be off
        ("likeness", np.float32),  # the correlation of its best lookalike
        ("period", np.float32),  # pixels to its nearest; 0 if it has none
        ("age", np.int32),
        ("missing", np.int32),  # frames since it was last reported
        ("still", np.int32),  # frames for which it has kept its place in the scene
        ("doubtful", np.bool_),  # it has taken a step with no proof of its copy
        ("steady", np.bool_),  # its next step is expected to be like the last
        ("added", np.bool_),  # by the caller
        ("template", TEMPLATE),
        ("look", LOOK),  # if it was added
    ],
    align=True,
)


class StateBuffer(NamedTuple):
    """What a frame leaves for the next. The tracker's table says which tracks still count."""

    pixels: NDArray[Any]
    levels: list[NDArray[Any]]  # normalised; from half size, unless the pyramid has only one
    states: States  # by id
    motion: GlobalMotion


def load(last: StateBuffer | None, table: TrackState, pixels: NDArray[Any]) -> States:
    """A state for each live or remembered track. Before the first frame, a point is where it is."""
    ids = np.sort(np.concatenate([table.ids, table.remembered_ids]))
    states = np.zeros(len(ids), _ROBUST_STATE)
    states["id"], states["shape"] = ids, np.eye(2)
    if last is not None:
        _, here, there = np.intersect1d(ids, last.states["id"], True, return_indices=True)
        states[here] = last.states[there]
    live = states["missing"] == 0
    states["point"][live], states["age"][live] = table.points, table.ages
    states["added"][live] = table.added
    unborn = (states["age"] == UNBORN) & inside(states["point"], pixels.shape[::-1])
    states["found"], states["score"] = np.where(unborn[:, None], states["point"], np.nan), unborn
    return states


def is_found(states: States) -> Flags:
    return np.asarray(~np.isnan(states["found"][:, 0]))


def is_ambiguous(states: States, rules: Rules) -> Flags:
    """Whether each has lookalikes, and no match that is far better than they would be."""
    limits = rules.distinct_ratio * (rules.max_likeness - states["likeness"])
    return np.asarray((states["period"] > 0) & ~(is_found(states) & (1 - states["score"] < limits)))


def momentum(states: States) -> Floats:
    return np.where(states["steady"][:, None], states["step"], 0)


def expected(states: States, motion: GlobalMotion, rules: Rules) -> Floats:
    return np.asarray(motion.warp(states["point"]) + guessed_steps(states, motion, rules))


def guessed_steps(states: States, motion: GlobalMotion, rules: Rules) -> Floats:
    """The part of each next step that the global motion does not give."""
    if not motion.known:
        return momentum(states)
    residuals = states["residual"]
    return np.where(np.hypot(*residuals.T)[:, None] > rules.min_residual, residuals, 0)
