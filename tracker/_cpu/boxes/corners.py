"""Find and track a Shi-Tomasi corner in each cell of a box, as corners.cu and flow.cu do."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from tracker import _opencv
from tracker._contract.boxes import FLOW
from tracker._cpu.boxes.fit import CELLS, SIDE
from tracker._cpu.constants import Constants
from tracker._cpu.flow.lucas_kanade import inside, lucas_kanade
from tracker._cpu.image.gaps import Gaps

_FIND, _TRACK = Constants("boxes/corners.cu"), Constants("boxes/flow.cu")
_TRIES, _REACH = _FIND.TRIES, _FIND.BLOCK // 2 + 1
_DITHER = np.outer(np.arange(CELLS), [_FIND.DITHER_X, _FIND.DITHER_Y]) % CELLS
_DITHER = ((_DITHER + 0.5) / CELLS - 0.5).astype(np.float32)
_NINE_PLACES = np.indices((3, 3), np.float32).reshape(2, 9).T - 1


def level_of(box: NDArray[Any], top_level: int) -> int:
    level, (width, height) = 0, box[2:] - box[:2]
    while level < top_level and width * height > (_FIND.MAX_SIDE << level) ** 2:
        level += 1
    return level


def find_corners(pixels: NDArray[Any], box: NDArray[Any]) -> NDArray[np.float32]:
    """Return (CELLS, 2): the strongest corner of each cell, or NaN."""
    inset = np.minimum(np.float32(_FIND.INSET), np.float32(_FIND.MAX_INSET) * (box[2:] - box[:2]))
    shares = (np.arange(SIDE * _TRIES, dtype=np.float32)[:, None] + 0.5) / (SIDE * _TRIES)
    x, y = np.floor(box[:2] + inset + shares * (box[2:] - box[:2] - 2 * inset)).astype(int).T
    across = (x >= _REACH) & (x < pixels.shape[1] - _REACH)
    down = (y >= _REACH) & (y < pixels.shape[0] - _REACH)
    responses = np.zeros((len(y), len(x)), np.float32)
    if across.any() and down.any():
        left, top = x[across][0] - _REACH, y[down][0] - _REACH
        crop = pixels[top : y[down][-1] + _REACH + 1, left : x[across][-1] + _REACH + 1]
        measured = _opencv.cornerMinEigenVal(crop, _FIND.BLOCK)
        responses[np.ix_(down, across)] = measured[np.ix_(y[down] - top, x[across] - left)]
    by_cell = responses.reshape(SIDE, _TRIES, SIDE, _TRIES).swapaxes(1, 2).reshape(CELLS, -1)
    rows, columns = np.divmod(np.arange(CELLS), SIDE)
    best_y, best_x = np.divmod(by_cell.argmax(axis=1), _TRIES)
    corners = np.stack([x[columns * _TRIES + best_x], y[rows * _TRIES + best_y]], 1, dtype="f4")
    corners[by_cell.max(axis=1) < max(_FIND.MIN_RESPONSE, _FIND.QUALITY * by_cell.max())] = np.nan
    return np.asarray(corners + _DITHER)


def track_corners(
    before: NDArray[Any],
    after: NDArray[Any],
    starts: NDArray[Any],
    guesses: NDArray[Any],
    gaps: tuple[Gaps, Gaps],
    level: int,
) -> NDArray[np.float32]:
    """Return how (N, 2) corners moved, or NaN: by the search whose window correlates best."""
    moves = np.full_like(starts, np.nan)
    best = np.full(len(starts), _TRACK.MIN_SCORE, np.float32)
    for search in range(_TRACK.SEARCHES):
        extra_levels = search**2
        rows = np.flatnonzero(best < 1 - _TRACK.LEVEL_PENALTY * extra_levels)  # can improve
        flow, tried = FLOW._replace(max_level=extra_levels), starts[rows]
        ends, found, errors = lucas_kanade(before, after, tried, tried + guesses[rows], flow)
        found &= inside(ends, (after.shape[1], after.shape[0])) & (errors <= _TRACK.MAX_ERROR)
        found &= ~_meet_gap(gaps[0], tried, level) & ~_meet_gap(gaps[1], ends, level)
        rows, ends = rows[found], ends[found]
        first, second = _windows(before, starts[rows]), _windows(after, ends)
        lengths = np.sqrt(np.square(first).sum(axis=1) * np.square(second).sum(axis=1))
        score = (first * second).sum(axis=1) / np.maximum(lengths, 1e-4)
        score -= _TRACK.LEVEL_PENALTY * extra_levels
        better = score > best[rows]
        rows = rows[better]
        moves[rows], best[rows] = ends[better] - starts[rows], score[better]
    return moves


def _meet_gap(gaps: Gaps, points: NDArray[Any], level: int) -> NDArray[np.bool_]:
    places = points[:, None] * 2**level + _NINE_PLACES * ((2**level - 1) * FLOW.reach)
    return np.asarray(gaps.are_near(places.reshape(-1, 2)).reshape(-1, 9).any(axis=1))


def _windows(pixels: NDArray[Any], centres: NDArray[Any]) -> NDArray[np.float32]:
    """Return the window around each centre as a row of zero mean."""
    side, (height, width) = FLOW.window[0], pixels.shape
    across, down = (centres % 1).T[..., None, None]
    x, y = np.abs(np.floor(centres).astype(int).T[..., None] + np.arange(side + 1) - side // 2)
    x, y = (np.minimum(i, 2 * n - 2 - i).clip(0) for i, n in ((x, width), (y, height)))
    patches = pixels[y[:, :, None], x[:, None]].astype(np.float32)
    patches = patches[:, :-1] + down * np.diff(patches, axis=1)
    rows = (patches[:, :, :-1] + across * np.diff(patches)).reshape(-1, side * side)
    return np.asarray(rows - rows.mean(axis=1, keepdims=True))
