"""The kinds of dots on a box's object and off it, as in kernels/boxes/palette.cuh."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tracker._cpu.boxes.view import SIDE, View
from tracker._cpu.constants import Constants

_K = Constants("boxes/palette.cuh")
FULL, UNSURE = _K.FULL, _K.UNSURE
_HALF_DOTS = np.abs(2 * np.arange(2 * SIDE) + 1 - 2 * SIDE)  # from the centre
_OUTWARD = np.maximum.outer(_HALF_DOTS, _HALF_DOTS)
IN_BOX = _OUTWARD < SIDE
_ARCH = (np.outer(*[SIDE**2 - _HALF_DOTS**2] * 2) // (SIDE**4 // FULL)).astype(np.float32)


class Palette(NamedTuple):
    """Each kind's share."""

    own: NDArray[np.float32]
    other: NDArray[np.float32]

    def likelihoods(self) -> NDArray[np.float32]:
        return np.asarray((self.own + _K.RARE) / (self.own + self.other + 2 * _K.RARE))

    def masks(self) -> NDArray[Any]:
        """Return each kind's, and last that of a dot outside the frame."""
        return np.append((np.square(self.likelihoods()) * FULL).astype(int), UNSURE)


def measure_palette(view: View, margin: int) -> Palette:
    seen = view.kinds >= 0
    inner, arch = view.kinds[seen & IN_BOX], _ARCH[seen & IN_BOX]
    outer = view.kinds[seen & (SIDE + 2 * margin < _OUTWARD)]
    around = FULL * np.bincount(outer, minlength=_K.PALETTE_KINDS)

    def counted(weights: NDArray[Any]) -> NDArray[Any]:
        return np.bincount(inner, np.floor(weights), _K.PALETTE_KINDS)

    likely = Palette(_shares(counted(arch)), _shares(around)).likelihoods()[inner]
    prior = _K.CENTRE_PRIOR * np.sqrt(arch / FULL)
    share = likely * prior / (likely * prior + (1 - likely) * (1 - prior))
    return Palette(_shares(counted(arch * share)), _shares(around + counted(FULL * (1 - share))))


def _shares(counts: NDArray[Any]) -> NDArray[np.float32]:
    return counts.astype(np.float32) / np.float32(max(counts.sum(), 1))
