"""What two views of the same points say: which agree with one rigid motion, and the parallax."""

import math
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from tracker._cpu.flow.lucas_kanade import Flags, Floats
from tracker._inputs.camera import Camera

MIN_MATCHES = 15  # COLMAP ignores a pair with fewer
MIN_POINTS = 30  # and does not place an image that sees fewer
_MAX_PIXELS = 1920 * 1200  # a larger frame is tracked at a whole fraction of its size
_PIXELS_PER_CORNER, _CORNERS = 650, (700, 2500)
_SPREAD, _MIN_SPACING = 0.45, 5.0  # between corners: against that of an even grid, and in pixels
_FOCAL_LENGTHS = np.geomspace(0.3, 2, 48)  # tried for an unknown lens, in diagonals
_SAMPLE = 150  # points that measure a parallax
_PLANE_SAMPLE = 100  # matches that a plane is fitted to
_MIN_FORWARD = 0.05  # a ray's z, which is 87 degrees from the axis


class Optics:
    """The lens, if it is known, for points of the frames as they are tracked."""

    def __init__(self, camera: Camera | None, size: tuple[int, int]) -> None:
        self.camera, self.size = camera, size
        shrink = math.ceil(math.sqrt(size[0] * size[1] / _MAX_PIXELS))
        self.tracked_size = max(size[0] // shrink, 1), max(size[1] // shrink, 1)
        self.diagonal = math.hypot(*self.tracked_size)
        area = math.prod(self.tracked_size)
        self.corners = int(np.clip(area / _PIXELS_PER_CORNER, *_CORNERS))
        self.spacing = max(_SPREAD * math.sqrt(area / self.corners), _MIN_SPACING)
        self.scale = np.divide(size, self.tracked_size)
        # An unknown one is as COLMAP guesses it.
        self.focal_length = (camera.matrix[0, 0] if camera else 1.2 * max(size)) / self.scale[0]

    def shrunk(self, pixels: NDArray[Any]) -> NDArray[np.uint8]:
        """A frame of bytes, as it is tracked."""
        grey = pixels if pixels.ndim == 2 else cv2.cvtColor(pixels, cv2.COLOR_BGR2GRAY)
        if self.tracked_size != self.size:
            grey = cv2.resize(grey, self.tracked_size, interpolation=cv2.INTER_AREA)
        return np.asarray(grey)

    def for_colmap(self, points: Floats) -> NDArray[np.float64]:
        """In the whole frame's pixels, the first of which has its centre at (0.5, 0.5)."""
        return np.asarray((points + 0.5) * self.scale)

    def flattened(self, points: Floats) -> NDArray[np.float64]:
        """Where a pinhole would show them, from its centre; NaN if it could not."""
        if self.camera is None:
            return np.asarray(points - np.subtract(self.tracked_size, 1) / 2)
        pixels, matrix = self.for_colmap(points) - 0.5, self.camera.matrix
        if self.camera.model == "pinhole" and not self.camera.distortion.any():  # far quicker
            return np.asarray((pixels - matrix[:2, 2]) / matrix.diagonal()[:2] * self.focal_length)
        rays = self.camera.unproject(pixels)
        forward = np.where(rays[:, 2:] > _MIN_FORWARD, rays[:, 2:], np.nan)
        return np.asarray(rays[:, :2] / forward * self.focal_length)

    def parallax(self, first: Floats, second: Floats) -> float:
        """How far a quarter of the points are from where a turn puts them, in diagonals."""
        pairs = np.stack([each[:: 1 + len(first) // _SAMPLE] for each in (first, second)])
        pairs = self.flattened(pairs.reshape(-1, 2)).reshape(pairs.shape)
        pairs = pairs[:, np.isfinite(pairs).all(axis=(0, 2))]
        if pairs.shape[1] < MIN_MATCHES:
            return 0.0
        focals = np.array([self.focal_length]) if self.camera else _FOCAL_LENGTHS * self.diagonal
        rays = np.empty((len(focals), *pairs.shape[:2], 3))
        rays[..., :2], rays[..., 2] = pairs, focals[:, None, None]
        before, after = (rays / _lengths(rays)[..., None]).swapaxes(0, 1)
        weights = np.ones(before.shape[:2])
        for _ in range(4):  # Kabsch's rotation, with less and less weight on what it misses
            left, _, right = np.linalg.svd((before * weights[..., None]).swapaxes(1, 2) @ after)
            misses = _lengths(before @ (left @ right) - after) * focals[:, None]
            weights = 1 / (misses + 0.3) ** 2
        return float(np.sort(misses)[:, misses.shape[1] * 3 // 4].min() / self.diagonal)

    def shift(self, first: Floats, second: Floats) -> float:
        """How far the median point has moved, in diagonals."""
        return float(np.median(np.hypot(*(second - first).T))) / self.diagonal


def rigid(first: NDArray[Any], second: NDArray[Any], tolerance: float) -> Flags:
    """Which pairs of flattened points share one epipolar geometry; none, if too few do."""
    agree = np.asarray(np.isfinite(first + second).all(axis=1))
    if agree.sum() >= MIN_MATCHES:
        a, b = first[agree], second[agree]
        try:
            _, inliers = cv2.findFundamentalMat(a, b, cv2.USAC_FAST, tolerance, 0.999, 1000)
        except cv2.error:  # USAC fails an assertion on some sets that are nearly one plane
            _, inliers = cv2.findFundamentalMat(a, b, cv2.FM_RANSAC, tolerance, 0.999, 1000)
        if inliers is None or inliers.sum() < MIN_MATCHES:  # as where no point has moved at all
            _, inliers = cv2.findHomography(a, b, cv2.RANSAC, tolerance)
        agree[agree] = False if inliers is None else inliers.ravel() > 0
    return np.asarray(agree & (agree.sum() >= MIN_MATCHES))


def flatness(a: NDArray[Any], b: NDArray[Any], tolerance: float) -> float:
    """The share of the matches that one homography explains."""
    sample = slice(None, None, 1 + len(a) // _PLANE_SAMPLE)
    plane, _ = cv2.findHomography(a[sample], b[sample], cv2.RANSAC, tolerance, maxIters=40)
    if plane is None:
        return 0.0
    misses = np.hypot(*(cv2.perspectiveTransform(a[None], plane)[0] - b).T)
    return float(np.mean(misses < tolerance))


def shared(first: NDArray[np.int64], second: NDArray[np.int64]) -> NDArray[np.intp]:
    """Return the rows, (2, N), at which two sets have the same id."""
    return np.array(np.intersect1d(first, second, assume_unique=True, return_indices=True)[1:])


def _lengths(vectors: NDArray[np.float64]) -> NDArray[np.float64]:
    return np.asarray(np.sqrt(np.einsum("...i,...i->...", vectors, vectors)))
