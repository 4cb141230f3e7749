"""Launcher of pyramid.cu."""

from collections.abc import Callable
from itertools import pairwise, takewhile

from tracker._contract.settings import FlowSettings
from tracker._cuda.common.geometry import Bordered, Size, tiles
from tracker._runtime.arena import ALIGNMENT
from tracker._runtime.graph import Buffer, Graph
from tracker._runtime.kernels import constant
from tracker._runtime.sizes import ceil_div, round_up

_FILE = "image/pyramid.cu"


class Pyramids:
    """Two frames' pyramids for each camera: `Pyramids` in flow/lucas_kanade.cuh."""

    def __init__(
        self,
        allocate: Callable[[int], Buffer],
        size: Size,
        settings: FlowSettings,
        border: int,
        channels: int = 1,
    ) -> None:
        """With several `channels`, they are only built both at once, and have no `frame`."""
        self._images = 2 * channels
        self.levels: list[Bordered] = []  # in each, frame f of camera c is image 2c + f
        while True:
            buffer = allocate(self._images * round_up(Bordered.nbytes(size, border), ALIGNMENT))
            self.levels.append(
                Bordered.over(buffer._replace(stride=buffer.stride // self._images), size, border)
            )
            size = (size[0] + 1) // 2, (size[1] + 1) // 2
            too_small = size[0] <= settings.window[0] or size[1] <= settings.window[1]
            if too_small or len(self.levels) > settings.max_level:
                break
        self.top_level = len(self.levels) - 1

    def frame(self, index: int, level: int = 0) -> Bordered:
        """Frame 0 or 1 of every camera."""
        return self.levels[level].frame(index)

    def build(self, graph: Graph, frame: int | None) -> None:
        """Fill the upper levels of one frame, or of both."""
        levels = self.levels
        if frame is not None:
            levels = [self.frame(frame, level) for level in range(len(levels))]
        graph.foresee(f"{_FILE}:pyramid_down")
        layers, per_node = self._images if frame is None else 1, constant(_FILE, "MAX_LEVELS")
        large = len(list(takewhile(_reflects_once, levels[1:])))
        for first in range(0, large, per_node):
            fine, *coarser = levels[first : min(first + per_node, large) + 1]
            arguments = {"fine": fine, "coarser": {"at": coarser, "count": len(coarser)}}
            blocks = tiles(_FILE, (coarser[0].width, coarser[0].height))
            graph.add(f"{_FILE}:pyramid_levels", blocks, arguments, layers=layers)
        threads, warp = constant(_FILE, "DOWN_THREADS"), constant(_FILE, "WARP")
        for fine, coarse in pairwise(levels[large:]):
            width, height = coarse.outer_size
            blocks = ceil_div(width, 4 * warp), ceil_div(height, threads // warp)
            arguments = {"fine": fine, "coarse": coarse}
            graph.add(f"{_FILE}:pyramid_down", blocks, arguments, layers=layers)


def _reflects_once(image: Bordered) -> bool:
    """A row's padding belongs to its right border."""
    return image.height > image.border and 2 * image.width > image.pitch - image.border
