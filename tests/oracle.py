"""Expected values, from cv2 called directly."""

import cv2
import numpy as np


def corners(image, max_features=1000, *, method="shi-tomasi", mask=None, **options):
    found = cv2.goodFeaturesToTrack(
        image,
        max_features,
        options.get("quality", 0.01),
        options.get("min_distance", 10),
        mask=mask,
        blockSize=options.get("block_size", 3),
        useHarrisDetector=method == "harris",
        k=options.get("harris_k", 0.04),
    )
    return np.empty((0, 2), np.float32) if found is None else found.reshape(-1, 2)


def response(image, method, block_size):
    if method == "harris":
        return cv2.cornerHarris(image, block_size, 3, 0.04)
    return cv2.cornerMinEigenVal(image, block_size)


def flow(previous, current, points, *, window=21, max_level=3, initial=None, **options):
    """Return points, status and errors."""
    ends, status, errors = cv2.calcOpticalFlowPyrLK(
        previous,
        current,
        np.array(points, np.float32),
        None if initial is None else np.array(initial, np.float32),
        winSize=window if isinstance(window, tuple) else (window, window),
        maxLevel=max_level,
        criteria=(3, options.get("max_iterations", 30), options.get("epsilon", 0.01)),
        flags=0 if initial is None else cv2.OPTFLOW_USE_INITIAL_FLOW,
        minEigThreshold=options.get("min_eigenvalue", 1e-4),
    )
    return ends, status.ravel() == 1, errors.ravel()


def inside(points, image):
    return ((points >= 0) & (points <= np.array(image.shape[::-1]) - 1)).all(axis=1)


def share_in_common(ours, theirs):
    """The share of points that are in both sets; 1 if both are empty."""
    a, b = ({tuple(point) for point in points.tolist()} for points in (ours, theirs))
    return len(a & b) / max(len(a), len(b)) if a or b else 1.0


def distances(a, b):
    """(len(a), len(b))"""
    return np.linalg.norm(a[:, None].astype(float) - b[None], axis=2)
