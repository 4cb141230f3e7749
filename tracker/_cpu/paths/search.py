"""Try one grid of each patch at every whole shift, as kernels/paths/search.cuh does.

The sums over a patch are matrix products, as a call for each point costs more than its work.
"""

import functools

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from tracker._cpu.paths.patch import INNER, Floats, K, Poses, View, dot, square_of, weighted

_SIDE = 2 * K.REACH + 1


class Searcher:
    """For one frame."""

    def __init__(self, view: View) -> None:
        self._view = view

    def near(
        self, patches: Floats, trust: Floats, poses: Poses, reach: int, is_lookalike: bool = False
    ) -> Floats:
        """Return the best place within `reach` samples of each pose: `search_near`."""
        grid, side, shifts = K.NEAR_GRID, 2 * (reach + K.REACH) + 1, square_of(reach)
        seen = _with_squares(self._view.sample(grid, poses, square_of(reach + K.REACH)))
        windows, taps = seen.reshape(4, -1, side, side), _Taps(patches[:, grid], trust[grid])
        products = _correlated(windows[:3], taps.colours).sum(axis=0)
        mismatches = taps.mismatches(_correlated(windows, taps.weights), products)
        squared = (shifts**2).sum(axis=0)
        if is_lookalike:
            mismatches[:, squared < K.OWN_PEAK**2] = np.inf
        else:
            mismatches *= 1 + squared / reach**2
        best = shifts.T[mismatches.argmin(axis=1)]
        return np.asarray(poses.places + self._view.scales.spacings[grid] * poses.warped(best))

    def anywhere(self, patches: Floats, queries: Floats | None = None) -> Poses:
        """`search_frame`. With `queries` it finds their lookalikes."""
        grid, scales, frame = K.WIDE_GRID, self._view.scales, self._frame
        taps = _Taps(patches[:, grid])
        products = np.hstack(list(taps.colours)) @ frame[:3].reshape(3 * _SIDE**2, -1)
        mismatches = taps.mismatches(taps.weights @ frame, products)
        shifts = np.indices(scales.shifts[::-1], np.float32)[::-1].reshape(2, -1)
        if queries is not None:
            away = shifts[:, None] - queries.T[..., None] / scales.spacings[grid]
            mismatches[dot(away, away) < K.OWN_PEAK**2] = np.inf
        return Poses.upright(scales.spacings[grid] * shifts.T[mismatches.argmin(axis=1)])

    @functools.cached_property
    def _frame(self) -> Floats:
        """(4, samples, shifts)"""
        columns, rows = (side + 2 * K.REACH for side in self._view.scales.shifts)
        starts = np.zeros((rows, 2), np.float32)
        starts[:, 1] = (np.arange(rows) - K.REACH) * self._view.scales.spacings[K.WIDE_GRID]
        offsets = np.zeros((2, columns), np.float32)
        offsets[0] = np.arange(columns) - K.REACH
        seen = _with_squares(self._view.sample(K.WIDE_GRID, Poses.upright(starts), offsets))
        shifted = sliding_window_view(seen, (4, *self._view.scales.shifts[::-1]))[0]
        return np.asarray(np.moveaxis(shifted, 2, 0).reshape(4, _SIDE**2, -1))


class _Taps:
    """One grid's weights, which sum to 1, and its weighted colours less their mean."""

    def __init__(self, cells: Floats, trust: Floats | None = None) -> None:
        weights = (cells[3] if trust is None else cells[3] * trust).take(INNER, axis=-1)
        self.weights = weights / weights.sum(axis=1, keepdims=True)
        colours = cells[:3].take(INNER, axis=-1)
        colours -= weighted(colours, self.weights)
        self._variances = weighted(dot(colours, colours), self.weights) + K.NOISE
        self.colours = colours * self.weights

    def mismatches(self, means: Floats, products: Floats) -> Floats:
        """Return one less the correlation, for each point and shift."""
        seen = np.maximum(means[3] - dot(means[:3], means[:3]), 0) + K.NOISE
        return np.asarray(np.maximum(1 - products / np.sqrt(self._variances * seen), 0))


def _with_squares(seen: Floats) -> Floats:
    """Centre the colours, and put their squared length in place of the weights."""
    seen[:3] -= 128
    seen[3] = dot(seen[:3], seen[:3])
    return seen


def _correlated(windows: Floats, taps: Floats) -> Floats:
    """Slide each point's taps over its window, a row of taps at a time, as a banded matrix."""
    side, shifts = windows.shape[-1], windows.shape[-1] - _SIDE + 1
    padded = np.zeros((*taps.shape[:-1], _SIDE, side + shifts - 1), np.float32)
    padded[..., shifts - 1 : side] = taps.reshape(*taps.shape[:-1], _SIDE, _SIDE)[..., ::-1]
    bands = np.ascontiguousarray(sliding_window_view(padded, (shifts,), axis=(-1,))[..., ::-1, :])
    sums = windows[..., :shifts, :] @ bands[..., 0, :, :]
    for row in range(1, _SIDE):
        sums += windows[..., row : row + shifts, :] @ bands[..., row, :, :]
    return np.asarray(sums.reshape(*sums.shape[:-2], -1))
