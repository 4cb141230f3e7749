"""Say why footage cannot be reconstructed, or why not as one model."""

import warnings
from collections.abc import Sequence
from itertools import pairwise

import numpy as np

from tracker._colmap.chain import View
from tracker._colmap.frames import Census
from tracker._colmap.geometry import MIN_POINTS, Optics, flatness
from tracker._colmap.pairs import Pair

_MIN_PARALLAX = 0.003  # in diagonals
_STILL = 0.01  # the median shift, in diagonals, of a camera that has not moved
_FLAT, _FLAT_TOLERANCE = 0.95, 1.0  # so many matches within so many pixels of one homography
_LISTED = 5  # cuts that a warning names


def shots_of(views: Sequence[View], pairs: Sequence[Pair]) -> list[int]:
    """Number the groups of views that matches join, from 0. A blank view has -1."""
    groups = np.arange(len(views))
    for first, second, rows, _ in pairs:
        if rows.shape[1] >= MIN_POINTS and groups[first] != groups[second]:
            groups[groups == groups[[first, second]].max()] = groups[[first, second]].min()
    shots = np.full(len(views), -1)
    textured = np.array([len(view.ids) > 0 for view in views], bool)
    shots[textured] = np.unique(groups[textured], return_inverse=True)[1]
    return [int(shot) for shot in shots]


def check_usable(
    census: Census, every: int | None, views: Sequence[View], pairs: Sequence[Pair], optics: Optics
) -> None:
    """Raise an error that names the cause, unless some pair of views shows depth.

    A flat scene can place a camera whose lens is known, so that gets only a warning.
    """
    name, shift, is_flat = census.name, 0.0, False
    usable = [pair for pair in pairs if pair.rows.shape[1] >= MIN_POINTS]
    for first, second, rows, _ in sorted(usable, key=lambda pair: pair.first - pair.second):
        a, b = views[first].points[rows[0]], views[second].points[rows[1]]
        if optics.parallax(a, b) >= _MIN_PARALLAX:
            if flatness(optics.flattened(a), optics.flattened(b), _FLAT_TOLERANCE) < _FLAT:
                return
            is_flat = True
        shift = max(shift, optics.shift(a, b))
    if is_flat:
        flat = f"{name} has no parallax: the camera only turns and zooms, or sees one flat surface"
        if not optics.camera:
            raise ValueError(f"{flat}; for a flat surface, give --intrinsics (camera=)")
        _warn(f"{flat}; the project is right only for a flat surface and a lens that does not zoom")
        return
    if 2 * census.blank > census.frames:
        raise ValueError(
            f"{name} has too little texture: {census.blank:,} of its {census.frames:,} frames "
            "have almost no corners; film something with more detail, in focus and in good light"
        )
    if census.frames <= (every or 1):
        raise ValueError(f"only one frame of {name} is a keyframe, and depth needs at least two")
    if len(views) > 1 and not usable:
        raise ValueError(
            f"no two keyframes of {name} show the same things: it has a cut between each, or "
            "moves too far between them, or has too little texture that stands out from its noise"
        )
    cause = "stands still" if shift < _STILL else "only turns, or all that it sees is far away"
    cut = ", and there is a cut in it" if max(shots_of(views, pairs)) > 0 else ""
    raise ValueError(
        f"{name} has no parallax{cut}: the camera {cause}; depth needs a camera that moves from "
        "place to place"
    )


def warn_of_faults(census: Census, views: Sequence[View], shots: Sequence[int]) -> None:
    name = census.name
    if census.blank:
        _warn(
            f"{census.blank:,} of the {census.frames:,} frames of {name} have too little texture "
            f"to be placed; the first is frame {census.first_blank}"
        )
    textured = [(view, shot) for view, shot in zip(views, shots, strict=True) if shot >= 0]
    cuts = [f"{a} and {b}" for (a, shot), (b, other) in pairwise(textured) if shot != other]
    if cuts:
        more = f", and {len(cuts) - _LISTED:,} more" if len(cuts) > _LISTED else ""
        _warn(
            f"{name} has a cut, or a jump too far to bridge, between "
            f"{'; '.join(cuts[:_LISTED])}{more}. All {max(shots) + 1} shots are in the project, "
            "but no model can span two of them"
        )


def warn_of_unplaced(views: Sequence[View], image_ids: Sequence[int]) -> None:
    if missing := sorted(set(range(len(views))) - {each - 1 for each in image_ids}):
        _warn(
            f"sparse/0 lacks {len(missing):,} of the {len(views):,} keyframes, which the mapper "
            f"could not join to it; the first is {views[missing[0]]}"
        )


def _warn(text: str) -> None:
    warnings.warn(text, stacklevel=5)
