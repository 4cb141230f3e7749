"""Whether a fit's inliers fix the model, as in kernels/motion/conditioning.cuh."""

import math

import numpy as np

from tracker._cpu.constants import Constants
from tracker._cpu.motion.models import Floats, Model

_RULES = Constants("motion/conditioning.cuh")
_CORNERS = np.array([[-1, 1, -1, 1], [-1, -1, 1, 1]]) * math.sqrt(0.5)


def distortion(model: Model, matrix: Floats, target: Floats) -> float:
    """How far a fit is from keeping angles at a target, from zero to one."""
    if model.sample_size > 4:
        return 1
    (a, b), (c, d) = (matrix[:2, :2] - target[:, None] * matrix[2, :2]).tolist()
    less, more = sorted([math.hypot(a + d, b - c), math.hypot(a - d, b + c)])
    return less / more if more else 1


def fixes_model(model: Model, targets: Floats, radius: float, noise: float, strays: int) -> bool:
    """Whether the targets (2, N) do so within `radius` of their mean, without the `strays` of them
    that have most leverage. `noise` is the variance of a target's x or y."""
    inliers = targets.shape[1]
    offsets = (targets - targets.sum(axis=1, keepdims=True) / inliers) / radius
    rows = _jacobian(model, np.concatenate([_CORNERS, offsets], axis=1))
    is_strict = model.sample_size <= 4
    while True:
        given = rows[:, :, 4:]
        try:
            factor = np.linalg.cholesky((given @ given.swapaxes(1, 2)).sum(axis=0))
        except np.linalg.LinAlgError:
            return False
        solved = np.linalg.inv(factor) @ (rows if strays > 0 else rows[..., :4])
        variances = np.einsum("ijn,ijn->n", solved, solved)
        gain, leverages = inliers * variances[:4].sum() / 4, variances[4:]
        averaged = min(inliers, _RULES.MAX_AVERAGED) if is_strict else _RULES.MAX_AVERAGED
        limit = (_RULES.MAX_DOUBT * radius) ** 2 * averaged
        is_sample = is_strict and inliers == model.sample_size  # the search takes no singular one
        if not (gain * noise <= limit and (is_sample or gain <= _RULES.MAX_GAIN**2)):
            return False
        if (
            strays <= 0
            or min(strays, _RULES.EPIPOLAR_STRAYS) * leverages.max() < _RULES.MAX_LEVERAGE
        ):
            return True
        rows[:, :, 4 + leverages.argmax()] = 0
        inliers, strays, is_strict = inliers - 1, strays - 1, False


def _jacobian(model: Model, points: Floats) -> Floats:
    """(2, freedoms, N): of x and y, under a mapping near the identity."""
    rows = np.zeros((2, min(2 * model.sample_size, 8), points.shape[1]))
    rows[0, 0] = rows[1, 1] = 1
    if model.sample_size == 2:
        rows[:, 2], rows[0, 3], rows[1, 3] = points, -points[1], points[0]
        return rows
    rows[0, 2:4] = rows[1, 4:6] = points
    if model.sample_size > 3:
        rows[:, 6:] = points[:, None] * points
    return rows
