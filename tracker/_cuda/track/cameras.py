"""Trackers' state on the GPU, and their edits."""

from collections.abc import Hashable, Sequence
from typing import Any

from tracker._contract.tracker import Edit, TrackerSettings, TrackState
from tracker._cuda.common.geometry import Size
from tracker._cuda.common.launch_order import LaunchOrder
from tracker._cuda.track.edits import EditPlan
from tracker._cuda.track.states import read_state
from tracker._cuda.track.workspace import Workspace
from tracker._runtime.arrays import rows_of
from tracker._runtime.context import StreamContext
from tracker._runtime.gpus import Place
from tracker._runtime.table import DeviceTable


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
