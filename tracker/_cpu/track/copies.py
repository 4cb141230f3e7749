"""Which copy of a repeated pattern a live track is on, as in kernels/track/copies.cuh."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from tracker._contract.robust import Rules
from tracker._cpu.constants import Constants
from tracker._cpu.flow.lucas_kanade import Flags, Floats, inside
from tracker._cpu.track.blocks import Guides
from tracker._cpu.track.global_motion import (
    AMBIGUOUS,
    DISTINCT,
    SMALL_STEP,
    UNMATCHED,
    GlobalMotion,
)
from tracker._cpu.track.track_state import States, expected, is_ambiguous, is_found

_COPIES = Constants("track/copies.cuh")


def ambiguities_of(states: States, predicted: Floats, given: Flags, rules: Rules) -> NDArray[Any]:
    """`given` says which predictions are the caller's."""
    steps = _distances(states["found"], states["point"])
    small = given | (steps < rules.max_unproven_step * states["period"])
    small &= _is_on_copy(states, predicted, rules)
    cases = [~is_ambiguous(states, rules), ~is_found(states), small]
    return np.select(cases, [DISTINCT, UNMATCHED, SMALL_STEP], AMBIGUOUS)


class CopyChoice:
    """Every array has a row for each of `states`, which it edits."""

    def __init__(
        self,
        states: States,
        ambiguities: NDArray[Any],
        guides: Guides,
        motion: GlobalMotion,
        rules: Rules,
    ) -> None:
        self._states, self._ambiguities, self._guides = states, ambiguities, guides
        self._motion, self._rules = motion, rules
        self.guided = ~np.isnan(guides.points[:, 0])
        self._carried = motion.warp(states["point"])
        self._applies = motion.proven & ~guides.mixed
        self._outranked = np.zeros(len(states), bool)  # out of sight, or another copy is there
        # Where the evidence puts each track, or NaN.
        self.targets = np.where(
            (self._applies & ~self.guided)[:, None], self._carried, guides.points
        )

    def disputed(self) -> Flags:
        """The tracks that were found, but should be looked for at their targets too."""
        states, rules, guides = self._states, self._rules, self._guides.points
        contradicted = _distances(states["found"], guides) > _COPIES.AGREEMENT
        strayed = self._applies & ~self._follows()
        strayed = np.where(self.guided, contradicted | ~_is_on_copy(states, guides, rules), strayed)
        return is_found(states) & np.where(self._ambiguities == DISTINCT, contradicted, strayed)

    def keep_better(self, rows: NDArray[np.intp], before: States, size: tuple[int, int]) -> None:
        """Of these tracks' matches at their targets, and those that they had before."""
        others, targets, rules = self._states[rows], self.targets[rows], self._rules
        misses = _distances(others["found"], targets)
        slacks = np.minimum(self._guides.slacks[rows], rules.copy_share * before["period"])
        closer = (misses < rules.reach) & (others["score"] > before["score"])
        worse = ~np.where(self._ambiguities[rows] == DISTINCT, closer, misses < slacks)
        poorer = (
            1 - others["score"]
            > _COPIES.POORER_FACTOR * (1 - before["score"]) + _COPIES.POORER_MARGIN
        )
        poorer &= is_found(others)
        worse |= poorer
        same = _distances(others["found"], before["found"]) < 1
        lookalike = (others["score"] >= _COPIES.LOOKALIKE_SCORE) & ~same & ~poorer
        self._outranked[rows] = worse & (lookalike | ~inside(targets, size))
        self._states[rows[worse]] = before[worse]

    def settle(self, live: Flags) -> None:
        """End the ambiguous matches that nothing speaks for."""
        states, guides, motion, rules = self._states, self._guides, self._motion, self._rules
        ambiguous = live & is_found(states) & is_ambiguous(states, rules)
        guided = _is_on_copy(states, guides.points, rules)
        refuted = _is_on_copy(states, states["point"] + guides.refuted, rules)
        carried = self._applies & self._follows()
        small = (self._ambiguities == SMALL_STEP) & motion.known & (motion.proven | ~guides.changed)
        apart = motion.proven & guides.mixed & ~self.guided & (self._ambiguities != UNMATCHED)
        kept = guided | (~refuted & ~self._outranked & (small | carried | apart))
        states["doubtful"] |= ambiguous & ~(guided & guides.certain)
        ended = ambiguous & (~kept | states["doubtful"] & (rules.doubtful_score < rules.min_score))
        states["found"][ended], states["score"][ended] = np.nan, 0  # which blocks no refill

    def _follows(self) -> Flags:
        states, rules = self._states, self._rules
        own = expected(states, self._motion, rules)
        return _is_on_copy(states, self._carried, rules) | _is_on_copy(states, own, rules)


def _is_on_copy(states: States, places: Floats, rules: Rules) -> Flags:
    """Whether each was found on the copy that is at a place."""
    return np.asarray(_distances(states["found"], places) < rules.copy_share * states["period"])


def _distances(first: Floats, second: Floats) -> Floats:
    return np.asarray(np.hypot(*(first - second).T))
