"""The plans of `follow_points`. Launcher of kernels/paths."""

import weakref
from typing import Any

import numpy as np

from tracker._contract.paths import Scales
from tracker._cuda.common.geometry import Bordered, Size
from tracker._cuda.common.plan import Plan
from tracker._cuda.flow.dense.dis import add_levels
from tracker._cuda.flow.dense.planes import Frames, Plane
from tracker._cuda.image.ingest import ColourInput, PixelFormat, PixelInput, copy_image, image_input
from tracker._runtime.arena import ALIGNMENT
from tracker._runtime.fences import Fence
from tracker._runtime.kernels import constant
from tracker._runtime.runtime import Runtime
from tracker._runtime.sizes import ceil_div, round_up
from tracker._runtime.table import Column, DeviceTable, Layout

_COLOURS, _START, _RESIZE = "paths/colours.cu", "paths/start.cu", "paths/resize.cu"
_STEP = ("followers", "queries", "count", "frame", "direction")
_COLUMNS = ("points", "visible", "confidences")
_PATHS = ("input_flags", *_COLUMNS, "length")
_RESIZE_BLOCKS = 256


def paths_layout(count: int, length: int) -> Layout:
    columns = (np.float32, (2,)), (np.bool_, ()), (np.float32, ())
    named = zip(_COLUMNS, columns, strict=True)
    return Layout(
        {}, {name: Column(dtype, (count, length, *each), None) for name, (dtype, each) in named}
    )


def paths_words(table: DeviceTable) -> tuple[int, ...]:
    """Those of `Paths` in result.cuh."""
    return table.start, *map(table.address, _COLUMNS), table.layout.columns["points"].shape[1]


class _Unpublished(Plan):
    """Its kernels write into a result that outlasts the launch."""

    layout, mirrored = Layout({}, {}), False


class StepPlan(_Unpublished):
    """One frame of a clip. Between steps it holds the last frame, so it serves one clip at a time.

    ingest -> dense flow, both ways -------------------> follow
           -> colours -> their pyramid -> start -> search ->
    """

    def __init__(
        self, runtime: Runtime, size: Size, pixel_format: PixelFormat, capacity: int, seat: int
    ) -> None:
        """`seat` tells apart the plans of clips that one thread has under way at once."""
        super().__init__(runtime)
        self.user: weakref.ref[Any] | None = None
        self.last_work: Fence | None = None
        graph, scales = self.graph, Scales.of(size)
        stride = round_up(Bordered.nbytes(size, 0), ALIGNMENT)
        blank = graph.constant(np.zeros(2 * stride, np.uint8))  # the first step's flow reads it
        both = Bordered.over(blank._replace(stride=stride), size, 0)
        copy_image(graph, both.frame(1), both.frame(0))
        grey = image_input(self, pixel_format, both.frame(1))
        read = graph.tail
        frames = Frames(both.origin, both.pitch, *size, "uchar")
        flows = add_levels(graph, frames, scales.flow, None, 2)

        with graph.branch(read):
            colours, levels = self._add_colours(pixel_format, grey, both.frame(1), scales)
            grids = [
                {"level": levels[level], "scale": 0.5**level, "spacing": spacing}
                for level, spacing in zip(scales.levels, scales.spacings, strict=True)
            ]
            shared: dict[str, Any] = {"step": None, "view": {"grids": grids, "unit": scales.unit}}
            nodes = [graph.add(f"{_START}:start_paths", (capacity, 1), shared)]
            columns, rows = scales.shifts
            tile = 2 * constant(_START, "MAX_SEARCH") + 1
            blocks = capacity, ceil_div(columns, tile) * ceil_div(rows, tile)
            arguments: dict[str, Any] = shared | {"columns": columns, "rows": rows}
            nodes.append(graph.add(f"{_START}:search_frame", blocks, arguments))
        arguments = {"paths": None, "flows": {"both": flows}, "input_flags": self.input_flags}
        nodes.append(graph.add("paths/follow.cu:follow_paths", (capacity, 1), shared | arguments))
        graph.foresee(f"{_RESIZE}:resize_paths")

        self.images = grey, colours
        self.steps = [graph.parameter(node, "step", _STEP) for node in nodes]
        self.paths = graph.parameter(nodes[-1], "paths", _PATHS)

    def _add_colours(
        self, pixel_format: PixelFormat, given: PixelInput, grey: Bordered, scales: Scales
    ) -> tuple[PixelInput, list[Plane]]:
        graph, threads = self.graph, constant(_COLOURS, "THREADS")
        levels = [Plane.new(graph, (grey.width, grey.height), 4, 1)]
        arguments: dict[str, Any] = {"grey": grey, "colours": levels[0]}
        kernel, blocks = f"{_COLOURS}:read_colours", (ceil_div(grey.width, threads), grey.height)
        colours = ColourInput(graph, kernel, blocks, pixel_format, given.samples, arguments)
        for _ in range(scales.levels[-1]):
            width, height = (ceil_div(side, 2) for side in levels[-1].size)
            levels.append(Plane.new(graph, (width, height), 4, 1))
            arguments = {"fine": levels[-2], "coarse": levels[-1]}
            blocks = ceil_div(width, threads), height
            graph.add(f"{_COLOURS}:halve_colours", blocks, arguments, colours.defines)
        return colours, levels


class ResizePlan(_Unpublished):
    def __init__(self, runtime: Runtime) -> None:
        super().__init__(runtime)
        names = ("from", _PATHS), ("to", _PATHS), ("count", ()), ("start", ()), ("stop", ())
        arguments = dict.fromkeys(name for name, _ in names)
        node = self.graph.add(f"{_RESIZE}:resize_paths", (_RESIZE_BLOCKS, 1), arguments)
        self._parameters = [self.graph.parameter(node, *each) for each in names]

    def set(self, old: DeviceTable, new: DeviceTable, count: int, frames: range) -> None:
        values = paths_words(old), paths_words(new), (count,), (frames.start,), (frames.stop,)
        for parameter, words in zip(self._parameters, values, strict=True):
            parameter.set(*words)
