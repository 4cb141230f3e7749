"""Robust mode's track states and their lifecycle, as in kernels/track/lifecycle.cu."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tracker._contract.losses import LostReason
from tracker._contract.robust import MAX_MISSING, Rules
from tracker._contract.tracker import UNBORN, TrackerSettings, TrackState
from tracker._cpu.constants import Constants
from tracker._cpu.flow.lucas_kanade import Flags, Floats, inside
from tracker._cpu.track.global_motion import GlobalMotion, is_steady
from tracker._cpu.track.look import LOOK
from tracker._cpu.track.reject import Rejection, reject
from tracker._cpu.track.survivors import Survivors, failures, keep_apart
from tracker._cpu.track.template import TEMPLATE

States = NDArray[Any]

_LIFECYCLE = Constants("track/lifecycle.cu")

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
    return np.asarray(motion.warp(states["point"]) + _guessed_steps(states, motion, rules))


def keep(buffer: StateBuffer, settings: TrackerSettings, rules: Rules) -> Survivors:
    """The caller's live tracks stay, then the caller's that return, and then the oldest."""
    states, motion, size = buffer.states, buffer.motion, buffer.pixels.shape[::-1]
    before, found, was_live = states["point"].copy(), is_found(states), states["missing"] == 0
    capacity = settings.corners.max_features
    outliers, rejection, added = np.zeros_like(found), Rejection(), states["added"]
    if settings.reject:
        judged = was_live & (states["age"] != UNBORN)
        outliers[judged], rejection = reject(before[judged], states["found"][judged], settings)
    visible, crowding = found & ~outliers, settings.corners.min_distance / 2
    visible[visible] = keep_apart(states["found"][visible], added[visible], crowding)
    stays = _first(visible, np.where(added, ~was_live, 2), capacity)
    has_template = (states["age"] > 0) | inside(before, size)

    _advance(states, motion, rules)
    states["missing"] = np.where(stays, 0, states["missing"] + 1)
    lost = ~stays & has_template & (visible | ~found) & _can_return(states, size, rules)
    lost = _first(lost, _ranks(states), capacity)

    points, missing = states["point"], states["missing"]
    blocks_refill = lost & ~found & (states["score"] >= rules.blocking_score) & inside(points, size)
    blocks_refill &= motion.known  # after a cut, it would be by chance
    waiting = int((lost & (missing <= rules.reserved_frames * (states["age"] - missing))).sum())
    reasons = failures(points, states["score"] >= rules.min_score, size)
    reasons[found], reasons[outliers] = LostReason.CROWDED.value, LostReason.OUTLIER.value
    reasons[visible] = LostReason.REPLACED.value
    return Survivors(
        ids=states["id"][stays],
        points=points[stays],
        previous=np.where(was_live[:, None], before, points - states["step"])[stays],
        ages=states["age"][stays],
        added=added[stays],
        lost_ids=states["id"][was_live & ~stays],
        lost_reasons=reasons[was_live & ~stays],
        rejection=rejection,
        occupied=points[visible | blocks_refill],
        reserved=min(waiting, int(rules.reserved_share * capacity)) if motion.known else 0,
        robust=(states["score"][stays], ~was_live[stays], states["id"][lost]),
    )


def _first(wanted: Flags, ranks: NDArray[Any], room: int) -> Flags:
    """Those of the wanted tracks that there is room for, by rank and then by id."""
    chosen = wanted.copy()
    chosen[np.flatnonzero(wanted)[np.argsort(ranks[wanted], kind="stable")][room:]] = False
    return chosen


def _guessed_steps(states: States, motion: GlobalMotion, rules: Rules) -> Floats:
    """The part of each next step that the global motion does not give."""
    if not motion.known:
        return momentum(states)
    residuals = states["residual"]
    return np.where(np.hypot(*residuals.T)[:, None] > rules.min_residual, residuals, 0)


def _advance(states: States, motion: GlobalMotion, rules: Rules) -> None:
    """Move the tracks' states on to this frame."""
    before, found = states["point"].copy(), is_found(states)
    warped, guessed = motion.warp(before), _guessed_steps(states, motion, rules)
    points = np.where(found[:, None], states["found"], warped + guessed)
    measured = found & (states["missing"] == 0)
    steps = np.where(measured[:, None], points, warped + guessed) - before
    tracked = measured & (states["age"] != UNBORN)
    states["steady"][tracked] = ((states["age"] == 0) | is_steady(steps, states["step"]))[tracked]
    if motion.known:
        share = np.maximum(1 / (states["age"][:, None] + 1), _LIFECYCLE.RESIDUAL_RATE)
        states["residual"][tracked] += (share * (points - warped - states["residual"]))[tracked]
    slips = states["slip"] + points - warped
    still = motion.known & (np.hypot(*slips.T) < rules.max_slip)
    states["slip"] = np.where(still[:, None], slips, 0)
    states["still"] = still * (states["still"] + 1)
    states["doubtful"] &= ~found | is_ambiguous(states, rules)
    capped = found & states["doubtful"]
    states["score"][capped] = np.minimum(states["score"][capped], rules.doubtful_score)
    drift = rules.drift_share * np.hypot(*guessed.T)
    states["drift_bound"] = np.where(found, 0, states["drift_bound"] + drift)
    states["shape"][~found] = motion.jacobian(before[~found]) @ states["shape"][~found]
    states["point"], states["step"], states["age"] = points, steps, states["age"] + 1


def _can_return(states: States, size: tuple[int, int], rules: Rules) -> Flags:
    """Whether each could still be told from others, if it came into view."""
    near = (np.abs(states["point"] - np.divide(size, 2)) < size).all(axis=1)
    recent = (states["age"] > 0) & (states["missing"] <= rules.max_missing)
    return np.asarray(
        near & recent & (states["added"] | (states["drift_bound"] <= rules.max_drift))
    )


def _ranks(states: States) -> NDArray[Any]:
    """The caller's come before detected ones, and the latest lost first.

    Those never tracked, such as a dark frame's noise, come last.
    """
    missing, never_tracked = states["missing"], states["missing"] == states["age"]
    last = _LIFECYCLE.LAST_RANK
    ranks = np.where(never_tracked, np.minimum(MAX_MISSING + missing, last), missing)
    return np.where(states["added"], ranks, last + ranks)
