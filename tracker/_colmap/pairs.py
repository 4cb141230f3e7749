"""Choose the pairs of views that the mapper gets, so that it can start well.

It tries a view's pairs from the largest down, and starts from the first whose median match has
enough parallax. Distant points deny that to most pairs of a drive. And if a homography explains
80% of a pair, it takes the pose from that, which for a short baseline can be wrong and feign much
parallax. The model then looks whole, but jumps where it began. Leaving out some matches mends both
faults, and other pairs still join those points.
"""

import functools
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray

from tracker._colmap.chain import View
from tracker._colmap.geometry import MIN_MATCHES, Optics, flatness, rigid, shared

_STEPS = (1, 2, 3, 5, 8, 13, 21, 34, 55, 89)  # from a view to its partners
_FAR = 5  # steps; so far apart, a pair serves only to triangulate
_TOLERANCE = 1.5  # pixels from an epipolar line

_START_MATCHES = 100  # the mapper starts from fewer only if it must
_FEW = 49  # and from so few only as its last resort
_START_ANGLE = 2.3  # degrees of median parallax that suit a mapper set up for video
_MIN_ANGLE = 1.5  # degrees between two rays, for the mapper to make a point

_PLANE_TOLERANCE = 4.0  # the mapper's, in pixels of the whole frame
_RISKY, _FLAT = 0.6, 0.9  # of the matches on it; past the second, their parallax is in doubt

_AHEAD = 0.7  # the cosine of a motion from the axis, within which it is a drive's
_DEPTH_RATIO, _NOISE_ANGLE = 2.5, 0.25  # of a drive's near points: to the median, and in degrees
_MILD = 0.3  # of its matches, at least, stay in a pair that is not a drive's
_NEAR = 0.7  # of a trimmed pair are its nearest points; the rest keep it from being one plane


class Pair(NamedTuple):
    first: int  # views
    second: int
    rows: NDArray[np.intp]  # (2, N): the verified matches, as rows of each
    chosen: NDArray[np.intp]  # (2, M): those that the mapper gets, from the most parallax down


class _Rated(NamedTuple):
    pair: Pair
    is_start: bool = False  # the mapper can start well from it
    is_risky: bool = False  # it may start badly
    is_drive: bool = False


def choose_pairs(
    views: Sequence[View], ties: Iterable[tuple[int, int]], optics: Optics
) -> list[Pair]:
    candidates = sorted({*_along(views), *ties})
    with ThreadPoolExecutor(2) as threads:
        results = threads.map(functools.partial(_verified, views, optics), candidates)
        rated = [each for each in results if each]
    best = np.zeros(len(views), int)  # the matches of each view's largest good start
    drives = np.zeros(len(views), bool)  # by any of its pairs, since a short one may not tell
    for pair, is_start, _, is_drive in rated:
        np.maximum.at(best, list(pair[:2]), pair.chosen.shape[1] * is_start)
        drives[list(pair[:2])] |= is_drive

    pairs = []
    for pair, _, is_risky, _ in rated:
        ends, most = list(pair[:2]), pair.chosen.shape[1]
        if is_risky and drives[ends].any():
            most = _START_MATCHES - 1
        elif is_risky and best[ends].min() > _MILD * most:
            most = best[ends].min() - 1
        pairs.append(_trimmed(pair, most))
    return pairs


def _along(views: Sequence[View]) -> Iterator[tuple[int, int]]:
    for first, view in enumerate(views):
        for step in _STEPS:
            if first + step < len(views) and view.shares(views[first + step]) >= MIN_MATCHES:
                yield first, first + step


def _verified(views: Sequence[View], optics: Optics, indices: tuple[int, int]) -> _Rated | None:
    first, second = (views[index] for index in indices)
    rows = shared(first.ids, second.ids)
    a, b = optics.flattened(first.points[rows[0]]), optics.flattened(second.points[rows[1]])
    if not (agree := rigid(a, b, _TOLERANCE)).any():
        return None
    rows, a, b = rows[:, agree], a[agree] / optics.focal_length, b[agree] / optics.focal_length
    essential, _ = cv2.findFundamentalMat(a, b, cv2.FM_8POINT)
    if essential is None or len(a) <= _FEW:
        return _Rated(Pair(*indices, rows, rows))

    *rotations, move = cv2.decomposeEssentialMat(essential)
    angles = min((_angles(a, b, rotation) for rotation in rotations), key=np.median)
    on_plane = flatness(a, b, _PLANE_TOLERANCE / optics.scale[0] / optics.focal_length)
    kept = np.argsort(-angles)
    if indices[1] - indices[0] >= _FAR and on_plane < _FLAT:
        kept = kept[: max(np.sum(angles > _MIN_ANGLE), 2 * np.sum(angles > _START_ANGLE), _FEW)]
    median, near = np.percentile(angles[kept], [50, 95])
    is_wide = median > 0.95 * _START_ANGLE
    is_risky = on_plane > (_FLAT if is_wide else _RISKY)
    return _Rated(
        Pair(*indices, rows, rows[:, kept]),
        is_wide and not is_risky and len(kept) >= _START_MATCHES,
        is_risky,
        abs(move[2, 0]) > _AHEAD and near > max(_DEPTH_RATIO * median, _NOISE_ANGLE),
    )


def _trimmed(pair: Pair, most: int) -> Pair:
    count, near = pair.chosen.shape[1], int(_NEAR * most)
    if count <= most:
        return pair
    kept = np.append(np.arange(near), np.linspace(near, count - 1, most - near).astype(int))
    return pair._replace(chosen=pair.chosen[:, kept])


def _angles(a: NDArray[Any], b: NDArray[Any], rotation: NDArray[Any]) -> NDArray[np.float64]:
    """Degrees between the rays of each match, if the camera has turned so."""
    first, second = (np.column_stack([points, np.ones(len(points))]) for points in (a, b))
    cosines = (first @ rotation.T * second).sum(axis=1)
    cosines /= np.linalg.norm(first, axis=1) * np.linalg.norm(second, axis=1)
    return np.asarray(np.degrees(np.arccos(cosines.clip(-1, 1))))
