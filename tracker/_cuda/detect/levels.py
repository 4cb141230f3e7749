"""A scale pyramid and the FAST corners of its levels: launchers of scales.cu and top_k.cu."""

import math
from collections.abc import Sequence
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tracker._contract.orb_tables import level_size
from tracker._contract.settings import Grid, max_fast_corners
from tracker._cuda.common.geometry import Bordered, Size, tiles
from tracker._cuda.detect.cells import cell_lists, cell_size, count_step
from tracker._runtime.bindings import NodeParameter
from tracker._runtime.graph import Buffer, Graph, Node
from tracker._runtime.kernels import constant
from tracker._runtime.sizes import ceil_div, round_up

_SCALES, _TOP_K = "detect/scales.cu", "detect/top_k.cu"


class Level(NamedTuple):
    """`Level` in levels.cuh."""

    offset: int
    first_key: int
    pitch: int
    width: int
    height: int
    first_tile: int
    room: int
    top_k: int
    first_row: int
    scale: float


class Levels:
    """`Levels` in levels.cuh, and the pyramid's images. `count` leaves out those with no pixels."""

    def __init__(
        self,
        graph: Graph,
        size: Size,
        scales: Sequence[np.float32],
        per_level: Sequence[int],
        grid: Grid | None = None,
        nonmax: bool = True,
        tie_room: int = 0,
    ) -> None:
        self._graph, self._size, self._grid = graph, size, grid or (1, 1)
        self.cells = math.prod(self._grid)
        self.at: list[Level] = []
        self.count = self.nbytes = self.rows = self._keys = self._tiles = 0
        for scale, top_k in zip(scales, per_level, strict=True):
            sides = level_size(size, scale)
            room = max_fast_corners(cell_size(sides, self._grid), nonmax)
            pitch = round_up(sides[0], 16)
            self.at.append(
                Level(
                    self.nbytes,
                    self._keys,
                    pitch,
                    *sides,
                    self._tiles,
                    room,
                    top_k,
                    self.rows,
                    float(scale),
                )
            )
            self.count += 0 not in sides
            self.nbytes += pitch * sides[1]
            self.rows += min(top_k + tie_room, room * self.cells)
            self._keys += room * self.cells
            self._tiles += math.prod(tiles("detect/levels.cuh", sides))
        self.images = graph.buffer(self.nbytes)
        self.grey = Bordered.over(self.images, size, 0)
        self._step = count_step(self.cells * self.count)
        self.counter_words = self.cells * self.count * self._step

    def shrink(self, masks: Buffer | None) -> None:
        """Fill every level from the first."""
        threads = constant(_SCALES, "SHRINK_THREADS")
        rows = threads // constant(_SCALES, "WARP") * _defines(self._graph)["SHRINK_ROWS"]
        for fine, coarse in pairwise(self.at[: self.count]):
            padding = 0, coarse.pitch - coarse.width
            columns = np.pad(_taps(fine.width, coarse.width), padding, "edge")
            taps = self._graph.constant(np.append(columns, _taps(fine.height, coarse.height)))
            arguments = {"fine": fine, "coarse": coarse, "taps": taps}
            blocks = tiles(_SCALES, (coarse.pitch, 1))[0], ceil_div(coarse.height, rows)
            buffers = {"images": self.images, "masks": masks}
            self._graph.add(
                f"{_SCALES}:shrink_level", blocks, arguments | buffers, _defines(self._graph)
            )

    def blur(self) -> Buffer:
        blurred = self._graph.buffer(self.nbytes)
        _blur(self._graph, self, self.images, blurred, self._tiles)
        return blurred

    def list_corners(
        self, masks: Buffer | None, rules: dict[str, int], counters: Buffer
    ) -> tuple[dict[str, Any], NodeParameter]:
        """Return each cell's FAST corners, and their threshold's node parameter.

        `counters` are `counter_words` zeroed words.
        """
        keys, room = self._graph.buffer(8 * self._keys), self.at[0].room
        lists = cell_lists(keys, counters, self._step, room, self._grid, self._size)
        arguments = {"levels": self, "images": self.images, "masks": masks, "rules": rules}
        arguments |= {"lists": lists, "threshold": None}
        node = self._graph.add("detect/fast.cu:list_fast", (self._tiles, 1), arguments)
        return lists, self._graph.parameter(node, "threshold")

    def choose(self, kernel: str, lists: dict[str, Any], arguments: dict[str, Any]) -> Node:
        """Share each level's k among its cells, and run a kernel of top_k.cu on each."""
        blocks = (self.cells, self.count)
        shared: dict[str, Any] = {"levels": self, "all_lists": lists, "shares": None}
        if self.cells > 1 and self.rows:
            words = constant(_TOP_K, "SHARE_WORDS") * math.prod(blocks)
            shared["shares"] = self._graph.buffer(4 * words)
            self._graph.add(f"{_TOP_K}:share_top_k", blocks, shared)
        return self._graph.add(f"{_TOP_K}:{kernel}", blocks, shared | arguments)


def blur_image(graph: Graph, image: Bordered, blurred: Buffer) -> Level:
    """`blurred` has the image's pitch. Returns the image as a level of the buffer at its origin."""
    level = Level(0, 0, image.pitch, image.width, image.height, 0, 0, 0, 0, 1.0)
    blocks = math.prod(tiles("detect/levels.cuh", (image.width, image.height)))
    _blur(graph, {"count": 1, "at": [level]}, image.origin, blurred, blocks)
    return level


def _blur(graph: Graph, levels: Any, images: Buffer, blurred: Buffer, blocks: int) -> None:
    arguments = {"levels": levels, "images": images, "blurred": blurred}
    graph.add(f"{_SCALES}:blur_levels", (blocks, 1), arguments, _defines(graph))


def _defines(graph: Graph) -> dict[str, int]:
    """More rows for a thread take fewer instructions, and fewer keep a large GPU busy."""
    return {"SHRINK_ROWS": 2 if graph.runtime.device.multiprocessors > 48 else 4}


def _taps(fine: int, coarse: int) -> NDArray[np.uint32]:
    """`Tap` in scales.cu for each pixel of the smaller side, with cv2's roundings."""
    places = (1 / (coarse / fine) * (np.arange(coarse) + 0.5) - 0.5).clip(0, fine - 1)
    fractions, firsts = np.modf(places)
    taps: NDArray[np.uint32] = (firsts * 2**16 + np.rint(fractions * 256)).astype(np.uint32)
    return taps
