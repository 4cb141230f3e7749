"""A frame's colour pyramid and the patches taken from it, as in kernels/paths/patch.cuh.

Colours come channel first, then grid, point and sample.
"""

from typing import Any, NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray

from tracker._contract.paths import Scales
from tracker._cpu.constants import Constants
from tracker._cpu.image.squares import square_of

K = Constants("paths/follow.cu")
Floats = NDArray[Any]


CELLS, SAMPLES = square_of(K.REACH + 1), square_of(K.REACH)
ROW = 2 * K.REACH + 3
INNER = np.flatnonzero(np.abs(CELLS).max(axis=0) <= K.REACH)  # the cell of each sample
NEARNESS = np.zeros(ROW * ROW, np.float32)
NEARNESS[INNER] = np.exp((SAMPLES**2).sum(axis=0) * (-0.5 / K.SPREAD**2))


class Poses(NamedTuple):
    places: Floats  # (N, 2)
    warps: Floats  # (N, 2, 2)

    @classmethod
    def upright(cls, places: Floats) -> "Poses":
        return cls(places, np.tile(np.eye(2, dtype=np.float32), (len(places), 1, 1)))

    def rows(self, which: Any) -> "Poses":
        return Poses(self.places[which], self.warps[which])

    def warped(self, offsets: Floats) -> Floats:
        """Take an offset for each point into the frame's axes."""
        return np.asarray(np.einsum("nij,nj->ni", self.warps, offsets))


class View:
    def __init__(self, colours: NDArray[np.uint8], scales: Scales) -> None:
        """`colours` has blue, green and red, and then the share of data if any pixel lacks it."""
        self.scales, self.size = scales, colours.shape[1::-1]
        self._levels: dict[int, list[Floats]] = {}
        for level in range(scales.levels[-1] + 1):
            colours = cv2.pyrDown(colours) if level else colours  # type: ignore[assignment]
            if level in scales.levels:
                self._levels[level] = [plane.astype(np.float32) for plane in cv2.split(colours)]

    def sample(self, grid: int, poses: Poses, offsets: Floats, out: Any = None) -> Floats:
        """Return (4, points, offsets): colours, and a weight."""
        level = self.scales.levels[grid]
        planes, scale = self._levels[level], 0.5**level
        warps = (scale * self.scales.spacings[grid]) * poses.warps.transpose(1, 0, 2)
        at = warps @ offsets + scale * poses.places.T[..., None]
        last = np.array(planes[0].shape[::-1], np.float32)[:, None, None] - 1
        within = np.minimum(np.maximum(at, 0), last)
        seen: Floats = np.empty((4, *at.shape[1:]), np.float32) if out is None else out
        for plane, channel in zip(planes, seen, strict=False):
            cv2.remap(plane, within[0], within[1], cv2.INTER_LINEAR, channel, cv2.BORDER_REPLICATE)
        outside = np.abs(at - within)
        weights = np.maximum(1 - outside[0] - outside[1], 0)
        if len(planes) == 4:
            weights *= np.maximum((seen[3] / 255 - K.MIN_DATA) / (1 - K.MIN_DATA), 0)
        np.add(weights, K.MIN_WEIGHT, out=seen[3])
        return seen

    def sample_all(self, poses: Poses, offsets: Floats) -> Floats:
        seen = np.empty((4, K.GRIDS, len(poses.places), offsets.shape[1]), np.float32)
        for grid in range(K.GRIDS):
            self.sample(grid, poses, offsets, seen[:, grid])
        return seen

    def patches(self, poses: Poses) -> Floats:
        """`Glimpse`"""
        cells = self.sample_all(poses, CELLS)
        close, next_one = np.moveaxis(cells[:3, :2, :, ROW * ROW // 2], 1, 0)
        away = cells[:3] - (close + K.CENTRE_BLUR * (next_one - close))[:, None, :, None]
        distances = np.sqrt(dot(away, away))
        usual = distances @ (NEARNESS / NEARNESS.sum())
        cells[3] *= NEARNESS * np.exp(
            distances / -(K.LIKENESS + K.LIKENESS_SHARE * usual[..., None])
        )
        return cells

    def shows(self, places: Floats) -> NDArray[np.bool_]:
        """Whether each place is in the frame, and has data."""
        held = ((places >= -0.5) & (places <= self.size)).all(axis=1)
        level = self.scales.levels[1]
        for data in self._levels[level][3:]:
            x, y = np.rint(places * 0.5**level).clip(0, np.subtract(data.shape[::-1], 1)).T
            held &= data[y.astype(int), x.astype(int)] >= 128
        return np.asarray(held)


def dot(a: Floats, b: Floats) -> Floats:
    """Over the channels."""
    return np.asarray(np.einsum("c...,c...->...", a, b))


def weighted(values: Floats, weights: Floats) -> Floats:
    """Sum over the samples, and keep that axis."""
    return np.asarray(np.einsum("...s,...s->...", values, weights)[..., None])
