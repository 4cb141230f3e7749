"""The plans of `detect_corners` and `corner_response`."""

from typing import Any

import numpy as np

from tracker._contract.inputs import Image
from tracker._contract.settings import CornerSettings
from tracker._cuda.common.geometry import Bordered, Size
from tracker._cuda.detect.corners import add_response, corner_stages
from tracker._cuda.detect.detector import DetectorPlan, Inputs, corner_layout, detect
from tracker._cuda.detect.subpixel import add_refinement
from tracker._cuda.image.ingest import InPlaceInput
from tracker._cuda.image.samples import mask_values
from tracker._runtime.arrays import Array, DeviceArray
from tracker._runtime.gpus import Place
from tracker._runtime.graph import Graph
from tracker._runtime.runtime import Runtime
from tracker._runtime.table import Column, DeviceTable, Layout


class DetectionPlan(DetectorPlan):
    """ingest, if need be -> response -> candidates -> selection -> refinement -> publish"""

    shrinks = True

    def __init__(self, runtime: Runtime, inputs: Inputs, settings: CornerSettings) -> None:
        super().__init__(runtime)
        graph, table = self.graph, self.table(corner_layout(settings.max_features))
        stages = corner_stages(graph.buffer, inputs.size, settings)
        self.grey = _grey(graph, inputs.size)
        mask = self.ingest(inputs, self.grey, settings.reach)
        node = stages.respond(graph, self.grey, self.forward_output() if inputs.in_place else None)
        if inputs.in_place:
            self.image = InPlaceInput(graph, node)
        stages.select(graph, mask, table.fields)
        if settings.subpixel:
            add_refinement(graph, self.grey, table, settings.max_features, settings.subpixel)
        self.publish(table)


class ResponsePlan(DetectorPlan):
    """ingest -> response -> publish"""

    def __init__(self, runtime: Runtime, inputs: Inputs, settings: CornerSettings) -> None:
        super().__init__(runtime)
        width, height = inputs.size
        table = self.table(Layout({}, {"values": Column(np.float32, (height, width), None)}))
        grey = _grey(self.graph, inputs.size)
        mask = self.ingest(inputs, grey, settings.reach)
        response = {"values": table.fields["values"], "pitch": width, "width": width}
        add_response(self.graph, grey, settings, response | {"height": height}, None)
        if mask:
            mask_values(self.graph, mask, table.fields["values"])
        self.publish(table)


def detect_corners(
    image: Image, mask: Array | None, settings: CornerSettings, place: Place | None = None
) -> DeviceTable:
    return detect(DetectionPlan, image, mask, settings, (), place, not settings.subpixel)


def corner_response(image: Image, settings: CornerSettings, place: Place | None = None) -> Any:
    table = detect(ResponsePlan, image, None, settings, (), place)
    if table.checks:  # an array cannot raise later, as a result does
        table.wait()
    if not isinstance(image.pixels, DeviceArray):
        return table.copy("values")
    return table.view("values", image.size[1])


def _grey(graph: Graph, size: Size) -> Bordered:
    return Bordered.over(graph.buffer(Bordered.nbytes(size, 0)), size, 0)
