"""Find small patches again under an affine warp (Baker and Matthews 2004), on the host.

Robust mode's aligner also models blur, on twice the pixels, and takes three times as long.
"""

from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from tracker._cpu.flow.lucas_kanade import Flags, Floats
from tracker._cpu.image.squares import square_of

RADIUS = 7
_SIDE = 2 * RADIUS + 1
_CHUNK = 256  # patches at a time, which then stay in the cache
_SHAPE_PRIOR = 0.05  # against a patch's variance; it damps what the patch leaves open
_CONVERGED = (0.02, 0.02, 0.05) * 2  # of a step in the shape, and in pixels
_HOPELESS = 0.2  # a correlation below this for each step taken ends an alignment
_TINY = 1e-4


def _places(radius: int) -> Floats:
    x, y = square_of(radius)
    return np.stack([x, y, np.ones_like(x)])


_PLACES, _WITH_MARGIN = _places(RADIUS), _places(RADIUS + 1)
_PRIOR = np.diag([_SHAPE_PRIOR, _SHAPE_PRIOR, _TINY] * 2)


class Picture:
    """A grey frame, smoothed for sampling: at its own size, and at half of that."""

    def __init__(self, grey: NDArray[np.uint8]) -> None:
        self.grey = grey
        self.fine: NDArray[Any] = cv2.GaussianBlur(grey - np.float32(128), (5, 5), 0.7)
        self.coarse: NDArray[Any] = cv2.pyrDown(self.fine)

    def holds(self, points: Floats) -> Flags:
        """Whether a patch around each point is within the frame."""
        ends = np.subtract(self.grey.shape[::-1], RADIUS + 1)
        return np.asarray(((points >= RADIUS) & (points <= ends)).all(axis=1))


def upright(points: Floats) -> Floats:
    """Warps (N, 2, 3) from a patch to an image, which only move its centre to each point."""
    warps = np.tile(np.eye(2, 3, dtype=np.float32), (len(points), 1, 1))
    warps[..., 2] = points
    return warps


def cut(image: Floats, points: Floats) -> Floats:
    """Return a patch around each point, with the margin that its derivatives need."""
    return _sample(image, upright(points), _WITH_MARGIN).reshape(-1, _SIDE + 2, _SIDE + 2)


def align(
    image: Floats, patches: Floats, warps: Floats, steps: int
) -> tuple[Floats, Floats, Floats]:
    """Improve the warps. Also return the correlations, and the positions' standard errors."""
    warps, scores, errors = warps.astype(np.float32), *np.empty((2, len(warps)), np.float32)
    for start in range(0, len(warps), _CHUNK):
        rows = slice(start, start + _CHUNK)
        scores[rows], errors[rows] = _descend(image, patches[rows], warps[rows], steps)
    return warps, scores, errors


def _descend(image: Floats, patches: Floats, warps: Floats, steps: int) -> tuple[Floats, Floats]:
    """Gauss-Newton on the normalised correlation. It changes `warps` in place."""
    terms = _terms(patches)
    products = (terms[:, 2:] @ terms.swapaxes(1, 2)).astype(float)
    exposure = products[..., :2]  # what of each derivative a change of exposure would explain
    inverses = np.linalg.inv(products[..., 2:] - exposure @ exposure.swapaxes(1, 2) + _PRIOR)

    count = len(patches)
    rows, scores, moved = np.arange(count), np.zeros(count, np.float32), np.zeros((count, 6, 1))
    for turn in range(steps):
        values = _sample(image, warps[rows], _PLACES)
        sums = terms @ values[..., None]
        spread = np.einsum("ij,ij->i", values, values) - sums[:, 0, 0] ** 2
        sums /= np.sqrt(np.maximum(spread, 1))[:, None, None]
        scores[rows] = score = sums[:, 1, 0]
        pull = (sums[:, 2:] - exposure[rows] @ sums[:, :2]) / np.maximum(sums[:, 1:2], 0.5)
        step = (inverses[rows] @ (pull - _PRIOR @ moved[rows])).clip(-2, 2)
        moved[rows] += step
        warps[rows] -= warps[rows, :, :2] @ step.reshape(-1, 2, 3)
        goes_on = (np.abs(step[..., 0]) > _CONVERGED).any(axis=1) & (score > _HOPELESS * turn)
        if not goes_on.any():
            break
        if goes_on.mean() < 0.7:  # or the copy would cost more than it saves
            rows, terms = rows[goes_on], terms[goes_on]
    variances = 2 * (1.001 - scores) / _SIDE**2 * (inverses[:, 2, 2] + inverses[:, 5, 5])
    return scores, np.sqrt(np.abs(variances))


def _terms(patches: Floats) -> Floats:
    """(N, 8, pixels): a constant and the patch, which are orthonormal; and its six derivatives."""
    terms = np.empty((len(patches), 8, _SIDE**2), np.float32)
    middles = patches[:, 1:-1, 1:-1].reshape(len(patches), -1)
    middles -= middles.mean(axis=1, keepdims=True)
    factors = 1 / np.sqrt(np.einsum("ij,ij->i", middles, middles)[:, None] + 1)
    terms[:, 0], terms[:, 1] = 1 / _SIDE, middles * factors
    across = patches[:, 1:-1, 2:] - patches[:, 1:-1, :-2]
    down = patches[:, 2:, 1:-1] - patches[:, :-2, 1:-1]
    for first, differences in (2, across), (5, down):
        slopes = differences.reshape(middles.shape) * (factors / 2)
        np.multiply(slopes[:, None], _PLACES, out=terms[:, first : first + 3])
    return terms


def _sample(image: Floats, warps: Floats, places: Floats) -> Floats:
    if not len(warps):
        return np.empty((0, places.shape[1]), np.float32)
    x, y = warps[:, 0] @ places, warps[:, 1] @ places
    return np.asarray(cv2.remap(image, x, y, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE))
