"""What following the tracks leaves for the refill, and the rules that space them."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.spatial import cKDTree

_STAMP_PIXELS = 1 << 20  # pixels of discs worked out at once


class Survivors(NamedTuple):
    ids: NDArray[np.int64]
    points: NDArray[np.float32]
    previous: NDArray[np.float32]
    ages: NDArray[np.int32]
    lost_ids: NDArray[np.int64]
    occupied: NDArray[np.float32]  # points that new tracks keep away from
    held: int = 0  # places that stay free
    # Robust mode's scores, returned and remembered_ids.
    robust: tuple[NDArray[np.float32], NDArray[np.bool_], NDArray[np.int64]] | None = None


def uncrowded(points: NDArray[np.float32], distance: float) -> NDArray[np.bool_]:
    """Keep each point in turn, unless a kept one is nearer than `distance`."""
    keep = np.ones(len(points), bool)
    tree = cKDTree(points)
    reach = distance + 1  # generous: the float32 test below decides
    for row in np.flatnonzero(tree.query(points, 2, distance_upper_bound=reach)[0][:, 1] < reach):
        if keep[row]:
            near = np.array(tree.query_ball_point(points[row], reach))
            squared = np.square(points[near] - points[row]).sum(axis=1)
            keep[near[(near > row) & (squared < np.float32(distance**2))]] = False
    return keep


def clear_discs(mask: NDArray[Any], centres: NDArray[np.float32], radius: float) -> None:
    """Zero every pixel that is nearer than `radius` to a centre."""
    height, width = mask.shape
    side = 2 * int(radius) + 2
    across, down = np.arange(min(side, width)), np.arange(min(side, height))
    step = max(1, _STAMP_PIXELS // (len(across) * len(down)))
    for first in range(0, len(centres), step):
        x, y = centres[first : first + step].T[..., None]
        columns = (x.astype(int) - int(radius)).clip(0, width - len(across)) + across
        rows = (y.astype(int) - int(radius)).clip(0, height - len(down)) + down
        dx, dy = columns.astype(np.float32) - x, rows.astype(np.float32) - y
        near = (dx * dx)[:, None] + (dy * dy)[:, :, None] < np.float32(radius**2)
        mask.reshape(-1)[((rows * width)[:, :, None] + columns[:, None])[near]] = 0
