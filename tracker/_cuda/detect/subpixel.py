"""Launcher of subpixel.cu, and the plan that refines the caller's own corners."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from tracker._contract.inputs import Image
from tracker._contract.settings import SubpixelSettings
from tracker._cuda.common.geometry import Bordered, Size, planned_rows
from tracker._cuda.common.plan import Plan, Table
from tracker._cuda.common.points import PointsInput
from tracker._cuda.image.ingest import ImageInput, PixelFormat
from tracker._runtime import gpus
from tracker._runtime.graph import Graph
from tracker._runtime.runtime import Runtime
from tracker._runtime.sizes import ceil_div
from tracker._runtime.table import Column, DeviceTable, Layout

_FILLING_BLOCKS = 8192  # of one warp; enough to fill a large GPU
_MAX_CORNERS = 8  # of a block
_PIXEL_MICROSECONDS = 0.005  # of a multiprocessor; most GPUs are slow at doubles


def add_refinement(
    graph: Graph, image: Bordered, table: Table, capacity: int, settings: SubpixelSettings
) -> None:
    offsets = np.arange(-settings.reach, settings.reach + 1, dtype=np.float32) / settings.reach
    arguments = {
        "image": image,
        "weights": graph.constant(np.exp(-(offsets**2), dtype=float).astype(np.float32)),
        "iterations": settings.max_iterations,
        "epsilon": settings.epsilon,
        "count": table.fields["count"],
        "points": table.fields["points"],
    }
    blocks = max(min(capacity, _FILLING_BLOCKS), ceil_div(capacity, _MAX_CORNERS))
    pixels = ceil_div(capacity, blocks) * settings.max_iterations * (2 * settings.reach + 9) ** 2
    graph.add(
        "detect/subpixel.cu:refine_corners",
        (blocks, 1),
        arguments,
        {"HALF": settings.reach},
        block_microseconds=pixels * _PIXEL_MICROSECONDS,
    )


class RefinementPlan(Plan):
    """ingest the image and the points -> refinement -> publish"""

    def __init__(
        self,
        runtime: Runtime,
        size: Size,
        pixel_format: PixelFormat,
        capacity: int,
        settings: SubpixelSettings,
    ) -> None:
        super().__init__(runtime)
        layout = Layout({"count": np.int32}, {"points": Column(np.float32, (capacity, 2))})
        graph, table = self.graph, self.table(layout)
        grey = Bordered.over(graph.buffer(Bordered.nbytes(size, 0)), size, 0)
        self.image = ImageInput(self, pixel_format, grey)
        count, points = table.fields["count"], table.fields["points"]
        self.points = PointsInput(
            self, capacity, (np.dtype(np.float32), None), False, count, points
        )
        add_refinement(graph, grey, table, capacity, settings)
        self.publish(table)


def refine_corners(image: Image, points: NDArray[Any], settings: SubpixelSettings) -> DeviceTable:
    """`points` are float32 (N, 2), all inside the image."""
    with gpus.context(None, (image.pixels,)) as context:
        pixels, corners = context.inputs(image.pixels, points)
        capacity = planned_rows(len(points))
        plan = context.plans.get(
            RefinementPlan, image.size, PixelFormat.of(image), capacity, settings
        )
        plan.image.set(pixels)
        plan.points.set(corners, None)
        return context.launch(plan)
