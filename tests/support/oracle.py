"""Expected values, from cv2 called directly."""

import cv2
import numpy as np

IS_OPENCV_4 = cv2.__version__.startswith("4.")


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


def response(image, method, block_size, harris_k=0.04):
    if method == "harris":
        return cv2.cornerHarris(image, block_size, 3, harris_k)
    return cv2.cornerMinEigenVal(image, block_size)


def subpixel(image, points, window=11, iterations=40, epsilon=0.001):
    reach = (window // 2, window // 2)
    return cv2.cornerSubPix(image, points.copy(), reach, (-1, -1), (3, iterations, epsilon))


def may_sample_wrongly(points, image, window):
    """Past the top right corner, cv2 before 5.1 repeats the last pixel but one."""
    ramp = np.arange(9, dtype=np.uint8).reshape(3, 3)
    has_fault = cv2.getRectSubPix(ramp, (5, 5), (2, 0), patchType=cv2.CV_32F)[0, -1] != ramp[0, -1]
    reach = window + 1  # of the samples, from wherever in its window the corner has moved
    return has_fault & (points[:, 0] >= image.shape[1] - 1 - reach) & (points[:, 1] <= reach)


def columns(keypoints):
    """cv2.KeyPoint objects, as the fields of a result."""
    names = {"responses": "response", "angles": "angle", "sizes": "size", "octaves": "octave"}
    fields = {name: np.float32([getattr(k, its) for k in keypoints]) for name, its in names.items()}
    return fields | {"points": np.float32([k.pt for k in keypoints]).reshape(-1, 2)}


def fast(image, threshold=20, *, nonmax=True, mask=None):
    """Return points and scores. cv2 gives no scores without suppression."""
    found = columns(cv2.FastFeatureDetector_create(threshold, nonmax).detect(image, mask))
    return found["points"], found["responses"]


def orb_detector(max_features=500, **options):
    return cv2.ORB_create(
        max_features,
        options.get("scale_factor", 1.2),
        options.get("levels", 8),
        options.get("edge_threshold", 31),
        scoreType=cv2.ORB_FAST_SCORE if options.get("score") == "fast" else cv2.ORB_HARRIS_SCORE,
        patchSize=options.get("patch_size", 31),
        fastThreshold=options.get("fast_threshold", 20),
    )


def orb(image, max_features=500, *, mask=None, **options):
    """cv2's keypoints, ties included, in order of octave, response and raster."""
    keypoints, descriptors = orb_detector(max_features, **options).detectAndCompute(image, mask)
    found = columns(keypoints)
    found["descriptors"] = descriptors if keypoints else np.empty((0, 32), np.uint8)
    order = np.lexsort((*found["points"].T, -found["responses"], found["octaves"]))
    return {name: column[order] for name, column in found.items()}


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


def survivors(first, second, points, *, min_distance=10, max_backward_error=1, **options):
    """Where a tracker's points go, and which pass its checks other than that of correlation."""
    if not len(points):
        return points, np.zeros(0, bool)
    ends, found, _ = flow(first, second, points, **options)
    back, returned, _ = flow(second, first, ends, **options)
    keep = found & returned & inside(ends, second)
    keep &= np.linalg.norm(back - points, axis=1) < max_backward_error
    crowded = distances(ends, ends) < min_distance / 2
    for row in range(len(keep)):
        keep[row] &= not (crowded[row, :row] & keep[:row]).any()
    return ends, keep


def refill(image, tracks, max_features, *, min_distance=10, mask=None, **options):
    """The corners that a tracker adds to these tracks."""
    if len(tracks) == max_features:
        return np.empty((0, 2), np.float32)
    allowed = np.ones_like(image) if mask is None else mask.copy()
    reach = int(min_distance) + 2
    for x, y in tracks:
        box = tuple(slice(max(int(at) - reach, 0), int(at) + reach) for at in (y, x))
        rows, columns = np.float32(np.mgrid[box])[(..., *map(slice, allowed[box].shape))]
        allowed[box][(columns - x) ** 2 + (rows - y) ** 2 < min_distance**2] = 0
    count = max_features - len(tracks)
    return corners(image, count, mask=allowed, min_distance=min_distance, **options)


def inside(points, image):
    return ((points >= 0) & (points <= np.array(image.shape[::-1]) - 1)).all(axis=1)


def share_in_common(ours, theirs):
    """The share of points that are in both sets; 1 if both are empty."""
    a, b = ({tuple(point) for point in points.tolist()} for points in (ours, theirs))
    return len(a & b) / max(len(a), len(b)) if a or b else 1.0


def distances(a, b):
    """(len(a), len(b))"""
    return np.linalg.norm(a[:, None].astype(float) - b[None], axis=2)
