"""The epipolar geometry of two unknown views, as in kernels/flow/stereo_rig.cu."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tracker._cpu.constants import Constants
from tracker._cpu.flow.lucas_kanade import Flags, Floats

_RIG = Constants("flow/stereo_rig.cu")
_U, _V = _RIG.U_TERMS, _RIG.V_TERMS
_HALF = 0.5**0.5
# Pixels' axes to each baseline's, or back.
_TURNS = np.array(
    [
        np.eye(2),
        [[0, 1], [1, 0]],
        [[_HALF, _HALF], [_HALF, -_HALF]],
        [[-_HALF, _HALF], [_HALF, _HALF]],
        np.eye(2),
    ]
)


class Shifts(NamedTuple):
    """Matches, as shifts from their tracks."""

    starts: Floats  # (N, 2)
    shifts: Floats  # (N, 2), to the right view
    powers: Floats  # (N, 10), of the midpoint's coordinates

    @classmethod
    def between(cls, starts: Floats, ends: Floats, size: tuple[int, int]) -> "Shifts":
        starts = starts.astype(np.float64)
        x, y = ((starts + ends - size) / max(size)).T
        powers = [x ** (degree - i) * y**i for degree in range(4) for i in range(degree + 1)]
        return cls(starts, ends - starts, np.column_stack(powers))

    def take(self, rows: NDArray[Any]) -> "Shifts":
        return Shifts(*(column[rows] for column in self))


class Rig(NamedTuple):
    """The fit that started from one of the baselines."""

    baseline: int
    coefficients: Floats
    covariance: Floats  # in units of the noise's variance
    score: float
    rectified: bool
    side: int  # if rectified, the sign that nearly every disparity has; or else zero


def epipolar_lines(
    coefficients: Floats, matches: Shifts, baseline: int
) -> tuple[Floats, Floats, Floats]:
    """Return each match's distance from its line, that line's normal, and the gradient."""
    of_a, of_b, of_c = matches.powers, matches.powers[:, : _V - _U], matches.powers[:, :3]
    normals = np.column_stack([of_b @ coefficients[_U:_V], of_c @ coefficients[_V:]])
    scales = 1 / np.sqrt(np.square(normals).sum(axis=1) + 1e-12)
    normals *= scales[:, None]
    shifts = matches.shifts @ _TURNS[baseline]
    distances = of_a @ coefficients[:_U] * scales + (shifts * normals).sum(axis=1)
    feet = shifts - distances[:, None] * normals
    gradients = np.hstack([of_a, feet[:, :1] * of_b, feet[:, 1:] * of_c]) * scales[:, None]
    return distances, normals, gradients


def fit_rig(matches: Shifts, votes: Shifts, baseline: int) -> Rig:
    along, across = (matches.shifts @ _TURNS[baseline]).T
    on_row = along[np.abs(across) <= _RIG.TOLERANCE]
    rising, falling = int((on_row > _RIG.TOLERANCE).sum()), int((on_row < -_RIG.TOLERANCE).sum())
    aligned = baseline <= _RIG.COLUMNS and rising + falling > _RIG.ALIGNED_SHARE * len(along)
    means, weights = _prior(baseline, aligned)
    coefficients, covariance = _descend(votes, baseline, aligned, means, weights)
    distances = epipolar_lines(coefficients, votes, baseline)[0]
    merit = np.maximum(1 - (distances / _RIG.TOLERANCE) ** 2, 0).sum()
    score = float(merit - weights @ (coefficients - means) ** 2) + aligned * _RIG.VOTES
    near_row = int((np.abs(across) <= _RIG.NEAR_ROW).sum())
    rectified = aligned and len(on_row) >= _RIG.RECTIFIED_SHARE * near_row
    most = _RIG.ONE_SIDE_SHARE * len(on_row)
    side = rectified * ((rising > most) - (falling > most))
    return Rig(baseline, coefficients, covariance, score, rectified, side)


def judge(rig: Rig, matches: Shifts) -> tuple[Flags, Flags, Floats]:
    """Return whether each is on its line, whether past infinity, and the line's direction."""
    distances, normals, gradients = epipolar_lines(rig.coefficients, matches, rig.baseline)
    variances = (gradients @ rig.covariance * gradients).sum(axis=1)
    doubt = (_RIG.DEVIATIONS * _RIG.NOISE) ** 2 * variances
    on_line = distances**2 <= _RIG.TOLERANCE**2 + doubt
    along, across = (matches.shifts @ _TURNS[rig.baseline]).T
    is_row = rig.rectified & (np.abs(across - distances) < _RIG.ROW_ERROR)
    on_line[is_row] = np.abs(across[is_row]) <= _RIG.TOLERANCE
    disparities = rig.side * along
    wrong_side = bool(rig.side) & (disparities <= 0)
    on_line &= ~(wrong_side & (disparities > -_RIG.TOLERANCE))
    return on_line, wrong_side, normals[:, ::-1] * (1, -1) @ _TURNS[rig.baseline]


def _descend(
    votes: Shifts, baseline: int, aligned: bool, means: Floats, weights: Floats
) -> tuple[Floats, Floats]:
    """Return the coefficients and their covariance."""
    cutoffs = [np.inf, *[_RIG.CUTOFF] * (_RIG.STEPS - 2), _RIG.TOLERANCE]
    coefficients = means.copy()
    for step, cutoff in enumerate([_RIG.TOLERANCE] * _RIG.STEPS if aligned else cutoffs):
        distances, _, gradients = epipolar_lines(coefficients, votes, baseline)
        weighted = gradients.T / (1 + (distances / cutoff) ** 2) ** 2
        products = weighted @ gradients
        np.fill_diagonal(products, (products.diagonal() + weights) * (1 + _RIG.DAMPING))
        slope = weighted @ distances + weights * (coefficients - means)
        free = slice(_RIG.LINEAR_TERMS if step < _RIG.STIFF_STEPS else None)
        covariance = np.linalg.inv(products[free, free])
        coefficients[free] -= covariance @ slope[free]
    return coefficients, covariance


def _prior(baseline: int, aligned: bool) -> tuple[Floats, Floats]:
    """Return each coefficient's mean and weight."""
    means, deviations = np.zeros(_RIG.TERMS), np.full(_RIG.TERMS, _RIG.SLOPE)
    deviations[:_U] = _RIG.ALIGNED_OFFSET if aligned else _RIG.CANTED_OFFSET
    forward = baseline == _RIG.FORWARD
    means[_V + forward], deviations[_V + forward] = 1, _RIG.HELD_SLOPE
    means[_U + 2] = -forward
    return means, (_RIG.NOISE / deviations) ** 2
