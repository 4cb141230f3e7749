"""Checked, hashable parameter sets. Both back ends take these, and plans are keyed on them."""

import math
from typing import Any, NamedTuple

import numpy as np

from tracker._contract.checks import choice, flag, integer, number, remembered
from tracker._runtime.kernels import constant
from tracker._runtime.sizes import ceil_div

MAX_CORNERS = 1_000_000
MAX_BLOCK_SIZE = 31
MIN_WINDOW, MAX_WINDOW = 3, 101
MAX_ITERATIONS = 100  # cv2 silently stops here too
MAX_DISTANCE = 100_000  # pixels; beyond the diagonal of any accepted image
CORNER_METHODS = ("shi-tomasi", "harris")
MAX_CELLS = 1 << constant("detect/spread.cu", "CELL_BITS")
# A weak cell's threshold falls no lower than a third of the contrast would bring it, or a blank
# wall would fill with its noise. Each measure grows as this power of contrast.
MIN_PEAK_SHARE = {"fast": 3**-1, "shi-tomasi": 3**-2, "harris": 3**-4}
MAX_LEVELS = constant("detect/levels.cuh", "MAX_LEVELS")  # of ORB's pyramid
MAX_SUBPIXEL_WINDOW = 63
FAST_REACH = 4  # pixels: the circle, around each of a corner's neighbours

Grid = tuple[int, int]  # (columns, rows)


class SubpixelSettings(NamedTuple):
    reach: int  # pixels from the window's centre to its edge
    max_iterations: int
    epsilon: float

    def fits(self, size: tuple[int, int]) -> bool:
        """cv2 refuses a smaller image."""
        return min(size) >= 2 * self.reach + 5


class CornerSettings(NamedTuple):
    max_features: int
    method: str  # a tracker's may also be "fast"
    quality: float
    min_distance: float
    block_size: int
    harris_k: float
    grid: Grid | None = None
    subpixel: SubpixelSettings | None = None
    fast_threshold: int = 0

    @property
    def reach(self) -> int:
        """The pixels around a corner that decide it, each way."""
        measured = FAST_REACH if self.method == "fast" else self.block_size // 2 + 2
        return max(measured, self.subpixel.reach + 1 if self.subpixel else 0)


class FastSettings(NamedTuple):
    threshold: int
    nonmax: bool
    max_features: int | None
    grid: Grid | None

    def capacity(self, size: tuple[int, int]) -> int:
        return self.max_features or max_fast_corners(size, self.nonmax)


class PatchSettings(NamedTuple):
    """What decides a keypoint's ORB descriptor, and whether it has one."""

    scale_factor: float
    edge_threshold: int
    patch_size: int

    @property
    def reach(self) -> int:
        return min(self.patch_size, MAX_WINDOW) // 2


class OrbSettings(NamedTuple):
    max_features: int
    levels: int
    fast_threshold: int
    harris: bool
    grid: Grid | None
    patch: PatchSettings
    tie_room: int = 0  # rows past each level's top k, for cv2's ties; only on CUDA, with no grid


class FlowSettings(NamedTuple):
    window: tuple[int, int]  # (width, height)
    max_level: int
    max_iterations: int
    epsilon: float
    min_eigenvalue: float

    @property
    def reach(self) -> int:
        return max(self.window) // 2


class Lens(NamedTuple):
    """Any lens model. In OpenCV's two, the radial gain is a ratio of polynomials in radius squared.

    The double-sphere and extended unified models are one here, with beta = 1 or xi = 0.
    """

    focal: tuple[float, float]  # pixels for a radian, on the axis
    centre: tuple[float, float]
    untilt: tuple[float, ...]  # (3, 3), row by row; it undoes skew and a tilted sensor
    numerator: tuple[float, ...] = (0, 0, 0, 0)  # after the constant 1
    denominator: tuple[float, ...] = (0, 0, 0)  # likewise
    tangential: tuple[float, float] = (0, 0)
    prism: tuple[float, ...] = (0, 0, 0, 0)
    reach: float = 0  # the undistorted radius up to which the polynomials hold
    fisheye: bool = False  # it is no pinhole, and that radius is an angle rather than its tangent
    unified: bool = False  # what follows takes the place of the polynomials
    xi: float = 0
    alpha: float = 0
    beta: float = 1


def lowest_threshold(threshold: int, grid: Grid | None) -> int:
    """The FAST threshold of a cell that is short of corners: a third, so 7 for 20."""
    return threshold if grid is None else (threshold + 1) // 3


