"""The global motion by MSAC (Torr and Zisserman 2000), as in kernels/track/global_motion.cu."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tracker._contract.robust import Rules
from tracker._cpu.constants import Constants
from tracker._cpu.flow.lucas_kanade import Flags, Floats
from tracker._cpu.motion.models import MODELS
from tracker._cpu.motion.ransac import refit
from tracker._cpu.track.blocks import Blocks
from tracker._runtime.kernels import enumerators
from tracker._runtime.sizes import ceil_div

_FIT = Constants("track/global_motion.cu")
_HYPOTHESES = _FIT.THREADS
_TOLERANCE, _WIDENING = _FIT.TOLERANCE, _FIT.WIDENING
# Of a track's match. One that is ambiguous may still be a small step, as predicted.
SMALL_STEP, AMBIGUOUS, UNMATCHED, DISTINCT = enumerators(
    "track/track_state.cuh", "Ambiguity"
).values()


class EarlyResults(NamedTuple):
    """Each live track's result before the last attempt, which starts from the global motion."""

    starts: Floats
    ends: Floats  # NaN if not found
    uncertainties: Floats  # infinite if nothing matched
    ambiguities: NDArray[Any]


class GlobalMotion(NamedTuple):
    homography: Floats = np.eye(3)
    median_uncertainty: float = 0
    known: bool = False
    proven: bool = False  # by votes that are on the right copies of any pattern
    needs_blocks: bool = False  # many votes are ambiguous
    steady: bool = False  # the previous frame's motion predicted it
    needs_shift: bool = False  # most tracks were not found, and the rest agree on no motion

    def max_uncertainty(self, rules: Rules) -> float:
        """On poor footage a new track would be no better, so the limit is relaxed."""
        limit = rules.max_uncertainty
        return min(max(rules.median_factor * self.median_uncertainty, limit), 2 * limit)

    def warp(self, points: Floats) -> Floats:
        """NaN for a point that goes behind the camera."""
        mapped = points @ self.homography[:, :2].T + self.homography[:, 2]
        return np.where(mapped[:, 2:] > 0, mapped[:, :2] / mapped[:, 2:], np.nan).astype(np.float32)

    def jacobian(self, points: Floats) -> Floats:
        """What it does to a small patch at each point: (N, 2, 2)."""
        depths = points @ self.homography[2, :2] + self.homography[2, 2]
        slopes = self.homography[:2, :2] - self.warp(points)[..., None] * self.homography[2, :2]
        return np.asarray(slopes / depths[:, None, None], np.float32)


def is_steady(steps: Floats, before: Floats) -> Flags:
    """Whether each step was nearer to the one before than to standing still."""
    return np.asarray(np.hypot(*(steps - before).T) < _FIT.STEADY_RATIO * np.hypot(*steps.T))


