"""Launcher of luma.cu."""

import numpy as np

from tracker.cuda.plan import Plan
from tracker.runtime.arrays import DeviceArray
from tracker.runtime.core import Runtime
from tracker.runtime.kernels import constant
from tracker.runtime.lanes import Lane
from tracker.runtime.layouts import Column, Layout
from tracker.runtime.tables import DeviceTable

_FILE = "luma.cu"


class _LumaPlan(Plan):
    """One node, which writes no mirror: the table is only for `view`."""

    def __init__(self, runtime: Runtime, height: int, width: int) -> None:
        super().__init__(runtime, 1)
        self.layout = Layout({}, {"luma": Column(np.uint8, (height, width), None)})
        threads = constant(_FILE, "THREADS")
        blocks = -(-width * height // (threads * constant(_FILE, "PIXELS_PER_THREAD")))
        arguments = {"plane": None, "width": width, "height": height, "output": None}
        arguments["offset"] = self.layout.offsets["luma"]
        node = self.graph.add(f"{_FILE}:copy_luma", (blocks, 1), threads, arguments)
        self.plane, self.output = self.graph.port(node, "plane"), self.graph.port(node, "output")


def copy_luma(lane: Lane, plane: DeviceArray) -> DeviceTable:
    """Copy a uint8 (H, W) array into a table's column "luma"."""
    with lane:
        lane.inputs(plane)
        plan = lane.plans.get(_LumaPlan, *plane.shape)
        plan.plane.set(plane.address, *plane.strides)
        return lane.launch(plan)
