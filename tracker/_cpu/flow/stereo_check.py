"""Which stereo matches agree with the rest, as in kernels/flow/stereo_check.cu."""

from typing import NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray

from tracker._cpu.constants import Constants
from tracker._cpu.flow.lucas_kanade import Flags, Floats, Pixels
from tracker._cpu.flow.stereo_copies import APART, find_copies
from tracker._cpu.flow.stereo_rig import Shifts, fit_rig, judge

_CHECK = Constants("flow/stereo_check.cu")
_REACH, _AGREEMENT = _CHECK.REACH, _CHECK.AGREEMENT
_PIECE = 256  # matches at a time, whose tables then stay in the cache


def agreeing(
    left: Pixels, right: Pixels, starts: Floats, ends: Floats, found: Flags, min_correlation: float
) -> Flags:
    """Return a flag for each match that was found. The views have normalised contrast."""
    rows = np.flatnonzero(found)
    run = max(-(-len(found) // _CHECK.VOTES), 1)
    voters = np.unique(rows // run, return_index=True)[1]
    may_be_chance = _CHECK.CHANCE_RATIO * len(rows) < len(found)
    if len(voters) < _CHECK.MIN_VOTES:
        return np.full(len(rows), not may_be_chance)
    matches = Shifts.between(starts[rows], ends[rows], (left.shape[1], left.shape[0]))
    votes = matches.take(voters)
    rigs = []
    for baseline in range(_CHECK.BASELINES):
        rigs.append(fit_rig(matches, votes, baseline))
        if rigs[-1].score > 1 + (1 + _CHECK.TIED_SHARE) * _CHECK.VOTES:  # no other can tie
            break
    least = max(rig.score for rig in rigs) - 1 - _CHECK.TIED_SHARE * len(voters)
    kept, wrong_side = np.zeros((2, len(rows)), bool)
    along = np.zeros((len(rows), 2))
    for rig in rigs:
        if rig.score >= least:
            rest = ~kept
            kept[rest], wrong_side[rest], along[rest] = judge(rig, matches.take(rest))
    anchors = kept[voters]
    chosen = voters[anchors]
    copies, correlations = find_copies(left, right, matches.take(chosen), along[chosen])
    anchors[anchors] = ~copies.any(axis=1) & (
        correlations > _CHECK.COPY_CORRELATION + _CHECK.COPY_MARGIN
    )
    on_line = np.flatnonzero(kept)
    for first in range(0, len(on_line), _PIECE):
        rows = on_line[first : first + _PIECE]
        support = _support(matches.take(rows), along[rows], votes, anchors, max(left.shape))
        if may_be_chance:
            kept[rows] = support.outweighs_chance()
        lone = (support.supporters == 0) | wrong_side[rows]
        rivals = support.would_be_rivals() | lone[:, None]
        doubted = kept[rows] & (rivals & APART).any(axis=1)
        rows, lone, rivals = rows[doubted], lone[doubted], rivals[doubted]
        copies, correlations = find_copies(left, right, matches.take(rows), along[rows])
        is_poor = lone & (correlations < min_correlation)
        kept[rows] = ~(is_poor | (copies & rivals).any(axis=1))
    return np.asarray(kept)


class _Support(NamedTuple):
    """The votes' weights, for each of N matches."""

    by_step: Floats  # (N, steps): of those that agree with each step along its line
    total: Floats
    supporters: NDArray[np.intp]  # how many agree with the match
    anchored: Floats  # of the anchors among those
    anchors: Floats  # of all anchors

    def outweighs_chance(self) -> Flags:
        has_most = 2 * self.by_step[:, _REACH] > self.total
        return np.asarray((self.supporters >= _CHECK.MIN_SUPPORTERS) & has_most)

    def would_be_rivals(self) -> Flags:
        """The steps at which a copy would be a rival."""
        is_adrift = _CHECK.ANCHOR_RATIO * self.anchored <= self.anchors
        is_supported = _CHECK.SUPPORT_RATIO * self.by_step > self.by_step[:, [_REACH]]
        return np.asarray(is_supported | is_adrift[:, None])


def _support(matches: Shifts, along: Floats, votes: Shifts, anchors: Flags, side: int) -> _Support:
    x, y = _differences(votes.starts, matches.starts)
    dx, dy = _differences(votes.shifts, matches.shifts)
    apart = x * x + y * y
    closeness = 1 / (1 + apart / (_CHECK.NEIGHBOURHOOD * side) ** 2)
    weights = np.floor(_CHECK.FULL_WEIGHT * closeness * closeness) * (apart > 0)
    right, down = along.T.astype(np.float32)[:, :, None]
    steps, off_line = np.rint(dx * right + dy * down), np.abs(dx * down - dy * right)
    on_line = (apart > 0) & (np.abs(steps) <= _REACH) & (off_line <= _AGREEMENT)
    width = 2 * _REACH + 1
    bins = steps.astype(np.intp) + (_REACH + width * np.arange(len(along)))[:, None]
    by_step = np.bincount(bins[on_line], weights[on_line], width * len(along)).astype(np.float64)
    box = 2 * _AGREEMENT + 1, 1
    agree = on_line & (np.abs(steps) <= _AGREEMENT)
    return _Support(
        cv2.boxFilter(by_step.reshape(-1, width), -1, box, normalize=False),
        weights.sum(axis=1),
        agree.sum(axis=1),
        (weights * agree) @ anchors,
        weights @ anchors,
    )


def _differences(theirs: Floats, own: Floats) -> Floats:
    """Return (2, own, theirs), for two lists of points."""
    theirs, own = (np.ascontiguousarray(points.T, np.float32) for points in (theirs, own))
    return np.asarray(theirs[:, None] - own[:, :, None])
