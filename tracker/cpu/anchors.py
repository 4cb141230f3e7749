"""Anchors and their alignment; the plain statement of kernels/anchor.cuh.

The frame, seen through an affine warp, is fitted as a sum of 11 images made from the anchor: a
constant, the anchor, three second derivatives for a change of blur, and six for the warp.
"""

from typing import Any, NamedTuple

import cv2
import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from tracker._robust import Rules
from tracker.cpu.flow import inside

Floats = NDArray[Any]

_RADIUS = 10
_STORED = 2 * _RADIUS + 5  # with the margin that the derivatives need
_APPEARANCE, _TERMS = 5, 11
_MOST_STEPS = 6
_LEAST_WEIGHT = 70  # a fifth of a whole patch's
_SETTLED = np.array([0.01] * 4 + [0.02] * 2)  # a step's xx, xy, yx and yy; then x and y in pixels
_MOST_DEFORMATION = 0.4  # in one alignment
_MOST_STRETCH = 3
_TINY = 1e-4  # keeps a flat patch's equations solvable
_CHUNK = 64  # anchors at a time, so that their terms stay in the cache

_Y, _X = np.mgrid[-_RADIUS : _RADIUS + 1, -_RADIUS : _RADIUS + 1].reshape(2, -1).astype(np.float32)
_PLACES = np.stack([_X, _Y, np.ones_like(_X)])
_ROOTS = np.sqrt(1 - (_X**2 + _Y**2) / 330)  # of each pixel's weight
_SCHARR = np.outer([3, 10, 3], [-1, 0, 1]) / 32
_BEND = np.array([[1.0, 0, -2, 0, 1]])
_FILTERS = {2: _BEND, 3: _BEND.T, 4: np.outer([-1.0, 0, 1], [-1, 0, 1]), 9: _SCHARR, 10: _SCHARR.T}

# The pixels are centred on the whole position nearest to the point.
ANCHOR = np.dtype([("pixels", np.uint8, (_STORED, _STORED)), ("point", np.float32, 2)])


class Alignment(NamedTuple):
    points: Floats  # (N, 2)
    shapes: Floats  # (N, 2, 2): from the anchor to the frame
    scores: Floats  # the correlation, after allowing for blur
    located: NDArray[np.bool_]  # the point is inside, within reach, and certain enough


