"""An object's look, which tells whether it has come back, as in kernels/boxes/look.cuh."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from tracker._cpu.boxes.edges import Edges, centre_of, reach_of
from tracker._cpu.constants import Constants

_K = Constants("boxes/look.cuh")
_SIDE = _K.TILES_ACROSS * _K.TILE_SIDE
_GRID = np.indices((_SIDE, _SIDE), np.float32).transpose(1, 2, 0)  # rows and columns
_SHARES = (_GRID[..., ::-1] + (_GRID * _K.SHEAR % _SIDE + 0.5) / _SIDE) * 2 / _SIDE - 1

Look = NDArray[np.uint8]  # a grid of pixels in the middle of its box


def take_look(pixels: NDArray[Any], edges: Edges) -> Look:
    places = np.floor(centre_of(edges) + _SHARES * (_K.LOOK_SHARE * reach_of(edges)))
    x, y = places.clip(0, np.subtract(pixels.shape[::-1], 1)).astype(int).transpose(2, 0, 1)
    return np.asarray(pixels[y, x])


def look_alike(first: Look, second: Look) -> bool:
    both, tiling = np.array([first, second], int), (_K.TILES_ACROSS, _K.TILE_SIDE) * 2
    spread = np.cov(both.reshape(2, *tiling).mean(axis=(2, 4)).reshape(2, -1), bias=True)
    correlation = spread[0, 1] / np.sqrt(np.prod(spread.diagonal() + _K.FLAT_VARIANCE))
    width = _K.GREYS // _K.GREY_BINS
    greys = width * np.abs(np.subtract(*np.sort(both.reshape(2, -1) // width))).mean()
    if correlation > _K.CLOSE_CORRELATION:
        return bool(greys < _K.RELIT_GREYS)
    return bool(greys < _K.ALIKE_GREYS + _K.GREYS_PER_CORRELATION * max(correlation, 0))
