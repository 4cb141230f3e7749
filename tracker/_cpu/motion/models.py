"""The motion models (Hartley and Zisserman 2004), on whole batches of samples and pairs at once.

Pairs are columns: float64 (2, 3, N) holds the source's x, y and 1, then the target's. Samples are
(2, 3, size, K). Errors are squared.
"""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tracker._cpu.constants import Constants

Floats = NDArray[np.floating[Any]]
Flags = NDArray[np.bool_]

_MIN_TRIANGLE_RATIO = Constants("motion/mapping.cuh").MIN_TRIANGLE_RATIO
_NEXT, _LAST = [1, 2, 0], [2, 0, 1]


class Mapping:
    """Similarity, affine or homography, by sample size. `Fundamental` has the same methods."""

    def __init__(self, sample_size: int) -> None:
        self.sample_size = self.min_inliers = sample_size
        self._directions = np.eye(9)[: 6 if sample_size == 3 else 9]
        if sample_size == 2:
            unit = self._directions
            self._directions = np.array([unit[0] + unit[4], unit[3] - unit[1], unit[2], unit[5]])

    def check_sample(self, samples: Floats, threshold: float) -> tuple[Flags, Flags]:
        """Which samples fix a model, and which are likely to fix the right one."""
        size = self.sample_size
        ring = np.concatenate([samples[:, :2], samples[:, :2, :2]], axis=2)
        sides = ring[:, :, 1:] - ring[:, :, :-1]
        lengths = sides[:, 0] ** 2 + sides[:, 1] ** 2
        if size == 2:
            return (lengths[:, 0] > 0).all(axis=0), lengths[1, 0] > threshold**2
        areas = sides[:, 0, :-1] * sides[:, 1, 1:] - sides[:, 1, :-1] * sides[:, 0, 1:]
        longest = np.maximum(lengths[:, :-1], lengths[:, 1:])  # near enough
        heights = areas**2 / longest
        flat = ~(heights > _MIN_TRIANGLE_RATIO**2 * longest).all(axis=(0, 1))
        # No view of a plane mirrors only some of its triangles.
        folded = (areas[0] * areas[1] < 0).sum(axis=0) % size > 0
        return ~flat, ~folded & (heights[1] > threshold**2).all(axis=0)

    def solve(self, samples: Floats) -> Floats:
        """Return the matrices (M, 3, 3) through the samples."""
        if self.sample_size == 2:  # a right angle on each side makes it an affine sample
            third = samples[:, :, :1].copy()
            side = samples[:, :, 1:] - third
            third[:, 0] -= side[:, 1]
            third[:, 1] += side[:, 0]
            samples = np.concatenate([samples, third], axis=2)
        # Each corner of the first triangle adds its target times the line through the other two.
        b, c = samples[:, :, _NEXT], samples[:, :, _LAST]
        lines = b[:, _NEXT] * c[:, _LAST] - b[:, _LAST] * c[:, _NEXT]
        corners = samples[1, :, :3]
        if self.sample_size == 4:
            areas = (lines * samples[:, :, 3:]).sum(axis=1)
            corners = corners * (areas[1] / areas[0])
        matrices: Floats = np.einsum("ick,jck->kij", corners, lines[0])
        return matrices / matrices[:, 2:, 2:]

    def errors(self, matrices: Floats, pairs: Floats) -> Floats:
        """Return what the threshold applies to: (N,) for one matrix, or (M, N)."""
        mapped = _apply(matrices, pairs[0])
        offsets = mapped[..., :2, :]
        if self.sample_size == 4:
            offsets /= mapped[..., 2:, :]
        offsets -= pairs[1, :2]
        offsets *= offsets
        return offsets[..., 0, :] + offsets[..., 1, :]

    fit_errors = errors  # what a refit minimises

    def misses(self, matrix: Floats, pairs: Floats) -> Floats:
        """Return vectors (2, N) in the direction in which the fit misses each target."""
        mapped = matrix @ pairs[0]
        misses: Floats = mapped[:2] / mapped[2] - pairs[1, :2]
        return misses

    def linearise(self, matrix: Floats, pairs: Floats, scales: Floats) -> tuple[Floats, Floats]:
        """Return scaled rows (10, R) of derivatives by each element and of residuals, and the
        directions (P, 9) in which the matrix may move."""
        mapped = matrix @ pairs[0]
        ends = mapped[:2] / mapped[2]
        rows = np.zeros((10, 2, len(scales)))
        rows[:3, 0] = rows[3:6, 1] = slopes = pairs[0] * (scales / mapped[2])
        if self.sample_size == 4:
            np.multiply(slopes[:, None], -ends, out=rows[6:9])
        np.multiply(ends - pairs[1, :2], scales, out=rows[9])
        return rows.reshape(10, -1), self._directions

    def project(self, matrix: Floats) -> Floats:
        """Return the nearest matrix of the model's form."""
        return matrix

    def export(self, matrix: Floats, from_source: Floats, from_target: Floats) -> Floats:
        """Return the matrix for the caller's points, given the maps that made them local."""
        matrix = np.linalg.solve(from_target, matrix @ from_source)
        matrix /= matrix[2, 2] or 1
        if self.sample_size < 4:
            matrix[2] = 0, 0, 1
        if self.sample_size == 2:
            matrix[1, :2] = -matrix[0, 1], matrix[0, 0]
        return matrix

    def chance(self, threshold: float, width: float, height: float) -> float:
        """The share of a box in which a target is an inlier."""
        return math.pi * threshold**2 / (width * height)


