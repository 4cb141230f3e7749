"""What the ring of corners around a box shows, as in kernels/boxes/ring.cuh.

Moves are complex numbers, in pixels of the box's level, and NaN for corners that were not found.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tracker._cpu.boxes.corners import Scene
from tracker._cpu.constants import Constants

_K = Constants("boxes/ring.cuh")
_GRID = np.arange(_K.CELLS).reshape(_K.SIDE, _K.SIDE)
_OPPOSITE = np.array([_GRID[:, -1], _GRID[:, 0], _GRID[-1], _GRID[0]])[:, 2:-2]  # of each side


class Surroundings(NamedTuple):
    ring: NDArray[Any]  # (RING,) moves: to the left and right, above and below
    scene: Scene
    level: int

    def scene_moves(self) -> NDArray[Any]:
        return np.asarray(self.scene.moves / 2**self.level)


class Layers(NamedTuple):
    """The rows of the cells whose shifts they are."""

    object: int
    other: int


class StepBack(NamedTuple):
    step: NDArray[Any]  # (2,)
    centred: bool  # the object sticks out in both halves of that side


NO_STEP = StepBack(np.zeros(2), False)


def choose_layer(
    moves: NDArray[Any],
    nearness: NDArray[Any],
    weights: NDArray[Any],
    best_votes: float,
    texture: float,
    around: Surroundings,
) -> Layers | None:
    """None unless the box holds two layers. `nearness` is between each two of the cells found."""
    votes = nearness @ weights
    first = int(votes.argmax())
    left_over = nearness @ (weights * (1 - nearness[first]))
    second = int(left_over.argmax())
    apart, rival = abs(moves[first] - moves[second]), left_over[second]
    if apart <= _K.LAYERS_APART or rival < max(_K.MIN_LAYER * texture, best_votes - votes[first]):
        return None

    def counts(others: NDArray[Any]) -> NDArray[Any]:
        near = np.abs(others - moves[[first, second], None]) < _K.LAYER_WIDTH * apart
        return np.asarray(near.sum(axis=1))

    outside = counts(around.ring)
    if outside.max() < _K.OUTSIDE_CORNERS:
        return None
    swaps = outside[1] < outside[0]
    if outside.min() > max(_K.STRAYS, outside.max() / _K.STRAY_PART):
        swaps = counts(around.scene_moves()).argmax() == 1
    if swaps and rival > _K.MIN_RIVALRY * votes[first]:
        return Layers(second, first)
    return Layers(first, second) if outside[1] >= _K.OUTSIDE_CORNERS else None


def side_by_side(votes: NDArray[Any], offsets: NDArray[Any], reach: NDArray[Any]) -> bool:
    """Whether two layers lie apart, from each one's row of votes."""
    gap = np.subtract(*(votes @ offsets / votes.sum(axis=1)))
    return bool(np.hypot(gap.real / reach[0], gap.imag / reach[1]) > _K.SIDE_BY_SIDE)


def step_back(
    moves: NDArray[Any],
    around: Surroundings,
    shift: complex,
    tolerance: float,
    reach: NDArray[Any],
    clear_sides: NDArray[np.bool_],
) -> tuple[StepBack, NDArray[np.bool_]]:
    """Return the step back onto an object that has turned, and the sides now clear."""
    background, ring = _background_motion(around), around.ring.reshape(4, -1)[:, 1:-1]
    drift = shift - background
    contrast = abs(drift)
    if contrast < _K.MIN_CONTRAST:
        return NO_STEP, np.zeros(4, bool)
    outer, inner = (
        np.abs(side - shift) < _K.GOES_WITH * contrast for side in (ring, moves[_OPPOSITE])
    )
    behind, ahead = outer.sum(axis=1), inner.sum(axis=1)
    clear_sides = clear_sides | (behind < _K.MIN_BEHIND)
    sticks_out = behind >= _K.MIN_BEHIND + behind[[1, 0, 3, 2]]
    shown = (np.abs(ring - background) < _K.LAYER_WIDTH * contrast).sum(axis=1)
    rear = int(drift.real < 0) if abs(drift.real) > abs(drift.imag) else 2 + int(drift.imag < 0)
    sticks_out[rear] |= shown[rear] == 0 and shown[rear ^ 1] >= _K.MIN_IN_FRONT
    sticks_out &= clear_sides & (ahead <= _K.MAX_AHEAD)
    centred = (sticks_out & outer.reshape(4, 2, -1).any(axis=2).all(axis=1)).any()
    rigid = tolerance <= max(_K.RIGID_SHARE * contrast, _K.RIGID_TOLERANCE)
    steps = (sticks_out & rigid) * _K.STEP_BACK
    step = (steps[1::2] - steps[::2]) * (2 * reach >= _K.MIN_TURNING_SIDE)
    return StepBack(step, bool(centred)), clear_sides


def _background_motion(around: Surroundings) -> complex:
    moves, by_side = around.ring, np.isfinite(around.ring).reshape(4, -1).sum(axis=1)
    if by_side.sum() - by_side.max() < _K.MIN_BACKGROUND:
        moves = around.scene_moves()[::2]
    moves = moves[np.isfinite(moves)]
    if len(moves) < _K.MIN_BACKGROUND:
        return 0
    return complex(np.sort(moves.real)[len(moves) // 2], np.sort(moves.imag)[len(moves) // 2])
