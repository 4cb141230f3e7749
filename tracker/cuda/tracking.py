"""A tracker on the GPU: its state, and the plan of one frame. Launcher of tracks.cu."""

import functools
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tracker._inputs import Extras, Image, TrackState
from tracker._settings import TRUSTED_ERROR, TrackerSettings
from tracker.cuda.corners import corner_stages, spacing
from tracker.cuda.geometry import Bordered, Size
from tracker.cuda.ingest import Format, ImageInput, MaskInput, dtype_of, is_foreign, undo_rejected
from tracker.cuda.lens import add_undistortion
from tracker.cuda.orb import add_track_descriptors, descriptor_column
from tracker.cuda.plan import Plan, Table
from tracker.cuda.predict import PredictionForm, PredictionInput, prediction_arrays
from tracker.cuda.pyramid import Pyramids
from tracker.cuda.reject import add_rejection
from tracker.cuda.stereo import Stereo
from tracker.cuda.window import add_lucas_kanade, geometry
from tracker.runtime import gpus
from tracker.runtime.arrays import Array
from tracker.runtime.core import Runtime
from tracker.runtime.fences import Fence
from tracker.runtime.gpus import Place
from tracker.runtime.graphs import Buffer, Node
from tracker.runtime.kernels import constant
from tracker.runtime.layouts import Column, Layout
from tracker.runtime.tables import DeviceTable


def track_layout(capacity: int) -> Layout:
    """`Tracks` in tracks.cuh."""
    return Layout(
        {"next_id": np.int64}
        | dict.fromkeys(("count", "lost_count", "removed_count", "started"), np.int32),
        {
            "ids": Column(np.int64, (capacity,)),
            "points": Column(np.float32, (capacity, 2)),
            "previous": Column(np.float32, (capacity, 2)),
            "ages": Column(np.int32, (capacity,)),
            "lost_ids": Column(np.int64, (2 * capacity,), "lost_count"),
        },
    )


def result_layout(state: Layout, settings: TrackerSettings, stereo: bool) -> Layout:
    """The state's columns at their own offsets, and then those that each frame writes anew."""
    capacity, columns = settings.corners.max_features, dict(state.columns)
    points, flags = Column(np.float32, (capacity, 2)), Column(np.bool_, (capacity,))
    if settings.lens:
        columns["undistorted"] = points
    if settings.describe:
        columns |= {"descriptors": descriptor_column(capacity), "described": flags}
    if stereo:
        columns |= {"right_points": points, "right_found": flags}
    return Layout(state.scalars, columns)


class Workspace:
    """A tracker's memory at one frame size, which all its plans share.

    The buffer of `table` has room for every `result_layout` that those plans publish.
    """

    def __init__(
        self,
        runtime: Runtime,
        size: Size,
        settings: TrackerSettings,
        table: Table,
        cameras: int = 1,
    ) -> None:
        allocate = self._allocate = functools.partial(Buffer.allocate, runtime, cameras=cameras)
        self.runtime, self.gpu, self.table = runtime, runtime.device.index, table
        self.size, self.settings, self.cameras = size, settings, cameras
        self.pyramids = Pyramids(
            allocate, size, settings.flow, geometry(settings.flow.window).border
        )
        self.corners = corner_stages(allocate, size, settings.corners)
        self.mask = allocate(Bordered.nbytes(size, 0))
        self.moved, self.wanted = allocate(8 * settings.corners.max_features), allocate(4)
        self._stereo: Stereo | None = None

    def stereo(self) -> Stereo:
        """Its memory is taken at the first right image."""
        if self._stereo is None:
            self._stereo = Stereo(self._allocate, self.size, self.settings.corners.max_features)
        return self._stereo


