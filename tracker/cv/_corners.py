"""The GPU forms of `goodFeaturesToTrack`, the corner maps and `cornerSubPix`."""

import math
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from tracker import _opencv, corner_response, detect_corners
from tracker._contract.settings import (
    MAX_CORNERS,
    MAX_ITERATIONS,
    max_spaced_corners,
    subpixel_settings,
)
from tracker._cuda.common.geometry import planned_rows
from tracker._cuda.detect.subpixel import refine_corners
from tracker._inputs.images import read_image
from tracker.cv import _arguments as read
from tracker.cv import _sizes
from tracker.cv._arrays import deliver, first_cupy, target, to_host, unmasked
from tracker.cv._routing import require_gpu
from tracker.cv._stand_ins import function_stand_in

_UNWANTED = object()  # for an output that the call does not return


def _good_features(
    image: Any,
    maxCorners: Any,
    qualityLevel: Any,
    minDistance: Any,
    corners: Any = None,
    mask: Any = None,
    blockSize: Any = 3,
    useHarrisDetector: Any = False,
    k: Any = 0.04,
) -> Any:
    rules, measure = (maxCorners, qualityLevel, minDistance), (useHarrisDetector, k)
    return _good_features_with_gradient_size(image, *rules, mask, blockSize, 3, corners, *measure)


def _good_features_with_gradient_size(
    image: Any,
    maxCorners: Any,
    qualityLevel: Any,
    minDistance: Any,
    mask: Any,
    blockSize: Any,
    gradientSize: Any,
    corners: Any = None,
    useHarrisDetector: Any = False,
    k: Any = 0.04,
) -> Any:
    rules, measure = (maxCorners, qualityLevel, minDistance), (useHarrisDetector, k)
    return _good_features_with_quality(
        image, *rules, mask, corners, _UNWANTED, blockSize, gradientSize, *measure
    )[0]


def _good_features_with_quality(
    image: Any,
    maxCorners: Any,
    qualityLevel: Any,
    minDistance: Any,
    mask: Any,
    corners: Any = None,
    cornersQuality: Any = None,
    blockSize: Any = 3,
    gradientSize: Any = 3,
    useHarrisDetector: Any = False,
    k: Any = 0.04,
) -> tuple[Any, Any]:
    require_gpu(_sizes.corners_win(read.image("image", image).size), image, mask)
    _check_aperture("gradientSize", gradientSize)
    wanted = read.integer("maxCorners", maxCorners)
    distance = read.number("minDistance", minDistance)
    harris, k = read.flag("useHarrisDetector", useHarrisDetector), read.number("k", k)
    if wanted < 0 or not 0 <= distance < math.inf:
        raise ValueError("maxCorners or minDistance is out of range")
    possible = max_spaced_corners((image.shape[1], image.shape[0]), distance)
    wanted = min(wanted or possible, possible)
    # Programs ask for as many as they have lost. A longer list starts with the same corners.
    capacity = min(planned_rows(wanted, min_rows=32), MAX_CORNERS)
    found = detect_corners(
        unmasked(image),
        capacity,
        method="harris" if harris else "shi-tomasi",
        quality=read.number("qualityLevel", qualityLevel),
        min_distance=distance,
        block_size=read.integer("blockSize", blockSize),
        harris_k=k if harris else 0,
        mask=read.mask(mask, may_be_bool=True),
    )
    count = min(len(found), wanted)
    if count == capacity < wanted:
        raise ValueError(f"there are over {capacity:,} corners")
    corners, like = target("corners", corners, (count, 1, 2), np.float32), first_cupy(image, mask)
    if cornersQuality is _UNWANTED:
        return _first_rows(found.points, count, corners, like), None
    cornersQuality = target("cornersQuality", cornersQuality, (count, 1), np.float32)
    return (
        _first_rows(found.points, count, corners, like),
        _first_rows(found.responses, count, cornersQuality, like),
    )


