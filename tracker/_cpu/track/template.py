"""Affine template alignment by inverse compositional Gauss-Newton (Baker and Matthews 2004).

The CPU reference for kernels/track/aligner.cuh, which describes the model and its constants.
"""

from typing import Any, NamedTuple

import cv2
import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from tracker._contract.robust import Rules
from tracker._cpu.constants import Constants
from tracker._cpu.flow.lucas_kanade import Flags, Floats, inside
from tracker._cpu.image.squares import square_of

_PATCH = Constants("track/template.cuh")
_RADIUS, _STORED = _PATCH.RADIUS, _PATCH.STORED
_APPEARANCE, _TERMS, _TINY = _PATCH.APPEARANCE, _PATCH.TERMS, _PATCH.TINY
_CONVERGED = [_PATCH.CONVERGED_SHAPE] * 4  # for a step's xx, xy, yx and yy
_CONVERGED += [_PATCH.CONVERGED_SHIFT] * 2  # and for its x and y
_CHUNK = 256  # templates at a time, which bounds the memory of their terms

_X, _Y = square_of(_RADIUS)
_PLACES = np.stack([_X, _Y, np.ones_like(_X)])
_ROOTS = np.sqrt(1 - (_X**2 + _Y**2) / _PATCH.TAPER)  # of each pixel's weight
_CORNERS = _PLACES[:, np.minimum(np.abs(_X), np.abs(_Y)) == _RADIUS]
_AS_WARP = np.array([[0, 1, 4], [2, 3, 5]])  # of a step

# The pixels are centred on the whole position nearest to the point.
TEMPLATE = np.dtype([("pixels", np.uint8, (_STORED, _STORED)), ("point", np.float32, 2)])


class Alignment(NamedTuple):
    points: Floats  # (N, 2)
    shapes: Floats  # (N, 2, 2): from the template to the frame
    scores: Floats  # the correlation, after allowing for blur
    uncertainties: Floats  # pixels; infinite if the point is outside, or went out of reach