def capture(pixels: NDArray[Any], points: Floats) -> NDArray[Any]:
    """Return an anchor for each point, which must be inside the image."""
    anchors = np.empty(len(points), ANCHOR)
    if len(points):
        padded = np.pad(pixels, _STORED // 2, "reflect")
        x, y = np.rint(points).astype(int).T
        anchors["pixels"] = sliding_window_view(padded, (_STORED, _STORED))[y, x]
        anchors["point"] = points
    return anchors


def stretch(shapes: Floats) -> Floats:
    """The greatest factor by which each lengthens or shortens; infinite for a mirror."""
    xx, xy, yx, yy = shapes.reshape(-1, 4).T
    even, odd = np.hypot(xx + yy, yx - xy) / 2, np.hypot(xx - yy, yx + xy) / 2
    return np.where(even > odd, np.maximum(even + odd, 1 / (even - odd)), np.inf)


def align(
    frame: Floats, anchors: NDArray[Any], starts: Floats, shapes: Floats, rules: Rules
) -> Alignment:
    """Find each anchor near its start in a float32 frame."""
    size, count = frame.shape[::-1], len(starts)
    offsets = (anchors["point"] - np.rint(anchors["point"]))[..., None]
    warps = np.concatenate([shapes, starts[..., None] - shapes @ offsets], axis=2, dtype=np.float32)
    scores, located = np.zeros(count, np.float32), np.zeros(count, bool)
    near = ((warps[..., 2] > -_RADIUS) & (warps[..., 2] < np.add(size, _RADIUS))).all(axis=1)
    usable = np.flatnonzero(near & (stretch(shapes) < _MOST_STRETCH))
    for first in range(0, len(usable), _CHUNK):
        rows = usable[first : first + _CHUNK]
        warps[rows], scores[rows], located[rows] = _descend(
            frame, anchors[rows], warps[rows], rules
        )
    points = warps[..., 2] + (warps[..., :2] @ offsets)[..., 0]
    return Alignment(points, warps[..., :2], scores, located & inside(points, size))


def _descend(
    frame: Floats, anchors: NDArray[Any], warps: Floats, rules: Rules
) -> tuple[Floats, Floats, NDArray[np.bool_]]:
    """Gauss-Newton. Returns the warps (N, 2, 3), their scores, and which can be trusted."""
    terms = _terms(anchors, warps, frame.shape[::-1])
    products = (terms @ terms.transpose(0, 2, 1)).astype(float)
    covered = products[:, 0, 0] > _LEAST_WEIGHT
    products[~covered] = np.eye(_TERMS)
    weight = products[:, 0, 0].copy()
    mean = products[:, 0, 1] / weight
    energy = products[:, 1, 1] - weight * mean**2 + _TINY * weight  # of the anchor, about its mean
    priors = np.outer(energy, [0, 0] + [rules.blur_prior] * 3 + [rules.shape_prior] * 4 + [0, 0])
    ridge = priors + _TINY * np.column_stack([0 * weight, weight, *[energy] * (_TERMS - 2)])
    products[:, range(_TERMS), range(_TERMS)] += ridge
    inverse = np.linalg.inv(products)
    of_appearance = np.linalg.inv(products[:, :_APPEARANCE, :_APPEARANCE])

    starts, moved = warps.copy(), np.zeros((len(warps), 6))
    limits = [_MOST_DEFORMATION] * 4 + [rules.reach] * 2
    scores, hopeful, going = np.zeros(len(warps)), covered.copy(), covered.copy()
    values = np.zeros_like(terms[:, 0])
    for _ in range(_MOST_STEPS):
        if not going.any():
            break
        values[going] = _sample(frame, warps[going]) * terms[going, 0]
        sums = (terms @ values[..., None])[..., 0].astype(float)
        level = sums[:, 0] ** 2 / weight
        spread = np.einsum("ij,ij->i", values, values) - level + _TINY * weight
        gain = np.sqrt(spread / energy)[:, None]
        hopeful &= sums[:, 1] - mean * sums[:, 0] >= rules.hopeless * gain[:, 0] * energy
        going &= hopeful
        seen = sums[:, :_APPEARANCE, None]
        explained = (seen * (of_appearance @ seen)).sum(axis=(1, 2)) - level
        scores = np.sqrt(explained / spread).clip(0, 1)

        sums[:, _APPEARANCE:] -= gain * priors[:, _APPEARANCE:] * moved
        steps = np.where(going[:, None], (inverse @ sums[..., None])[:, _APPEARANCE:, 0] / gain, 0)
        warps -= warps[..., :2] @ steps[:, [[0, 1, 4], [2, 3, 5]]]
        moved += steps
        going &= (np.abs(steps) > _SETTLED).any(axis=1) & (np.abs(moved) < limits).all(axis=1)

    # The standard error of the position, in pixels, if the mismatch were noise.
    variance = 2 * (1 - scores + rules.least_mismatch) * energy / weight
    uncertainty = np.sqrt(variance * (inverse[:, -2, -2] + inverse[:, -1, -1]))
    trusted = hopeful & (np.abs(moved) < limits).all(axis=1) & (uncertainty < rules.max_uncertainty)
    return np.where(hopeful[:, None, None], warps, starts), np.where(hopeful, scores, 0), trusted


def _terms(anchors: NDArray[Any], warps: Floats, size: tuple[int, ...]) -> Floats:
    """(N, 11, pixels), times the root of each pixel's weight, which is none outside a frame."""
    count, pixels = len(anchors), anchors["pixels"].astype(np.float32)
    pixels -= pixels[:, _STORED // 2, _STORED // 2, None, None].copy()  # keeps the sums small
    terms = np.empty((count, _TERMS, len(_X)), np.float32)
    squares = terms.reshape(count, _TERMS, _STORED - 4, _STORED - 4)
    squares[:, 0], squares[:, 1] = 1, pixels[:, 2:-2, 2:-2]
    for term, kernel in _FILTERS.items():
        filtered = cv2.filter2D(pixels.reshape(-1, _STORED), -1, kernel)
        squares[:, term] = filtered.reshape(pixels.shape)[:, 2:-2, 2:-2]
    terms[:, 5:7], terms[:, 7:9] = terms[:, 9:10] * _PLACES[:2], terms[:, 10:] * _PLACES[:2]

    in_anchor = np.tile(np.eye(2, 3, dtype=np.float32), (count, 1, 1))
    in_anchor[..., 2] = np.rint(anchors["point"])
    places = np.concatenate([in_anchor, warps], axis=1) @ _PLACES
    ends = np.array(size * 2, np.float32)[:, None] - 1.5
    terms *= (_ROOTS * ((places >= 0.5) & (places <= ends)).all(axis=1))[:, None]
    return terms


def _sample(frame: Floats, warps: Floats) -> Floats:
    x, y = warps[:, 0] @ _PLACES, warps[:, 1] @ _PLACES
    values = cv2.remap(frame, x, y, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REFLECT_101)
    return np.asarray(values - values[:, len(_X) // 2, None])
