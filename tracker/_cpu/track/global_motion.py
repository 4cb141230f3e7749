"""The global motion by MSAC (Torr and Zisserman 2000), as in kernels/track/global_motion.cu."""

from typing import Any, NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray

from tracker._contract.robust import Rules, coarse_shift_reach
from tracker._cpu.constants import Constants
from tracker._cpu.flow.lucas_kanade import Flags, Floats
from tracker._cpu.motion.models import MODELS
from tracker._cpu.motion.ransac import refit

_FIT = Constants("track/global_motion.cu")
_HYPOTHESES = _FIT.THREADS
_TOLERANCE, _WIDENING = _FIT.TOLERANCE, _FIT.WIDENING


class GlobalMotion(NamedTuple):
    homography: Floats = np.eye(3)
    median_uncertainty: float = 0
    known: bool = False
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
    starts: Floats,
    ends: Floats,
    uncertainties: Floats,
    size: tuple[int, int],
    before: GlobalMotion,
    probes: Floats,
) -> GlobalMotion:
    """Each cell of a grid votes through its oldest track that was found, or else through its probe.

    `probes` is (2, N, 2): where each began, and where it went or NaN.
    """
    found = np.flatnonzero(~np.isnan(ends[:, 0]))
    known = len(found) > 0 and _FIT.KNOWN_RATIO * len(found) >= len(starts)
    probed = probes[:, ~np.isnan(probes[1, :, 0])]
    known |= _FIT.KNOWN_RATIO * probed.shape[1] >= _FIT.CELLS**2
    motion, agreed = GlobalMotion(known=known), False
    bins = np.sort(uncertainties[uncertainties < 1] * _FIT.BINS_PER_PIXEL) // 1
    if len(bins) and _FIT.MEDIAN_RATIO * len(bins) >= len(starts):
        median = float(bins[(len(bins) - 1) // 2] + 1) / _FIT.BINS_PER_PIXEL
        motion = motion._replace(median_uncertainty=median)
    if known:
        votes = np.concatenate([[starts[found], ends[found]], probed], axis=1)
        cells = votes[0].astype(int) * _FIT.CELLS // size @ (1, _FIT.CELLS)
        voters = np.unique(cells, return_index=True)[1]
        homography, agreed = _fit_votes(votes[0, voters], votes[1, voters], size)
        motion = motion._replace(homography=homography)
    middle = np.array([size]) // 2
    steady = is_steady(motion.warp(middle) - middle, before.warp(middle) - middle)
    needs_shift = 2 * (len(found) + probed.shape[1]) < len(starts) + probes.shape[1] and not agreed
    return motion._replace(steady=not before.known or bool(steady[0]), needs_shift=needs_shift)


def _fit_votes(starts: Floats, ends: Floats, size: tuple[int, int]) -> tuple[Floats, bool]:
    """The best of many two-point similarities, refitted; and whether enough votes agree."""
    count, turns = len(starts), np.arange(_HYPOTHESES)
    source, target = (np.asarray(side @ (1, 1j), np.complex64) for side in (starts, ends))
    one = turns % count
    other = (one + 1 + turns * _FIT.PAIR_STRIDE % max(count - 1, 1)) % count
    spans = source[other] - source[one]
    gains = np.where(spans != 0, (target[other] - target[one]) / spans, 1)
    shifts = target[one] - gains * source[one]
    misses = np.abs(gains[:, None] * source + shifts[:, None] - target) / (_TOLERANCE * _WIDENING)
    scores = np.maximum(1 - misses**2, 0).sum(axis=1)
    gain, shift = gains[scores.argmax()], shifts[scores.argmax()]
    best = np.array(
        [[gain.real, -gain.imag, shift.real], [gain.imag, gain.real, shift.imag], [0, 0, 1]]
    )
    if scores.max() < _FIT.MIN_REFITTED:
        return best, bool(scores.max() >= max(_FIT.CONSENSUS_SHARE * count, _FIT.MIN_CONSENSUS))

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
    )
    return np.linalg.inv(local) @ (best / best[2, 2]) @ local, True


def find_coarse_shift(previous: NDArray[Any], current: NDArray[Any]) -> Floats:
    """The shift at which two normalised images correlate best."""
    height, width = previous.shape
    reach_x, reach_y = coarse_shift_reach((width, height))
    middle = previous[reach_y : height - reach_y, reach_x : width - reach_x] - np.float32(128)
    rows, columns = (np.arange(_FIT.LATTICE) * side // _FIT.LATTICE for side in middle.shape)
    uses = np.zeros_like(middle)
    np.add.at(uses, np.ix_(rows, columns), 1)
    scores = cv2.matchTemplate(current - np.float32(128), middle * uses, cv2.TM_CCORR)
    y, x = np.unravel_index(scores.argmax(), scores.shape)
    return np.array([x - reach_x, y - reach_y], np.float32)
