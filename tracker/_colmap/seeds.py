"""Seeds between two keyframes that no track joins, from ORB."""

import cv2
import numpy as np
from scipy.spatial import cKDTree

from tracker._api.matching import match_descriptors
from tracker._api.orb import detect_orb
from tracker._colmap.landmarks import Seeds, approach, settle
from tracker._colmap.patches import Picture, cut, upright
from tracker._results.base import Keypoints

_KEYPOINTS = 1500
_MIN_SEEDS = 6  # seeds; fewer may be chance
_ENOUGH = 40  # seeds, for no more views to be simulated
# ORB misses a surface that has turned by 30 degrees. Squeezing the source or the target undoes
# some of the turn (Morel and Yu 2009).
_SQUEEZES = [((1, 1), (1, 1))] + [
    pair for by in ((0.6, 1), (1, 0.6)) for pair in ((by, (1, 1)), ((1, 1), by))
]
_NEIGHBOURS, _MIN_SUPPORT = 10, 2
_MIN_APART = 6.0  # pixels; nearer keypoints are one corner, and no support for each other


def _orb_of(grey: np.ndarray, backend: str) -> Keypoints:
    return detect_orb(
        grey, _KEYPOINTS, edge_threshold=16, fast_threshold=15, grid=(4, 4), backend=backend
    )


def find_seeds(source: Picture, target: Picture, backend: str, wide: bool) -> Seeds:
    """With `wide`, it works harder where the viewpoints differ much."""
    found = []
    for squeezes in _SQUEEZES if wide else _SQUEEZES[:1]:
        points, warps = _matched(source, target, np.array(squeezes, np.float32), backend)
        warps = approach(source, target, points, warps)
        warps, scores = settle(target, cut(source.fine, points), warps)
        found.append(Seeds(points[scores > 0], warps[scores > 0]))
        seeds = _supported(Seeds(*map(np.concatenate, zip(*found, strict=True))))
        if len(seeds.points) >= _ENOUGH:
            break
    return seeds if len(seeds.points) >= _MIN_SEEDS else Seeds(points[:0], warps[:0])


def _matched(source: Picture, target: Picture, squeezes: np.ndarray, backend: str) -> Seeds:
    first, second = (
        _orb_of(cv2.resize(picture.grey, None, fx=x, fy=y, interpolation=cv2.INTER_AREA), backend)
        for picture, (x, y) in zip((source, target), squeezes.tolist(), strict=True)
    )
    matches = match_descriptors(first, second, ratio=0.9, max_distance=64, backend=backend)
    rows, partners = matches.pairs.T
    angles = np.radians(second.angles[partners] - first.angles[rows])
    sizes = second.sizes[partners] / first.sizes[rows]
    cos, sin = sizes * np.cos(angles), sizes * np.sin(angles)
    warps = upright(second.points[partners])
    warps[..., :2] = np.stack([cos, -sin, sin, cos], axis=1).reshape(-1, 2, 2) * squeezes[0]
    return Seeds(first.points[rows] / squeezes[0], warps / squeezes[1][:, None])


def _supported(seeds: Seeds) -> Seeds:
    """Keep those whose warps predict some of their neighbours, as chance matches do not."""
    _, rows = np.unique(seeds.points // _MIN_APART, axis=0, return_index=True)
    points, warps = seeds.points[rows], seeds.warps[rows]
    if len(rows) <= _MIN_SUPPORT:
        return Seeds(points[:0], warps[:0])
    distances, others = cKDTree(points).query(points, min(_NEIGHBOURS, len(rows)))
    offsets = points[others] - points[:, None]
    expected = offsets @ warps[..., :2].swapaxes(1, 2) + warps[:, None, :, 2]
    misses = np.linalg.norm(expected - warps[others, :, 2], axis=2)
    agree = (distances > _MIN_APART) & (misses < 1 + 0.15 * distances)
    kept = agree.sum(axis=1) >= _MIN_SUPPORT
    return Seeds(points[kept], warps[kept])
