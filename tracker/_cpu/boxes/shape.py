"""Learn an object's colours and layout, and follow it by them, as in kernels/boxes/shape.cu."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tracker._cpu.boxes.edges import Edges, centre_of, reach_of
from tracker._cpu.boxes.filter import Filter, powers_of, spectrum_of
from tracker._cpu.boxes.outline import Outline
from tracker._cpu.boxes.palette import FULL, Palette, measure_palette
from tracker._cpu.boxes.view import DOTS, SIDE, Colours, View, sum_of_fours
from tracker._cpu.constants import Constants

_K = Constants("boxes/shape.cu")
_HALF = SIDE // 4  # tiles in half a side of the box
_SHIFTS = np.arange(SIDE) - SIDE // 2
_COSTS = _K.FAR_COST * np.add.outer(_SHIFTS**2, _SHIFTS**2) / _HALF**2
_APART = _SHIFTS - _SHIFTS[:, None]
_COVERS = ((_APART >= -_HALF) & (_APART < _HALF)) / (2 * _HALF)  # a row for each shift
_STRETCHES = np.float32(_K.STRETCH) ** np.array([[-1, 0], [1, 0], [0, -1], [0, 1]], np.float32)


class Shape(NamedTuple):
    """`Shape` in state.cuh."""

    palette: Palette
    spectrum: NDArray[Any]
    powers: NDArray[Any]
    levels: NDArray[Any]
    places: NDArray[Any]
    standing: float


class Sighting(NamedTuple):
    edges: Edges
    slip: NDArray[np.float32]  # of the object, from where it was expected
    confidence: float


def learn_shape(frame: Colours, edges: Edges, last: Shape | None) -> Shape:
    view = frame.view(edges)
    palette = measure_palette(view, _K.MARGIN if last else 0)
    kept = None if frame.is_relit else last
    if kept:
        palette = Palette(*map(_blend, kept.palette, palette, [_K.PALETTE_RATE] * 2))
    masks = palette.masks()
    spectrum = spectrum_of(view, masks)
    powers = powers_of(spectrum)
    if kept:
        spectrum = _blend(kept.spectrum, spectrum, _K.FILTER_RATE)
        powers = _blend(kept.powers, powers, _K.FILTER_RATE)
    if last:
        return last._replace(palette=palette, spectrum=spectrum, powers=powers)
    outline = Outline(view, masks)
    levels = outline.levels()
    return Shape(palette, spectrum, powers, levels, outline.places(levels), outline.standing)


def follow_shape(frame: Colours, expected: Edges, shape: Shape) -> Sighting:
    masks, matcher = shape.palette.masks(), Filter(shape.spectrum, shape.powers)
    offset, likeness = _locate(frame.view(expected, as_before=True), masks, matcher)
    reach = reach_of(expected)
    centre = centre_of(expected) + offset * reach

    def view_of(reach: NDArray[Any]) -> View:
        return frame.view(np.concatenate([centre - reach, centre + reach]), as_before=True)

    tried = [matcher.likeness_at_rest(spectrum_of(view_of(reach * s), masks)) for s in _STRETCHES]
    leads = np.subtract(tried[1::2], tried[::2])
    reach = reach * (_K.STRETCH ** (leads / _K.STRETCH_LEAD).clip(-1, 1)).astype(np.float32)
    outline = Outline(view_of(reach), masks)
    moves = (_K.SIDE_RATE * (outline.places(shape.levels) - shape.places)).astype(np.float32)
    return Sighting(
        np.concatenate([centre - reach * (1 + moves[::2]), centre + reach * (1 + moves[1::2])]),
        centre - centre_of(expected),
        min(max(likeness, 0), 1) * min(outline.standing / max(shape.standing, _K.MIN_STANDING), 1),
    )


def _locate(view: View, masks: NDArray[Any], matcher: Filter) -> tuple[NDArray[np.float32], float]:
    """Return the object's offset in half sides, and how like it the view is there."""
    spectrum = spectrum_of(view, masks)
    responses = matcher.responses(spectrum)
    fullness = _COVERS @ sum_of_fours(masks[view.kinds]) @ _COVERS.T / (DOTS * FULL)
    scores = (1 - _K.MASK_SHARE) * responses + _K.MASK_SHARE * fullness - _COSTS
    y, x = np.add(divmod(scores[2:-1, 2:-1].argmax(), SIDE - 3), 2)
    before, at, after = np.transpose([scores[y, x - 1 : x + 2], scores[y - 1 : y + 2, x]])
    vertex = ((after - before) / np.maximum(2 * (2 * at - before - after), _K.RARE)).clip(-0.5, 0.5)
    likeness = responses[y, x] / matcher.ceiling(spectrum)
    return ((_SHIFTS[[x, y]] + vertex) / _HALF).astype(np.float32), float(likeness)


def _blend(old: NDArray[Any], seen: NDArray[Any], rate: float) -> NDArray[Any]:
    return np.asarray(old + rate * (seen - old))
