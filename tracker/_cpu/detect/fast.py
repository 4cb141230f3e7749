"""FAST 9/16 corners (Rosten and Drummond 2006), by cv2."""

from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from tracker import _opencv
from tracker._contract.inputs import Image
from tracker._contract.settings import FAST_REACH, FastSettings, lowest_threshold
from tracker._cpu.detect.spread import cells_of, share_top_k
from tracker._cpu.image.grey import Frame
from tracker._opencv.objects import KEYPOINTS
from tracker._runtime.arrays import Array

_ACROSS = np.array([0, 1, 2, 3, 3, 3, 2, 1, 0, -1, -2, -3, -3, -3, -2, -1])  # round the circle


def detect_fast(
    image: Image, mask: Array | None, settings: FastSettings
) -> dict[str, NDArray[Any]]:
    threshold, nonmax, max_features, grid = settings
    frame = Frame(image, FAST_REACH)
    points, scores = find_fast(
        frame.grey(), frame.gaps.allowed(mask), lowest_threshold(threshold, grid), nonmax
    )
    if grid or (max_features and max_features < len(points)):
        cells = cells_of(points, image.size, grid)
        if max_features:
            keep = np.zeros(len(points), bool)
            for rows, k in share_top_k(max_features, cells, scores):
                keep[rows[:k]] = True
        else:
            keep = (scores >= threshold) | ~np.isin(cells, cells[scores >= threshold])
        points, scores = points[keep], scores[keep]
    return {"points": points, "responses": scores}


def find_fast(
    pixels: NDArray[Any], mask: Array | None, threshold: int, nonmax: bool
) -> tuple[NDArray[np.float32], NDArray[np.float32]]:
    """Return every corner and its score, in raster order."""
    allowed: Any = None if mask is None else np.ascontiguousarray(mask)
    found = _opencv.FastFeatureDetector.create(threshold, nonmax).detect(pixels, allowed)
    points = points_of(found)
    if nonmax:
        return points, KEYPOINTS.read_own(found)["response"].copy()
    return points, _scores(pixels, points)


def points_of(keypoints: Any) -> NDArray[np.float32]:
    """(N, 2), from ``cv2.KeyPoint`` objects."""
    return np.asarray(cv2.KeyPoint.convert(keypoints), np.float32).reshape(-1, 2)


def _scores(pixels: NDArray[Any], points: NDArray[np.float32]) -> NDArray[np.float32]:
    """cv2 scores corners only to suppress them."""
    x, y = points.astype(np.intp).T
    flat, centres = pixels.ravel(), y * pixels.shape[1] + x
    offsets = np.roll(_ACROSS, 4) * pixels.shape[1] + _ACROSS
    lowest = highest = np.array([flat[centres + offset] for offset in offsets])
    for step in (1, 2, 4, 1):  # to arcs of 2, 4, 8 and 9 pixels
        lowest = np.minimum(lowest, np.roll(lowest, step, axis=0))
        highest = np.maximum(highest, np.roll(highest, step, axis=0))
    centre = flat[centres].astype(np.float32)
    scores: NDArray[np.float32] = np.maximum(lowest.max(0) - centre, centre - highest.min(0)) - 1
    return scores
