"""A box tracker on the GPU: its state, and the plan of one frame. Launcher of kernels/boxes."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from tracker._contract.boxes import FLOW, BoxSettings, Detections
from tracker._contract.inputs import Image
from tracker._cuda.common.geometry import Bordered, Size
from tracker._cuda.common.plan import Plan
from tracker._cuda.common.points import NUMBER_TYPES
from tracker._cuda.flow.window import add_lucas_kanade, geometry
from tracker._cuda.image.ingest import PixelFormat, finish_frame, frame_input
from tracker._cuda.image.pyramid import Pyramids
from tracker._cuda.image.samples import Samples, step_gaps
from tracker._cuda.image.staging import staged
from tracker._cuda.track.cameras import LaunchOrder
from tracker._runtime.arrays import DeviceArray
from tracker._runtime.gpus import Place
from tracker._runtime.graph import Buffer
from tracker._runtime.kernels import constant
from tracker._runtime.runtime import Runtime
from tracker._runtime.sizes import ceil_div, round_up
from tracker._runtime.table import Column, DeviceTable, Layout

_BOXES_AT_ONCE = 64  # their searches fill a large GPU, and blocks with no box still take time
_FLOW = "boxes/flow.cu"
_BOX_SOURCE = ("data", "row_stride", "column_stride", "type", "rows", "ids", "first_id")


def _shared(name: str) -> int:
    return constant("boxes/state.cuh", name)


def _layout(capacity: int) -> Layout:
    """`BoxTable` in finish.cu."""
    return Layout(
        {"next_id": np.int64, "count": np.int32, "started": np.int32},
        {
            "ids": Column(np.int64, (capacity,)),
            "boxes": Column(np.float32, (capacity, 4)),
            "confidences": Column(np.float32, (capacity,)),
            "lost": Column(np.bool_, (capacity,)),
        },
    )


def _state(allocate: Callable[[int], Buffer], capacity: int) -> dict[str, Buffer]:
    """`BoxState` in state.cuh."""
    return {
        "tally": allocate(_shared("TALLY_BYTES")),
        "boxes": allocate(_shared("BOX_BYTES") * capacity),
        "trust": allocate(4 * _shared("CELLS") * capacity),
        "corners": allocate(8 * (_shared("CELLS") + _shared("RING")) * capacity),
        "pictures": allocate(_shared("PICTURE_BYTES") * capacity),
        "looks": allocate(_shared("LOOK_BYTES") * capacity),
    }


class BoxSpace:
    """A tracker's memory at one frame size. Its two frames and two states take turns."""

    def __init__(self, runtime: Runtime, size: Size, settings: BoxSettings) -> None:
        allocate = functools.partial(Buffer.allocate, runtime, cameras=1)
        border, capacity = geometry(FLOW.window).border, settings.max_boxes
        self.runtime, self.size, self.settings = runtime, size, settings
        self.frames = [
            Bordered.over(allocate(Bordered.nbytes(size, border)), size, border) for _ in range(2)
        ]
        self.states = [_state(allocate, capacity) for _ in range(2)]
        self.pyramids = Pyramids(allocate, size, FLOW, border)
        flow_bytes, cells = _shared("FLOW_BYTES"), _shared("CELLS")

        self.findings = {  # what flow.cu hands to fit.cu
            "flows": allocate(flow_bytes * _shared("FLOWS") * capacity),
            "scene": allocate(flow_bytes * cells),
            "misses": allocate(constant(_FLOW, "MISSES_BYTES") * capacity),
        }
        self.responses = allocate(4 * (cells + _shared("RING")) * capacity)
        self.strips = allocate(constant("boxes/lean.cuh", "STRIPS_BYTES") * capacity)
        self.plans: dict[tuple[int, PixelFormat], BoxPlan] = {}
        self._allocate = allocate
        self.samples: list[Samples] = []  # of each frame

    def keep_samples(self) -> None:
        """From now on, as a `Workspace` does."""
        if not self.samples:
            self.plans = {}
            self.samples = [
                Samples(self.runtime, self._allocate, self.size, FLOW.reach, 1) for _ in range(2)
            ]


