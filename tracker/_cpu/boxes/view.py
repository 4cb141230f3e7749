"""A box and its surroundings on a fixed grid, as in view.cuh and chroma.cu in kernels/boxes."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tracker._contract.inputs import Image
from tracker._cpu.boxes.edges import Edges, centre_of, reach_of
from tracker._cpu.constants import Constants
from tracker._cpu.image.grey import colours_of

_K = Constants("boxes/view.cuh")
SIDE, DOTS = _K.VIEW_SIDE, _K.DOTS
_PLACES = (np.arange(4 * SIDE, dtype=np.float32)[:, None] + 0.5) / SIDE - 2
_ENDS = _K.CHROMA_STEP * np.array([-4, -2, -1, 0, 1, 2, 4])
_CHROMA_LEVELS = np.digitize(np.arange(-_K.GREYS, _K.GREYS), _ENDS)
_QUARTERS = np.arange(1, 4) * _K.GREYS // 4


class View(NamedTuple):
    greys: NDArray[Any]  # (SIDE, SIDE): the sum of each tile's dots
    kinds: NDArray[Any]  # (2 * SIDE, 2 * SIDE); -1 outside the frame


class Colours(NamedTuple):
    """A frame. `curve` is what the last one's grey levels have become, if they have changed."""

    grey: NDArray[np.uint8]
    bgr: NDArray[np.uint8] | None
    curve: NDArray[np.uint8] | None

    @property
    def is_relit(self) -> bool:
        curve = self.curve
        return curve is not None and bool(np.abs(curve[_QUARTERS] - _QUARTERS).max() > _K.RELIT)

    def view(self, edges: Edges, as_before: bool = False) -> View:
        """`as_before` undoes a change of light."""
        wanted = np.floor(centre_of(edges) + _PLACES * reach_of(edges)).astype(int).T
        x, y = places = wanted.clip(0, np.subtract(self.grey.shape[::-1], 1)[:, None])
        columns, rows = (places == wanted).reshape(2, -1, 2).all(axis=2)
        dots = (sum_of_fours(_pixels_at(self.grey, x, y)) + 2) >> 2
        chromas = self._chromas(x, y)
        if as_before and self.curve is not None and self.is_relit:
            chromas = np.searchsorted(self.curve[:-1], dots + chromas)
            dots = np.searchsorted(self.curve[:-1], dots)
            chromas -= dots
        red, yellow = _CHROMA_LEVELS.take(chromas + _K.GREYS)
        kinds = (dots * _K.KIND_LEVELS // _K.GREYS * _K.KIND_LEVELS + red) * _K.KIND_LEVELS + yellow
        each = np.array([dots[j::2, i::2] for j, i in np.ndindex(2, 2)])
        rough = (np.ptp(each, axis=0) > _K.ROUGH).repeat(2, axis=0).repeat(2, axis=1)
        return View(each.sum(axis=0), np.where(np.outer(rows, columns), 2 * kinds + rough, -1))

    def _chromas(self, x: NDArray[Any], y: NDArray[Any]) -> NDArray[Any]:
        """Return each dot's redness and yellowness."""
        if self.bgr is None:
            return np.zeros((2, 1, 1), int)
        blue, green, red = np.moveaxis(_pixels_at(self.bgr, x & ~1, y & ~1), 2, 0)[:3]
        both = np.array([red - green, ((red + green) >> 1) - blue])
        return np.asarray((sum_of_fours(both.clip(-_K.NEUTRAL, _K.NEUTRAL - 1)) + 2) >> 2)


def read_bgr(image: Image, kept: bool) -> NDArray[np.uint8] | None:
    """None for a grey frame. It may be the caller's own array, unless it is `kept`."""
    if len(image.pixels.shape) == 2:
        return None
    bgr = colours_of(image)
    return bgr.copy() if kept and np.may_share_memory(bgr, np.asarray(image.pixels)) else bgr


def sum_of_fours(grid: NDArray[Any]) -> NDArray[Any]:
    rows = grid[..., ::2, :] + grid[..., 1::2, :]
    return np.asarray(rows[..., ::2] + rows[..., 1::2])


def _pixels_at(pixels: NDArray[Any], x: NDArray[Any], y: NDArray[Any]) -> NDArray[np.int16]:
    """Where these columns and rows cross. Both rise."""
    return np.asarray(pixels[y, x[0] : x[-1] + 1].take(x - x[0], axis=1), np.int16)
