"""The plan of `detect_corners`."""

from typing import Any

import numpy as np

from tracker._inputs import Image
from tracker._settings import CornerSettings
from tracker.cuda.corners import CornerStages
from tracker.cuda.geometry import Bordered, Size
from tracker.cuda.ingest import Format, ImageInput, MaskInput, dtype_of, is_foreign
from tracker.cuda.plan import Plan
from tracker.runtime import core
from tracker.runtime.arrays import Array
from tracker.runtime.kernels import constant
from tracker.runtime.tables import Column, DeviceTable, Layout

_BORDER = 16  # the least that keeps rows aligned; Sobel needs one pixel


class DetectionPlan(Plan):
    """ingest -> response -> candidates -> selection -> publish"""

    def __init__(
        self,
        size: Size,
        form: Format,
        mask_dtype: np.dtype[Any] | None,
        foreign: bool,
        settings: CornerSettings,
        cameras: int = 1,
    ) -> None:
        super().__init__(core.runtime(), cameras)
        graph, capacity = self.graph, settings.max_features
        layout = Layout(
            {"count": np.int32},
            {
                "points": Column(np.float32, (capacity, 2)),
                "responses": Column(np.float32, (capacity,)),
            },
        )
        table = self.table(layout)
        self.stages = CornerStages(graph.buffer, size, settings)
        self.grey = Bordered.over(graph.buffer(Bordered.nbytes(size, _BORDER)), size, _BORDER)

        self.image = ImageInput(self, form, self.grey)
        self.mask = None
        if mask_dtype is not None:
            self.mask = MaskInput(graph, mask_dtype, size, graph.buffer(Bordered.nbytes(size, 0)))
        if foreign:
            graph.signal_inputs_read()
        self.stages.respond(graph, self.grey)
        self.stages.list_candidates(graph, self.mask.mask if self.mask else None, None)
        arguments = self.stages.selection | table.fields | {"capacity": capacity}
        graph.add(
            "selection.cu:select_corners", (1, 1), constant("selection.cu", "BATCH"), arguments
        )
        self.publish(table)


def detect_corners(image: Image, mask: Array | None, settings: CornerSettings) -> DeviceTable:
    with core.runtime().lane() as lane:
        pixels, allowed = lane.inputs(image.pixels, mask)
        foreign = is_foreign(image.pixels, mask)
        plan = lane.plan(
            DetectionPlan, image.size, Format.of(image), dtype_of(mask), foreign, settings
        )
        plan.image.set(pixels, image.rgb)
        if plan.mask is not None:
            plan.mask.set(allowed)
        return lane.launch(plan)
