"""Which tracks stay live, are remembered or end, as in kernels/track/lifecycle.cu."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from tracker._contract.losses import LostReason
from tracker._contract.robust import MAX_MISSING, Rules
from tracker._contract.tracker import UNBORN, TrackerSettings
from tracker._cpu.constants import Constants
from tracker._cpu.flow.lucas_kanade import Flags, inside
from tracker._cpu.track.global_motion import GlobalMotion, is_steady
from tracker._cpu.track.reject import Rejection, reject
from tracker._cpu.track.spacing import keep_apart
from tracker._cpu.track.survivors import Survivors, failures
from tracker._cpu.track.track_state import (
    StateBuffer,
    States,
    guessed_steps,
    is_ambiguous,
    is_found,
)

_LIFECYCLE = Constants("track/lifecycle.cu")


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


def _advance(states: States, motion: GlobalMotion, rules: Rules) -> None:
    """Move the tracks' states on to this frame."""
    before, found = states["point"].copy(), is_found(states)
    warped, guessed = motion.warp(before), guessed_steps(states, motion, rules)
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
