"""Choose the pairs of views that the mapper gets, so that it can start well.

It starts from the first pair whose median match has enough parallax, which distant points deny
most pairs of a drive. If a homography explains 80% of a pair, it takes the pose from that, and
for a camera that moves ahead there is a wrong answer with much more parallax. The model then
looks whole, but jumps where it began. Leaving some matches out of such pairs mends both faults,
and other pairs still join those points.
"""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray

from tracker._colmap.chain import View
from tracker._colmap.geometry import MIN_MATCHES, Optics, rigid, shared

_STEPS = (1, 2, 3, 5, 8, 13, 21, 34, 55, 89)  # from a view to its partners
_TOLERANCE = 1.5  # pixels from an epipolar line
_FAR = 5  # steps; so far apart, a pair serves only to triangulate
_MIN_ANGLE = 1.5  # degrees between two rays, for the mapper to make a point
_PLANE_TOLERANCE = 4.0  # the mapper's, in pixels of the whole frame
_RISKY_SHARE, _SAFE_SHARE = 0.65, 0.55  # of a pair's matches, on one plane
_SAMPLE = 100  # matches that a plane is fitted to
_FEW = 49  # matches; the mapper starts from so few only as its last resort


class Pair(NamedTuple):
    first: int  # views
    second: int
    rows: NDArray[np.intp]  # (2, N): the verified matches, as rows of each
    chosen: NDArray[np.intp]  # (2, M): those that the mapper gets


def along(views: Sequence[View]) -> Iterator[tuple[int, int]]:
    """Yield the pairs that landmarks join as the video goes on."""
    for first, view in enumerate(views):
        for step in _STEPS:
            if first + step < len(views) and view.shares(views[first + step]) >= MIN_MATCHES:
                yield first, first + step


def verified(views: Sequence[View], optics: Optics, pair: tuple[int, int]) -> Pair | None:
    first, second = pair
    rows = shared(views[first].ids, views[second].ids)
    a, b = (optics.flattened(views[view].points[rows[n]]) for n, view in enumerate(pair))
    fundamental, agree = rigid(a, b, _TOLERANCE)
    if not agree.any():
        return None
    rows, a, b = rows[:, agree], a[agree] / optics.focal_length, b[agree] / optics.focal_length
    kept = np.arange(len(a))
    if fundamental is not None:
        lens = np.diag([optics.focal_length] * 2 + [1])
        rotations = cv2.decomposeEssentialMat(lens @ fundamental @ lens)[:2]
        angles = min((_angles(a, b, rotation) for rotation in rotations), key=np.median)
        if second - first >= _FAR:
            kept = np.argsort(-angles)[: max(int((angles > _MIN_ANGLE).sum()), _FEW)]
        tolerance = _PLANE_TOLERANCE / optics.scale[0] / optics.focal_length
        chance = np.random.default_rng(pair)
        while len(kept) > _FEW and len(
            plane := _misleading(a[kept], b[kept], angles[kept], tolerance)
        ):
            wanted = max(int((len(kept) - len(plane)) / (1 - _SAFE_SHARE)), _FEW)
            kept = np.delete(kept, chance.choice(plane, len(kept) - wanted, replace=False))
    return Pair(first, second, rows, rows[:, np.sort(kept)])


def _misleading(
    a: NDArray[Any], b: NDArray[Any], angles: NDArray[Any], tolerance: float
) -> NDArray[np.intp]:
    """Return the matches of a homography that would feign more parallax than there is, if any."""
    sample = slice(None, None, 1 + len(a) // _SAMPLE)
    plane, _ = cv2.findHomography(a[sample], b[sample], cv2.RANSAC, tolerance, maxIters=40)
    if plane is not None:
        on_plane = np.hypot(*(cv2.perspectiveTransform(a[None], plane)[0] - b).T) < tolerance
        if on_plane.mean() > _RISKY_SHARE:
            rotations = cv2.decomposeHomographyMat(plane, np.eye(3))[1]
            feigned = max(np.median(_angles(a, b, rotation)) for rotation in rotations)
            if feigned > _MIN_ANGLE / 2 + 1.5 * np.median(angles):
                return np.flatnonzero(on_plane)
    return np.empty(0, np.intp)


def _angles(a: NDArray[Any], b: NDArray[Any], rotation: NDArray[Any]) -> NDArray[np.float64]:
    """Degrees between the rays of each match, if the camera has turned so."""
    first, second = (np.column_stack([points, np.ones(len(points))]) for points in (a, b))
    cosines = (first @ rotation.T * second).sum(axis=1)
    cosines /= np.linalg.norm(first, axis=1) * np.linalg.norm(second, axis=1)
    return np.asarray(np.degrees(np.arccos(cosines.clip(-1, 1))))
