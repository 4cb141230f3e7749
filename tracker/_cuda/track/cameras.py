"""Trackers' state on the GPU, and the launch of each frame or edit after the one before."""

from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import Any

from tracker._contract.tracker import Edit, TrackerSettings, TrackState
from tracker._cuda.common.geometry import Size
from tracker._cuda.track.edits import EditPlan
from tracker._cuda.track.frame import Workspace
from tracker._cuda.track.states import read_state
from tracker._runtime import gpus
from tracker._runtime.arrays import rows_of
from tracker._runtime.context import StreamContext
from tracker._runtime.fences import Fence
from tracker._runtime.gpus import Place
from tracker._runtime.plans import Plan
from tracker._runtime.table import DeviceTable


class LaunchOrder:
    """Keeps a tracker's launches in order, whichever thread and stream each of them is on.

    It has nothing on a GPU until the first frame, which may decide the GPU. Its owner serialises
    access.
    """

    def __init__(self, place: Place | None) -> None:
        self._place = place
        self._gpu: int | None = None  # where its memory is, if it has any
        self._last_work: Fence | None = None

    def _context(self, stream: Any, inputs: Iterable[Any]) -> StreamContext:
        """Return the calling thread's stream context. A `stream` replaces the tracker's own."""
        place = self._place
        if stream is not None:
            place = Place(place.gpu if place else None, stream)
        return gpus.context(place, inputs, self._gpu)

    def _launch(
        self,
        context: StreamContext,
        prepare: Callable[[], Plan],
        meanwhile: Callable[[DeviceTable], None] | None = None,
    ) -> DeviceTable:
        """Queue the plan that `prepare` points at its inputs, after all the work before it.

        `meanwhile` gets the result before the wait for the uploads, which hides its time.
        """
        before = context.last_work
        try:
            with context:
                result = context.launch(prepare(), self._last_work)
                if meanwhile is not None:
                    meanwhile(result)
        except BaseException:
            self._recover(context, before)
            raise
        self._last_work = result.fence
        return result

    def _recover(self, context: StreamContext, before: Fence | None) -> None:
        """After an exception in a call that began with that work as the context's last."""
        if context.last_work is not before:
            self._last_work = context.last_work
            self._undo()

    def _undo(self) -> None:
        """Called if Ctrl-C comes with the plan already queued."""

    def _wrong_gpu(self, context: StreamContext) -> ValueError:
        """The error for a frame that would move a started tracker."""
        return ValueError(
            f"this call is on GPU {context.runtime.device.index} but the frames before it were "
            f"on GPU {self._gpu}; call reset() to change GPU"
        )

    def _twin_place(self) -> Place:
        """Where a second tracker would run beside this one."""
        gpu, stream = self._place or (None, None)
        return Place(gpu if self._gpu is None else self._gpu, stream)


class Cameras(LaunchOrder):
    """The tracks of one or more cameras, with a workspace for each group of them."""

    def __init__(
        self, settings: Sequence[TrackerSettings], place: Place | None, group: int
    ) -> None:
        super().__init__(place)
        self._settings, cameras = settings, len(settings)
        self._groups = [range(i, min(i + group, cameras)) for i in range(0, cameras, group)]
        self._states: list[TrackState | DeviceTable] = [TrackState.empty()] * cameras
        self._current = 0  # which of the two pyramids takes the next frame
        self._spaces: list[Workspace] = []
        self._plans: dict[Hashable, Any] = {}
        self._has_dropped = False

    def count(self, camera: int = 0) -> int:
        """The live tracks. Waits for the latest frame."""
        state = self._states[camera]
        if isinstance(state, DeviceTable):
            return int(state.read("count", checked=False))
        return len(state.ids)

    def get_state(self, camera: int = 0) -> TrackState:
        """Waits for the latest frame."""
        state = self._states[camera] = read_state(self._states[camera])
        return state

    def latest(self, camera: int = 0) -> TrackState | DeviceTable:
        return self._states[camera]

    def queue_edit(self, edit: Edit, camera: int = 0) -> None:
        """The camera's `latest` is a table."""
        group, index = divmod(camera, len(self._groups[0]))
        context = self._context(None, ())
        if edit.points is not None:
            self._keep_looks()
        else:
            self._note_drops(True)

        def prepare() -> EditPlan:
            plan: EditPlan | None = self._plans.get(group)
            if plan is None:
                plan = self._plans[group] = EditPlan(self._spaces[group])
            plan.set(context, edit, index)
            return plan

        states = self._states[:]
        states[camera] = self._launch(context, prepare)
        self._states = states

    def set_state(self, state: TrackState, camera: int = 0) -> None:
        if len(state.barred.points):
            self._note_drops(True)
        if self._spaces:
            if state.added.any():
                self._keep_looks()
            group, index = divmod(camera, len(self._groups[0]))
            write = self._spaces[group].write
            try:
                self._last_work = write(state, self._last_work, index)
            except BaseException:  # Ctrl-C can come with the copy queued
                self._last_work = write(self.get_state(camera), self._last_work, index)
                raise
        self._states[camera] = state
        if self._has_dropped and all(
            isinstance(each, TrackState) and not each.started for each in self._states
        ):
            self._note_drops(False)

    def forget_frame(self) -> None:
        self._forget_plans()
        self._spaces = []
        self._gpu = self._last_work = None

    def _forget_plans(self) -> None:
        self._plans = {}

    @property
    def _barring(self) -> bool:
        """A tracker that ends no outliers spends nothing on barred places."""
        return self._has_dropped or self._settings[0].reject is not None

    def _note_drops(self, has_dropped: bool) -> None:
        settings = self._settings[0]
        if has_dropped != self._has_dropped and settings.detects and not settings.reject:
            self._forget_replays()
            self._has_dropped = has_dropped

    def _forget_replays(self) -> None:
        """Called when frames need other plans than those before."""

    def _undo(self) -> None:
        for camera in range(len(self._states)):
            self.set_state(self.get_state(camera), camera)

    def _suits(self, context: StreamContext, size: Size) -> bool:
        spaces = self._spaces
        return bool(spaces) and spaces[0].runtime is context.runtime and spaces[0].size == size

    def _set_up(self, context: StreamContext, size: Size) -> None:
        states = list(map(self.get_state, range(len(self._states))))
        if self._spaces and any(state.started for state in states):
            raise self._wrong_gpu(context)
        self.forget_frame()  # so that its memory can serve the new workspaces
        with context.runtime as runtime:
            spaces = [
                Workspace(runtime, size, rows_of(self._settings, group), rows_of(states, group))
                for group in self._groups
            ]
            self._take(spaces)

    def _keep_samples(self) -> None:
        """The plans so far keep none, so they go."""
        if not self._spaces[-1].samples:
            self._forget_plans()
            with self._spaces[0].runtime:
                for space in self._spaces:
                    space.keep_samples()

    def _keep_looks(self) -> None:
        """For the caller's first points in robust mode. The plans so far keep none, so they go."""
        stages = [space.robust for space in self._spaces if space.robust]
        if not all(each.looks for each in stages):
            self._forget_plans()
            with self._spaces[0].runtime:
                for each in stages:
                    each.keep_looks()

    def _take(self, spaces: list[Workspace]) -> None:
        self._spaces, self._gpu = spaces, spaces[0].gpu
