"""Boxes as float32 x1, y1, x2, y2, as in kernels/boxes/edges.cuh."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from tracker._cpu.constants import Constants

_K = Constants("boxes/edges.cuh")
Edges = NDArray[np.float32]


def centre_of(edges: Edges) -> NDArray[np.float32]:
    return (edges[:2] + edges[2:]) / 2


def reach_of(edges: Edges) -> NDArray[np.float32]:
    return (edges[2:] - edges[:2]) / 2


def resized(edges: Edges, scale: float) -> Edges:
    centre, reach = centre_of(edges), reach_of(edges) * np.float32(scale)
    return np.concatenate([centre - reach, centre + reach])


def shifted(edges: Edges, by: Any) -> Edges:
    return edges + np.array([*by, *by], np.float32)


def is_valid(boxes: Edges) -> NDArray[np.bool_]:
    """Whether each has sides of at least a pixel, and is not absurdly far."""
    near = (np.abs(boxes) < _K.MAX_COORDINATE).all(axis=-1)
    return np.asarray(near & (boxes[..., 2:] >= boxes[..., :2] + 1).all(axis=-1))
