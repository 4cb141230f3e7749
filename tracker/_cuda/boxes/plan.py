"""The plan of a box tracker's frame. Launcher of kernels/boxes."""

from typing import Any

import numpy as np

from tracker._contract.boxes import FLOW, MISSED, BoxSettings
from tracker._cuda.boxes.space import BoxSpace, Moment, shared
from tracker._cuda.common.geometry import Bordered
from tracker._cuda.common.plan import Plan, Table
from tracker._cuda.common.points import NUMBER_TYPES
from tracker._cuda.flow.window import add_lucas_kanade
from tracker._cuda.image.ingest import (
    ColourInput,
    PixelFormat,
    PixelInput,
    finish_frame,
    frame_input,
)
from tracker._cuda.image.pyramid import Pyramids
from tracker._cuda.image.samples import Samples, apply_tone, step_gaps
from tracker._runtime.arrays import DeviceArray
from tracker._runtime.graph import Buffer
from tracker._runtime.kernels import constant
from tracker._runtime.sizes import ceil_div, round_up
from tracker._runtime.table import FLAG_WORDS, Column, Layout

_BOXES_AT_ONCE = 64  # their searches fill a large GPU, and blocks with no box still take time
_FLOW = "boxes/flow.cu"
_BOX_SOURCE = ("data", "row_stride", "column_stride", "type", "rows", "ids", "first_id")
_COLUMNS = {  # with the shape of a row
    "ids": (np.int64, ()),
    "boxes": (np.float32, (4,)),
    "confidences": (np.float32, ()),
    "lost": (np.bool_, ()),
}


def _layout(settings: BoxSettings) -> Layout:
    prefixes = ["", MISSED] if settings.max_missed else [""]
    return Layout(
        {"next_id": np.int64, "started": np.int32} | {f"{p}count": np.int32 for p in prefixes},
        {
            prefix + name: Column(dtype, (settings.max_boxes, *row), f"{prefix}count")
            for prefix in prefixes
            for name, (dtype, row) in _COLUMNS.items()
        },
    )


def _box_table(table: Table) -> dict[str, Any]:
    """`BoxTable` in finish.cu."""
    detected, missed = (
        {name: table.fields.get(prefix + name) for name in ("count", *_COLUMNS)}
        for prefix in ("", MISSED)
    )
    scalars = {name: table.fields[name] for name in ("started", "next_id")}
    return scalars | {"detected": detected, "missed": missed}


