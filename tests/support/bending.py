"""A clip of a surface that ripples and changes its markings as it moves, with its true motion."""

import cv2
import numpy as np

from tests.support import scenes
from tests.support.robust_cases import SHAPE

STEP = np.array([1.5, -0.5])
_WAVE = 2 * np.pi / 40  # a pixel
_FADE_FRAMES = 18  # in which one photograph gives way to the other


def _ripple(along, time):
    return 2.5 * np.sin(0.25 * time) * np.sin(_WAVE * along)


def moved(points, time):
    """Where points of the first frame are. Two shears in turn have an exact inverse."""
    x, y = np.transpose(points)
    x = x + _ripple(y, time)
    return np.c_[x, y + _ripple(x, time)] + time * STEP


def frame(time, shape=SHAPE, zoom=1):
    """With a `zoom`, it is that many times as large."""
    y, x = np.indices(np.multiply(shape, zoom)) / zoom - time * STEP[::-1, None, None]
    y = y - _ripple(x, time)
    x = x - _ripple(y, time)
    share = min(time / _FADE_FRAMES, 1)
    surface = cv2.addWeighted(scenes.photo("gravel"), 1 - share, scenes.photo("grass"), share, 0)
    return cv2.remap(surface, np.float32(x + 100), np.float32(y + 100), cv2.INTER_CUBIC)
