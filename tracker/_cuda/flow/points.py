"""The plan of `track_points`."""

from typing import Any

import numpy as np

from tracker._contract.inputs import Image, Points
from tracker._contract.settings import FlowSettings
from tracker._cuda.common.geometry import Size, planned_rows
from tracker._cuda.common.plan import Plan
from tracker._cuda.common.points import PointsInput, dtype_of, may_be_faulty
from tracker._cuda.flow.window import add_lucas_kanade, geometry
from tracker._cuda.image.ingest import ChannelInput, PixelFormat, PixelInput, image_pair
from tracker._cuda.image.pyramid import Pyramids
from tracker._cuda.image.samples import gaps_of
from tracker._cuda.image.staging import staged_pair
from tracker._runtime import gpus
from tracker._runtime.gpus import Place
from tracker._runtime.kernels import enumerators
from tracker._runtime.runtime import Runtime
from tracker._runtime.table import Column, DeviceTable, Layout

ERROR_KINDS = enumerators("flow/points.cu", "ErrorKind")
TRACK_POINTS = "flow/points.cu:track_points"


class FlowPlan(Plan):
    """ingest both images and the points -> pyramids -> Lucas-Kanade -> publish"""

    def __init__(
        self,
        runtime: Runtime,
        size: Size,
        pixel_formats: tuple[PixelFormat, PixelFormat],
        capacity: int,
        point_dtypes: tuple[np.dtype[Any] | None, np.dtype[Any] | None],
        checked: bool,
        settings: FlowSettings,
        error_kind: int = ERROR_KINDS["WHERE_FOUND"],
        channels: int = 1,
    ) -> None:
        super().__init__(runtime)
        graph = self.graph
        layout = Layout(
            {"count": np.int32},
            {
                "points": Column(np.float32, (capacity, 2)),
                "errors": Column(np.float32, (capacity,)),
                "found": Column(np.bool_, (capacity,)),
                "status": Column(np.bool_, (capacity,)),
            },
        )
        table = self.table(layout)
        border = geometry(settings.window, channels).border
        self.pyramids = Pyramids(graph.buffer, size, settings, border, channels)

        images = self.pyramids.levels[0]
        self.images: list[PixelInput] = (
            image_pair(self, pixel_formats, images, settings.reach)
            if channels == 1
            else [ChannelInput(graph, pixel_formats[n].name, images, n, channels) for n in (0, 1)]
        )
        points = PointsInput(self, capacity, point_dtypes, checked, table.fields["count"])
        self.points = points
        self.pyramids.build(graph, None)
        inputs = {"pyramids": self.pyramids, "starts": points.starts, "guesses": points.guesses}
        inputs |= {
            "first": gaps_of(self.images[0].samples),
            "second": gaps_of(self.images[1].samples),
        }
        outputs = {"current": 1, "error_kind": error_kind, **table.fields}
        add_lucas_kanade(
            graph, TRACK_POINTS, capacity, settings, inputs | outputs, channels=channels
        )
        self.publish(table)


def track_points(
    previous: Image,
    current: Image,
    points: Points,
    initial: Points | None,
    capacity: int,
    settings: FlowSettings,
    error_kind: int = ERROR_KINDS["WHERE_FOUND"],
    channels: int = 1,
    place: Place | None = None,
) -> DeviceTable:
    """With `channels`, uint8 frames that have so many are tracked in colour, as cv2 does."""
    given = (previous.pixels, current.pixels, points, initial)
    with gpus.context(place, given) as context:
        images = given[:2] if channels > 1 else staged_pair(context, previous, current)
        first, second, starts, guesses = context.inputs(*images, points, initial)
        plan = context.plans.get(
            FlowPlan,
            previous.size,
            (PixelFormat.of(previous), PixelFormat.of(current)),
            planned_rows(capacity),
            (dtype_of(points), dtype_of(initial)),
            may_be_faulty(points, initial),
            settings,
            error_kind,
            channels,
        )
        plan.images[0].set(first, previous.rgb)
        plan.images[1].set(second, current.rgb)
        plan.points.set(starts, guesses)
        return context.launch(plan)
