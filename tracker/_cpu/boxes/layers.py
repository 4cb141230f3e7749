"""Which of two motions in a box is its object's, as in kernels/boxes/layers.cuh.

Moves are complex numbers, in pixels of the box's level, and NaN for corners that were not found.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tracker._cpu.boxes.ring import Surroundings
from tracker._cpu.constants import Constants

_K = Constants("boxes/layers.cuh")
_ROWS, _COLUMNS = np.divmod(np.arange(_K.CELLS), _K.SIDE)
_RIMS = np.array([_COLUMNS, _COLUMNS[::-1], _ROWS, _ROWS[::-1]]) < _K.RIM_DEPTH  # by side
WHOLE = -1.0  # in place of how far a box has parted from one of its rims


class Layers(NamedTuple):
    """The rows of the cells whose shifts they are."""

    object: int
    other: int


class Split(NamedTuple):
    """How a box moves against a rim that it has left to another motion, in sides of the box."""

    parted: float = 0.0  # since the detection, or WHOLE
    parting: float = 0.0  # a frame


def choose_layer(
    moves: NDArray[Any],
    nearness: NDArray[Any],
    weights: NDArray[Any],
    best_votes: float,
    texture: float,
    around: Surroundings,
) -> Layers | None:
    """None unless the box holds two layers. `nearness` is between each two of the cells found."""
    found = np.isfinite(moves)
    votes = nearness @ weights[found]
    first = int(votes.argmax())
    left_over = nearness @ (weights[found] * (1 - nearness[first]))
    second = int(left_over.argmax())
    shifts, rival = moves[found][[first, second]], left_over[second]
    if abs(shifts[0] - shifts[1]) <= _K.LAYERS_APART or rival < max(
        _K.MIN_LAYER * texture, best_votes - votes[first]
    ):
        return None
    outside = _members(around.ring, shifts).sum(axis=1)
    if outside.max() < _K.OUTSIDE_CORNERS:
        return None

    members, inner = _members(moves, shifts), int(outside[1] < outside[0])
    cells = members.sum(axis=1)
    if outside[inner] >= _K.STICKS_OUT and (
        cells[inner] < cells[1 - inner] or _K.STRAY_PART * outside[inner] > outside[1 - inner]
    ):
        swaps = _scene_lead(around, shifts) < 0
    else:
        room = cells[0] <= _K.MAX_FIRST_CELLS or _are_left(*_rim_counts(members)).any()
        swaps = bool(inner == 1 and cells[1] >= _K.MIN_SECOND_CELLS and room)
    if swaps and rival > _K.MIN_RIVALRY * votes[first]:
        return Layers(second, first)
    return Layers(first, second) if outside[1] >= _K.OUTSIDE_CORNERS else None


def check_split(
    split: Split,
    slips: NDArray[Any],
    agreeing: NDArray[np.bool_],
    shift: complex,
    around: Surroundings,
    reach: NDArray[Any],
) -> tuple[Split, bool]:
    """Also return whether the rim's motion goes on outside. `slips` are the cells' residuals."""
    strays = np.isfinite(slips) & ~agreeing
    own, other = _rim_counts(np.array([agreeing, strays]))
    if split.parted == WHOLE:
        return split, False
    left = _are_left(own, other) & (own >= np.maximum(other, _K.MIN_RIM))[[1, 0, 3, 2]]
    if not left.any():
        if not split.parted and other.max() >= _K.MIN_RIM:
            return Split(WHOLE), False
        unheld = own.min() < _K.MIN_RIM
        return split._replace(parted=split.parted + unheld * split.parting), False
    slip = slips[strays & _RIMS[(left * other).argmax()]].mean()
    shifts = np.array([shift, shift + slip])
    with_box, with_rim = _members(around.ring, shifts)
    hidden = with_rim.sum() >= _K.OUTSIDE_CORNERS
    sides = (with_box.reshape(4, -1).sum(axis=1) >= _K.STICKS_OUT).sum()
    if sides < _K.OUTSIDE_SIDES or with_box.sum() < _K.OUTSIDE_CORNERS:
        return split, hidden
    if not split.parted and with_rim.sum() >= _K.STICKS_OUT and _scene_lead(around, shifts) > 0:
        return Split(WHOLE), hidden
    parting = np.hypot(slip.real / reach[0], slip.imag / reach[1]) / 2
    return Split(split.parted + parting, parting), hidden


def _members(moves: NDArray[Any], shifts: NDArray[Any]) -> NDArray[np.bool_]:
    """Return a row for each of two layers."""
    return np.asarray(np.abs(moves - shifts[:, None]) < _K.LAYER_WIDTH * abs(shifts[0] - shifts[1]))


def _scene_lead(around: Surroundings, shifts: NDArray[Any]) -> int:
    return int(np.subtract(*_members(around.scene_moves(), shifts).sum(axis=1)))


def _rim_counts(members: NDArray[np.bool_]) -> NDArray[Any]:
    return np.asarray((members[:, None] & _RIMS).sum(axis=2))


def _are_left(own: NDArray[Any], other: NDArray[Any]) -> NDArray[np.bool_]:
    return np.asarray(other >= np.maximum(_K.RIM_ODDS * own, _K.MIN_RIM))
