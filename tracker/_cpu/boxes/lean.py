"""Whether a box's object has moved toward one of its sides, as in kernels/boxes/lean.cuh."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tracker._cpu.boxes.edges import Edges
from tracker._cpu.boxes.picture import KINDS, LATTICE, Spots
from tracker._cpu.constants import Constants

_K = Constants("boxes/lean.cuh")
_PLACES = LATTICE * np.float32(_K.LEAN_REACH)
_INSIDE = np.abs(_PLACES).max(axis=1) < 1
_ARCH = _INSIDE * (1 + ((1 - _PLACES**2).prod(axis=1) * _K.CENTRE_WEIGHT).astype(int))
_OUTWARD = np.repeat(_PLACES.T, 2, axis=0) * [[-1], [1], [-1], [1]]  # by side
_STRIPS = np.array([_OUTWARD > 1, _INSIDE & (_OUTWARD < -_K.STRIP_START)], np.float32)
_STRIPS *= np.abs(_OUTWARD[::-1]) < _K.STRIP_LENGTH


class Leans(NamedTuple):
    upright: NDArray[np.float32]  # (4,): what they count from
    sides: NDArray[np.float32]  # (4,)
    fallen: bool


def measure_leans(pixels: NDArray[Any], edges: Edges, last: Leans | None) -> Leans:
    beyond, within = _measure_strips(pixels, edges)
    gaps = beyond - within
    upright = last.upright if last else np.nan_to_num(np.maximum(gaps, _K.UPRIGHT_SHARE * gaps))
    sides = np.nan_to_num(gaps - upright)
    return Leans(upright, sides, bool(((sides > _K.FALLEN) & (within < _K.EMPTIED)).any()))


def _measure_strips(pixels: NDArray[Any], edges: Edges) -> NDArray[np.float32]:
    """Return (2, 4): for the strips beyond each side and within its opposite. NaN out of view."""
    spots = Spots(pixels, edges, _PLACES)
    arch, strips = _ARCH[spots.seen], _STRIPS[..., spots.seen]
    inside, outside = (
        np.bincount(spots.kinds, weights, KINDS) / max(weights.sum(), 1) + _K.RARE_KIND
        for weights in (arch, arch == 0)
    )
    shares = np.floor(inside / (inside + outside) * _K.SHARE_STEPS, dtype=np.float32)
    counts = strips.sum(axis=2)
    means = strips @ shares[spots.kinds] / counts.clip(1) / _K.SHARE_STEPS
    return np.where(counts >= _K.MIN_STRIP, means, np.nan).astype(np.float32)
