"""Carry points from one keyframe to another, without the drift of frame-to-frame tracks.

A landmark keeps the patch with which it began. Known matches, the seeds, say where to look for it,
and each one that is found is a seed for its neighbours (Lhuillier and Quan 2002).
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.spatial import cKDTree

from tracker._colmap.geometry import Optics, rigid
from tracker._colmap.patches import Picture, align, cut, upright
from tracker._cpu.flow.lucas_kanade import Floats
from tracker._cpu.track.template import stretch

_MIN_SCORE = 0.82
_MAX_ERROR = 0.15  # pixels: a position's standard error
_MAX_SHIFT = 3.0  # pixels that an alignment may move a point
_MAX_STRETCH = 3.0
_RENEWAL_SCORE, _RENEWAL_STRETCH = 0.93, 1.5  # beyond these, a landmark takes a new patch
_TOLERANCE = 1.0  # pixels from an epipolar line
_REACH = 0.06  # of a seed, in diagonals
_ROUNDS, _ROUGH_ROUNDS = 4, 9
_WELL_SEEDED = 0.55  # the share that the first seeds must lead to, for later rounds to be quick


class Seeds(NamedTuple):
    points: Floats  # (N, 2), in the source
    warps: Floats  # (N, 2, 3), from the offsets around each point to the target

    @classmethod
    def between(cls, first: Floats, second: Floats) -> "Seeds":
        """Of points in two views that differ little but by shifts."""
        return cls(first, upright(second))

    def predict(self, rows: NDArray[np.intp], points: Floats) -> Floats:
        """The warps that these seeds imply around other points of the source."""
        warps = self.warps[rows]
        warps[..., 2] += np.einsum("nij,nj->ni", warps[..., :2], points - self.points[rows])
        return warps


class Landmarks(NamedTuple):
    ids: NDArray[np.int64]
    patches: Floats
    warps: Floats  # (N, 2, 3), from each patch to the picture

    @classmethod
    def at(cls, picture: Picture, ids: NDArray[np.int64], points: Floats) -> "Landmarks":
        return cls(ids, cut(picture.fine, points), upright(points))

    @property
    def points(self) -> Floats:
        return self.warps[..., 2]


def carry(
    landmarks: Landmarks,
    source: Picture,
    target: Picture,
    seeds: Seeds,
    optics: Optics,
    is_rough: bool = True,
) -> Landmarks:
    """Return those that are found in the target, and move as one rigid scene.

    `is_rough` says that the seeds may be some pixels off.
    """
    ids, patches, before = landmarks
    points, shapes = landmarks.points, before[..., :2]
    after, scores = np.empty_like(before), np.zeros(len(ids), np.float32)
    reach = np.full(len(ids), _REACH * optics.diagonal)
    for turn in range(_ROUGH_ROUNDS):
        rows = np.flatnonzero(scores == 0)
        if not (len(rows) and len(seeds.points) and (is_rough or turn < _ROUNDS)):
            break
        distances, nearest = cKDTree(seeds.points).query(points[rows])
        near = distances < reach[rows]
        rows, warps = rows[near], seeds.predict(nearest[near], points[rows[near]])
        if turn:
            reach[rows] = distances[near]  # only a nearer seed is worth another try
        inside = target.holds(warps[..., 2])
        rows, warps = rows[inside], warps[inside]
        if is_rough:
            warps = approach(source, target, points[rows], warps)
        warps[..., :2] = warps[..., :2] @ shapes[rows]
        after[rows], scores[rows] = settle(target, patches[rows], warps)
        is_rough |= not turn and int(np.count_nonzero(scores)) < _WELL_SEEDED * len(rows)
        rows = rows[scores[rows] > 0]
        seeds = Seeds(points[rows], after[rows])
        seeds.warps[..., :2] = seeds.warps[..., :2] @ np.linalg.inv(shapes[rows])

    rows = np.flatnonzero(scores)
    flat = optics.flattened(points[rows]), optics.flattened(after[rows, :, 2])
    rows = rows[rigid(*flat, _TOLERANCE)]
    found = Landmarks(ids[rows], patches[rows], after[rows])
    worn = (scores[rows] < _RENEWAL_SCORE) | (stretch(found.warps[..., :2]) > _RENEWAL_STRETCH)
    found.patches[worn] = cut(target.fine, found.points[worn])
    found.warps[worn] = upright(found.points[worn])
    return found


def approach(source: Picture, target: Picture, points: Floats, warps: Floats) -> Floats:
    """Improve rough warps at half size, where a patch reaches twice as far."""
    scale = np.array([1, 1, 2], np.float32)
    return align(target.coarse, cut(source.coarse, points / 2), warps / scale, 5)[0] * scale


def settle(target: Picture, patches: Floats, starts: Floats) -> tuple[Floats, Floats]:
    """Return the warps and their correlations, which are 0 for a patch that is not found."""
    warps, scores, errors = align(target.fine, patches, starts, 6)
    found = (scores > _MIN_SCORE) & (errors < _MAX_ERROR) & target.holds(warps[..., 2])
    found &= np.abs(warps - starts)[..., 2].max(axis=1) < _MAX_SHIFT
    found[found] = stretch(warps[found, :, :2]) < _MAX_STRETCH
    return warps, scores * found