def max_fast_corners(size: tuple[int, int], nonmax: bool) -> int:
    """Suppression leaves at most one in each 2x2 pixels."""
    width, height = size
    return ((width + 1) // 2) * ((height + 1) // 2) if nonmax else width * height


def max_spaced_corners(size: tuple[int, int], distance: float) -> int:
    """Two corners never share a square whose diagonal is under the distance."""
    side = max(int(distance / math.sqrt(2)), 1)
    return math.prod(ceil_div(length, side) for length in size)


def _grid(grid: Any) -> Grid | None:
    if grid is None:
        return None
    if not (getattr(grid, "ndim", 0) or isinstance(grid, (tuple, list))) or len(grid) != 2:
        raise ValueError(f"grid must be (columns, rows), not {grid!r}")
    columns, rows = (integer("each side of grid", side, 1, MAX_CELLS) for side in grid)
    if columns * rows > MAX_CELLS:
        raise ValueError(f"grid must have at most {MAX_CELLS:,} cells, not {columns} x {rows}")
    return columns, rows


@remembered
def corner_settings(
    max_features: int,
    method: str,
    quality: float,
    min_distance: float,
    block_size: int,
    harris_k: float,
    grid: Any = None,
    subpixel: SubpixelSettings | None = None,
) -> CornerSettings:
    return CornerSettings(
        integer("max_features", max_features, 1, MAX_CORNERS),
        choice("method", method, CORNER_METHODS),
        number("quality", quality, 0, 1, open_low=True),
        number("min_distance", min_distance, 0, MAX_DISTANCE),
        integer("block_size", block_size, 2, MAX_BLOCK_SIZE),
        number("harris_k", harris_k, 0, 0.25),
        _grid(grid),
        subpixel,
    )


@remembered
def subpixel_settings(
    subpixel: bool, window: int, max_iterations: int, epsilon: float
) -> SubpixelSettings | None:
    window = integer("subpixel_window", window, 3, MAX_SUBPIXEL_WINDOW)
    if window % 2 == 0:
        raise ValueError(
            f"subpixel_window must be odd, not {window}: it is the window's whole side"
        )
    settings = SubpixelSettings(
        window // 2,
        integer("subpixel_iterations", max_iterations, 1, MAX_ITERATIONS),
        number("subpixel_epsilon", epsilon, 0, 10),
    )
    return settings if flag("subpixel", subpixel) else None


@remembered
def fast_settings(
    threshold: int, nonmax: bool, max_features: int | None, grid: Any
) -> FastSettings:
    return FastSettings(
        integer("threshold", threshold, 0, 255),
        flag("nonmax", nonmax),
        None if max_features is None else integer("max_features", max_features, 1, MAX_CORNERS),
        _grid(grid),
    )


@remembered
def patch_settings(scale_factor: float, edge_threshold: int, patch_size: int) -> PatchSettings:
    return PatchSettings(
        float(np.float32(number("scale_factor", scale_factor, 1, 4))),  # as cv2 takes it
        integer("edge_threshold", edge_threshold, 0, 1000),
        integer("patch_size", patch_size, 2, 255),
    )


@remembered
def orb_settings(
    max_features: int, levels: int, fast_threshold: int, score: str, grid: Any, patch: PatchSettings
) -> OrbSettings:
    levels = integer("levels", levels, 1, MAX_LEVELS)
    if levels > 1 and patch.scale_factor == 1:
        raise ValueError("scale_factor must be above 1 and at most 4, unless levels is 1")
    return OrbSettings(
        integer("max_features", max_features, 1, MAX_CORNERS),
        levels,
        integer("fast_threshold", fast_threshold, 0, 255),
        choice("score", score, ("harris", "fast")) == "harris",
        _grid(grid),
        patch,
    )


@remembered
def flow_settings(
    window: Any, max_level: int, max_iterations: int, epsilon: float, min_eigenvalue: float
) -> FlowSettings:
    listed = getattr(window, "ndim", 0) or isinstance(window, (tuple, list))
    sides = window if listed else (window, window)
    if len(sides) != 2:
        raise ValueError(f"window must be one size or (width, height), not {window!r}")
    width, height = (integer("window", side, MIN_WINDOW, MAX_WINDOW) for side in sides)
    return FlowSettings(
        (width, height),
        integer("max_level", max_level, 0, 30),
        integer("max_iterations", max_iterations, 1, MAX_ITERATIONS),
        number("epsilon", epsilon, 0, 10),
        number("min_eigenvalue", min_eigenvalue, 0, 1000),
    )
