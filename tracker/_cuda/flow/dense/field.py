"""The plans of `dense_flow` and `FlowField.sample`. Launcher of field.cu."""

from typing import Any

import numpy as np

from tracker._contract.dense import DenseSettings, FarnebackSettings, Field
from tracker._contract.inputs import Image, Points
from tracker._cuda.common.geometry import Bordered, Size, planned_rows
from tracker._cuda.common.plan import Plan, Table
from tracker._cuda.common.points import PointsInput, dtype_of, failed_input_check, may_be_faulty
from tracker._cuda.flow.dense.dis import add_dis
from tracker._cuda.flow.dense.farneback import add_farneback
from tracker._cuda.flow.dense.planes import Frames, InitialInput, Plane, float_pair
from tracker._cuda.image.ingest import PixelFormat, image_pair
from tracker._cuda.image.samples import gaps_of
from tracker._cuda.image.staging import staged_pair
from tracker._runtime import gpus
from tracker._runtime.gpus import Place
from tracker._runtime.kernels import constant
from tracker._runtime.runtime import Runtime
from tracker._runtime.sizes import ceil_div, round_up
from tracker._runtime.table import Column, DeviceTable, Layout

_FILE = "flow/dense/field.cu"
_COLUMNS = ("flow", "frames", "consistent")
_FIELD = (*_COLUMNS, "input_flags", "pitch", "width", "height")


class FieldPlan(Plan):
    """ingest both images -> the method's levels -> the checks, if any -> publish

    A result keeps both grey frames, one above the other, for the errors of its samples.
    """

    mirrored = False

    def __init__(
        self,
        runtime: Runtime,
        size: Size,
        pixel_formats: tuple[PixelFormat, PixelFormat],
        initial_dtype: np.dtype[Any] | None,
        initial_may_fail: bool,
        settings: DenseSettings,
        check: bool,
        unscaled: bool,
    ) -> None:
        super().__init__(runtime)
        graph, (width, height), pitch = self.graph, size, round_up(size[0], 16)
        columns = {} if unscaled else {"frames": Column(np.uint8, (2 * height, pitch), None)}
        if check:
            columns["consistent"] = Column(np.bool_, (height, width), None)
        layout = Layout({}, columns | {"flow": Column(np.float32, (height, width, 2), None)})
        table = Table(layout, graph.buffer(layout.offsets["flow"]))

        self.initial = None
        if initial_dtype is not None:
            self.initial = InitialInput(self, size, initial_dtype, initial_may_fail)
        if unscaled:
            frames, self.images = float_pair(graph, size, pixel_formats)
        else:
            grey = Bordered.over(table.fields["frames"]._replace(stride=height * pitch), size, 0)
            self.images = image_pair(self, pixel_formats, grey, settings.reach)
            frames = Frames(grey.origin, pitch, width, height, "uchar")

        first, second = (gaps_of(image.samples) for image in self.images)
        # With nothing to check, the method's last node writes into the result.
        flows = Plane.new(graph, size, 8, 1 + check) if check or first else Plane(None, *size)
        if isinstance(settings, FarnebackSettings):
            node = add_farneback(graph, frames, settings, self.initial, flows, 1 + check)
        else:
            node = add_dis(graph, frames, settings, self.initial, flows, 1 + check)
        if flows.values is not None:
            arguments: dict[str, Any] = {
                "flows": flows,
                "first": first,
                "second": second,
                "consistent": table.fields.get("consistent"),
                "output": None,
            }
            blocks = ceil_div(width, constant(_FILE, "THREADS")), height
            node = graph.add(f"{_FILE}:check_field", blocks, arguments)
        graph.add_output(node, layout.offsets["flow"])
        self.publish(table, but_last=True)


def dense_flow(
    previous: Image,
    current: Image,
    initial: Field | None,
    settings: DenseSettings,
    check: bool,
    unscaled: bool = False,
    place: Place | None = None,
) -> DeviceTable:
    """With `unscaled`, Farnebäck takes grey frames' values as they are, as cv2 does."""
    with gpus.context(place, (previous.pixels, current.pixels, initial)) as context:
        first, second, guess = context.inputs(*staged_pair(context, previous, current), initial)
        plan = context.plans.get(
            FieldPlan,
            previous.size,
            (PixelFormat.of(previous), PixelFormat.of(current)),
            dtype_of(initial),
            may_be_faulty(initial),
            settings,
            check,
            unscaled,
        )
        plan.images[0].set(first, previous.rgb)
        plan.images[1].set(second, current.rgb)
        if plan.initial is not None:
            plan.initial.set(guess)
        return context.launch(plan)


class SamplePlan(Plan):
    """ingest the points -> sample -> publish"""

    def __init__(
        self,
        runtime: Runtime,
        capacity: int,
        point_dtype: np.dtype[Any] | None,
        points_may_fail: bool,
        field_may_fail: bool,
    ) -> None:
        super().__init__(runtime)
        columns = {
            "points": Column(np.float32, (capacity, 2)),
            "errors": Column(np.float32, (capacity,)),
            "found": Column(np.bool_, (capacity,)),
        }
        graph, table = self.graph, self.table(Layout({"count": np.int32}, columns))
        input_flags = self.add_check(failed_input_check("the field")) if field_may_fail else None
        count = table.fields["count"]
        self.points = PointsInput(self, capacity, (point_dtype, None), points_may_fail, count)
        arguments = {"field": None, "starts": self.points.starts, "input_flags": input_flags}
        blocks = ceil_div(capacity, constant(_FILE, "THREADS")), 1
        node = graph.add(f"{_FILE}:sample_field", blocks, arguments | table.fields)
        self.field = graph.parameter(node, "field", _FIELD)
        self.publish(table)


def sample_field(
    field: DeviceTable, points: Points, capacity: int, place: Place | None = None
) -> DeviceTable:
    columns = field.layout.columns
    height, width, _ = columns["flow"].shape
    with gpus.context(place, (field, points)) as context:
        _, rows = context.inputs(field, points)
        plan = context.plans.get(
            SamplePlan,
            planned_rows(capacity),
            dtype_of(points),
            may_be_faulty(points),
            may_be_faulty(field),
        )
        addresses = (field.address(name) if name in columns else 0 for name in _COLUMNS)
        plan.field.set(*addresses, field.start, columns["frames"].shape[1], width, height)
        plan.points.set(rows, None)
        return context.launch(plan)
