"""Find a Shi-Tomasi corner in each cell and ring cell, as in kernels/boxes/corners.cu."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from tracker import _opencv
from tracker._cpu.constants import Constants

_FIND, _KEEP = Constants("boxes/corners.cu"), Constants("boxes/finish.cu")
SIDE, CELLS = _FIND.SIDE, _FIND.CELLS
_TRIES, _REACH = _FIND.TRIES, _FIND.BLOCK // 2 + 1
CORNERS = CELLS + _FIND.RING
_DITHER = np.outer(np.arange(CORNERS), [_FIND.DITHER_X, _FIND.DITHER_Y]) % CELLS
_DITHER = ((_DITHER + 0.5) / CELLS - 0.5).astype(np.float32)


def level_of(box: NDArray[Any], top_level: int) -> int:
    level, (width, height) = 0, box[2:] - box[:2]
    while level < top_level and width * height > (_FIND.MAX_SIDE << level) ** 2:
        level += 1
    return level


def find_corners(pixels: NDArray[Any], box: NDArray[Any]) -> NDArray[np.float32]:
    """Return (CORNERS, 2): the strongest corner of each cell and of each in the ring, or NaN."""
    inset = np.minimum(np.float32(_FIND.INSET), np.float32(_FIND.MAX_INSET) * (box[2:] - box[:2]))
    shares = (np.arange(SIDE * _TRIES, dtype=np.float32)[:, None] + 0.5) / (SIDE * _TRIES)
    x, y = np.floor(box[:2] + inset + shares * (box[2:] - box[:2] - 2 * inset)).astype(int).T
    out = np.arange(_FIND.RING_DEPTH, dtype=np.float32)[:, None] + _FIND.RING_GAP + 0.5
    (left, top), (right, bottom) = (
        np.floor(side).astype(int).T for side in (box[:2] - out, box[2:] + out)
    )
    # Each cell's positions, in the order in which ties are settled.
    xs, ys = x.reshape(SIDE, 1, _TRIES), y.reshape(SIDE, 1, _TRIES)
    inner = _positions(xs, ys.reshape(SIDE, 1, _TRIES, 1))
    ring = np.hstack(
        [
            _positions(np.array([left, right])[:, None, :, None], ys),
            _positions(xs, np.array([top, bottom])[:, None, :, None]),
        ]
    )
    low = np.maximum(np.array([left[-1], top[-1]]) - _REACH, 0)
    crop = pixels[low[1] : max(bottom[-1] + _REACH + 1, 0), low[0] : max(right[-1] + _REACH + 1, 0)]
    if min(crop.shape) <= 2 * _REACH:
        return np.full((CORNERS, 2), np.nan, np.float32)
    responses = _opencv.cornerMinEigenVal(crop, _FIND.BLOCK)
    responses[:_REACH] = responses[-_REACH:] = responses[:, :_REACH] = responses[:, -_REACH:] = 0
    cells, strengths = _strongest(responses, low, inner)
    cells[strengths < max(_KEEP.MIN_RESPONSE, _KEEP.QUALITY * strengths.max())] = np.nan
    around, strengths = _strongest(responses, low, ring)
    around[strengths < _KEEP.MIN_RESPONSE] = np.nan
    return np.asarray(np.vstack([cells, around]) + _DITHER)


def _positions(x: NDArray[Any], y: NDArray[Any]) -> NDArray[Any]:
    """Return (2, cells, positions), from coordinates with two axes for each."""
    both = np.array(np.broadcast_arrays(x, y))
    return both.reshape(2, both.shape[1] * both.shape[2], -1)


def _strongest(
    responses: NDArray[Any], origin: NDArray[Any], positions: NDArray[Any]
) -> tuple[NDArray[np.float32], NDArray[Any]]:
    x, y = positions - origin[:, None, None]
    height, width = responses.shape
    tried = responses[y.clip(0, height - 1), x.clip(0, width - 1)]
    cells, best = np.arange(len(tried)), tried.argmax(axis=1)
    return positions[:, cells, best].T.astype(np.float32), tried[cells, best]
