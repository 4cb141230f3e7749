"""One box's similarity by weighted consensus of its corners, as in kernels/boxes/consensus.cuh.

Points are complex numbers, in pixels of the box's level. A corner at `offset` from the box's centre
moves by ``shift + change * offset``, so `change` holds scale and rotation.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tracker._cpu.boxes.layers import Split, check_split, choose_layer
from tracker._cpu.boxes.ring import Surroundings
from tracker._cpu.constants import Constants

_FIT = Constants("boxes/consensus.cuh")
SIDE, CELLS, MIN_CORNERS = _FIT.SIDE, _FIT.CELLS, _FIT.MIN_CORNERS
_PARTNERS = 0, _FIT.BESIDE, _FIT.DIAGONAL, _FIT.BELOW
_ARCH = 1 - ((np.arange(SIDE) + 0.5) * 2 / SIDE - 1) ** 2
CENTRALITY = np.outer(_ARCH, _ARCH).ravel() ** 2


class BoxModel(NamedTuple):
    """What a box has learnt since its detection."""

    trust: NDArray[Any] = CENTRALITY  # (CELLS,): the weight of each cell's corner
    usual_tolerance: float = 0.0  # zero until it has had one
    texture: float = 0.0  # the peak sum of centrality over cells with corners
    mixed: bool = False  # it was detected with an occluder in it
    split: Split = Split()


class Fit(NamedTuple):
    shift: complex
    scale: float
    confidence: float  # zero if the box is hidden
    model: BoxModel


def fit_box(
    offsets: NDArray[Any],
    moves: NDArray[Any],
    around: Surroundings,
    reach: NDArray[Any],
    model: BoxModel,
) -> Fit:
    """Take (CELLS,) offsets and moves, which are NaN for corners not found, and half the sides."""
    found, (trust, usual, texture, mixed, split) = np.isfinite(moves), model
    failed = Fit(0, 1, 0, model)
    if (count := found.sum()) < MIN_CORNERS:
        return failed
    given = moves
    offsets, moves, weights = np.where(found, offsets, 0), np.where(found, moves, 0), trust * found
    shifts, changes = _proposals(offsets, moves, found)
    residuals = np.abs(moves - shifts[:, None] - changes[:, None] * offsets)
    nearness = 1 / (1 + (2 * residuals / max(usual, _FIT.MIN_VOTE_WIDTH)) ** 2)
    occluder_votes = (nearness @ ((CENTRALITY - trust).clip(0) * found)).max()
    occluded = occluder_votes >= _FIT.OCCLUDED_SHARE * texture
    support = nearness @ weights
    best, single = support.argmax(), nearness[:count, found]  # single corners propose first
    layers = None
    if not occluded:
        layers = choose_layer(given, single, weights, support[best], texture, around)
    if layers:
        best, weights = layers.object, weights * np.less(*residuals[list(layers)])

    residuals, typical = residuals[best], _typical(residuals[best], weights)
    tolerance = min(max(_FIT.TOLERANCE_FACTOR * typical, _FIT.MIN_TOLERANCE), _FIT.MAX_TOLERANCE)
    if occluded:
        tolerance = min(tolerance, _FIT.MAX_WIDENING * usual)
    for _ in range(_FIT.REFITS):
        votes = weights * _agreement(residuals, tolerance)
        if not (total := votes.sum()) > 0:
            return failed
        middle, shift = votes @ offsets / total, votes @ moves / total
        arms = offsets - middle
        spread = votes @ np.abs(arms) ** 2 + total * (1 + (typical / _FIT.USUAL_CHANGE) ** 2)
        change = votes @ (arms.conj() * (moves - shift)) / spread
        shift -= change * middle
        residuals = np.abs(moves - shift - change * offsets)

    agreement = found * _agreement(residuals, tolerance)
    central = CENTRALITY @ agreement
    hidden = occluded and central < _FIT.HIDDEN_SHARE * occluder_votes
    if hidden or agreement.sum() < MIN_CORNERS - 0.5:
        return failed
    trusted = min(weights @ agreement, texture)
    confidence = (trusted + min(central, trusted)) / (2 * texture)
    split, goes_on = check_split(
        split, given - shift - change * offsets, agreement >= 0.5, shift, around, reach
    )
    mixed |= bool(goes_on and layers and not usual)
    rate = _FIT.OCCLUDED_RATE if occluded else _FIT.TOLERANCE_RATE
    usual = usual + rate * (tolerance - usual) if usual else tolerance
    model = BoxModel(_next_trust(trust, agreement, found, usual), usual, texture, mixed, split)
    return Fit(shift, abs(1 + change), confidence, model)


def _proposals(
    offsets: NDArray[Any], moves: NDArray[Any], found: NDArray[np.bool_]
) -> tuple[NDArray[Any], NDArray[Any]]:
    """Return the shifts and changes that single corners and pairs of them suggest."""
    first = np.tile(np.arange(CELLS), len(_PARTNERS))
    second = (first + np.repeat(_PARTNERS, CELLS)) % CELLS
    spans = offsets[second] - offsets[first]
    changes = (moves[second] - moves[first]) * spans.conj() / np.maximum(np.abs(spans) ** 2, 1)
    sound = found[first] & found[second] & (np.abs(changes) < _FIT.MAX_CHANGE)
    return (moves[first] - changes * offsets[first])[sound], changes[sound]


def _typical(residuals: NDArray[Any], weights: NDArray[Any]) -> float:
    within = (residuals <= residuals[:, None]) @ weights
    return float(residuals[within >= _FIT.QUANTILE * weights.sum()].min())


def _agreement(residuals: NDArray[Any], tolerance: float) -> NDArray[Any]:
    return np.asarray(1 / (1 + np.square(np.square(residuals / tolerance, dtype=float))))


def _next_trust(
    trust: NDArray[Any], agreement: NDArray[Any], found: NDArray[np.bool_], usual_tolerance: float
) -> NDArray[Any]:
    disagreement = min(2 * (1 - agreement.sum() / found.sum()), 1)
    earned = agreement * (CENTRALITY + disagreement * (1 - CENTRALITY))
    loss = _FIT.RIGID_LOSS + min(usual_tolerance, 1) * (_FIT.NONRIGID_LOSS - _FIT.RIGID_LOSS)
    return np.asarray(trust + np.where(earned > trust, _FIT.TRUST_GAIN, loss) * (earned - trust))
