"""Other places on a match's line that look like its track, as in kernels/flow/stereo_copies.cuh."""

import cv2
import numpy as np

from tracker._cpu.constants import Constants
from tracker._cpu.flow.lucas_kanade import Flags, Floats, Pixels, inside
from tracker._cpu.flow.stereo_rig import Shifts

_COPIES = Constants("flow/stereo_copies.cuh")
_REACH, _RADIUS = _COPIES.REACH, _COPIES.RADIUS
_STEPS = np.arange(-_REACH, _REACH + 1)
# The steps at which there may be a copy.
APART = (np.abs(_STEPS) > _COPIES.AGREEMENT) & (np.abs(_STEPS) <= _REACH - _COPIES.AGREEMENT)


def find_copies(
    left: Pixels, right: Pixels, matches: Shifts, along: Floats
) -> tuple[Flags, Floats]:
    """Return which steps along each line look as the match does, and its own correlation."""
    if not len(along):
        return np.zeros((0, len(_STEPS)), bool), np.zeros(0)
    ends = matches.starts + matches.shifts
    windows = _strips(left, matches.starts, along, 0)
    scores = _correlate(windows, _strips(right, ends, along, _REACH))
    before = np.minimum.accumulate(scores[:, _REACH::-1], axis=1)
    dips = np.hstack([before[:, :0:-1], np.minimum.accumulate(scores[:, _REACH:], axis=1)])
    least = np.maximum(scores[:, [_REACH]] - _COPIES.COPY_MARGIN, _COPIES.COPY_CORRELATION)
    copies = APART & (scores > least)
    copies[:, 1:-1] &= scores[:, 1:-1] >= np.maximum(scores[:, :-2], scores[:, 2:])
    copies &= dips <= scores - _COPIES.COPY_DIP
    rows, steps = np.nonzero(copies)
    places = ends[rows] + _STEPS[steps, None] * along[rows]
    copies[rows, steps] = inside(places, (right.shape[1], right.shape[0]))
    return copies, scores[:, _REACH]


def _strips(pixels: Pixels, centres: Floats, along: Floats, reach: int) -> Floats:
    """Return (N, window, window + 2 reach): the pixels along each line, around zero."""
    steps = np.arange(-reach - _RADIUS, reach + _RADIUS + 1, dtype=np.float32)
    across = np.arange(-_RADIUS, _RADIUS + 1, dtype=np.float32)[:, None]
    x, y, dx, dy = np.hstack([centres, along]).T.astype(np.float32)[:, :, None, None]
    xs, ys = x + steps * dx - across * dy, y + steps * dy + across * dx
    maps = xs.reshape(len(x), -1), ys.reshape(len(x), -1)
    strips = cv2.remap(pixels, *maps, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE)
    return np.asarray(strips.reshape(xs.shape) - np.float32(128))


def _correlate(windows: Floats, strips: Floats) -> Floats:
    """Return (N, steps): each window's correlation with its strip."""
    side = windows.shape[1]
    windows = windows - windows.mean(axis=(1, 2), keepdims=True)
    by_column = np.ascontiguousarray(windows.transpose(0, 2, 1)) @ strips
    count = strips.shape[2] - side + 1
    products = by_column[:, 0, :count].copy()
    for column in range(1, side):
        products += by_column[:, column, column : column + count]
    sums, squares = (
        cv2.boxFilter(columns, cv2.CV_64F, (side, 1), normalize=False)[:, _RADIUS:-_RADIUS]
        for columns in (np.einsum("nij->nj", strips), np.einsum("nij,nij->nj", strips, strips))
    )
    spread = (squares - sums * sums / side**2) * np.einsum("nij,nij->n", windows, windows)[:, None]
    return np.asarray(products / np.sqrt(np.maximum(spread, 1e-4)))
