"""Choose the pairs of views that the mapper gets, so that it can start well.

It starts from the first pair whose median match has enough parallax, which distant points deny
most pairs of a drive. If a homography explains 80% of a pair, it takes the pose from that, and
for a camera that moves ahead there is a wrong answer with much more parallax. The model then
looks whole, but jumps where it began. Leaving some matches out of such pairs mends both faults,
and other pairs still join those points.
"""

import functools
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray

from tracker._colmap.chain import View
from tracker._colmap.geometry import MIN_MATCHES, Optics, rigid, shared
from tracker._cpu.flow.lucas_kanade import Flags

_STEPS = (1, 2, 3, 5, 8, 13, 21, 34, 55, 89)  # from a view to its partners
_TOLERANCE = 1.5  # pixels from an epipolar line
_FAR = 5  # steps; so far apart, a pair serves only to triangulate
_MIN_ANGLE = 1.5  # degrees between two rays, for the mapper to make a point
_START_ANGLE = 2.3  # a median that suits the lowest settings in use
_PLANE_TOLERANCE = 4.0  # the mapper's, in pixels of the whole frame
_SAMPLE = 100  # matches that a plane is fitted to
# Shares of a pair's matches on one plane. Past the last, its epipolar geometry is not to be trusted.
_RISKY, _FLAT = 0.65, 0.9
_FEW = 49  # matches; the mapper starts from so few only as its last resort
_AHEAD = 0.7  # the cosine of a motion from the axis, within which the camera moves ahead
_FEIGNED = 3  # times the true parallax
_TOO_FEW, _NEAR = 99, 70  # matches, for the mapper to start from while it has a choice

Rows = NDArray[np.intp]


class Pair(NamedTuple):
    first: int  # views
    second: int
    rows: Rows  # (2, N): the verified matches, as rows of each
    chosen: Rows  # (2, M): those that the mapper gets


def choose_pairs(
    views: Sequence[View], ties: Iterable[tuple[int, int]], optics: Optics
) -> list[Pair]:
    candidates = sorted({*_along(views), *ties})
    with ThreadPoolExecutor(2) as threads:
        pairs = threads.map(functools.partial(_verified, views, optics), candidates)
        return [pair for pair in pairs if pair]


def _along(views: Sequence[View]) -> Iterator[tuple[int, int]]:
    for first, view in enumerate(views):
        for step in _STEPS:
            if first + step < len(views) and view.shares(views[first + step]) >= MIN_MATCHES:
                yield first, first + step


def _verified(views: Sequence[View], optics: Optics, indices: tuple[int, int]) -> Pair | None:
    first, second = (views[index] for index in indices)
    rows = shared(first.ids, second.ids)
    a, b = optics.flattened(first.points[rows[0]]), optics.flattened(second.points[rows[1]])
    fundamental, agree = rigid(a, b, _TOLERANCE)
    if not agree.any():
        return None
    rows, focal = rows[:, agree], optics.focal_length
    if fundamental is None or rows.shape[1] <= _FEW:
        return Pair(*indices, rows, rows)

    a, b, lens = a[agree] / focal, b[agree] / focal, np.diag([focal, focal, 1])
    *rotations, move = cv2.decomposeEssentialMat(lens @ fundamental @ lens)
    angles = min((_angles(a, b, rotation) for rotation in rotations), key=np.median)
    order, tolerance = np.argsort(-angles), _PLANE_TOLERANCE / optics.scale[0] / focal
    a, b, angles = a[order], b[order], angles[order]
    count = len(order)
    if indices[1] - indices[0] >= _FAR and _plane(a, b, tolerance)[1].mean() < _FLAT:
        count = max(np.sum(angles > _MIN_ANGLE), 2 * np.sum(angles > _START_ANGLE), _FEW)
    kept = np.arange(len(order))[:count]
    is_risky = len(kept) > _TOO_FEW and abs(move[2, 0]) > _AHEAD
    if is_risky and _misleads(a[kept], b[kept], angles[kept], tolerance):
        # Most are near, to place the camera by. The rest keep the pair from being one plane.
        rest = np.linspace(_NEAR, len(kept) - 1, _TOO_FEW - _NEAR).astype(int)
        kept = np.append(kept[:_NEAR], rest)
    return Pair(*indices, rows, rows[:, np.sort(order[kept])])


def _plane(a: NDArray[Any], b: NDArray[Any], tolerance: float) -> tuple[Any, Flags]:
    """Return the best homography, and which matches it explains."""
    sample = slice(None, None, 1 + len(a) // _SAMPLE)
    plane, _ = cv2.findHomography(a[sample], b[sample], cv2.RANSAC, tolerance, maxIters=40)
    if plane is None:
        return None, np.zeros(len(a), bool)
    return plane, np.hypot(*(cv2.perspectiveTransform(a[None], plane)[0] - b).T) < tolerance


def _misleads(a: NDArray[Any], b: NDArray[Any], angles: NDArray[Any], tolerance: float) -> bool:
    """Whether a homography explains most, and one of its poses has far too much parallax."""
    plane, on_plane = _plane(a, b, tolerance)
    if on_plane.mean() < _RISKY:
        return False
    rotations = cv2.decomposeHomographyMat(plane, np.eye(3))[1]
    feigned = max(np.median(_angles(a, b, rotation)) for rotation in rotations)
    return bool(feigned > _MIN_ANGLE / 2 + _FEIGNED * np.median(angles))


def _angles(a: NDArray[Any], b: NDArray[Any], rotation: NDArray[Any]) -> NDArray[np.float64]:
    """Degrees between the rays of each match, if the camera has turned so."""
    first, second = (np.column_stack([points, np.ones(len(points))]) for points in (a, b))
    cosines = (first @ rotation.T * second).sum(axis=1)
    cosines /= np.linalg.norm(first, axis=1) * np.linalg.norm(second, axis=1)
    return np.asarray(np.degrees(np.arccos(cosines.clip(-1, 1))))