class FramePlan(Plan):
    """One frame, into the pyramid `current`; the other holds the frame before.

    ingest -> pyramid -> Lucas-Kanade -> drop -> candidates -> refill -> publish
                    `-> corner response -------^

    Options add: predict before the pyramid; reject before drop; undistort, describe and stereo
    after the refill.
    """

    def __init__(
        self,
        space: Workspace,
        current: int,
        form: Format,
        mask_dtype: np.dtype[Any] | None,
        foreign: bool,
        predicted: PredictionForm | None = None,
        right: Format | None = None,
    ) -> None:
        super().__init__(space.runtime, space.cameras)
        graph, settings, pyramids, corners = (
            self.graph,
            space.settings,
            space.pyramids,
            space.corners,
        )
        capacity, tracks = settings.corners.max_features, space.table.fields
        threads = constant("tracks.cu", "BATCH")
        grey = pyramids.frame(current)

        self.image = ImageInput(self, form, grey)
        self.mask = None
        if mask_dtype is not None:
            self.mask = MaskInput(graph, mask_dtype, space.size, space.mask)
        self.right = ImageInput(self, right, space.stereo().right) if right else None
        self.predicted = PredictionInput(self, predicted, tracks, capacity) if predicted else None
        if foreign:
            graph.signal_inputs_read()
        undo_rejected(self, form, pyramids.frame(1 - current), grey)
        pyramids.build(graph, current)
        built = graph.tail

        checks = {
            "backward_squared": settings.max_backward_error**2,
            "trusted_error": TRUSTED_ERROR,
            "min_correlation": settings.min_correlation,
        }
        guesses = self.predicted.guesses if self.predicted else None
        motion = {"tracks": tracks, "moved": space.moved}
        follow = {"pyramids": pyramids, "current": current, "checks": checks, "guesses": guesses}
        add_lucas_kanade(graph, "flow.cu:follow_tracks", capacity, settings.flow, motion | follow)
        if settings.reject:
            add_rejection(graph, settings.reject, settings.lens, capacity, tracks, space.moved)
        drop = {
            "findings": self.findings,
            "capacity": capacity,
            "crowding": spacing(settings.corners.min_distance / 2),
            "grid": corners.kept_grid,
            "wanted": space.wanted,
        }
        graph.add("tracks.cu:drop_tracks", (1, 1), threads, motion | drop)
        # Started earlier it would hold up the pyramid, while the slowest point leaves the GPU idle.
        with graph.branch(built):
            corners.respond(graph, grey)

        corners.refill(graph, self.mask.mask if self.mask else None, tracks, space.wanted)
        self.publish(self._add_optional_columns(space, grey, built))

    def set_extras(self, extras: Extras, right: Any, *predicted: Any) -> None:
        """The arrays are what the lane made of `_arrays_of(extras)`."""
        if self.right and extras.right:
            self.right.set(right, extras.right.rgb)
        if self.predicted and extras.predicted:
            self.predicted.set(extras.predicted, *predicted)

    def _add_optional_columns(
        self, space: Workspace, grey: Bordered, ingested: tuple[Node, ...]
    ) -> Table:
        """Each stage reads the final tracks, and writes columns of its own."""
        graph, settings = self.graph, space.settings
        layout = result_layout(space.table.layout, settings, self.right is not None)
        table, capacity = Table(layout, space.table.buffer), settings.corners.max_features
        fields = table.fields
        if settings.lens:
            lists = fields["count"], fields["points"], fields["undistorted"]
            add_undistortion(graph, settings.lens, capacity, *lists)
        if settings.describe:
            add_track_descriptors(graph, settings.describe, capacity, fields, grey, ingested)
        if self.right:
            space.stereo().match(graph, settings, fields, grey, ingested)
        return table


def _arrays_of(extras: Extras) -> tuple[Any, ...]:
    predicted, right = extras
    return right and right.pixels, *(prediction_arrays(predicted) if predicted else ())


def _forms_of(extras: Extras) -> tuple[PredictionForm | None, Format | None]:
    predicted, right = extras
    return PredictionForm.of(predicted) if predicted else None, Format.of(right) if right else None