class Fundamental:
    """Its errors compare the two sides, so both must be in one unit."""

    sample_size = 7
    min_inliers = 8  # 7 can have three solutions
    _COUPLES = np.triu_indices(7, 1)
    # Turns a cubic's values at these places into its coefficients, highest first.
    _PLACES = np.array([-1.0, 0.0, 1.0, 2.0])
    _TO_COEFFICIENTS = np.linalg.inv(np.vander(_PLACES)).T

    def check_sample(self, samples: Floats, threshold: float) -> tuple[Flags, Flags]:
        offsets = samples[:, :2, self._COUPLES[0]] - samples[:, :2, self._COUPLES[1]]
        nearest = (offsets[:, 0] ** 2 + offsets[:, 1] ** 2).min(axis=(0, 1))
        return nearest > 0, nearest > threshold**2

    def solve(self, samples: Floats) -> Floats:
        constraints = np.einsum("isk,jsk->kijs", samples[1], samples[0]).reshape(-1, 9, 7)
        basis = np.linalg.qr(constraints, "complete")[0]
        a, b = basis[..., 7].reshape(-1, 3, 3), basis[..., 8].reshape(-1, 3, 3)
        values = np.linalg.det(a[:, None] + self._PLACES[:, None, None] * b[:, None])
        cubics = values @ self._TO_COEFFICIENTS
        companions = np.zeros_like(a)
        companions[:, 0] = -cubics[:, 1:] / np.where(cubics[:, :1] == 0, 1e-30, cubics[:, :1])
        companions[:, 1, 0] = companions[:, 2, 1] = 1
        roots = np.linalg.eigvals(companions)
        owners, which = np.nonzero(roots.imag == 0)
        matrices: Floats = a[owners] + roots.real[owners, which, None, None] * b[owners]
        return matrices

    def fit_errors(self, matrix: Floats, pairs: Floats) -> Floats:
        """Twice the squared Sampson distance, which is about that from either line."""
        residuals, in_source, in_target = _epipolar(matrix, pairs)
        errors: Floats = 2 * residuals**2 / (_squared(in_source) + _squared(in_target))
        return errors

    def errors(self, matrices: Floats, pairs: Floats) -> Floats:
        residuals, in_source, in_target = _epipolar(matrices, pairs)
        errors: Floats = residuals**2 / np.minimum(_squared(in_source), _squared(in_target))
        return errors

    def misses(self, matrix: Floats, pairs: Floats) -> Floats:
        residuals, _, in_target = _epipolar(matrix, pairs)
        return residuals * in_target

    def linearise(self, matrix: Floats, pairs: Floats, scales: Floats) -> tuple[Floats, Floats]:
        residuals, in_source, in_target = _epipolar(matrix, pairs)
        slopes = _squared(in_source) + _squared(in_target)
        pulls, scales = residuals / slopes, scales * np.sqrt(2 / slopes)
        source, target = pairs * scales
        rows = np.empty((10, len(scales)))
        by_element = np.multiply(target[:, None], pairs[0], out=rows[:9].reshape(3, 3, -1))
        by_element[:2] -= (pulls * in_target)[:, None] * source
        by_element[:, :2] -= target[:, None] * (pulls * in_source)
        rows[9] = residuals * scales
        # Of the products of its singular vectors, the last would change its determinant.
        left, _, right = np.linalg.svd(matrix)
        return rows, np.einsum("ia,bj->abij", left, right).reshape(9, 9)[1:8]

    def project(self, matrix: Floats) -> Floats:
        left, sizes, right = np.linalg.svd(matrix)
        singular: Floats = (left[:, :2] * (sizes[:2] / sizes[0])) @ right[:2]
        return singular

    def export(self, matrix: Floats, from_source: Floats, from_target: Floats) -> Floats:
        matrix = from_target.T @ self.project(matrix) @ from_source
        return matrix / math.copysign(np.linalg.norm(matrix), matrix.flat[np.abs(matrix).argmax()])

    def chance(self, threshold: float, width: float, height: float) -> float:
        return 2 * threshold * math.hypot(width, height) / (width * height)


def _apply(matrices: Floats, points: Floats) -> Floats:
    """``matrices @ points`` as one product."""
    return (matrices.reshape(-1, 3) @ points).reshape(*matrices.shape[:-1], -1)


def _epipolar(matrices: Floats, pairs: Floats) -> tuple[Floats, Floats, Floats]:
    """Each pair's residual, and the normals of its lines in the source and in the target."""
    lines = _apply(matrices, pairs[0])
    residuals = lines[..., 0, :] * pairs[1, 0] + lines[..., 1, :] * pairs[1, 1] + lines[..., 2, :]
    return residuals, _apply(matrices.swapaxes(-1, -2)[..., :2, :], pairs[1]), lines[..., :2, :]


def _squared(normals: Floats) -> Floats:
    return normals[..., 0, :] ** 2 + normals[..., 1, :] ** 2


Model = Mapping | Fundamental
MODELS: dict[str, Model] = {
    "similarity": Mapping(2),
    "affine": Mapping(3),
    "homography": Mapping(4),
    "fundamental": Fundamental(),
}
