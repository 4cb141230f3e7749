"""Pairs of frames whose flow is known at every pixel, and cv2's dense flow."""

import functools

import cv2
import numpy as np
from skimage import data

from tests.support import scenes

PRESETS = {"ultrafast": 0, "fast": 1, "medium": 2}
METHODS = ("dis", "farneback")


def places(shape):
    return np.float32(np.dstack(np.mgrid[: shape[0], : shape[1]][::-1]))


def bent(image, seed=0, spread=3):
    """Return two frames, and the smooth flow between them; NaN where that leaves the frame."""
    random, (height, width) = np.random.default_rng(seed), image.shape
    knots = np.float32(random.normal(0, spread, (3, 4, 2)))
    flow = cv2.resize(knots, (width, height), interpolation=cv2.INTER_CUBIC)
    ends = places(image.shape) + flow
    first = cv2.remap(image, ends, None, cv2.INTER_CUBIC, borderMode=cv2.BORDER_REFLECT)
    flow[((ends < 0) | (ends > (width - 1, height - 1))).any(axis=2)] = np.nan
    return np.uint8(np.clip(first + random.normal(0.5, 2, first.shape), 0, 255)), image.copy(), flow


def sliding_square(step=(8, 0)):
    """A textured square over a still background. It starts at [40:100, 50:110]."""
    frames = [scenes.photo("grass")[:140, :180].copy() for _ in range(2)]
    for frame, (x, y) in zip(frames, [(0, 0), step], strict=True):
        frame[40 + y : 100 + y, 50 + x : 110 + x] = scenes.photo("gravel")[:60, :60]
    flow = np.zeros((140, 180, 2), np.float32)
    flow[40:100, 50:110] = step
    return *frames, flow


@functools.cache
def motorcycle():
    """Part of a real stereo pair with measured disparities (Scharstein et al. 2014), halved."""
    *views, disparity = data.stereo_motorcycle()
    greys = [cv2.cvtColor(view, cv2.COLOR_RGB2GRAY) for view in views]
    halves = [cv2.resize(grey[:, :740], (370, 250), interpolation=cv2.INTER_AREA) for grey in greys]
    across = np.where(np.isfinite(disparity), -disparity / 2, np.nan)[::2, :740:2]
    return *halves, np.dstack([across, 0 * across])


def error(flow, truth):
    known = np.isfinite(truth).all(axis=2)
    return np.linalg.norm(flow - truth, axis=2)[known].mean()


def share_near(ours, theirs, within=0.05):
    return (np.linalg.norm(ours - theirs, axis=2) < within).mean()


def opencv_farneback(
    first,
    second,
    initial=None,
    pyramid_scale=0.5,
    levels=3,
    window=15,
    iterations=3,
    poly_n=5,
    poly_sigma=1.2,
    gaussian=False,
):
    flags = cv2.OPTFLOW_FARNEBACK_GAUSSIAN * gaussian
    if initial is not None:
        flags, initial = flags | cv2.OPTFLOW_USE_INITIAL_FLOW, np.array(initial, np.float32)
    settings = pyramid_scale, levels, window, iterations, poly_n, poly_sigma, flags
    return cv2.calcOpticalFlowFarneback(first, second, initial, *settings)


def opencv_dis(first, second, preset):
    return cv2.DISOpticalFlow_create(PRESETS[preset]).calc(first, second, None)