class CudaEngine:
    """Runs on the lane of whichever thread calls, ordered after its own last work.

    It has nothing on a GPU until the first frame, which may decide the GPU.
    """

    def __init__(self, settings: TrackerSettings, place: Place | None) -> None:
        self._settings, self._place = settings, place
        self._layout = track_layout(settings.corners.max_features)
        self._space: Workspace | None = None
        self._plans: dict[tuple[Any, ...], FramePlan] = {}
        self._current = 0
        self._last_work: Fence | None = None
        self._state: TrackState | DeviceTable = TrackState.empty()

    def update(
        self, frame: Image, mask: Array | None, stream: Any, extras: Extras | None = None
    ) -> DeviceTable:
        space, place = self._space, self._place
        if stream is not None:
            place = Place(place.gpu if place else None, stream)
        given = (frame.pixels, mask, *_arrays_of(extras)) if extras else (frame.pixels, mask)
        lane = gpus.lane(place, given, space.gpu if space else None)
        if space is None or space.runtime is not lane.runtime or space.size != frame.size:
            del space  # so that its memory can serve the new one
            space = self._set_up(lane.runtime, frame.size)
        before = lane.last_work
        try:
            with lane:
                arrays = lane.inputs(*given)
                key: tuple[Any, ...]
                key = (self._current, Format.of(frame), dtype_of(mask), is_foreign(*given))
                if extras:
                    key += _forms_of(extras)
                plan = self._plans.get(key)
                if plan is None:
                    plan = self._plans[key] = FramePlan(space, *key)
                plan.image.set(arrays[0], frame.rgb)
                if plan.mask is not None:
                    plan.mask.set(arrays[1])
                if extras:
                    plan.set_extras(extras, *arrays[2:])
                result = lane.launch(plan, after=self._last_work)
        except BaseException:
            if lane.last_work is not before:  # Ctrl-C came with the frame queued: take it back
                self._last_work = lane.last_work
                self.set_state(self.get_state())
            raise
        self._state, self._last_work, self._current = result, result.fence, 1 - self._current
        return result

    def count(self) -> int:
        """The live tracks. Waits for the latest frame."""
        if isinstance(self._state, DeviceTable):
            return int(self._state.read("count", checked=False))
        return len(self._state.ids)

    def get_state(self) -> TrackState:
        """Waits for the latest frame."""
        if isinstance(self._state, DeviceTable):
            field = functools.partial(self._state.read, checked=False)
            removed = field("lost_ids")[: field("removed_count")]
            self._state = TrackState(
                field("ids"),
                field("points"),
                field("ages"),
                removed,
                int(field("next_id")),
                bool(field("started")),
            )
        return self._state

    def set_state(self, state: TrackState) -> None:
        if self._space is not None:
            try:
                self._write(self._space, state)
            except BaseException:  # Ctrl-C can come with the copy queued
                self._write(self._space, self.get_state())
                raise
        self._state = state

    def forget_frame(self) -> None:
        self._space, self._plans, self._last_work = None, {}, None

    def twin(self) -> "CudaEngine":
        gpu, stream = self._place or (None, None)
        return CudaEngine(self._settings, Place(self._space.gpu if self._space else gpu, stream))

    def _set_up(self, runtime: Runtime, size: Size) -> Workspace:
        state = self.get_state()
        if self._space is not None and state.started:
            raise ValueError(
                f"this call is on GPU {runtime.device.index} but the frames before it were on GPU "
                f"{self._space.gpu}; call reset() to change GPU"
            )
        self.forget_frame()
        with runtime:
            data = np.zeros(result_layout(self._layout, self._settings, True).nbytes, np.uint8)
            data[: self._layout.nbytes] = self._packed(state)
            block = runtime.upload(data)
            table = Table(self._layout, Buffer(block.address, block.nbytes, block))
            self._space = Workspace(runtime, size, self._settings, table)
        return self._space

    def _write(self, space: Workspace, state: TrackState) -> None:
        with space.runtime.lane() as lane:
            block = space.table.buffer.block
            self._last_work = lane.write(block, self._packed(state), after=self._last_work)

    def _packed(self, state: TrackState) -> NDArray[np.uint8]:
        # More than this pile up only between rejected frames, whose results nobody can read.
        removed = state.removed_ids[: self._settings.corners.max_features]
        return self._layout.pack(
            {
                "next_id": state.next_id,
                "started": state.started,
                "count": len(state.ids),
                "lost_count": len(removed),
                "removed_count": len(removed),
                "ids": state.ids,
                "points": state.points,
                "ages": state.ages,
                "lost_ids": removed,
            }
        )


def create_engine(settings: TrackerSettings, place: Place | None = None) -> CudaEngine:
    return CudaEngine(settings, place)
