"""Repeated patterns, found by normalised autocorrelation, as in kernels/track/lookalikes.cu."""

import cv2
import numpy as np

from tracker._cpu.constants import Constants
from tracker._cpu.flow.lucas_kanade import Floats, Pixels
from tracker._cpu.pieces import pieces

_PEAKS = Constants("track/lookalikes.cu")
_SIDE, _REACH = _PEAKS.SAMPLE_SIDE, _PEAKS.REACH
_SURFACE_NS = 200_000


def find_lookalikes(levels: list[Pixels], points: Floats) -> tuple[Floats, Floats]:
    """The pixels from each point to its nearest, and the likeness of its best; zeros for none."""
    periods, likenesses = np.full(len(points), np.inf), np.zeros(len(points))
    for level, image in enumerate(levels[: _PEAKS.LEVELS]):
        for piece in pieces(len(points) * (min(image.shape) >= _SIDE), _SURFACE_NS):
            surfaces = _autocorrelations(image, points[piece].astype(int) >> level)
            rows, distances, heights = _peaks(surfaces)
            np.minimum.at(periods[piece], rows, 2**level * distances)
            np.maximum.at(likenesses[piece], rows, heights)
    return np.where(likenesses > 0, np.rint(periods), 0), likenesses


def _autocorrelations(image: Pixels, points: Floats) -> Floats:
    """Zero where the shifted sample is not inside the image."""
    surfaces = np.zeros((len(points), 2 * _REACH, 2 * _REACH), np.float32)
    corners = (points - _SIDE // 2).clip(0, np.subtract(image.shape[::-1], _SIDE))
    for surface, (x, y) in zip(surfaces, corners.tolist(), strict=True):
        left, top = max(x - _REACH, 0), max(y - _REACH, 0)
        around = image[top : y + _REACH + _SIDE - 1, left : x + _REACH + _SIDE - 1]
        some = cv2.matchTemplate(around, image[y : y + _SIDE, x : x + _SIDE], cv2.TM_CCOEFF_NORMED)
        surface[top - y + _REACH :, left - x + _REACH :][: len(some), : some.shape[1]] = some
    return surfaces


def _peaks(surfaces: Floats) -> tuple[Floats, Floats, Floats]:
    """Which surface each lookalike is in, how far from the middle, and its height."""
    rows, y, x = np.nonzero(surfaces[:, 1:-1, 1:-1] > _PEAKS.MIN_PEAK)
    y, x = y + 1, x + 1
    middle, shifts = surfaces[rows, y, x], np.array([y, x]) - _REACH
    down, across = _REACH + (shifts / 2).astype(int)
    is_peak, heights = surfaces[rows, down, across] < middle - _PEAKS.MIN_VALLEY, middle.copy()
    for dy, dx in (0, 1), (1, 0):
        before, after = surfaces[rows, y - dy, x - dx], surfaces[rows, y + dy, x + dx]
        is_peak &= (middle >= before) & (middle > after)
        heights += (before - after) ** 2 / (8 * (2 * middle - before - after))  # of a parabola
    is_peak &= heights >= _PEAKS.MIN_LIKENESS
    return rows[is_peak], np.hypot(*shifts[:, is_peak]), heights[is_peak]