class BoxPlan(Plan):
    """One frame, with or without detections, into the moment `turn`.

    With no `pixel_format` it goes over the frame that is there again.

    ingest -> exposure -> pyramids -> searches -> fit -> follow -> adopt -> corners -> finish
                                                                         -> learn ---^
    """

    def __init__(self, space: BoxSpace, turn: int, pixel_format: PixelFormat | None) -> None:
        super().__init__(space.runtime)
        graph, settings, pyramids = self.graph, space.settings, space.pyramids
        last, now = space.moments[turn - 1], space.moments[turn]
        capacity, before, after = settings.max_boxes, last.state, now.state
        table, one_each = self.table(_layout(settings)), round_up(capacity, shared("WARP"))

        samples = [space.samples[turn], space.samples[turn - 1]] if space.samples else []
        self._pixels = [] if pixel_format is None else self._read(pixel_format, now, samples)
        columns = {"count": 4, "edges": 16 * capacity, "ids": 8 * capacity}
        columns["looks"] = shared("LOOK_BYTES") * capacity
        detections = {name: graph.buffer(nbytes) for name, nbytes in columns.items()}
        given = {"detections": detections, "before": before["tally"]}
        node = graph.add(
            "boxes/detections.cu:ingest_boxes", (1, 1), given | {"source": None}, threads=one_each
        )
        self._source = graph.parameter(node, "source", _BOX_SOURCE, "detections")
        graph.signal_inputs_read()
        images, started = (now.grey, last.grey), before["tally"].at(4 * FLAG_WORDS)
        flags = after["tally"] if pixel_format is None else self.input_flags
        if pixel_format is not None:
            finish_frame(self, images, samples, started)
            if samples:
                samples[0].mark_gaps(graph)
        elif samples:  # the next frame has since given this one another curve
            apply_tone(graph, samples, images, started, flags)

        exposure = self._expose(last.grey, now.grey, before["tally"], pyramids)
        pyramids.build(graph, None)
        gaps = step_gaps(samples)
        carried = space.searches | {"before": before, "exposure": exposure, "gaps": gaps[0]}
        tracked = carried | {"pyramids": pyramids, "last_gaps": gaps[1]}
        blocks = constant(_FLOW, "SEARCH_PARTS") + shared("FLOWS")
        rows = min(capacity, _BOXES_AT_ONCE)
        add_lucas_kanade(graph, f"{_FLOW}:track_corners", blocks, FLOW, tracked, 1 + rows)
        levels = [pyramids.frame(1, level) for level in range(pyramids.top_level + 1)]
        frame = {"frame": {"levels": levels, "top_level": pyramids.top_level}}
        seen = frame | {"detections": detections}
        written = {"input_flags": flags, "after": after}
        least = {"min_confidence": settings.min_confidence}
        graph.add("boxes/fit.cu:fit_boxes", (capacity, 2), carried | seen | written | least)
        colours = {"grey": levels[0], "chroma": now.chroma}
        viewed = written | {"frame": colours, "before": before, "exposure": exposure}
        followed = viewed | least | {"scene": space.searches["scene"]}
        self._add("boxes/shape.cu", "follow_shapes", capacity, followed)

        rules = {"min_iou": settings.min_iou, "max_missed": settings.max_missed}
        adopt = given | written | rules | {"capacity": capacity}
        adopted = graph.add("boxes/detections.cu:adopt_boxes", (1, 1), adopt, threads=one_each)
        found = {"after": after, "responses": space.responses, "strips": space.strips}
        parts = constant("boxes/corners.cu", "PARTS")
        graph.add("boxes/corners.cu:find_corners", (parts + 1, capacity), frame | found)
        with graph.branch((adopted,)):
            self._add("boxes/shape.cu", "learn_shapes", capacity, viewed)
        finished = seen | found | {"table": _box_table(table)}
        self._add("boxes/finish.cu", "finish_boxes", capacity, finished)
        self.publish(table)

    def set_pixels(self, pixels: DeviceArray, rgb: bool) -> None:
        for reader in self._pixels:
            reader.set(pixels, rgb)

    def set_source(self, boxes: DeviceArray | None, ids: DeviceArray | None, first_id: int) -> None:
        """The words of `_BOX_SOURCE`, which is `BoxSource` in detections.cu."""
        if boxes is None:
            self._source.set(0, 0, 0, 0, -1, 0, first_id)
        else:
            array = boxes.address, *boxes.strides, NUMBER_TYPES[boxes.dtype], boxes.shape[0]
            self._source.set(*array, 0 if ids is None else ids.address, first_id)

    def _read(
        self, pixel_format: PixelFormat, now: Moment, samples: list[Samples]
    ) -> list[PixelInput]:
        """Return the readers of the frame's grey and of its chroma."""
        file, grey = "boxes/chroma.cu", frame_input(self, pixel_format, now.grey, samples)
        across = ceil_div(now.chroma["width"], constant(file, "THREADS"))
        blocks, outputs = (across, ceil_div(now.grey.height, 2)), {"chroma": now.chroma}
        kernel = f"{file}:read_chroma"
        return [grey, ColourInput(self.graph, kernel, blocks, pixel_format, grey.samples, outputs)]

    def _expose(
        self, previous: Bordered, grey: Bordered, tally: Buffer, pyramids: Pyramids
    ) -> Buffer:
        file = "boxes/exposure.cu"
        exposure = self.graph.buffer(shared("EXPOSURE_BYTES"))
        frames = {"previous": previous, "current": grey, "exposure": exposure}
        self._add(file, "measure_exposure", 1, frames | {"before": tally})
        block_bytes = constant(file, "CHUNK") * constant(file, "THREADS")
        blocks = ceil_div(grey.pitch * grey.outer_size[1], block_bytes)
        bases = {"first": pyramids.frame(0), "second": pyramids.frame(1)}
        self._add(file, "expose_frames", blocks, frames | bases)
        return exposure

    def _add(self, file: str, kernel: str, blocks: int, arguments: dict[str, Any]) -> None:
        self.graph.add(f"{file}:{kernel}", (blocks, 1), arguments)
