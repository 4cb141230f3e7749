"""The covariance of each track's step, as in kernels/track/covariance.cu, which has the method."""

import numpy as np

from tracker._cpu.constants import Constants
from tracker._cpu.flow.lucas_kanade import Flags, Floats, Pixels, windows
from tracker._cpu.image.squares import square_of

_FIT = Constants("track/covariance.cu")
_RADIUS, _SHAPE = _FIT.RADIUS, _FIT.SHAPE
_OFFSETS = square_of(_RADIUS)
_CHUNK = 1024  # tracks at a time, which bounds the memory of their terms


def covariances(
    previous: Pixels, current: Pixels, starts: Floats, ends: Floats, new: Flags, robust: bool
) -> Floats:
    """Return float32 (N, 2, 2)."""
    result, sampled = np.empty((len(starts), 2, 2), np.float32), (2 * _RADIUS + 3,) * 2
    for first in range(0, len(starts), _CHUNK):
        rows = slice(first, first + _CHUNK)
        before, after = (
            windows(previous, starts[rows], sampled),
            windows(current, ends[rows], sampled),
        )
        before[new[rows]] = after[new[rows]]
        clear = _are_clear(starts[rows], current) & _are_clear(ends[rows], current)
        result[rows] = _estimate(before, after, clear, new[rows], robust)
    return result


def _are_clear(centres: Floats, image: Pixels) -> Flags:
    """Which pixels of each patch have all of their neighbours inside the image."""
    places, ends = centres[..., None] + _OFFSETS, np.array(image.shape[::-1])[:, None] - 2
    return np.asarray(((places >= 1) & (places <= ends)).all(axis=1))


def _filtered(patches: Floats, clear: Flags, counts: Floats) -> Floats:
    """(3, N, pixels): the smoothed values about their mean, and their gradients."""
    smooth = (patches[..., :-2] + 2 * patches[..., 1:-1] + patches[..., 2:]) / 4
    slope = (patches[..., 2:] - patches[..., :-2]) / 2
    value, x = ((rows[:, :-2] + 2 * rows[:, 1:-1] + rows[:, 2:]) / 4 for rows in (smooth, slope))
    planes = np.reshape([value, x, (smooth[:, 2:] - smooth[:, :-2]) / 2], (3, *clear.shape)) * clear
    planes[0] -= planes[0].sum(axis=1, keepdims=True) / counts[:, None] * clear
    return np.asarray(planes)


def _estimate(before: Floats, after: Floats, clear: Flags, new: Flags, robust: bool) -> Floats:
    counts = clear.sum(axis=1, dtype=np.float32).clip(1)
    first, second = _filtered(before, clear, counts), _filtered(after, clear, counts)
    spreads = np.square([first[0], second[0]]).sum(axis=2, keepdims=True) + 1
    second *= np.sqrt(spreads[0] / spreads[1])
    (x, y), (across, down) = (first[1:] + second[1:]) / 2, _OFFSETS / _RADIUS
    terms = np.stack([x * across, x * down, y * across, y * down, x, y, first[0] - second[0]], 1)
    sums = (terms @ terms.transpose(0, 2, 1)).astype(float)
    false_detail = np.square(first[1:] - second[1:]).sum(axis=(0, 2)) / 8

    products, right_side = sums[:, :-1, :-1], sums[:, :-1, -1:]
    information = np.trace(products[:, _SHAPE:, _SHAPE:], axis1=1, axis2=2) / 2
    priors = np.diag([_FIT.SHAPE_PRIOR] * _SHAPE + [_FIT.TINY] * 2)
    inverse = np.linalg.inv(products + _FIT.TINY * np.eye(6) + _times(information, priors))
    solution, unit = inverse @ right_side, inverse[:, _SHAPE:, _SHAPE:]
    residual = (sums[:, -1, -1] - (solution * right_side).sum(axis=(1, 2))).clip(0) / counts

    roughness = np.abs(np.diff(np.diff(after[new], 2, 1), 2, 2)).reshape(clear[new].shape)
    variance = (_FIT.NOISE_OF_ROUGHNESS * (roughness * clear[new]).sum(axis=1) / counts[new]) ** 2
    residual[new] = _FIT.RESIDUAL_SHARE * variance
    false_detail[new] = _FIT.GRADIENT_SHARE * variance * counts[new]

    shape, shift = solution[:, :_SHAPE], solution[:, _SHAPE:]
    noise_factor = _FIT.ROBUST_NOISE_FACTOR if robust else _FIT.NOISE_FACTOR
    shape_error = _FIT.ROBUST_SHAPE_ERROR if robust else _FIT.SHAPE_ERROR
    noise = _times(noise_factor * (residual + _FIT.MIN_RESIDUAL), unit)
    widening = np.eye(2) + _times(_FIT.FALSE_DETAIL * false_detail, unit)
    wide = widening @ (noise + _FIT.SHIFT_FACTOR * shift @ shift.transpose(0, 2, 1)) @ widening
    wide[:, 1, 0] = wide[:, 0, 1]
    least = _FIT.MIN_ERROR**2 + np.square(shape_error * shape).sum(axis=(1, 2))
    least += _FIT.MIN_ROUNDNESS * np.trace(wide, axis1=1, axis2=2)
    return np.asarray(wide + _times(least, np.eye(2)))


def _times(factors: Floats, matrices: Floats) -> Floats:
    return np.asarray(factors[:, None, None] * matrices)
