"""Where two canted views lie on their canvas. kernels/flow/stereo_canvas.cu draws them there."""

import functools
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tracker._contract.lens import project, unproject
from tracker._contract.settings import Lens
from tracker._contract.tracker import TrackerSettings
from tracker._runtime.kernels import constant

GRID_STEP = constant("flow/stereo_canvas.cu", "GRID_STEP")
_SURVEY = 64  # points along each side, to find what the views share


class Canvas(NamedTuple):
    """It has the frame's size. What the views share is in its middle, with room for parallax."""

    offset: NDArray[np.float32]  # (2,): whole pixels, from the left image to the canvas
    vergence: NDArray[np.float32]  # (2,): the shift of a point at which the two axes meet, or NaN
    grid: NDArray[np.float32]  # (rows, columns, 2): each GRID_STEP, the right image's pixel or NaN


def canvas_of(settings: TrackerSettings, size: tuple[int, int]) -> Canvas:
    assert settings.lens and settings.right_lens and settings.right_rotation
    return _canvas(settings.lens, settings.right_lens, settings.right_rotation, size)


@functools.lru_cache(maxsize=32)
def _canvas(left: Lens, right: Lens, rotation: tuple[float, ...], size: tuple[int, int]) -> Canvas:
    turn, last = np.reshape(rotation, (3, 3)), np.subtract(size, 1)

    def at_infinity(pixels: NDArray[np.float64]) -> NDArray[np.float64]:
        return project(right, unproject(left, pixels.reshape(-1, 2)) @ turn.T).reshape(pixels.shape)

    survey = np.dstack(np.meshgrid(*np.linspace(0, last, _SURVEY).T))
    seen = at_infinity(survey)
    shared = survey[((seen >= 0) & (seen <= last)).all(axis=2)]
    margins = last - shared.min(axis=0) - shared.max(axis=0) if len(shared) else np.zeros(2)
    offset = np.rint(margins / 2)
    vergence = project(left, turn[2:])[0] - left.centre
    nodes = np.dstack(np.meshgrid(*(GRID_STEP * np.arange(n) for n in last // GRID_STEP + 2)))
    with np.errstate(over="ignore"):
        arrays = offset, vergence, at_infinity(nodes - offset)
        return Canvas(*(array.astype(np.float32) for array in arrays))
