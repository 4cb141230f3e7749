"""A tracker on the GPU: its state, and the plan of one frame. Launcher of tracks.cu."""

import functools
from typing import Any

import numpy as np

from tracker._inputs import Image, TrackState
from tracker._settings import TRUSTED_ERROR, TrackerSettings
from tracker.cuda.corners import corner_stages, spacing
from tracker.cuda.geometry import Bordered, Size
from tracker.cuda.ingest import Format, ImageInput, MaskInput, dtype_of, is_foreign, undo_rejected
from tracker.cuda.plan import Plan, Table
from tracker.cuda.pyramid import Pyramids
from tracker.cuda.window import add_lucas_kanade, geometry
from tracker.runtime import core
from tracker.runtime.arrays import Array
from tracker.runtime.fences import Fence
from tracker.runtime.graphs import Buffer
from tracker.runtime.kernels import constant
from tracker.runtime.tables import Column, DeviceTable, Layout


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


class Workspace:
    """A tracker's memory at one frame size, which all its plans share."""

    def __init__(self, size: Size, settings: TrackerSettings, cameras: int = 1) -> None:
        allocate = functools.partial(Buffer.allocate, core.runtime(), cameras=cameras)
        self.size, self.settings, self.cameras = size, settings, cameras
        self.pyramids = Pyramids(
            allocate, size, settings.flow, geometry(settings.flow.window).border
        )
        self.corners = corner_stages(allocate, size, settings.corners)
        self.mask = allocate(Bordered.nbytes(size, 0))
        self.moved, self.wanted = allocate(8 * settings.corners.max_features), allocate(4)


class FramePlan(Plan):
    """One frame, into the pyramid `current`; the other holds the frame before.

    ingest -> pyramid -> Lucas-Kanade -> drop -> candidates -> refill -> publish
                    `-> corner response -------^
    """

    def __init__(
        self,
        space: Workspace,
        table: Table,
        current: int,
        form: Format,
        mask_dtype: np.dtype[Any] | None,
        foreign: bool,
    ) -> None:
        super().__init__(core.runtime(), space.cameras)
        graph, settings, pyramids, corners = (
            self.graph,
            space.settings,
            space.pyramids,
            space.corners,
        )
        capacity, tracks = settings.corners.max_features, table.fields
        threads = constant("tracks.cu", "BATCH")
        grey = pyramids.frame(current)

        self.image = ImageInput(self, form, grey)
        self.mask = None
        if mask_dtype is not None:
            self.mask = MaskInput(graph, mask_dtype, space.size, space.mask)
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
        motion = {"tracks": tracks, "moved": space.moved}
        follow = {"pyramids": pyramids, "current": current, "checks": checks}
        add_lucas_kanade(graph, "follow_tracks", capacity, settings.flow, motion | follow)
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
        self.publish(table)


class CudaEngine:
    """Runs on the lane of whichever thread calls, ordered after its own last work."""

    def __init__(self, settings: TrackerSettings) -> None:
        self._settings, self._runtime = settings, core.runtime()
        layout = track_layout(settings.corners.max_features)
        with self._runtime.lane():
            self._table = Table(layout, Buffer.allocate(self._runtime, layout.nbytes, 1))
        self._space: Workspace | None = None
        self._plans: dict[tuple[Any, ...], FramePlan] = {}
        self._current = 0
        self._last_work: Fence | None = None
        self._state: TrackState | DeviceTable
        self.set_state(TrackState.empty())

    def update(self, frame: Image, mask: Array | None) -> DeviceTable:
        try:
            result = self._queue(frame, mask)
        except MemoryError:  # nothing was queued
            raise
        except BaseException:  # Ctrl-C or a timeout can come with the frame queued: take it back
            self.set_state(self.get_state())
            raise
        self._state, self._last_work, self._current = result, result.fence, 1 - self._current
        return result

    def _queue(self, frame: Image, mask: Array | None) -> DeviceTable:
        with self._runtime.lane() as lane:
            pixels, allowed = lane.inputs(frame.pixels, mask)
            if self._space is None or self._space.size != frame.size:
                self.forget_frame()
                self._space = Workspace(frame.size, self._settings)
            key = (self._current, Format.of(frame), dtype_of(mask), is_foreign(frame.pixels, mask))
            plan = self._plans.get(key)
            if plan is None:
                plan = self._plans[key] = FramePlan(self._space, self._table, *key)
            plan.image.set(pixels, frame.rgb)
            if plan.mask is not None:
                plan.mask.set(allowed)
            return lane.launch(plan, after=self._last_work)

    def get_state(self) -> TrackState:
        """Waits for the latest frame."""
        if isinstance(self._state, DeviceTable):
            field = self._state.read_unchecked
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
        # More than this pile up only between rejected frames, whose results nobody can read.
        removed = state.removed_ids[: self._settings.corners.max_features]
        data = self._table.layout.pack(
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
        with self._runtime.lane() as lane:
            self._last_work = lane.write(self._table.buffer.block, data, after=self._last_work)
        self._state = state

    def forget_frame(self) -> None:
        self._space, self._plans = None, {}


def create_engine(settings: TrackerSettings) -> CudaEngine:
    return CudaEngine(settings)