class BoxPlan(Plan):
    """One frame, with or without detections, into the frame and state `current`.

    ingest -> exposure -> pyramids -> searches -> fit -> adopt -> corners -> finish -> publish
    """

    def __init__(self, space: BoxSpace, current: int, pixel_format: PixelFormat) -> None:
        super().__init__(space.runtime)
        graph, settings, pyramids = self.graph, space.settings, space.pyramids
        capacity = settings.max_boxes
        before, after = space.states[1 - current], space.states[current]
        previous, grey = space.frames[1 - current], space.frames[current]
        table, one_each = self.table(_layout(capacity)), round_up(capacity, _shared("WARP"))

        samples = space.samples[:: -1 if current else 1]  # this frame's first
        self.image = frame_input(self, pixel_format, grey, samples)
        columns = {"count": 4, "edges": 16 * capacity, "ids": 8 * capacity}
        columns["looks"] = _shared("LOOK_BYTES") * capacity
        detections = {name: graph.buffer(nbytes) for name, nbytes in columns.items()}
        given = {"detections": detections, "before": before["tally"]}
        node = graph.add(
            "boxes/detections.cu:ingest_boxes", (1, 1), given | {"source": None}, threads=one_each
        )
        self._source = graph.parameter(node, "source", _BOX_SOURCE, "detections")
        graph.signal_inputs_read()
        started = before["tally"].at(_shared("TALLY_BYTES") - 4)  # its last word
        finish_frame(self, (grey, previous), samples, started)
        gaps = step_gaps(samples)
        if samples:
            samples[0].mark_gaps(graph)

        exposure = self._expose(previous, grey, before["tally"], pyramids)
        pyramids.build(graph, None)
        carried = space.findings | {"before": before, "exposure": exposure, "gaps": gaps[0]}
        tracked = carried | {"pyramids": pyramids, "last_gaps": gaps[1]}
        blocks = constant(_FLOW, "SEARCH_PARTS") + _shared("FLOWS")
        rows = min(capacity, _BOXES_AT_ONCE)
        add_lucas_kanade(graph, f"{_FLOW}:track_corners", blocks, FLOW, tracked, 1 + rows)
        levels = [pyramids.frame(1, level) for level in range(pyramids.top_level + 1)]
        frame = {"frame": {"levels": levels, "top_level": pyramids.top_level}}
        seen = frame | {"detections": detections}
        written = {"input_flags": self.input_flags, "after": after}
        fit = carried | seen | written | {"min_confidence": settings.min_confidence}
        graph.add("boxes/fit.cu:fit_boxes", (capacity, 2), fit)
        adopt = given | written | {"min_iou": settings.min_iou}
        graph.add("boxes/detections.cu:adopt_boxes", (1, 1), adopt, threads=one_each)
        found = {"after": after, "responses": space.responses, "strips": space.strips}
        parts = constant("boxes/corners.cu", "PARTS")
        graph.add("boxes/corners.cu:find_corners", (parts + 1, capacity), frame | found)
        self._add(
            "boxes/finish.cu", "finish_boxes", capacity, seen | found | {"table": table.fields}
        )
        self.publish(table)

    def set_source(self, boxes: DeviceArray | None, ids: DeviceArray | None, first_id: int) -> None:
        """The words of `_BOX_SOURCE`, which is `BoxSource` in detections.cu."""
        if boxes is None:
            self._source.set(0, 0, 0, 0, -1, 0, first_id)
        else:
            array = boxes.address, *boxes.strides, NUMBER_TYPES[boxes.dtype], boxes.shape[0]
            self._source.set(*array, 0 if ids is None else ids.address, first_id)

    def _expose(
        self, previous: Bordered, grey: Bordered, tally: Buffer, pyramids: Pyramids
    ) -> Buffer:
        file = "boxes/exposure.cu"
        exposure = self.graph.buffer(_shared("EXPOSURE_BYTES"))
        frames = {"previous": previous, "current": grey, "exposure": exposure}
        self._add(file, "measure_exposure", 1, frames | {"before": tally})
        block_bytes = constant(file, "CHUNK") * constant(file, "THREADS")
        blocks = ceil_div(grey.pitch * grey.outer_size[1], block_bytes)
        bases = {"first": pyramids.frame(0), "second": pyramids.frame(1)}
        self._add(file, "expose_frames", blocks, frames | bases)
        return exposure

    def _add(self, file: str, kernel: str, blocks: int, arguments: dict[str, Any]) -> None:
        self.graph.add(f"{file}:{kernel}", (blocks, 1), arguments)


class CudaBoxEngine(LaunchOrder):
    """A launch changes nothing that the same launch would read again.

    So a frame counts only once `_latest` and `_current` have moved on, and one that Ctrl-C cuts
    short needs no undoing.
    """

    def __init__(self, settings: BoxSettings, place: Place | None = None) -> None:
        super().__init__(place)
        self._settings = settings
        self._space: BoxSpace | None = None
        self._current = 0
        self._latest: DeviceTable | int = 0  # with no frame since a reset, the next id

    def update(self, frame: Image, detections: Detections | None, stream: Any) -> DeviceTable:
        result = self._track(frame, detections, stream, self._current)
        self._latest, self._current = result, 1 - self._current
        return result

    def has_started(self) -> bool:
        latest = self._latest
        return isinstance(latest, DeviceTable) and bool(latest.read("started", checked=False))

    def reset(self) -> None:
        next_id = self._next_id()
        self._latest, self._space = next_id, None
        self._gpu = self._last_work = None

    def warm_up(self, frames: list[Image]) -> None:
        if self.has_started():
            return CudaBoxEngine(self._settings, self._twin_place()).warm_up(frames)
        self._latest = self._next_id()
        for frame in frames:
            for current in range(2):
                result = self._track(frame, None, None, current)
        result.wait()

    def _next_id(self) -> int:
        latest = self._latest
        return latest if isinstance(latest, int) else int(latest.read("next_id", checked=False))

    def _track(
        self, frame: Image, detections: Detections | None, stream: Any, current: int
    ) -> DeviceTable:
        inputs = frame.pixels, *(detections or (None, None))
        context, space = self._context(stream, inputs), self._space
        if space is None or space.runtime is not context.runtime or space.size != frame.size:
            if self.has_started():
                raise self._wrong_gpu(context)
            del space  # so that its memory can serve the new one
            self.reset()
            with context.runtime as runtime:
                space = BoxSpace(runtime, frame.size, self._settings)
            self._space, self._gpu = space, runtime.device.index

        def prepare() -> BoxPlan:
            pixels, boxes, ids = context.inputs(
                staged(context, frame.pixels, frame.rgb, frame.value_range), *inputs[1:]
            )
            key = current, PixelFormat.of(frame)
            plan = space.plans.get(key)
            if plan is None:
                if key[1].needs_samples:
                    space.keep_samples()
                plan = space.plans[key] = BoxPlan(space, *key)
            plan.image.set(pixels, frame.rgb)
            plan.set_source(boxes, ids, self._latest if isinstance(self._latest, int) else -1)
            return plan

        return self._launch(context, prepare)
