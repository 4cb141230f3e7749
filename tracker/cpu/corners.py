"""Corner detection by cv2."""

from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from tracker._inputs import Image
from tracker._settings import CornerSettings
from tracker.cpu.images import grey
from tracker.runtime.arrays import Array


def detect_corners(
    image: Image, mask: Array | None, settings: CornerSettings
) -> dict[str, NDArray[Any]]:
    return strongest_corners(grey(image), mask, settings)


def strongest_corners(
    pixels: NDArray[Any], mask: Array | None, settings: CornerSettings
) -> dict[str, NDArray[Any]]:
    allowed: Any = None if mask is None else np.ascontiguousarray(mask)
    found: tuple[Any, Any] = cv2.goodFeaturesToTrackWithQuality(
        pixels,
        settings.max_features,
        settings.quality,
        settings.min_distance,
        allowed,
        blockSize=settings.block_size,
        useHarrisDetector=settings.harris,
        k=settings.harris_k,
    )
    points, responses = ((), ()) if found[0] is None else found
    return {
        "points": np.asarray(points, np.float32).reshape(-1, 2),
        "responses": np.asarray(responses, np.float32).reshape(-1),
    }