def _first_rows(column: NDArray[np.float32], count: int, into: Any, like: Any) -> Any:
    return deliver(column[:count, None].copy(), into, like) if count else None


def _harris(
    src: Any,
    blockSize: Any,
    ksize: Any,
    k: Any,
    dst: Any = None,
    borderType: Any = cv2.BORDER_DEFAULT,
) -> Any:
    return _response(src, blockSize, ksize, dst, borderType, "harris", read.number("k", k))


def _min_eigenvalue(
    src: Any, blockSize: Any, dst: Any = None, ksize: Any = 3, borderType: Any = cv2.BORDER_DEFAULT
) -> Any:
    return _response(src, blockSize, ksize, dst, borderType, "shi-tomasi", 0)


def _response(
    src: Any, block_size: Any, aperture: Any, dst: Any, border: Any, method: str, harris_k: float
) -> Any:
    require_gpu(_sizes.corners_win(read.image("src", src, types="Bf").size), src)
    _check_aperture("ksize", aperture)
    if read.integer("borderType", border) != cv2.BORDER_DEFAULT:
        raise ValueError("borderType is not BORDER_DEFAULT")
    block_size = read.integer("blockSize", block_size)
    dst, is_float = target("dst", dst, src.shape[:2], np.float32), src.dtype == np.float32
    pixels = _whole_numbers(to_host(src)) if is_float else unmasked(src)
    response = corner_response(pixels, method=method, block_size=block_size, harris_k=harris_k)
    if is_float:  # cv2 divides only bytes by 255
        response *= np.float32(255 ** (4 if method == "harris" else 2))
    return deliver(response, dst, first_cupy(src))


def _whole_numbers(image: NDArray[np.float32]) -> NDArray[np.uint8]:
    """Programs often convert a uint8 image to float32 just for this call."""
    with np.errstate(invalid="ignore"):
        pixels = image.astype(np.uint8)
    if not (pixels == image).all():
        raise ValueError("src is float32, and not of whole numbers from 0 to 255")
    return pixels


def _check_aperture(name: str, value: Any) -> None:
    if read.integer(name, value) != 3:
        raise ValueError(f"{name} is not 3")


def _subpixel(image: Any, corners: Any, winSize: Any, zeroZone: Any, criteria: Any) -> Any:
    count, (reach, down) = read.points("corners", corners), read.size("winSize", winSize)
    area = read.image("image", image).size
    require_gpu(_sizes.refinement_wins(area, count, 2 * reach + 1), image, corners)
    pixels = read_image("image", unmasked(image), "bgr", None, "cuda")
    if reach != down:
        raise ValueError("winSize is not square")
    if all(0 <= side < reach for side in read.size("zeroZone", zeroZone)):
        raise ValueError("there is a zeroZone")
    iterations, epsilon = read.criteria(criteria, MAX_ITERATIONS, 0)
    settings = subpixel_settings(True, 2 * reach + 1, max(iterations, 1), epsilon)
    assert settings is not None
    corners = target("corners", corners, corners.shape, np.float32)
    points = to_host(corners).reshape(-1, 2)
    if not (settings.fits(pixels.size) and ((points >= 0) & (points < pixels.size)).all()):
        raise ValueError("a corner is outside the image, or the image is too small for winSize")
    refined = refine_corners(pixels, points, settings).read("points")
    return deliver(refined.reshape(corners.shape), corners, None)


REPLACEMENTS = (
    function_stand_in(
        _opencv.goodFeaturesToTrack, _good_features, _good_features_with_gradient_size
    )
    | function_stand_in(_opencv.goodFeaturesToTrackWithQuality, _good_features_with_quality)
    | function_stand_in(_opencv.cornerHarris, _harris)
    | function_stand_in(_opencv.cornerMinEigenVal, _min_eigenvalue)
    | function_stand_in(_opencv.cornerSubPix, _subpixel)
)
