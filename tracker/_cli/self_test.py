"""Whether the CUDA back end compiles its kernels here, and gives the right answers."""

import cv2
import numpy as np

from tracker._api.tracker import FeatureTracker

_SHIFT = (3, 2)  # pixels, across and down
_MAX_ERROR = 0.05  # pixels
_FEATURES = 20


def fault() -> str | None:
    """Track a texture that moves by a known shift, and say what went wrong, if anything did."""
    noise = np.random.default_rng(0).integers(0, 256, (96, 128), np.uint8)
    first = cv2.GaussianBlur(noise, (0, 0), 1.5)
    mask = np.pad(np.ones((48, 80), np.uint8), 24)  # where no window meets the edge
    try:
        klt = FeatureTracker(_FEATURES, max_level=1, backend="cuda")
        corners = klt.update(first, mask=mask).points
        points = klt.update(np.roll(first, _SHIFT, (1, 0)), mask=mask).points
    except Exception as error:  # the compiler, the driver and CuPy each raise their own
        cause = " ".join(str(error).split())[:300]
        return f"a kernel did not compile or run: {type(error).__name__}: {cause}"
    expected = cv2.goodFeaturesToTrack(first, _FEATURES, 0.01, 10, mask=mask).reshape(-1, 2)
    if not np.array_equal(corners, expected):
        return "the GPU's corners are not cv2's"
    if points.shape != corners.shape or not np.allclose(points, corners + _SHIFT, 0, _MAX_ERROR):
        return "the GPU's tracks do not follow a known shift"
    return None
