"""What has changed in each patch, as in kernels/paths/change.cuh, which gives the reasons."""

import numpy as np
from scipy.special import expit

from tracker._cpu.paths.patch import CELLS, INNER, ROW, Floats, K, dot, weighted

_MIDDLE = np.exp((CELLS**2).sum(axis=0) * (-0.5 / K.MIDDLE_SPREAD**2))
_MIDDLE /= _MIDDLE.sum()


def trust_of(patches: Floats, first: Floats) -> Floats:
    changes, typical = _changes(patches, first)
    most = np.max([changes[..., INNER + step] for step in (0, -1, 1, -ROW, ROW)], axis=0) - K.NOISE
    trust = np.ones_like(changes)
    trust[..., INNER] = np.square(1 / (1 + most / (K.NOVELTY * typical)))
    return trust


def cover(
    patches: Floats, usual: Floats, grid_costs: Floats, usual_unrests: Floats
) -> tuple[Floats, Floats]:
    """Return each middle's unrest, and the evidence that something covers it."""
    (close, _), (_, around) = (_changes(patches[:, n], usual[:, n]) for n in (0, K.WIDE_GRID))
    unrests = np.log(close) @ _MIDDLE
    allowed = np.log(around[:, 0] + K.UNREST_MARGIN * np.exp(usual_unrests))
    intact = expit(K.INTACT_SLOPE * (K.INTACT - grid_costs[K.WIDE_GRID]))
    return unrests, intact * np.maximum(unrests - allowed, 0)


def _changes(patches: Floats, earlier: Floats) -> tuple[Floats, Floats]:
    difference = patches[:3] - earlier[:3]
    changes = dot(difference, difference) + K.NOISE
    return changes, earlier[3].sum(axis=-1, keepdims=True) / weighted(1 / changes, earlier[3])
