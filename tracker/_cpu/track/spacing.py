"""Keep tracks apart, as in kernels/track/thinning.cuh, and new ones away from them."""

import numpy as np
from numpy.typing import NDArray
from scipy.spatial import cKDTree

from tracker._cpu.pieces import pieces

_STAMP_PIXELS = 1 << 20  # pixels of discs worked out at once
_SLACK_PX = 0.05  # more than any rounding, so that the float32 test decides
_STRIP_PX = 1 << 15  # longer than any image is tall


def keep_apart(
    points: NDArray[np.float32], added: NDArray[np.bool_], distance: float
) -> NDArray[np.bool_]:
    """Keep all of the caller's points, and space the rest from them and from each other."""
    keep = ~added
    if added.any() and keep.any():
        own, rest = np.unique(points[added], axis=0), points[keep]
        nearest = own[cKDTree(own).query(rest)[1]]
        keep[keep] = np.square(nearest - rest).sum(axis=1) >= np.float32(distance**2)
    keep[keep] = uncrowded(points[keep], distance)
    return keep | added


def uncrowded(points: NDArray[np.float32], distance: float) -> NDArray[np.bool_]:
    """Keep each point in turn, unless a kept one is nearer than `distance`."""
    keep = np.ones(len(points), bool)
    reach = distance + _SLACK_PX
    rows = _maybe_crowded(points, reach)
    if len(rows):
        tree = cKDTree(points[rows])
        gaps = np.empty(len(rows))
        for piece in pieces(len(rows), 4 * len(rows)):  # points that coincide are all compared
            gaps[piece] = tree.query(tree.data[piece], 2, distance_upper_bound=reach)[0][:, 1]
        for row in rows[gaps < reach]:
            if keep[row]:
                near = rows[tree.query_ball_point(points[row], reach)]
                squared = np.square(points[near] - points[row]).sum(axis=1)
                keep[near[(near > row) & (squared < np.float32(distance**2))]] = False
    return keep


def _maybe_crowded(points: NDArray[np.float32], reach: float) -> NDArray[np.intp]:
    """The rows of all points that have another within reach, and of a few more.

    Two such points share an upright strip, in one of two sets of strips that overlap by half.
    """
    x, y = points.T.astype(float)
    suspect = np.zeros(len(points), bool)
    for shift in (0, 0.5):
        places = np.floor(x / (2 * reach) + shift) * _STRIP_PX + y  # the strips, end to end
        order = places.argsort()
        close = np.flatnonzero(np.diff(places[order]) < reach)
        suspect[order[close]] = suspect[order[close + 1]] = True
    return np.flatnonzero(suspect)


def clear_discs(mask: NDArray[np.uint8], centres: NDArray[np.float32], radius: float) -> None:
    """Zero every pixel of a contiguous mask that is nearer than `radius` to a centre."""
    height, width = mask.shape
    side = 2 * int(radius) + 2
    across, down = np.arange(min(side, width))[:, None], np.arange(min(side, height))[:, None]
    step = max(1, _STAMP_PIXELS // (len(across) * len(down)))
    for first in range(0, len(centres), step):
        x, y = centres[first : first + step].T
        left = (x.astype(int) - int(radius)).clip(0, width - len(across))
        rows = (y.astype(int) - int(radius)).clip(0, height - len(down)) + down
        dx, dy = (left + across).astype(np.float32) - x, rows.astype(np.float32) - y
        near = (dx * dx)[:, None] + dy * dy < np.float32(radius**2)  # (across, down, centres)
        # Each row of a disc is one run of pixels, and runs of one length are cleared together.
        starts = rows * width + left + (~near & (dx < 0)[:, None]).sum(axis=0, dtype=np.int16)
        lengths = near.sum(axis=0, dtype=np.int16)
        for length in np.flatnonzero(np.bincount(lengths[lengths > 0])).tolist():
            runs = np.ndarray(mask.size - length + 1, f"V{length}", mask.data, strides=1)
            runs[starts[lengths == length]] = bytes(length)