def capture(pixels: NDArray[Any], points: Floats) -> NDArray[Any]:
    """Return a template for each point, which must be inside the image."""
    templates = np.empty(len(points), TEMPLATE)
    if len(points):
        padded = np.pad(pixels, _STORED // 2, "reflect")
        x, y = np.rint(points).astype(int).T
        templates["pixels"] = sliding_window_view(padded, (_STORED, _STORED))[y, x]
        templates["point"] = points
    return templates


def are_unchanged(previous: NDArray[Any], current: NDArray[Any], points: Floats) -> Flags:
    """Whether two frames have the same pixels around each point, which must be inside them."""
    x, y = np.rint(points).astype(int).T
    same = np.asarray(previous[y, x] == current[y, x])
    first, second = (capture(pixels, points[same])["pixels"] for pixels in (previous, current))
    same[same] = (first == second).all(axis=(1, 2))
    return same


def stretch(shapes: Floats) -> Floats:
    """The greatest factor by which each lengthens or shortens; infinite for a mirror."""
    xx, xy, yx, yy = shapes.reshape(-1, 4).T
    even, odd = np.hypot(xx + yy, yx - xy) / 2, np.hypot(xx - yy, yx + xy) / 2
    return np.where(even > odd, np.maximum(even + odd, 1 / (even - odd)), np.inf)


def align(
    frame: Floats, templates: NDArray[Any], starts: Floats, shapes: Floats, rules: Rules
) -> Alignment:
    """Find each template near its start in a float32 frame."""
    size, count = frame.shape[::-1], len(starts)
    offsets = (templates["point"] - np.rint(templates["point"]))[..., None]
    warps = np.concatenate([shapes, starts[..., None] - shapes @ offsets], axis=2, dtype=np.float32)
    scores, uncertainties = np.zeros(count, np.float32), np.full(count, np.inf, np.float32)
    near = ((warps[..., 2] > -_RADIUS) & (warps[..., 2] < np.add(size, _RADIUS))).all(axis=1)
    usable = np.flatnonzero(near & (stretch(shapes) < _PATCH.MAX_STRETCH))
    for rows in np.array_split(usable, 1 + len(usable) // _CHUNK) if len(usable) else ():
        found = _descend(frame, templates[rows], warps[rows], rules)
        warps[rows], scores[rows], uncertainties[rows] = found
    points = warps[..., 2] + (warps[..., :2] @ offsets)[..., 0]
    uncertainties[~inside(points, size)] = np.inf
    return Alignment(points, warps[..., :2], scores, uncertainties)


def _descend(
    frame: Floats, templates: NDArray[Any], starts: Floats, rules: Rules
) -> tuple[Floats, Floats, Floats]:
    """Gauss-Newton from some warps (N, 2, 3). Returns warps, scores and uncertainties."""
    roots, values = _roots(templates, starts, frame.shape[::-1]), _sample(frame, starts)
    values *= roots
    pixels = templates["pixels"].astype(np.float32)
    pixels -= pixels[:, _STORED // 2, _STORED // 2, None, None].copy()  # keeps the sums small
    warps, count = starts.copy(), len(starts)
    scores, uncertainties = np.zeros(count), np.full(count, np.inf)

    weight, plain = _dot(roots, roots), pixels[:, 2:-2, 2:-2].reshape(roots.shape) * roots
    mean, level = _dot(roots, plain) / weight, _dot(roots, values) / weight
    energy = _dot(plain, plain) - weight * (mean**2 - _TINY)  # about the template's mean
    spread = _dot(values, values) - weight * (level**2 - _TINY)
    correlation = (_dot(plain, values) - weight * mean * level) / np.sqrt(energy * spread)
    rows = np.flatnonzero((weight > _PATCH.MIN_WEIGHT) & (correlation >= rules.abort_correlation))
    if len(rows) == 0:
        return warps, scores, uncertainties
    terms = _terms(pixels[rows], roots[rows])
    values, roots, weight, energy = values[rows], roots[rows], weight[rows], energy[rows]

    priors = np.outer(energy, [0, 0] + [rules.blur_prior] * 3 + [rules.shape_prior] * 4 + [0, 0])
    ridge = priors + _TINY * np.column_stack([0 * weight, weight, *[energy] * (_TERMS - 2)])
    products = terms @ terms.transpose(0, 2, 1) + ridge[..., None] * np.eye(_TERMS)
    inverse, priors = np.linalg.inv(products)[:, _APPEARANCE:], priors[:, _APPEARANCE:]

    moved = np.zeros((len(rows), 6))
    limits = np.array([_PATCH.MAX_DEFORMATION] * 4 + [rules.reach] * 2)
    found, going = starts[rows], np.ones(len(rows), bool)
    for turn in range(_PATCH.MAX_STEPS):
        if turn:
            values[going] = _sample(frame, found[going]) * roots[going]
        sums = (terms @ values[..., None]).astype(float)
        spread = _dot(values, values) - sums[:, 0, 0] ** 2 / weight + _TINY * weight
        sums /= np.sqrt(spread / energy)[:, None, None]  # the gain
        sums[:, _APPEARANCE:, 0] -= priors * moved
        steps = (inverse @ sums)[..., 0] * going[:, None]
        found -= found[..., :2] @ steps[:, _AS_WARP]
        moved += steps
        near = (np.abs(moved) < limits).all(axis=1)
        going = near & (np.abs(steps) > _CONVERGED).any(axis=1)
        if not going.any():
            break

    seen = sums[:, :_APPEARANCE]
    explained = (seen * np.linalg.solve(products[:, :_APPEARANCE, :_APPEARANCE], seen)).sum((1, 2))
    scores[rows] = np.sqrt((explained - seen[:, 0, 0] ** 2 / weight) / energy).clip(0, 1)
    # The standard error of the position, in pixels, if the mismatch were noise.
    variance = 2 * (1 - scores[rows] + rules.min_mismatch) * energy / weight
    errors = np.sqrt(variance * (inverse[:, -2, -2] + inverse[:, -1, -1]))
    warps[rows], uncertainties[rows] = found, np.where(near, errors, np.inf)
    return warps, scores, uncertainties


def _roots(templates: NDArray[Any], warps: Floats, size: tuple[int, ...]) -> Floats:
    """The root of each pixel's weight, which is none if it is outside either frame."""
    in_template = np.tile(np.eye(2, 3, dtype=np.float32), (len(warps), 1, 1))
    in_template[..., 2] = np.rint(templates["point"])
    both, ends = np.concatenate([in_template, warps], axis=1), np.array(size * 2)[:, None] - 1.5

    def are_clear(places: Floats) -> Flags:
        return np.asarray(((places >= 0.5) & (places <= ends)).all(axis=1))

    roots = np.tile(_ROOTS, (len(warps), 1))
    cut = ~are_clear(both @ _CORNERS).all(axis=1)
    roots[cut] *= are_clear(both[cut] @ _PLACES)
    return roots


def _terms(pixels: Floats, roots: Floats) -> Floats:
    """(N, 11, pixels), times the roots."""
    flat = np.pad(pixels.ravel(), 2 * _STORED)

    def at(x: int, y: int) -> Floats:
        return flat[(2 + y) * _STORED + x :][: pixels.size]

    falling, rising, twice = at(1, 1) - at(-1, -1), at(1, -1) - at(-1, 1), 2 * at(0, 0)
    images = {
        1: at(0, 0),
        2: at(2, 0) + at(-2, 0) - twice,
        3: at(0, 2) + at(0, -2) - twice,
        4: at(1, 1) + at(-1, -1) - at(1, -1) - at(-1, 1),
        9: 3 / 32 * (falling + rising) + 10 / 32 * (at(1, 0) - at(-1, 0)),  # Scharr's
        10: 3 / 32 * (falling - rising) + 10 / 32 * (at(0, 1) - at(0, -1)),
    }
    terms = np.empty((len(roots), _TERMS, len(_X)), np.float32)
    terms[:, 0] = roots
    for term, image in images.items():
        patches = image.reshape(pixels.shape)[:, 2:-2, 2:-2].reshape(roots.shape)
        np.multiply(patches, roots, out=terms[:, term])
    np.multiply(terms[:, 9:10], _PLACES[:2], out=terms[:, 5:7])
    np.multiply(terms[:, 10:11], _PLACES[:2], out=terms[:, 7:9])
    return terms


def _sample(frame: Floats, warps: Floats) -> Floats:
    x, y = warps[:, 0] @ _PLACES, warps[:, 1] @ _PLACES
    values = cv2.remap(frame, x, y, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REFLECT_101)
    return np.asarray(values - values[:, len(_X) // 2, None])


def _dot(first: Floats, second: Floats) -> Floats:
    return np.asarray((first[:, None] @ second[..., None])[:, 0, 0], float)
