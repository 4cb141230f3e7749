"""Matching a point's look to a frame, as in kernels/track/look.cuh, which describes it."""

from typing import Any, NamedTuple

import cv2
import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from tracker._cpu.constants import Constants
from tracker._cpu.flow.lucas_kanade import Floats
from tracker._cpu.image.squares import square_of

_LOOK = Constants("track/look.cuh")
_RADIUS = _LOOK.LOOK_RADIUS
_SIDE = 2 * _RADIUS + 1
_AREA = _SIDE**2

LOOK = np.dtype((np.uint8, (_LOOK.LOOK_LEVELS, _AREA)))


_OFFSETS = square_of(_RADIUS).T


def _nearness(spread: float) -> Floats:
    return np.asarray(np.exp(-np.square(_OFFSETS).sum(axis=1) / (2 * spread**2)))


class Level(NamedTuple):
    """A pyramid level, read at the frame's coordinates."""

    image: Floats
    scale: int  # from it to the frame

    def at(self, points: Floats, offsets: Floats = _OFFSETS) -> Floats:
        """A row for each point, at offsets in its own pixels. Beyond it the edge repeats."""
        centres = (points / self.scale).astype(np.float32)
        x, y = (centres[:, axis, None] + offsets[..., axis] for axis in range(2))
        return cv2.remap(self.image, x, y, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE)


class Moments(NamedTuple):
    """Weighted means of a look's and a frame's pixels, each less the look's centre."""

    look: Floats
    look_squared: Floats
    seen: Floats
    seen_squared: Floats
    product: Floats

    def look_variance(self) -> Floats:
        return np.asarray(self.look_squared - self.look**2)

    def correlation(self) -> Floats:
        flat = _LOOK.FLAT_VARIANCE
        variances = (self.look_variance() + flat) * (self.seen_squared - self.seen**2 + flat)
        return np.asarray((self.product - self.look * self.seen + flat) / np.sqrt(variances))

    def mismatch(self) -> Floats:
        """One less the correlation, if they have the same brightness and contrast; or else more."""
        variances = self.look_variance() + self.seen_squared - self.seen**2
        covariance = self.product - self.look * self.seen
        differences = variances - 2 * covariance + _LOOK.BRIGHTNESS * (self.look - self.seen) ** 2
        return np.asarray(differences / (variances + _LOOK.NOISE_VARIANCE))


class Expectation(NamedTuple):
    """The two places where each point is likely to be."""

    first: Floats
    second: Floats
    tolerance: Floats  # pixels

    def of(self, rows: NDArray[Any]) -> "Expectation":
        return Expectation(*(column[rows] for column in self))

    def miss(self, places: Floats) -> Floats:
        """The distance from the nearer of the two, at places (..., N, 2)."""
        misses = (places - self.first, places - self.second)
        squared = np.minimum(*(miss[..., 0] ** 2 + miss[..., 1] ** 2 for miss in misses))
        return np.asarray(np.sqrt(squared))

    def surprise(self, places: Floats) -> Floats:
        """The factor by which a match there has to be better."""
        return np.asarray(np.sqrt(1 + (self.miss(places) / self.tolerance) ** 2))


class Pose(NamedTuple):
    points: Floats  # (N, 2)
    shapes: Floats  # (N, 2, 2): from the look to the frame

    @classmethod
    def at(cls, points: Floats) -> "Pose":
        return cls(points, np.tile(np.eye(2, dtype=np.float32), (len(points), 1, 1)))


