"""Track the boxes' corners and points of the scene, as in kernels/boxes/flow.cu."""

import functools
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tracker._contract.boxes import FLOW
from tracker._cpu.boxes.corners import CELLS, CORNERS, SIDE
from tracker._cpu.constants import Constants
from tracker._cpu.flow.lucas_kanade import inside, lucas_kanade
from tracker._cpu.image.gaps import Gaps

_TRACK = Constants("boxes/flow.cu")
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
        least = _TRACK.CUT_POINTS
        return bool(changed.sum() >= least and np.isnan(self.moves[changed]).sum() >= least)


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
        can_improve = best < 1 - _TRACK.LEVEL_PENALTY * extra_levels
        rows = np.flatnonzero(chosen & can_improve)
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
