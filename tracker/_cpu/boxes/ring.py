"""Whether the ring of corners around a box shows that it has slid, as in kernels/boxes/ring.cuh.

Moves are complex numbers, in pixels of the box's level, and NaN for corners that were not found.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tracker._cpu.boxes.flow import Scene
from tracker._cpu.constants import Constants

_K, _LEAN = Constants("boxes/ring.cuh"), Constants("boxes/lean.cuh")
_GRID = np.arange(_K.CELLS).reshape(_K.SIDE, _K.SIDE)
_OPPOSITE = np.array([_GRID[:, -1], _GRID[:, 0], _GRID[-1], _GRID[0]])[:, 2:-2]  # of each side
_ACROSS = [1, 0, 3, 2]  # sides


class Surroundings(NamedTuple):
    ring: NDArray[Any]  # (RING,) moves: to the left and right, above and below
    scene: Scene
    level: int

    def scene_moves(self) -> NDArray[Any]:
        return np.asarray(self.scene.moves / 2**self.level)


class StepBack(NamedTuple):
    step: NDArray[Any]  # (2,)
    centred: bool  # the object sticks out in both halves of that side


NO_STEP = StepBack(np.zeros(2), False)


def step_back(
    moves: NDArray[Any],
    around: Surroundings,
    shift: complex,
    tolerance: float | None,
    reach: NDArray[Any],
    clear_sides: NDArray[np.bool_],
    leans: NDArray[Any],
) -> tuple[StepBack, NDArray[np.bool_]]:
    """Return the step back onto an object that has turned, and the sides now clear.

    `tolerance` is None for an object that has turned before.
    """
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
    sticks_out = behind >= _K.MIN_BEHIND + behind[_ACROSS]
    leaning = leans > _LEAN.LEANING
    rear = int(drift.real < 0) if abs(drift.real) > abs(drift.imag) else 2 + int(drift.imag < 0)
    sticks_out &= leans[_ACROSS] - leans < _LEAN.BARRED
    shown = (np.abs(ring - background) < (1 - _K.GOES_WITH) * contrast).sum(axis=1)
    blank = ahead[rear ^ 1] == shown[rear] == 0 and shown[rear ^ 1] >= _K.MIN_IN_FRONT
    sticks_out[rear] |= blank or (leaning[rear] and tolerance is None)
    sticks_out &= clear_sides & (ahead <= _K.MAX_AHEAD)
    centred = (sticks_out & outer.reshape(4, 2, -1).any(axis=2).all(axis=1)).any()
    rigid = tolerance is None or tolerance <= max(_K.RIGID_SHARE * contrast, _K.RIGID_TOLERANCE)
    steps = (sticks_out & (rigid | leaning)) * _K.STEP_BACK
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
