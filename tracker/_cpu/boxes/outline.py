"""Where an object's mask ends toward each side of its box, as in kernels/boxes/outline.cuh."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from tracker._cpu.boxes.palette import FULL, IN_BOX, UNSURE
from tracker._cpu.boxes.view import SIDE, View
from tracker._cpu.constants import Constants

_K = Constants("boxes/outline.cuh")
_STEPS = np.arange(2 * _K.SIDE_REACH + 1)
_PLACES = (_STEPS - _K.SIDE_REACH) / (SIDE / 2)
_OUTWARD = 3 * SIDE // 2 - _K.SIDE_REACH + _STEPS[:-1]
_MIDDLE = slice(SIDE // 2, 3 * SIDE // 2)


class Outline:
    """Its sides are the left, right, top and bottom."""

    def __init__(self, view: View, masks: NDArray[Any]) -> None:
        mask, seen = masks[view.kinds], view.kinds >= 0
        inside, outside = mask[seen & IN_BOX], mask[seen & ~IN_BOX]
        self.standing = float(
            (inside.sum() / max(len(inside), 1) - outside.sum() / max(len(outside), 1)) / FULL
        )
        solid = np.maximum(mask - UNSURE, 0)
        profiles = np.array([solid[_MIDDLE].sum(axis=0), solid[:, _MIDDLE].sum(axis=1)])
        sides = profiles[:, [-1 - _OUTWARD, _OUTWARD]].reshape(4, -1) / (SIDE * (FULL - UNSURE))
        self._within = np.c_[np.zeros(4), sides.cumsum(axis=1)]

    def levels(self) -> NDArray[Any]:
        return np.asarray(self._within[:, -1] / _STEPS[-1])

    def places(self, levels: NDArray[Any]) -> NDArray[Any]:
        """Return them outward from the box's sides, in half sides."""
        scores = self._within - np.outer(levels, _STEPS) - _K.STIFFNESS * _PLACES**2
        weights = np.exp(scores / _K.SIDE_DOUBT)
        return np.asarray(weights @ _PLACES / weights.sum(axis=1))
