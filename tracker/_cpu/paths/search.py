"""Try one grid of each patch at every whole shift, as kernels/paths/search.cuh does."""

import functools

import cv2
import numpy as np

from tracker._cpu.image.squares import square_of
from tracker._cpu.paths.patch import INNER, Floats, K, Poses, View, dot, weighted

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
        seen = self._view.sample(grid, poses, square_of(reach + K.REACH))
        windows = _with_squares(seen).reshape(4, -1, side, side).swapaxes(0, 1)
        mismatches = _mismatches(patches[:, grid], trust[grid], windows)
        squared = (shifts**2).sum(axis=0)
        if is_lookalike:
            mismatches[:, squared < K.OWN_PEAK**2] = np.inf
        else:
            mismatches *= 1 + squared / reach**2
        best = shifts.T[mismatches.argmin(axis=1)]
        return np.asarray(poses.places + self._view.scales.spacings[grid] * poses.warped(best))

    def anywhere(self, patches: Floats, queries: Floats | None = None) -> Poses:
        """`search_frame`. With `queries` it finds their lookalikes."""
        grid, scales = K.WIDE_GRID, self._view.scales
        mismatches = _mismatches(patches[:, grid], None, [self._frame] * patches.shape[2])
        shifts = np.indices(scales.shifts[::-1], np.float32)[::-1].reshape(2, -1)
        if queries is not None:
            away = shifts[:, None] - queries.T[..., None] / scales.spacings[grid]
            mismatches[dot(away, away) < K.OWN_PEAK**2] = np.inf
        return Poses.upright(scales.spacings[grid] * shifts.T[mismatches.argmin(axis=1)])

    @functools.cached_property
    def _frame(self) -> Floats:
        columns, rows = (side + 2 * K.REACH for side in self._view.scales.shifts)
        starts = np.zeros((rows, 2), np.float32)
        starts[:, 1] = (np.arange(rows) - K.REACH) * self._view.scales.spacings[K.WIDE_GRID]
        offsets = np.zeros((2, columns), np.float32)
        offsets[0] = np.arange(columns) - K.REACH
        return _with_squares(self._view.sample(K.WIDE_GRID, Poses.upright(starts), offsets))


def _with_squares(seen: Floats) -> Floats:
    """Centre the colours, and put their squared length in place of the weights."""
    seen[:3] -= 128
    seen[3] = dot(seen[:3], seen[:3])
    return seen


def _mismatches(cells: Floats, trust: Floats | None, windows: Floats | list[Floats]) -> Floats:
    """Return one less the correlation, for each point and each shift in its window."""
    colours = cells[:3, :, INNER]
    weights = (cells[3] if trust is None else cells[3] * trust)[:, INNER]
    weights = weights / weights.sum(axis=1, keepdims=True)
    colours = colours - weighted(colours, weights)
    variances = weighted(dot(colours, colours), weights) + K.NOISE
    taps = np.concatenate([np.stack([weights] * 4), colours * weights]).swapaxes(0, 1)
    taps = np.ascontiguousarray(taps).reshape(-1, 7, _SIDE, _SIDE)

    sums = np.empty((7, len(taps), *windows[0].shape[1:]), np.float32)
    for point, (window, kernels) in enumerate(zip(windows, taps, strict=True)):
        for index, kernel in enumerate(kernels):
            cv2.filter2D(window[index % 4], -1, kernel, sums[index, point])
    sums = sums[..., K.REACH : -K.REACH, K.REACH : -K.REACH].reshape(7, len(taps), -1)
    seen = np.maximum(sums[3] - dot(sums[:3], sums[:3]), 0) + K.NOISE
    return np.asarray(np.maximum(1 - sums[4:].sum(axis=0) / np.sqrt(variances * seen), 0))
