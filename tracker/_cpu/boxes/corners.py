"""Find and track a Shi-Tomasi corner in each cell and ring cell, as corners.cu and flow.cu do."""

import functools
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tracker import _opencv
from tracker._contract.boxes import FLOW
from tracker._cpu.constants import Constants
from tracker._cpu.flow.lucas_kanade import inside, lucas_kanade
from tracker._cpu.image.gaps import Gaps

_FIND, _TRACK = Constants("boxes/corners.cu"), Constants("boxes/flow.cu")
_KEEP = Constants("boxes/finish.cu")
SIDE, CELLS = _FIND.SIDE, _FIND.CELLS
_CUT_POINTS = Constants("boxes/verdict.cuh").CUT_POINTS
_TRIES, _REACH = _FIND.TRIES, _FIND.BLOCK // 2 + 1
CORNERS = CELLS + _FIND.RING
_DITHER = np.outer(np.arange(CORNERS), [_FIND.DITHER_X, _FIND.DITHER_Y]) % CELLS
_DITHER = ((_DITHER + 0.5) / CELLS - 0.5).astype(np.float32)
_CELL_MIDDLES = (np.array(list(np.ndindex(SIDE, SIDE)), np.float32)[:, ::-1] + 0.5) / SIDE
_FAR_CELLS = [(y + 1) * SIDE + x + 1 for y, x in np.ndindex(SIDE - 2, SIDE - 2) if (x + y) % 2 == 0]
_SEARCHES = [  # their extra levels, and which corners get them
    (0, np.arange(CORNERS) < CELLS),
    (_TRACK.NEAR_LEVELS, np.ones(CORNERS, bool)),
    (_TRACK.FAR_LEVELS, np.isin(np.arange(CORNERS), _FAR_CELLS)),
]
_NINE_PLACES = np.indices((3, 3), np.float32).reshape(2, 9).T - 1


def as_complex(points: NDArray[np.float32]) -> NDArray[np.complex64]:
    return points.view(np.complex64)[..., 0]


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


class Scene:
    """Points all over the frame, which are tracked only if a box needs them."""

    def __init__(self, before: NDArray[Any], after: NDArray[Any], gaps: tuple[Gaps, Gaps]) -> None:
        self._frames, self._gaps = (before, after), gaps
        self._starts = _CELL_MIDDLES * np.array(before.shape[::-1], np.float32)

    @functools.cached_property
    def moves(self) -> NDArray[np.complex64]:
        searches = [(_TRACK.SCENE_LEVELS, np.ones(CELLS, bool))]
        return _track(*self._frames, self._starts, 0 * self._starts, self._gaps, 0, searches)

    @functools.cached_property
    def is_cut(self) -> bool:
        (before, after), (x, y) = self._frames, self._starts.astype(int).T
        changed = np.abs(after[y, x].astype(int) - before[y, x]) > _TRACK.CHANGED
        return bool(
            changed.sum() >= _CUT_POINTS and np.isnan(self.moves[changed]).sum() >= _CUT_POINTS
        )


def track_corners(
    before: NDArray[Any],
    after: NDArray[Any],
    corners: NDArray[Any],
    velocities: NDArray[Any],
    gaps: tuple[Gaps, Gaps],
    level: int,
) -> NDArray[np.complex64]:
    """Return how the corners (N, CORNERS, 2) of boxes moved, or NaN."""
    starts, guesses = corners.reshape(-1, 2), np.repeat(velocities, CORNERS, axis=0)
    searches = [(levels, np.tile(chosen, len(corners))) for levels, chosen in _SEARCHES]
    return _track(before, after, starts, guesses, gaps, level, searches).reshape(-1, CORNERS)


def _track(
    before: NDArray[Any],
    after: NDArray[Any],
    starts: NDArray[Any],
    guesses: NDArray[Any],
    gaps: tuple[Gaps, Gaps],
    level: int,
    searches: list[tuple[int, NDArray[np.bool_]]],
) -> NDArray[np.complex64]:
    """The search whose window correlates best wins. Each has its extra levels and its corners."""
    moves = np.full_like(starts, np.nan)
    best = np.full(len(starts), _TRACK.MIN_SCORE, np.float32)
    for extra_levels, chosen in searches:
        rows = np.flatnonzero(
            chosen & (best < 1 - _TRACK.LEVEL_PENALTY * extra_levels)
        )  # can improve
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
    return as_complex(moves)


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
