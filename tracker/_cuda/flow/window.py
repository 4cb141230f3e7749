"""Launcher of the kernels over lucas_kanade.cuh: how a block shares a Lucas-Kanade window."""

import functools
from collections.abc import Mapping
from typing import Any, NamedTuple

from tracker._contract.settings import FlowSettings
from tracker._runtime.graph import Graph
from tracker._runtime.kernels import constant
from tracker._runtime.sizes import ceil_div, round_up

_MARGIN = 4  # pixels that a window can move before its tile is loaded again
_MAX_CELL_PIXELS = 24  # each costs a thread three registers
_MAX_RUN = 8  # pixels
_MAX_WARPS, _MAX_TILE_BYTES = 16, 20_000
_MAX_LEVELS = 14  # that the largest image has
# A multiprocessor's time for a warp to take a pixel each, and the overheads of a step and a level.
_PIXEL_MICROSECONDS, _STEP_PIXELS, _SET_UP_STEPS = 0.002, 15, 5
_WARP = constant("common/common.cuh", "WARP")


class Geometry(NamedTuple):
    """The defines of window.cuh."""

    window_width: int
    window_height: int
    cell_width: int
    cell_height: int
    thread_cells: int
    warps: int
    tile_bytes: int
    tile_rows: int
    channels: int
    margin: int = _MARGIN

    @classmethod
    def with_cell(
        cls, window: tuple[int, int], width: int, height: int, cells: int, channels: int
    ) -> "Geometry":
        across, down = ceil_div(window[0], width), ceil_div(window[1], height)
        # A tile starts on a 16-byte boundary, and a cell reads up to 5 bytes past its first.
        tile_bytes = round_up(15 + 2 * _MARGIN + (across - 1) * width + 5, 16)
        tile_rows = 2 * _MARGIN + down * height + 1
        warps = ceil_div(channels * across * down, cells * _WARP)
        return cls(*window, width, height, cells, warps, tile_bytes, tile_rows, channels)

    def defines(self) -> dict[str, int]:
        return {name.upper(): value for name, value in self._asdict().items()}

    @property
    def work(self) -> int:
        """A thread's, in pixels. Each cell's margin costs about two."""
        return self.thread_cells * (self.cell_width * self.cell_height + 2)

    @property
    def fits(self) -> bool:
        """Whether a block has the registers and shared memory. Every grey window fits."""
        tile = self.channels * self.tile_bytes * self.tile_rows
        return self.warps <= _MAX_WARPS and tile <= _MAX_TILE_BYTES

    @property
    def border(self) -> int:
        """The image border that holds the tile of any window in reach."""
        return round_up(max(self.tile_bytes, self.tile_rows), 16)


@functools.cache
def geometry(window: tuple[int, int], channels: int = 1) -> Geometry:
    """Use as few warps as the registers allow, and then the least work for a thread."""
    options = [
        Geometry.with_cell(window, width, height, 1, channels)
        for width in (4, 3, 2)
        for height in range(1, _MAX_CELL_PIXELS // width + 1)
    ]
    # Two runs down a column often fill one warp better than any one cell.
    runs = (Geometry.with_cell(window, 1, height, 2, channels) for height in range(1, _MAX_RUN + 1))
    options += [option for option in runs if option.warps == 1]
    return min(options, key=lambda option: (option.warps, option.work))


def add_lucas_kanade(
    graph: Graph,
    kernel: str,
    capacity: int,
    settings: FlowSettings,
    arguments: dict[str, Any],
    rows: int = 1,
    defines: Mapping[str, object] | None = None,
    channels: int = 1,
) -> None:
    shape = geometry(settings.window, channels)
    defines = {**shape.defines(), **(defines or {})}
    criteria = {
        "max_iterations": settings.max_iterations,
        "epsilon_squared": settings.epsilon**2,
        "min_eigenvalue": settings.min_eigenvalue,
    }
    arguments = arguments | {"criteria": criteria}
    levels = min(settings.max_level + 1, _MAX_LEVELS)
    steps = 2 * levels * (settings.max_iterations + _SET_UP_STEPS)  # there and back
    cost = steps * shape.warps * (shape.work + _STEP_PIXELS) * _PIXEL_MICROSECONDS
    threads = shape.warps * _WARP
    graph.add(kernel, (capacity, rows), arguments, defines, 1, threads, block_microseconds=cost)
