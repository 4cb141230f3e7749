"""Launcher of luma.cu."""

import numpy as np

from tracker._cuda.common.plan import Plan
from tracker._runtime.arrays import DeviceArray
from tracker._runtime.context import StreamContext
from tracker._runtime.kernels import constant
from tracker._runtime.runtime import Runtime
from tracker._runtime.sizes import ceil_div
from tracker._runtime.table import Column, DeviceTable, Layout

_FILE = "image/luma.cu"


class _LumaPlan(Plan):
    """One node, which writes no mirror: the table is only for `view`."""

    def __init__(self, runtime: Runtime, height: int, width: int, bits: int) -> None:
        super().__init__(runtime)
        dtype = np.dtype(np.uint8 if bits == 8 else np.uint16)
        self.layout = Layout({}, {"luma": Column(dtype.type, (height, width), None)})
        threads = constant(_FILE, "THREADS")
        blocks = ceil_div(
            width * height * dtype.itemsize, threads * constant(_FILE, "BYTES_PER_THREAD")
        )
        arguments = {"plane": None, "width": width, "height": height, "bits": bits, "output": None}
        arguments["offset"] = self.layout.offsets["luma"]
        node = self.graph.add(f"{_FILE}:copy_luma", (blocks, 1), arguments)
        fields = "data", "row_stride", "column_stride", "plane_stride"
        self.plane = self.graph.parameter(node, "plane", fields)
        self.graph.add_output(node)


def copy_luma(
    context: StreamContext, plane: DeviceArray, bits: int = 8, plane_stride: int = 0
) -> DeviceTable:
    """Copy an (H, W) array into a table's column "luma"; of uint16, the upper `bits`.

    With a `plane_stride` the array is green, and blue and red follow it at so many bytes.
    """
    with context:
        context.inputs(plane)
        plan = context.plans.get(_LumaPlan, *plane.shape, bits)
        plan.plane.set(plane.address, *plane.strides, plane_stride)
        return context.launch(plan)
