"""A tracker on the GPU: its state, and the launch of each frame."""

import functools
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tracker._inputs import Extras, Image, TrackState
from tracker._settings import TrackerSettings
from tracker.cuda.frame import FramePlan, Workspace, result_layout, track_layout
from tracker.cuda.geometry import Size
from tracker.cuda.ingest import Format, dtype_of, is_foreign
from tracker.cuda.plan import Table
from tracker.cuda.predict import PredictionForm, prediction_arrays
from tracker.cuda.relay import Relay
from tracker.runtime.arrays import Array
from tracker.runtime.gpus import Place
from tracker.runtime.graphs import Buffer
from tracker.runtime.lanes import Lane
from tracker.runtime.tables import DeviceTable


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
        self._settings, self._relay = settings, Relay(place)
        self._layout = track_layout(settings.corners.max_features, bool(settings.robust))
        self._space: Workspace | None = None
        self._plans: dict[tuple[Any, ...], FramePlan] = {}
        self._current = 0
        self._state: TrackState | DeviceTable = TrackState.empty()

    def update(
        self, frame: Image, mask: Array | None, stream: Any, extras: Extras | None = None
    ) -> DeviceTable:
        given = (frame.pixels, mask, *_arrays_of(extras)) if extras else (frame.pixels, mask)
        lane, space = self._relay.lane(stream, given), self._space
        if space is None or space.runtime is not lane.runtime or space.size != frame.size:
            del space  # so that its memory can serve the new one
            space = self._set_up(lane, frame.size)

        def prepare() -> FramePlan:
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
            return plan

        result = self._relay.launch(lane, prepare, self._take_back)
        self._state, self._current = result, 1 - self._current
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
            state = TrackState(
                field("ids"),
                field("points"),
                field("ages"),
                removed,
                int(field("next_id")),
                bool(field("started")),
            )
            if self._settings.robust:  # a rejected frame leaves both as they were
                added, remembered = int(field("added_count")), field("remembered_ids")
                state = state._replace(added_count=added, remembered_ids=remembered)
            self._state = state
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
        self._space, self._plans = None, {}
        self._relay.gpu = self._relay.last_work = None

    def twin(self) -> "CudaEngine":
        return CudaEngine(self._settings, self._relay.twin_place())

    def _take_back(self) -> None:
        self.set_state(self.get_state())

    def _set_up(self, lane: Lane, size: Size) -> Workspace:
        state = self.get_state()
        if self._space is not None and state.started:
            raise self._relay.wrong_gpu(lane)
        self.forget_frame()
        with lane.runtime as runtime:
            data = np.zeros(result_layout(self._layout, self._settings, True).nbytes, np.uint8)
            data[: self._layout.nbytes] = self._packed(state)
            block = runtime.upload(data)
            table = Table(self._layout, Buffer(block.address, block.nbytes, block))
            space = Workspace(runtime, size, self._settings, table)
        self._space, self._relay.gpu = space, space.gpu
        return space

    def _write(self, space: Workspace, state: TrackState) -> None:
        with space.runtime.lane() as lane:
            block, relay = space.table.buffer.block, self._relay
            relay.last_work = lane.write(block, self._packed(state), after=relay.last_work)

    def _packed(self, state: TrackState) -> NDArray[np.uint8]:
        # More than this pile up only between rejected frames, whose results nobody can read.
        removed = state.removed_ids[: self._settings.corners.max_features]
        values = {
            "next_id": state.next_id,
            "started": state.started,
            "count": len(state.ids),
            "lost_count": len(removed),
            "removed_count": len(removed),
            "ids": state.ids,
            "points": state.points,
            "ages": state.ages,
            "lost_ids": removed,
            "added_count": state.added_count,
            "remembered_count": len(state.remembered_ids),
            "remembered_ids": state.remembered_ids,
        }
        return self._layout.pack(
            {name: values[name] for name in values.keys() & self._layout.offsets}
        )


def create_engine(settings: TrackerSettings, place: Place | None = None) -> CudaEngine:
    return CudaEngine(settings, place)
