"""The usable pairs, their votes and what was tried, as in kernels/motion/pairs.cu."""

import math
from typing import NamedTuple

import numpy as np

from tracker._contract.motion import PointPairs, Provenance, is_wide
from tracker._cpu.constants import Constants
from tracker._cpu.motion.models import Flags, Floats

_LIST = Constants("motion/pairs.cu")


class Survey(NamedTuple):
    """What is known of the usable pairs, and of the points that gave none."""

    provenance: Provenance
    tried: int
    reach: float  # half the diagonal of the box around Lucas-Kanade's starts; else zero
    votes: Floats | None  # of each pair, for tracks; others all have one
    all_votes: float
    corner: tuple[int, int] = 0, 0  # that box's right and bottom: the least size of the frame


def list_pairs(given: PointPairs) -> tuple[Floats, Flags, Survey]:
    """Return the usable pairs as columns, and which rows they are."""
    source, target = np.asarray(given.source), np.asarray(given.target)
    columns = np.ones((2, 3, len(source)))
    columns[0, :2], columns[1, :2] = source.T, target.T
    usable = np.abs(columns).max(axis=(0, 1)) < _LIST.MAX_COORDINATE
    if (is_wide(source.dtype) or is_wide(target.dtype)) and not usable.all():
        usable = _are_near_the_rest(columns[:, :2])
    count, provenance = int(usable.sum()), given.provenance
    tried = len(source) if given.failed is None else count + given.failed
    tried = count if provenance == "given" else tried
    survey = Survey(provenance, tried, 0, None, tried)
    if provenance in ("flow", "tracks") and count:
        survey = _with_places(survey, source if given.starts is None else given.starts, usable)
    return columns.compress(usable, axis=2), usable, survey


def _are_near_the_rest(sides: Floats) -> Flags:
    finite = np.isfinite(sides).all(axis=(0, 1))
    if not finite.any():
        return np.asarray(finite)
    ranked = np.sort(sides.compress(finite, axis=2))
    low, median, high = (ranked[..., [ranked.shape[2] * n // 4]] for n in (1, 2, 3))
    spreads = (high - low).max(axis=1, keepdims=True)
    origins = np.where(np.abs(median) > _LIST.OFF_CENTRE * spreads, median, 0)
    limits = np.clip(_LIST.WILD_SPREADS * spreads, _LIST.MAX_COORDINATE, _LIST.MAX_OFFSET)
    return np.asarray((np.abs(sides - origins) < limits).all(axis=(0, 1)))


def _with_places(survey: Survey, starts: Floats, usable: Flags) -> Survey:
    """The points in the cells around one share a vote, so each stands for its part of that area."""
    places = np.ascontiguousarray(starts.T)
    placed = np.abs(places).max(axis=0) < _LIST.MAX_COORDINATE
    if not placed[usable].all():  # a flow's sources, in coordinates that are not pixels
        return survey
    places = places.compress(placed, axis=1).astype(int)
    corner = tuple((places.max(axis=1) + 1).tolist())
    places -= places.min(axis=1, keepdims=True)
    size = places.max(axis=1, keepdims=True) + 1
    survey = survey._replace(reach=math.hypot(*size.flat) / 2, corner=corner)
    if survey.provenance != "tracks":
        return survey
    side = _LIST.CELLS
    x, y = (2 * places + 1) * side // (2 * size)
    counts = np.bincount(y * side + x, minlength=side**2).reshape(side, side).astype(float)
    near = np.abs(np.arange(side) - np.arange(side)[:, None]) <= _LIST.NEIGHBOUR_CELLS
    in_rows = counts @ near
    around = near @ in_rows
    lined_up = np.maximum(in_rows - _LIST.ROW_SLACK - _LIST.ROW_SHARE * around, 0)
    votes = 1 / (around + _LIST.LINE_WEIGHT * lined_up)[y, x]
    # New tracks stand in for lost ones, whose places a result does not hold.
    all_votes = float(votes.sum()) * max(1, survey.tried / len(starts))
    return survey._replace(votes=votes[usable[placed]], all_votes=all_votes)
