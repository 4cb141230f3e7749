"""Launcher of pyramid.cu."""

from collections.abc import Callable
from itertools import pairwise

from tracker._settings import FlowSettings
from tracker.cuda.geometry import Bordered, Size, round_up, tiles
from tracker.runtime.arena import ALIGNMENT
from tracker.runtime.graphs import Buffer, Graph
from tracker.runtime.kernels import constant

_FILE = "pyramid.cu"


class Pyramids:
    """Two frames' pyramids for each camera: `Pyramids` in follower.cuh."""

    def __init__(
        self, allocate: Callable[[int], Buffer], size: Size, settings: FlowSettings, border: int
    ) -> None:
        self.levels: list[Bordered] = []  # in each, frame f of camera c is image 2c + f
        while True:
            buffer = allocate(2 * round_up(Bordered.nbytes(size, border), ALIGNMENT))
            self.levels.append(
                Bordered.over(buffer._replace(stride=buffer.stride // 2), size, border)
            )
            size = (size[0] + 1) // 2, (size[1] + 1) // 2
            too_small = size[0] <= settings.window[0] or size[1] <= settings.window[1]
            if too_small or len(self.levels) > settings.max_level:
                break
        self.top_level = len(self.levels) - 1

    def frame(self, index: int, level: int = 0) -> Bordered:
        """Frame 0 or 1 of every camera."""
        image = self.levels[level]
        origin = image.origin.at(index * image.origin.stride)
        return image._replace(origin=origin._replace(stride=2 * origin.stride))

    def build(self, graph: Graph, frame: int | None) -> None:
        """Fill the upper levels of one frame, or of both."""
        levels = self.levels
        if frame is not None:
            levels = [self.frame(frame, level) for level in range(len(levels))]
        graph.foresee(f"{_FILE}:pyramid_down")
        for fine, coarse in pairwise(levels):
            graph.add(
                f"{_FILE}:pyramid_down",
                tiles(_FILE, coarse.outer_size),
                constant(_FILE, "THREADS"),
                {"fine": fine, "coarse": coarse},
                layers=2 if frame is None else 1,
            )
