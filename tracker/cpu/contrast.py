"""Images that gain and bias do not change; the plain statement of kernels/contrast.cu."""

from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from tracker._settings import FlowSettings
from tracker.cpu.flow import lucas_kanade

_BOX = (15, 15)
_GAIN = 40.0  # grey levels for one standard deviation
_QUIET = 4.0  # grey levels; a box that varies less is not amplified in full


def even_contrast(pixels: NDArray[Any]) -> NDArray[Any]:
    """Each pixel's distance from its box's mean, in standard deviations of the box, around 128."""
    mean = cv2.boxFilter(pixels, cv2.CV_32F, _BOX)
    variance = cv2.sqrBoxFilter(pixels, cv2.CV_32F, _BOX) - mean * mean
    even = (pixels - mean) * _GAIN / np.sqrt(variance + _QUIET**2)
    return np.asarray(cv2.convertScaleAbs(np.maximum(even + 128, 0)))


def pyramid(pixels: NDArray[Any], settings: FlowSettings) -> list[NDArray[Any]]:
    """The levels that cv2's Lucas-Kanade would use."""
    levels = [pixels]
    while len(levels) <= settings.max_level:
        height, width = ((side + 1) // 2 for side in levels[-1].shape)
        if width <= settings.window[0] or height <= settings.window[1]:
            break
        levels.append(cv2.pyrDown(levels[-1]))
    return levels


def follow_levels(
    previous: list[NDArray[Any]],
    current: list[NDArray[Any]],
    starts: NDArray[np.float32],
    guesses: NDArray[np.float32],
    settings: FlowSettings,
) -> tuple[NDArray[np.float32], NDArray[np.bool_]]:
    """Lucas-Kanade through given pyramids, which cv2 does not take. Returns points and status."""
    points, status = guesses, np.zeros(len(starts), bool)
    for level in reversed(range(len(previous))):
        scale, single = np.float32(2**level), settings._replace(max_level=0)
        points, status, _ = lucas_kanade(
            previous[level], current[level], starts / scale, points / scale, single
        )
        points *= scale
    return points, status
