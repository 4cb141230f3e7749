"""Holds the caller's points where their templates fail, as in kernels/track/hold.cu."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from tracker._contract.robust import Rules, look_levels
from tracker._cpu.constants import Constants
from tracker._cpu.flow.lucas_kanade import Flags, Floats, inside
from tracker._cpu.image.gaps import Gaps
from tracker._cpu.track.global_motion import GlobalMotion
from tracker._cpu.track.look import Expectation, Level, LookMatcher
from tracker._cpu.track.track_state import StateBuffer, States, expected, is_found

Pyramid = list[NDArray[Any]]

_HOLD = Constants("track/hold.cu")
_CHUNK = 128  # points at a time, which bounds the memory of a search


def hold_points(
    buffer: StateBuffer,
    previous: Pyramid,
    current: Pyramid,
    guesses: Floats | None,
    gaps: Gaps,
    rules: Rules,
) -> None:
    """Bring the looks up to date, and fill in `found` for the points that they find."""
    states, motion, size = buffer.states, buffer.motion, buffer.pixels.shape[::-1]
    live = states["missing"] == 0
    mine = states["added"] & ((states["age"] > 0) | inside(states["point"], size))
    _refresh(states, mine & live, _levels(previous))

    levels, given = _levels(current), np.full((len(states), 2), np.nan, np.float32)
    if guesses is not None:
        given[live] = guesses
    everyone = _expectation(states, given, motion, rules, levels[0].scale)
    sure = is_found(states) & ((states["score"] >= _HOLD.SURE_SCORE) | (states["period"] > 0))
    for rows in _chunks(mine & ~sure & inside(everyone.first, size)):
        expectation = Expectation(*(column[rows] for column in everyone))
        points, mismatches, shows = _seek(states["look"][rows], levels, expectation)
        # The further a lost point is from where it was expected, the better it has to match.
        returns = mismatches * expectation.surprise(points) < _HOLD.MAX_RETURN_MISMATCH
        periods = states["period"][rows]
        on_copy = np.hypot(*(points - expectation.first).T) < rules.copy_share * periods
        good = shows & (1 - mismatches >= rules.min_score) & (live[rows] | returns)
        good &= ((periods == 0) | on_copy) & inside(points, size) & ~gaps.are_near(points)
        good &= ~(np.hypot(*(points - states["found"][rows]).T) < _HOLD.SAME_PLACE)

        rows = rows[good]
        bare = rows[~is_found(states)[rows]]
        states["shape"][bare] = motion.jacobian(states["point"][bare]) @ states["shape"][bare]
        states["found"][rows] = points[good]
        states["score"][rows] = np.minimum(1 - mismatches[good], rules.doubtful_score)
        states["doubtful"][rows] |= periods[good] > 0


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
        rates = np.where(states["age"][rows, None, None] == 0, 1, np.float32(_HOLD.LOOK_RATE))
        looks = states["look"][rows]
        states["look"][rows] = np.rint(looks + rates * (patches - looks))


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


def _seek(
    looks: NDArray[Any], levels: list[Level], expectation: Expectation
) -> tuple[Floats, Floats, Flags]:
    """Return points, mismatches, and which have something to follow and show at the centre."""
    fine, middle, coarse = (LookMatcher(looks[:, i], level) for i, level in enumerate(levels))
    # Midway between the two places, but so that the first is well within reach.
    half = (expectation.second - expectation.first) / 2
    shares = np.fmin(_HOLD.LOOK_RADIUS * levels[2].scale / np.hypot(*half.T), 1)
    points = coarse.search(
        expectation.first + shares[:, None] * half, _HOLD.WIDE_REACH, expectation
    )
    pose = fine.fit(middle.search(points, _HOLD.NEAR_REACH, expectation))
    around = middle.compare(pose)
    shows = fine.centre_differences(pose) < _HOLD.MAX_CENTRE_DIFFERENCE
    shows &= around.look_variance() > _HOLD.MIN_VARIANCE
    return pose.points, (fine.compare(pose).mismatch() + around.mismatch()) / 2, shows
