"""Pyramidal Lucas-Kanade (Lucas and Kanade 1981; Bouguet 2000), by cv2."""

from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from tracker import _opencv
from tracker._contract.inputs import Image, Points
from tracker._contract.settings import FlowSettings
from tracker._cpu.image.grey import Frame
from tracker._cpu.pieces import pieces

Pixels = NDArray[Any]  # (H, W), grey
Floats = NDArray[Any]
Flags = NDArray[np.bool_]

_COUNT_OR_EPSILON = cv2.TERM_CRITERIA_COUNT | cv2.TERM_CRITERIA_EPS
_FAR = 1e6  # pixels; cv2 casts coordinates to int, so it gets nothing this large or not finite


def track_points(
    previous: Image,
    current: Image,
    points: Points,
    initial: Points | None,
    capacity: int,
    settings: FlowSettings,
) -> dict[str, NDArray[Any]]:
    starts = np.asarray(points)
    guesses = None if initial is None else np.asarray(initial)[: len(starts)]
    first, second = Frame(previous, settings.reach), Frame(current, settings.reach)
    images = first.grey(second), second.grey(first)
    ends, status, errors = lucas_kanade(*images, starts, guesses, settings)
    found = status & inside(starts, previous.size) & inside(ends, previous.size)
    found &= ~first.gaps.are_near(starts) & ~second.gaps.are_near(ends)
    errors[~found] = np.inf
    return {"points": ends, "found": found, "errors": errors, "status": status}


def lucas_kanade(
    previous: Pixels, current: Pixels, starts: Floats, guesses: Floats | None, flow: FlowSettings
) -> tuple[Floats, Flags, Floats]:
    """Return cv2's points, status and errors. A point that cannot be used stays at its guess."""
    ends = np.array(starts if guesses is None else guesses, np.float32, order="C")
    status, errors = np.zeros(len(starts), bool), np.zeros(len(starts), np.float32)
    usable = (np.abs(starts) < _FAR) & (np.abs(ends) < _FAR)
    chosen = None if usable.all() else np.flatnonzero(usable.all(axis=1))
    count = len(starts if chosen is None else chosen)
    for piece in pieces(count, _point_ns(flow, previous), 4 * previous.size, parallel=True):
        rows = piece if chosen is None else chosen[piece]  # a slice copies nothing
        ends[rows], found, measured = _opencv.calcOpticalFlowPyrLK(
            previous,
            current,
            starts[rows],
            ends[rows],
            winSize=flow.window,
            maxLevel=flow.max_level,
            criteria=(_COUNT_OR_EPSILON, flow.max_iterations, flow.epsilon),
            flags=cv2.OPTFLOW_USE_INITIAL_FLOW,
            minEigThreshold=flow.min_eigenvalue,
        )
        status[rows], errors[rows] = found.ravel(), measured.ravel()
    return ends, status, errors


def _point_ns(flow: FlowSettings, pixels: Pixels) -> int:
    """For a point that takes every iteration on every level."""
    width, height = flow.window
    levels = min(flow.max_level, (min(pixels.shape) // min(flow.window)).bit_length()) + 1
    return levels * (flow.max_iterations + 16) * ((width + 8) * height + 64) * 2 // 3


def correlations(
    previous: Pixels, current: Pixels, starts: Floats, ends: Floats, window: tuple[int, int]
) -> Floats:
    """How well the window around each start correlates with that around its end."""
    similarity = np.empty(len(starts), np.float32)
    for rows in pieces(len(starts), 20 * window[0] * window[1], previous.size):
        first = _unit_windows(previous, starts[rows], window)
        second = _unit_windows(current, ends[rows], window)
        similarity[rows] = np.einsum("ij,ij->i", first, second).clip(-1, 1)
    return similarity


def windows(pixels: Pixels, centres: Floats, window: tuple[int, int]) -> Floats:
    """Return the window around each centre, interpolated: float32 (N, height, width)."""
    patches = np.empty((len(centres), window[1], window[0]), np.float32)
    pad = max(window) // 2 + 1
    padded = cv2.copyMakeBorder(pixels, pad, pad, pad, pad, cv2.BORDER_REFLECT_101)
    for patch, centre in zip(patches, (centres + pad).tolist(), strict=True):
        cv2.getRectSubPix(padded, window, centre, patch, cv2.CV_32F)
    return patches


def _unit_windows(pixels: Pixels, centres: Floats, window: tuple[int, int]) -> Floats:
    """Return the window around each centre as a row of zero mean and unit length, or of zeros."""
    rows = windows(pixels, centres, window).reshape(len(centres), -1)
    rows -= rows.mean(axis=1, keepdims=True)
    rows /= np.maximum(np.sqrt(np.einsum("ij,ij->i", rows, rows)), 1e-2)[:, None]
    return rows


def inside(points: Floats, size: tuple[int, int]) -> Flags:
    x, y = points.T
    return np.asarray((x >= 0) & (y >= 0) & (x <= size[0] - 1) & (y <= size[1] - 1))


def pyramid(pixels: Pixels, settings: FlowSettings) -> list[Pixels]:
    """The levels that cv2's Lucas-Kanade would use."""
    levels = [pixels]
    while len(levels) <= settings.max_level:
        height, width = ((side + 1) // 2 for side in levels[-1].shape)
        if width <= settings.window[0] or height <= settings.window[1]:
            break
        levels.append(cv2.pyrDown(levels[-1]))
    return levels


def track_levels(
    previous: list[Pixels], current: list[Pixels], starts: Floats, guess: Floats, flow: FlowSettings
) -> tuple[Floats, Flags]:
    """Lucas-Kanade through given pyramids, which cv2 does not take. Returns points and status."""
    points, single = guess, flow._replace(max_level=0)
    for level in reversed(range(len(previous))):
        scale, images = np.float32(2**level), (previous[level], current[level])
        points, status, _ = lucas_kanade(*images, starts / scale, points / scale, single)
        points *= scale
    return points, status