class LookMatcher:
    """Matches one level of some looks, (N, pixels), to a frame."""

    def __init__(self, pixels: NDArray[Any], level: Level) -> None:
        self._level, self._centres = level, pixels[:, _AREA // 2, None].astype(np.float32)
        self._values = pixels - self._centres
        weights = _nearness(_LOOK.SPREAD) * np.exp(-np.abs(self._values) / _LOOK.SUPPORT)
        self._weights = weights / weights.sum(axis=1, keepdims=True)

    def search(self, points: Floats, reach: int, expectation: Expectation) -> Floats:
        """The best of all whole shifts within reach of each point."""
        count, side, weights = len(points), _SIDE + 2 * reach, self._weights
        regions = self._level.at(points, square_of(_RADIUS + reach).T) - self._centres

        def correlate(images: Floats, factors: Floats) -> Floats:
            """(shifts, N). It sums along each row first, and then down."""
            runs = sliding_window_view(images.reshape(count, side, side), _SIDE, axis=2)
            rows = factors.reshape(count, _SIDE, _SIDE) @ runs.reshape(count, -1, _SIDE).swapaxes(
                1, 2
            )
            down = sliding_window_view(rows.reshape(count, _SIDE, side, -1), _SIDE, axis=2)
            return np.asarray(np.einsum("nryxr->nyx", down).reshape(count, -1).T)

        weighted = weights * self._values
        own = weighted.sum(axis=1), (weighted * self._values).sum(axis=1)
        pairs = (regions, weights), (regions**2, weights), (regions, weighted)
        mismatches = Moments(*own, *(correlate(*pair) for pair in pairs)).mismatch()
        places = points + self._level.scale * square_of(reach).T[:, None]
        costs = (mismatches + _LOOK.MISMATCH_FLOOR) * expectation.surprise(places)
        return np.asarray(places[costs.argmin(axis=0), np.arange(count)])

    def fit(self, starts: Floats) -> Pose:
        """Gauss-Newton on a bias, a shift and a shape. Pixels that differ much count little."""
        count, (x, y) = len(starts), _OFFSETS.T
        slopes = np.gradient(self._values.reshape(count, _SIDE, _SIDE), axis=(1, 2))
        gy, gx = (slope.reshape(count, _AREA) for slope in slopes)
        terms = np.stack([np.ones_like(gx), gx, gy, gx * x, gx * y, gy * x, gy * y], axis=1)
        moved = np.zeros((count, 7), np.float32)
        points, shapes = Pose.at(starts)
        for _ in range(_LOOK.FIT_STEPS):
            errors = self._seen(Pose(points, shapes)) - self._values - moved[:, :1]
            weighted = terms * self._inlier_weights(errors)[:, None]
            products, priors = weighted @ terms.swapaxes(1, 2), np.zeros_like(moved)
            priors[:, 1:] = _LOOK.DAMPING * products[:, :1, 0]
            priors[:, 3:] += _LOOK.STIFFNESS * (products[:, 1, 1] + products[:, 2, 2])[:, None]
            sums = weighted @ errors[..., None] - (priors * moved)[..., None]
            steps = np.linalg.solve(products + priors[..., None] * np.eye(7), sums)
            steps = steps.astype(np.float32)
            moved += steps[..., 0]
            points = points - self._level.scale * (shapes @ steps[:, 1:3])[..., 0]
            shapes = shapes - shapes @ steps[:, 3:].reshape(count, 2, 2)
        return Pose(points, shapes)

    def correlations(self, points: Floats) -> Floats:
        """No change of exposure affects them."""
        return self._moments(self._seen(Pose.at(points)), self._weights).correlation()

    def compare(self, pose: Pose) -> Moments:
        """With the weights of the fit."""
        seen = self._seen(pose)
        return self._moments(seen, self._inlier_weights(seen - self._values))

    def centre_differences(self, pose: Pose) -> Floats:
        """The mean difference at each point itself, in grey levels."""
        weights = _nearness(_LOOK.CENTRE_SPREAD)
        return np.asarray(np.abs(self._seen(pose) - self._values) @ weights / weights.sum())

    def _seen(self, pose: Pose) -> Floats:
        return self._level.at(pose.points, _OFFSETS @ pose.shapes.swapaxes(1, 2)) - self._centres

    def _moments(self, seen: Floats, weights: Floats) -> Moments:
        parts = self._values, self._values**2, seen, seen**2, self._values * seen
        return Moments(*(np.average(part, axis=1, weights=weights) for part in parts))

    def _inlier_weights(self, errors: Floats) -> Floats:
        return np.asarray(self._weights / (1 + (errors / _LOOK.OUTLIER) ** 2))
