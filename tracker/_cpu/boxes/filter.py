"""A correlation filter on a view's mask and grey levels, as in kernels/boxes/filter.cuh."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from tracker._cpu.boxes.view import DOTS, SIDE, View, sum_of_fours
from tracker._cpu.constants import Constants

_K = Constants("boxes/filter.cuh")
_STEPS = np.arange(SIDE)
_WINDOW = np.outer(*[np.sin(np.pi * (_STEPS + 0.5) / SIDE) ** 3] * 2)
_SPREADS = np.pi * _K.PEAK_WIDTH * np.minimum(_STEPS, SIDE - _STEPS) / SIDE
_PEAK = 2 * np.pi * _K.PEAK_WIDTH**2 * np.outer(*[np.exp(-2 * _SPREADS**2)] * 2)
_FOURIER = np.exp(-2j * np.pi * np.outer(_STEPS, _STEPS) / SIDE)
_SIGNS = np.outer(*[(-1) ** _STEPS] * 2)
_MIRROR = np.ix_(-_STEPS, -_STEPS)


def spectrum_of(view: View, masks: NDArray[Any]) -> NDArray[Any]:
    tiles = (sum_of_fours(masks[view.kinds]) / _K.FULL + view.greys * (1j / _K.GREY_UNIT)) / DOTS
    return np.asarray(_FOURIER @ (_WINDOW * (tiles - tiles.mean())) @ _FOURIER)


def powers_of(spectrum: NDArray[Any]) -> NDArray[Any]:
    powers = np.abs(spectrum) ** 2
    return np.asarray((powers + powers[_MIRROR]) / 2)


class Filter:
    def __init__(self, spectrum: NDArray[Any], powers: NDArray[Any]) -> None:
        ridge = _K.RIDGE * powers.mean() + _K.RARE
        self._gains = _PEAK / (powers + ridge) / SIDE**2
        self._weights = spectrum * self._gains
        self._own_energy = np.vdot(spectrum, self._weights).real

    def ceiling(self, spectrum: NDArray[Any]) -> float:
        """The response of a view with this contrast that is just like the object."""
        energy = np.vdot(spectrum, self._gains * spectrum).real
        return float(max(np.sqrt(self._own_energy * energy), _K.RARE))

    def likeness_at_rest(self, spectrum: NDArray[Any]) -> float:
        return float(np.vdot(spectrum, self._weights).real / self.ceiling(spectrum))

    def responses(self, spectrum: NDArray[Any]) -> NDArray[Any]:
        """Return (SIDE, SIDE), with that for no shift at SIDE / 2."""
        return np.asarray((_FOURIER @ (_SIGNS * self._weights * spectrum.conj()) @ _FOURIER).real)
