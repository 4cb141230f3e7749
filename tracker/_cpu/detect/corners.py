"""Corners of Shi and Tomasi (1994) or Harris and Stephens (1988), or a tracker's FAST, by cv2."""

from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from tracker import _opencv
from tracker._contract.inputs import Image
from tracker._contract.settings import CornerSettings
from tracker._cpu.detect.fast import find_fast
from tracker._cpu.detect.spread import take_turns
from tracker._cpu.image.grey import Frame
from tracker._cpu.pieces import pieces
from tracker._runtime.arrays import Array


def detect_corners(
    image: Image, mask: Array | None, settings: CornerSettings
) -> dict[str, NDArray[Any]]:
    frame = Frame(image, settings.reach)
    pixels = frame.grey()
    corners = strongest_corners(pixels, frame.gaps.allowed(mask), settings)
    if settings.subpixel:
        reach, iterations, epsilon = settings.subpixel
        criteria = (cv2.TERM_CRITERIA_COUNT | cv2.TERM_CRITERIA_EPS, iterations, epsilon)
        points = corners["points"]
        for rows in pieces(len(points), 5 * iterations * (2 * reach + 3) ** 2):
            refined = _opencv.cornerSubPix(pixels, points[rows], (reach, reach), (-1, -1), criteria)
            points[rows] = refined.reshape(-1, 2)
    return corners


def corner_response(image: Image, settings: CornerSettings) -> NDArray[Any]:
    frame = Frame(image, settings.reach)
    response = _response(frame.grey(), settings)
    if (allowed := frame.gaps.allowed(None)) is not None:
        response[allowed == 0] = 0
    return response


def strongest_corners(
    pixels: NDArray[Any],
    mask: Array | None,
    settings: CornerSettings,
    tracks: NDArray[np.float32] | None = None,
) -> dict[str, NDArray[Any]]:
    """`tracks` have used their cells' first turns, if there is a grid."""
    allowed: Any = None if mask is None else np.ascontiguousarray(mask)
    if settings.grid or settings.method == "fast":
        size = pixels.shape[1], pixels.shape[0]
        return take_turns(*_candidates(pixels, allowed, settings), size, settings, tracks)
    found: tuple[Any, Any] = _opencv.goodFeaturesToTrackWithQuality(
        pixels,
        settings.max_features,
        settings.quality,
        settings.min_distance,
        allowed,
        blockSize=settings.block_size,
        useHarrisDetector=settings.method == "harris",
        k=settings.harris_k,
    )
    points, responses = ((), ()) if found[0] is None else found
    return {
        "points": np.asarray(points, np.float32).reshape(-1, 2),
        "responses": np.asarray(responses, np.float32).reshape(-1),
    }


def _response(pixels: NDArray[Any], settings: CornerSettings) -> NDArray[Any]:
    if settings.method == "harris":
        return _opencv.cornerHarris(pixels, settings.block_size, 3, settings.harris_k)
    return _opencv.cornerMinEigenVal(pixels, settings.block_size)


def _candidates(
    pixels: NDArray[Any], mask: NDArray[Any] | None, settings: CornerSettings
) -> tuple[NDArray[np.float32], NDArray[np.float32]]:
    """The points and responses of every positive 3x3 maximum, in raster order."""
    if settings.method == "fast":
        return find_fast(pixels, mask, settings.fast_threshold, nonmax=True)
    response = _response(pixels, settings)
    peaks = (response == cv2.dilate(response, np.ones((3, 3), np.uint8))) & (response > 0)
    peaks[[0, -1]] = peaks[:, [0, -1]] = False
    y, x = np.divmod(np.flatnonzero(peaks if mask is None else peaks & (mask != 0)), peaks.shape[1])
    return np.column_stack([x, y]).astype(np.float32), response[y, x]
