"""Corresponding points under a known motion, and cv2's fit to them."""

from typing import NamedTuple

import cv2
import numpy as np

from tracker import Keypoints, Tracks, match_descriptors

MODELS = ("similarity", "affine", "homography", "fundamental")
MIN_PAIRS = dict(zip(MODELS, (2, 3, 4, 8), strict=True))


class Scene(NamedTuple):
    model: str
    source: np.ndarray  # with noise and outliers, as is `target`
    target: np.ndarray
    good: np.ndarray
    exact: tuple[np.ndarray, np.ndarray]

    def error(self, matrix):
        """Root mean square, over the true pairs."""
        return np.sqrt(np.mean(distances(self.model, matrix, *self.exact) ** 2))


def mapped(matrix, points):
    return cv2.perspectiveTransform(np.float64(points)[None], matrix)[0]


def distances(model, matrix, source, target):
    """What cv2 holds against the threshold."""
    if model != "fundamental":
        return np.linalg.norm(mapped(matrix, source) - target, axis=1)
    sides = np.float64(source), np.float64(target)
    lines = [cv2.computeCorrespondEpilines(sides[i], i + 1, matrix)[:, 0] for i in (1, 0)]
    offsets = [(ls[:, :2] * ps).sum(axis=1) + ls[:, 2] for ls, ps in zip(lines, sides, strict=True)]
    return np.abs(offsets).max(axis=0)


def scene(model, rows=200, share=0.7, noise=0.5, size=640, offset=0, seed=0):
    random = np.random.default_rng(seed)
    source = random.uniform(-0.5, 0.5, (rows, 2))
    if model == "fundamental":
        space = np.c_[source, np.ones(rows)] * random.uniform(4, 20, (rows, 1))
        space = space @ cv2.Rodrigues(random.normal(0, 0.05, 3))[0].T + random.normal(0, 0.6, 3)
        target = space[:, :2] / space[:, 2:]
    else:
        turn = cv2.getRotationMatrix2D((0.1, 0), random.uniform(0, 360), random.uniform(0.7, 1.4))
        matrix = np.vstack([turn, [0, 0, 1]])
        matrix[:2, :2] += random.uniform(-0.15, 0.15, (2, 2)) * (model != "similarity")
        matrix[2, :2] = random.uniform(-0.3, 0.3, 2) * (model == "homography")
        target = mapped(matrix, source)
    source, target = ((side + 0.5) * size + offset for side in (source, target))
    good = random.permutation(rows) < share * rows
    wrong = random.uniform(target.min(axis=0), target.max(axis=0), target.shape)
    seen = np.where(good[:, None], target + random.normal(0, noise, target.shape), wrong)
    return Scene(model, np.float32(source), np.float32(seen), good, (source, target))


def opencv_fit(model, source, target, threshold=3.0):
    if model == "fundamental":
        return cv2.findFundamentalMat(source, target, cv2.FM_RANSAC, threshold, 0.99)[0]
    if model == "homography":
        return cv2.findHomography(source, target, cv2.RANSAC, threshold)[0]
    fit = cv2.estimateAffine2D if model == "affine" else cv2.estimateAffinePartial2D
    return np.vstack([fit(source, target, ransacReprojThreshold=threshold)[0], [0, 0, 1]])


def tracks(*groups, noise=0.05):
    """`Tracks` of groups of points, each given with its step or steps."""
    previous = np.vstack([points for points, _ in groups])
    moved = np.vstack([np.add(*group) for group in groups])
    moved = moved + np.random.default_rng(0).normal(0, noise, moved.shape)
    ids = np.arange(len(moved))
    columns = {"ids": ids, "ages": np.ones(len(ids), np.int32), "lost_ids": ids[:0]}
    return Tracks(
        columns | {"previous": np.float32(previous), "points": np.float32(moved)}, len(ids)
    )


def scattered(count, left, top, right, bottom):
    return np.random.default_rng(count).uniform((left, top), (right, bottom), (count, 2))


def matches(source, target, capacity):
    """`Matches` that pair each source with its own target."""
    descriptors = np.random.default_rng(0).integers(0, 256, (len(source), 32), np.uint8)
    query = Keypoints({"points": source.copy(), "descriptors": descriptors}, capacity)
    return match_descriptors(query, descriptors, train_points=target)
