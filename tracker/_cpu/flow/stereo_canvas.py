"""Two canted views on one canvas, as in kernels/flow/stereo_canvas.cu."""

import cv2
import numpy as np
from scipy.ndimage import map_coordinates

from tracker._contract.stereo import PYRAMID
from tracker._contract.stereo_canvas import GRID_STEP, Canvas
from tracker._cpu.constants import Constants
from tracker._cpu.flow.lucas_kanade import Floats, Pixels, inside, pyramid
from tracker._cpu.image.contrast import normalise_contrast

_CANVAS = Constants("flow/stereo_canvas.cu")


def draw_views(canvas: Canvas, left: Pixels, right: Pixels) -> tuple[list[Pixels], list[Pixels]]:
    """Return their pyramids, with normalised contrast."""
    height, width = left.shape
    x, y = np.meshgrid(*(np.arange(side, dtype=np.float32) for side in (width, height)))
    sources = cv2.remap(canvas.grid, x / GRID_STEP, y / GRID_STEP, cv2.INTER_LINEAR)
    return (
        _draw(left, x - canvas.offset[0], y - canvas.offset[1]),
        _draw(right, sources[..., 0], sources[..., 1]),
    )


def _draw(image: Pixels, x: Floats, y: Floats) -> list[Pixels]:
    height, width = image.shape
    near_x, near_y = np.fmin(np.fmax(x, 0), width - 1), np.fmin(np.fmax(y, 0), height - 1)
    view = cv2.remap(image, near_x, near_y, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE)
    levels = list(map(normalise_contrast, pyramid(view, PYRAMID)))
    unseen = (near_x != x) | (near_y != y)
    for level in levels:
        level[unseen] = _CANVAS.BLANK
        unseen = unseen[::2, ::2]
    return levels


def place_tracks(canvas: Canvas, points: Floats, size: tuple[int, int], share: float) -> Floats:
    """Return them on the canvas, moved by a share of the vergence; or NaN for those off it."""
    return _within(points + canvas.offset + (share * canvas.vergence if share else 0), size)


def to_right(canvas: Canvas, ends: Floats, size: tuple[int, int]) -> Floats:
    """Return matches in the right image's pixels, with NaN for those outside it."""
    found, points = inside(ends, size), np.full_like(ends, np.nan)
    cells = ends[found].T[::-1] / GRID_STEP
    for axis in range(2):
        points[found, axis] = map_coordinates(canvas.grid[..., axis], cells, order=1)
    return _within(points, size)


def _within(points: Floats, size: tuple[int, int]) -> Floats:
    return np.where(inside(points, size)[:, None], points, np.float32(np.nan))
