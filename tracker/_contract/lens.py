"""The lens models, both ways, in float64. kernels/common/lens.cuh has the way from pixels to rays.

cv2's own inverse stops after five steps, diverges in the corners of a wide lens, and does not say
where there is no answer.
"""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tracker._contract.settings import Lens
from tracker._runtime.kernels import constant, float_constant

Floats = NDArray[Any]

_FILE = "common/lens.cuh"
_MAX_TRIALS = constant(_FILE, "MAX_TRIALS")
_CONVERGED, _TOLERANCE = float_constant(_FILE, "CONVERGED"), float_constant(_FILE, "TOLERANCE")


def project(lens: Lens, rays: Floats) -> Floats:
    """Return the pixels (N, 2) of rays (N, 3) of any length, or NaN where the lens shows none."""
    with np.errstate(all="ignore"):
        units = rays.T / np.hypot.reduce(rays, axis=1)
        images = (_project_unified if lens.unified else _project_polynomial)(lens, units)
        pixels = _transformed(np.linalg.inv(np.reshape(lens.untilt, (3, 3))), images)
    return np.ascontiguousarray(pixels.T * lens.focal + lens.centre)


def unproject(lens: Lens, pixels: Floats, converged: float = _CONVERGED) -> Floats:
    """Return the unit rays (N, 3) of pixels (N, 2), or NaN where no ray reaches."""
    with np.errstate(all="ignore"):
        tilted = (pixels - np.array(lens.centre)) / lens.focal
        images = _transformed(np.reshape(lens.untilt, (3, 3)), tilted.T)
        if lens.unified:
            rays = _unproject_unified(lens, images)
        else:
            points = _invert(lens, images, converged)
            radii = np.hypot(*points)
            if lens.fisheye:
                rays = np.vstack([points * np.sinc(radii / math.pi), np.cos(radii)])
            else:
                rays = np.vstack([points, np.ones_like(radii)]) / np.hypot(radii, 1)
    return np.ascontiguousarray(rays.T)


def _transformed(homography: Floats, points: Floats) -> Floats:
    """A point past the horizon of a tilted sensor is NaN."""
    mapped = homography @ np.vstack([points, np.ones(points.shape[1])])
    return np.where(mapped[2] > 0, mapped[:2] / mapped[2], np.nan)


def _project_unified(lens: Lens, rays: Floats) -> Floats:
    x, y, z = rays
    z = z + lens.xi
    alpha, distance = lens.alpha, np.sqrt(lens.beta * (x * x + y * y) + z * z)
    # Past this cone, the image folds back or has gone to infinity.
    seen = max(alpha, 1 - alpha) * z > -min(alpha, 1 - alpha) * distance
    return np.where(seen, (1 + lens.xi) * rays[:2] / (alpha * distance + (1 - alpha) * z), np.nan)


def _unproject_unified(lens: Lens, images: Floats) -> Floats:
    xi, alpha = lens.xi, lens.alpha
    x, y = images / (1 + xi)
    s = x * x + y * y
    root = np.sqrt(1 - (2 * alpha - 1) * lens.beta * s)
    z = (1 - alpha * alpha * lens.beta * s) / (alpha * root + 1 - alpha)
    scale = (z * xi + np.sqrt(z * z + (1 - xi * xi) * s)) / (z * z + s)
    return np.where(scale > 0, [scale * x, scale * y, scale * z - xi], np.nan)


def _project_polynomial(lens: Lens, rays: Floats) -> Floats:
    sines, cosines = np.hypot(*rays[:2]), rays[2]
    if lens.fisheye:
        radii = np.arctan2(sines, cosines)
    else:
        radii = np.where(cosines > 0, sines / cosines, np.nan)
    images, (xx, xy, yx, yy) = _distort(lens, rays[:2] * np.where(sines > 0, radii / sines, 1))
    return np.where((radii < lens.reach) & (xx * yy > xy * yx), images, np.nan)


def _invert(lens: Lens, targets: Floats, converged: float) -> Floats:
    """Newton's method from the centre. A step is halved until it comes nearer without crossing a
    fold, so the answer is never one of those beyond."""
    points, steps = np.zeros_like(targets), targets.copy()
    sizes = np.square(targets).sum(axis=0)
    residuals, rows = sizes.copy(), np.arange(len(sizes))
    for _ in range(_MAX_TRIALS):
        rows = rows[np.square(steps[:, rows]).sum(axis=0) > converged**2 * sizes[rows]]
        if not len(rows):
            break
        trials = points[:, rows] + steps[:, rows]
        images, (xx, xy, yx, yy) = _distort(lens, trials)
        dx, dy = targets[:, rows] - images
        residual, determinant = dx * dx + dy * dy, xx * yy - xy * yx
        within = np.square(trials).sum(axis=0) < lens.reach**2
        better = within & (determinant > 0) & (residual < residuals[rows])
        newton = np.array([yy * dx - xy * dy, xx * dy - yx * dx]) / determinant
        steps[:, rows] = np.where(better, newton, steps[:, rows] / 2)
        points[:, rows[better]], residuals[rows[better]] = trials[:, better], residual[better]
    solved = residuals / np.maximum(sizes, 1) <= _TOLERANCE**2
    return np.where(solved, points, np.nan)


def _distort(lens: Lens, points: Floats) -> tuple[Floats, Floats]:
    """Return the images of points (2, N), and their Jacobians (4, N) row by row."""
    x, y = points
    s = x * x + y * y
    (a1, a2, a3, a4), (b1, b2, b3) = lens.numerator, lens.denominator
    (p1, p2), (s1, s2, s3, s4) = lens.tangential, lens.prism
    below = 1 + s * (b1 + s * (b2 + s * b3))
    gain = (1 + s * (a1 + s * (a2 + s * (a3 + s * a4)))) / below
    rise = a1 + s * (2 * a2 + s * (3 * a3 + s * 4 * a4))
    slope = (rise - gain * (b1 + s * (2 * b2 + s * 3 * b3))) / below
    scale = gain + 2 * (p2 * x + p1 * y)
    images = x * scale + s * (p2 + s1 + s * s2), y * scale + s * (p1 + s3 + s * s4)
    # Twice the derivatives of the two by s.
    u, v = 2 * (x * slope + p2 + s1 + 2 * s * s2), 2 * (y * slope + p1 + s3 + 2 * s * s4)
    jacobians = (
        scale + (u + 2 * p2) * x,
        u * y + 2 * p1 * x,
        v * x + 2 * p2 * y,
        scale + (v + 2 * p1) * y,
    )
    return np.array(images), np.array(jacobians)
