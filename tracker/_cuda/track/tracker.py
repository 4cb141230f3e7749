"""A tracker on the GPU: its state, and the launch of each frame after the one before."""

import functools
from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import Any

import numpy as np

from tracker._contract.inputs import Image
from tracker._contract.tracker import Extras, TrackerSettings, TrackState
from tracker._cuda.common.geometry import Size
from tracker._cuda.common.points import dtype_of
from tracker._cuda.image.ingest import PixelFormat, is_foreign
from tracker._cuda.image.staging import staged
from tracker._cuda.track.frame import FramePlan, Workspace
from tracker._cuda.track.predict import PredictionSignature, prediction_arrays
from tracker._cuda.track.states import read_state
from tracker._runtime import gpus
from tracker._runtime.arrays import Array, DeviceArray, rows_of
from tracker._runtime.bindings import Binding, Bindings
from tracker._runtime.context import StreamContext
from tracker._runtime.fences import Fence
from tracker._runtime.gpus import Place
from tracker._runtime.plans import Plan
from tracker._runtime.signatures import READERS, UNREADABLE, ArrayRef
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
            if context.last_work is not before:
                self._last_work = context.last_work
                self._undo()
            raise
        self._last_work = result.fence
        return result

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
        self._bindings = Bindings()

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

    def set_state(self, state: TrackState, camera: int = 0) -> None:
        if self._spaces:
            group, index = divmod(camera, len(self._groups[0]))
            write = self._spaces[group].write
            try:
                self._last_work = write(state, self._last_work, index)
            except BaseException:  # Ctrl-C can come with the copy queued
                self._last_work = write(self.get_state(camera), self._last_work, index)
                raise
        self._states[camera] = state

    def forget_frame(self) -> None:
        self._bindings, self._spaces, self._plans = Bindings(), [], {}
        self._gpu = self._last_work = None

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
            self._bindings, self._plans = Bindings(), {}
            with self._spaces[0].runtime:
                for space in self._spaces:
                    space.keep_samples()

    def _take(self, spaces: list[Workspace]) -> None:
        self._spaces, self._gpu = spaces, spaces[0].gpu


class CudaEngine(Cameras):
    """One camera."""

    def __init__(self, settings: TrackerSettings, place: Place | None = None) -> None:
        super().__init__([settings], place, 1)
        self._has_stream = place is not None and place.stream is not None
        # The latest plan's key, and the address and strides of its frame on the device.
        self._latest: tuple[tuple[Any, ...], int, tuple[int, ...]] = (), 0, ()

    def update(
        self, frame: Image, mask: Array | None, stream: Any, extras: Extras | None = None
    ) -> DeviceTable:
        given: tuple[Any, ...] = frame.pixels, mask
        predicted, right = extras or (None, None)
        if extras:
            given += right and right.pixels, *(prediction_arrays(predicted) if predicted else ())
        key = (
            self._current,
            PixelFormat.of(frame),
            dtype_of(mask),
            is_foreign(*given),
            PredictionSignature.of(predicted) if predicted else None,
            PixelFormat.of(right) if right else None,
        )
        context = self._context(stream, given)
        if not self._suits(context, frame.size):
            self._set_up(context, frame.size)
        if frame.value_range and key[1].needs_samples:
            self._keep_samples()

        def prepare() -> FramePlan:
            arrays = context.inputs(
                staged(context, frame.pixels, frame.rgb, frame.value_range), *given[1:]
            )
            plan: FramePlan | None = self._plans.get(key)
            if plan is None:
                plan = self._plans[key] = FramePlan(self._spaces[0], *key)
            plan.image.set(arrays[0], frame.rgb)
            if plan.mask is not None:
                plan.mask.set(arrays[1])
            if extras:
                plan.set_extras(extras, *arrays[2:])
            self._latest = key, arrays[0].address, arrays[0].strides
            return plan

        result = self._launch(context, prepare)
        self._states, self._current = [result], 1 - self._current
        return result

    def remember(self, given: Any, frame: Image) -> None:
        pixels, (signature, ref) = frame.pixels, _signature_of(given)
        if isinstance(pixels, DeviceArray):
            unchanged = ref is not None and ref[2] == pixels.address
        else:
            unchanged = pixels is given and pixels.flags.c_contiguous
        if unchanged:
            key, address, strides = self._latest
            plan, extra = self._plans[key], (strides, frame.rgb, frame.value_range)
            self._bindings.add((key[0], signature), plan, {frame.name: address}, extra)

    def update_again(self, given: Any) -> DeviceTable | None:
        signature, ref = _signature_of(given)
        binding = self._bindings.get((self._current, signature))
        if binding is None:
            return None
        runtime = self._spaces[0].runtime
        context = runtime.thread.context
        if context is None or self._has_stream or runtime.forked:
            context = self._context(None, ())
        result = self._launch(context, functools.partial(_bind, binding, context, given, ref))
        self._states, self._current = [result], 1 - self._current
        return result

    def twin(self) -> "CudaEngine":
        return CudaEngine(self._settings[0], self._twin_place())


def _signature_of(frame: Any) -> tuple[Hashable, ArrayRef | None]:
    """Return a frame's signature, if it is quickly read, and a device frame's `ArrayRef`."""
    if type(frame) is np.ndarray:
        return (frame.shape, frame.strides, frame.dtype), None
    if read := READERS[type(frame)]:
        try:
            ref = read(frame)
            return ref[0], ref
        except UNREADABLE:
            pass
    return None, None


def _bind(binding: Binding, context: StreamContext, frame: Any, ref: ArrayRef | None) -> Any:
    if ref is not None:
        return binding.bind(context.known_inputs((ref,)))
    strides, rgb, value_range = binding.extra
    pixels: Any = staged(context, frame, rgb, value_range)
    address = context.known_host_input(pixels)
    if pixels.strides == strides:
        return binding.bind((address,))
    # Whether a colour frame is staged as grey depends on more than its signature.
    binding.plan.image.set(DeviceArray(address, pixels.shape, pixels.strides, pixels.dtype), rgb)
    return binding.plan
