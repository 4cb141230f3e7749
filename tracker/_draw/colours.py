"""Which colour each shape gets."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from tracker._draw.canvas import Canvas, Paint
from tracker._results.motion import Motion
from tracker._runtime.gpus import to_numpy
from tracker._runtime.interop import as_array

_HUES = 24
_HUE_STRIDE = 7  # shares no factor with the count, so consecutive ids get distant hues
_OLD_FRAMES = 100  # the age at which the colour stops changing
_OLD_HUE, _OUTLIER_HUE, _INLIER_HUE = 0.55, 0.97, 0.4


def by_number(canvas: Canvas, numbers: NDArray[Any]) -> Paint:
    return Paint(canvas.palette(np.arange(_HUES) * _HUE_STRIDE % _HUES / _HUES), numbers % _HUES)


def by_age(canvas: Canvas, ages: NDArray[np.int32]) -> Paint:
    shares = np.log1p(ages.clip(0, _OLD_FRAMES)) / np.log1p(_OLD_FRAMES)
    palette = canvas.palette(np.linspace(0, _OLD_HUE, _HUES))
    return Paint(palette, np.rint(shares * (_HUES - 1)).astype(int))


def by_inlier(canvas: Canvas, inliers: Any, rows: int) -> Paint:
    given = inliers.inliers if isinstance(inliers, Motion) else inliers
    mask = to_numpy(as_array("inliers", given))
    if mask.shape not in ((rows,), (rows, 1)):
        raise ValueError(
            f"inliers has shape {mask.shape}, but must have one value for each of {rows} matches"
        )
    return Paint(canvas.palette([_OUTLIER_HUE, _INLIER_HUE]), np.where(mask.reshape(rows), 1, 0))


def one_colour(color: Any, rows: int, alternatives: str) -> Paint:
    try:
        levels = np.asarray(color, float)
    except (TypeError, ValueError):
        levels = np.empty(0)
    if levels.shape != (3,) or not np.all((levels >= 0) & (levels <= 255)):
        raise ValueError(
            f"color must be {alternatives} or three values from 0 to 255, not {color!r}"
        )
    return Paint([tuple(levels.tolist())], np.zeros(rows, int))
