"""Checks and holds the caller's points by their looks, as in kernels/track/hold.cu."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from tracker._contract.robust import Rules, look_levels
from tracker._cpu.constants import Constants
from tracker._cpu.flow.lucas_kanade import Flags, Floats, inside
from tracker._cpu.image.gaps import Gaps
from tracker._cpu.track.global_motion import GlobalMotion
from tracker._cpu.track.look import Expectation, Level, LookMatcher, Pose
from tracker._cpu.track.template import are_unchanged
from tracker._cpu.track.track_state import StateBuffer, States, expected, is_found

Pyramid = list[NDArray[Any]]

_HOLD = Constants("track/hold.cu")
_CHUNK = 128  # points at a time, which bounds the memory of a search


def hold_points(
    buffer: StateBuffer,
    last_shapes: Floats,
    previous: Pyramid,
    current: Pyramid,
    guesses: Floats | None,
    gaps: Gaps,
    rules: Rules,
) -> None:
    """Bring the looks up to date, and put `found` right where they know better."""
    states, motion, size = buffer.states, buffer.motion, buffer.pixels.shape[::-1]
    live, starts = states["missing"] == 0, states["point"]
    mine = states["added"] & ((states["age"] > 0) | inside(starts, size))
    _refresh(states, mine & live, _levels(previous))

    levels, given = _levels(current), np.full((len(states), 2), np.nan, np.float32)
    if guesses is not None:
        given[live] = guesses
    unchanged = mine & live
    unchanged[unchanged] = are_unchanged(previous[0], current[0], starts[unchanged])
    given[unchanged] = starts[unchanged]
    everyone = _expectation(states, given, motion, rules, levels[0].scale)
    sure = states["score"] >= _HOLD.SURE_SCORE
    as_expected = motion.known & (everyone.miss(states["found"]) < rules.reach)
    mine &= ~(is_found(states) & (unchanged | sure & as_expected))
    for rows in _chunks(mine & live & is_found(states)):
        rows = rows[_refutes(states[rows], levels, everyone.of(rows))]
        states["found"][rows], states["score"][rows] = np.nan, 0
        states["shape"][rows] = last_shapes[rows]

    mine &= ~(is_found(states) & (sure | (states["period"] > 0)))
    mine &= (states["period"] == 0) | (states["likeness"] < _HOLD.MAX_LIKENESS) | motion.proven
    for rows in _chunks(mine & inside(everyone.first, size) & rules.holds):
        matchers, expectation = _matchers(states[rows], levels), everyone.of(rows)
        pose, same = _locate(matchers, expectation, levels[2].scale), unchanged[rows]
        pose.points[same], pose.shapes[same] = starts[rows[same]], np.eye(2)
        scores = _judge(matchers, pose, states[rows], expectation, rules, levels[0].scale)
        held = (scores >= rules.min_score) & inside(pose.points, size) & ~gaps.are_near(pose.points)
        held &= ~(np.hypot(*(pose.points - states["found"][rows]).T) < _HOLD.SAME_PLACE)

        rows = rows[held]
        states["shape"][rows] = motion.jacobian(starts[rows]) @ last_shapes[rows]
        states["found"][rows] = pose.points[held]
        states["score"][rows] = np.minimum(scores[held], rules.doubtful_score)
        states["doubtful"][rows] |= states["period"][rows] > 0


def _levels(pyramid: Pyramid) -> list[Level]:
    chosen = look_levels(pyramid[0].shape[::-1], len(pyramid) - 1)
    return [Level(pyramid[level].astype(np.float32), 2**level) for level in chosen]


def _chunks(chosen: Flags) -> list[NDArray[np.intp]]:
    rows = np.flatnonzero(chosen)
    return [rows[first : first + _CHUNK] for first in range(0, len(rows), _CHUNK)]


def _refresh(states: States, seen: Flags, levels: list[Level]) -> None:
    """Blend the last frame's patches into the looks of the points that were seen there."""
    for rows in _chunks(seen):
        patches = np.stack([level.at(states["point"][rows]) for level in levels], axis=1)
        looks, new = states["look"][rows], states["age"][rows, None, None] == 0
        changes = patches - looks
        steps = _HOLD.LOOK_RATE * changes / (1 + (changes / _HOLD.SUDDEN_CHANGE) ** 2)
        states["look"][rows] = np.rint(np.where(new, patches, looks + steps))


def _expectation(
    states: States, guesses: Floats, motion: GlobalMotion, rules: Rules, scale: int
) -> Expectation:
    """A point may keep its step against the scene, or in the frame, as when a camera follows it."""
    given, new = ~np.isnan(guesses[:, 0]), states["age"] == 0
    first = expected(states, motion, rules)
    second = states["point"] + np.where(new[:, None], 0, states["step"])
    first[given] = second[given] = guesses[given]
    tolerances = np.where(new & ~given, _HOLD.FIRST_STEP_TOLERANCE, _HOLD.STEP_TOLERANCE)
    return Expectation(first, second, scale * tolerances + states["drift_bound"])


def _matchers(states: States, levels: list[Level]) -> list[LookMatcher]:
    return [LookMatcher(states["look"][:, i], level) for i, level in enumerate(levels)]


def _refutes(states: States, levels: list[Level], expectation: Expectation) -> Flags:
    """Whether the wider surroundings of each template's match show that it is by chance."""
    correlations = [each.correlations(states["found"]) for each in _matchers(states, levels)]
    doubts = (1 - np.mean(correlations, axis=0)) * expectation.surprise(states["found"])
    return np.asarray(doubts > _HOLD.MAX_DOUBT)


def _locate(matchers: list[LookMatcher], expectation: Expectation, coarse_scale: int) -> Pose:
    fine, middle, coarse = matchers
    # Midway between the two places, but so that the first is well within reach.
    half = (expectation.second - expectation.first) / 2
    shares = np.fmin(_HOLD.LOOK_RADIUS * coarse_scale / np.hypot(*half.T), 1)
    points = expectation.first + shares[:, None] * half
    points = coarse.search(points, _HOLD.WIDE_REACH, expectation)
    return fine.fit(middle.search(points, _HOLD.NEAR_REACH, expectation))


def _judge(
    matchers: list[LookMatcher],
    pose: Pose,
    states: States,
    expectation: Expectation,
    rules: Rules,
    scale: int,
) -> Floats:
    """The score of each look's match, or -1 if it is not to be believed."""
    fine, middle, _ = matchers
    near, periods = fine.compare(pose), states["period"]
    shows = fine.centre_differences(pose) < _HOLD.MAX_CENTRE_DIFFERENCE
    mismatches = (near.mismatch() + middle.compare(pose).mismatch()) / 2
    misses = np.hypot(*(pose.points - expectation.first).T)
    goes_on = near.look_variance() > _HOLD.MIN_VARIANCE
    goes_on &= (states["still"] < _HOLD.SETTLED_FRAMES) | (misses < rules.max_slip * scale)
    returns = near.look_variance() > _HOLD.MIN_RETURN_VARIANCE
    returns &= mismatches * expectation.surprise(pose.points) < _HOLD.MAX_RETURN_MISMATCH
    on_copy = (periods == 0) | (misses < rules.copy_share * periods)
    credible = shows & on_copy & np.where(states["missing"] > 0, returns, goes_on)
    return np.where(credible, 1 - mismatches, -1)