def fit_global_motion(
    early: EarlyResults,
    size: tuple[int, int],
    before: GlobalMotion,
    probes: Floats,
    again: tuple[GlobalMotion, Blocks] | None = None,
) -> GlobalMotion:
    """Each cell of a grid votes through its oldest distinct track, or else as the blocks say.

    Failing that it votes through its probe. `probes` is (2, N, 2): where each began, and where it
    went or NaN. `again` has the first fit, which needed a coarse shift or the blocks.
    """
    (starts, ends, uncertainties, ambiguities), (first, blocks) = early, again or (None, None)
    is_found, is_distinct = ~np.isnan(ends[:, 0]), ambiguities == DISTINCT
    found = int(is_found.sum())
    rows = np.concatenate([np.flatnonzero(is_distinct & is_found), np.flatnonzero(~is_distinct)])
    rows = rows[np.unique(_cells(starts[rows], size), return_index=True)[1]]
    ambiguous = ~is_distinct[rows]
    patterned = _FIT.PATTERN_RATIO * ambiguous.sum() > len(rows)
    matches, targets = ends[rows], ends[rows]
    targets[ambiguous] = blocks.guide(starts[rows], matches).points[ambiguous] if blocks else np.nan
    evidence = ~np.isnan(targets[:, 0])
    proven, tentative = evidence.sum() >= _FIT.MIN_PROVEN, patterned and not blocks
    if first and not first.needs_shift:  # that fit stands, if its votes were on the right copies
        misses = np.hypot(*(matches - targets)[ambiguous].T)
        astray, confirmed = (misses > _TOLERANCE).sum(), (misses <= _TOLERANCE).sum()
        if proven and first.known and _FIT.CONFIRMED_RATIO * astray < confirmed:
            return first._replace(proven=True)
    unproven = ~evidence & (not blocks or (ambiguities[rows] == SMALL_STEP) & ~proven)
    targets[unproven] = matches[unproven]
    votes = np.concatenate([[starts[rows], targets], probes], axis=1)
    votes = votes[:, ~np.isnan(votes[1, :, 0])]

    known = votes.shape[1] > 0 and found > 0 and _FIT.KNOWN_RATIO * found >= len(starts)
    if patterned and again and not proven:
        settled = (is_found & (is_distinct | (ambiguities == SMALL_STEP))).sum()
        known &= bool(settled >= _FIT.SETTLED_SHARE * found)
    probed = int((~np.isnan(probes[1, :, 0])).sum())
    known |= _FIT.KNOWN_RATIO * probed >= _FIT.CELLS**2
    motion, agreed = GlobalMotion(known=known, needs_blocks=bool(tentative)), False
    bins = np.sort(uncertainties[uncertainties < 1] * _FIT.BINS_PER_PIXEL) // 1
    if len(bins) and _FIT.MEDIAN_RATIO * len(bins) >= len(starts):
        median = float(bins[(len(bins) - 1) // 2] + 1) / _FIT.BINS_PER_PIXEL
        motion = motion._replace(median_uncertainty=median)
    if known:
        cells, voters = np.unique(_cells(votes[0], size), return_index=True)
        areas = _areas(cells, _cells(starts[is_found], size))
        homography, agreed = _fit_votes(votes[0, voters], votes[1, voters], areas, size)
        motion = motion._replace(
            homography=homography, proven=bool(proven and agreed and not tentative)
        )
    middle = np.array([size]) // 2
    steady = is_steady(motion.warp(middle) - middle, before.warp(middle) - middle)
    needs_shift = 2 * (found + probed) < len(starts) + probes.shape[1] and not agreed
    return motion._replace(steady=not before.known or bool(steady[0]), needs_shift=needs_shift)


def _cells(points: Floats, size: tuple[int, int]) -> NDArray[np.intp]:
    return np.asarray(points.astype(int) * _FIT.CELLS // size @ (1, _FIT.CELLS))


def _areas(voting: NDArray[np.intp], of_tracks: NDArray[np.intp]) -> Floats:
    """The tracks around a cell share one vote. Each voting cell's part, over the mean."""
    counts, places = np.zeros((_FIT.CELLS, _FIT.CELLS)), np.arange(_FIT.CELLS)
    counts.flat[voting] = np.bincount(of_tracks, minlength=counts.size)[voting].clip(1)
    near = np.abs(places - places[:, None]) <= _FIT.NEIGHBOUR_CELLS
    areas = counts.flat[voting] / (near @ counts @ near).flat[voting]
    return np.asarray(areas / areas.mean())


def _fit_votes(
    starts: Floats, ends: Floats, areas: Floats, size: tuple[int, int]
) -> tuple[Floats, bool]:
    """The best of many two-point similarities, refitted; and whether enough votes agree."""
    count, turns = len(starts), np.arange(_HYPOTHESES)
    source, target = (np.asarray(side @ (1, 1j), np.complex64) for side in (starts, ends))
    one = turns % count
    other = (one + 1 + turns * _FIT.PAIR_STRIDE % max(count - 1, 1)) % count
    spans = source[other] - source[one]
    gains = np.where(spans != 0, (target[other] - target[one]) / spans, 1)
    shifts = target[one] - gains * source[one]
    misses = np.abs(gains[:, None] * source + shifts[:, None] - target) / (_TOLERANCE * _WIDENING)
    near = np.maximum(1 - misses**2, 0)
    ranks = near + _FIT.CLOSE_WEIGHT * np.maximum(1 - (_FIT.NARROWING_RATIO * misses) ** 2, 0)
    stride, warps = ceil_div(count, _FIT.PREVIEW_VOTES), turns[:, None] // _FIT.WARP
    previews = (ranks * (np.arange(count) % stride == warps % stride)) @ areas
    leaders = turns[:: _FIT.WARP] + previews.reshape(-1, _FIT.WARP).argmax(axis=1)
    winner = leaders[(ranks[leaders] @ areas).argmax()]
    agreeing = near[winner] @ areas
    gain, shift = gains[winner], shifts[winner]
    best = np.array(
        [[gain.real, -gain.imag, shift.real], [gain.imag, gain.real, shift.imag], [0, 0, 1]]
    )
    if agreeing < _FIT.MIN_REFITTED:
        return best, bool(agreeing >= max(_FIT.CONSENSUS_SHARE * count, _FIT.MIN_CONSENSUS))

    k = 2 / max(size)
    local = np.array([[k, 0, -k * size[0] / 2], [0, k, -k * size[1] / 2], [0, 0, 1]])
    votes = local @ np.array([[*side.T, np.ones(count)] for side in (starts, ends)])
    best = local @ best @ np.linalg.inv(local)
    best = refit(
        MODELS["homography"],
        best,
        votes,
        k * _TOLERANCE,
        _WIDENING,
        _FIT.REFIT_STEPS,
        _FIT.CONVERGED,
        areas,
    )
    return np.linalg.inv(local) @ (best / best[2, 2]) @ local, True
