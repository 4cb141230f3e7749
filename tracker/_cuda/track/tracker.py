"""A FeatureTracker on the GPU."""

import contextlib
import weakref
from collections.abc import Hashable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tracker._contract.inputs import Image
from tracker._contract.tracker import Extras, TrackerSettings
from tracker._cuda.common.points import dtype_of
from tracker._cuda.image.ingest import PixelFormat, is_foreign
from tracker._cuda.image.staging import Stager, staged
from tracker._cuda.track.cameras import Cameras
from tracker._cuda.track.frame import FramePlan, Refill
from tracker._cuda.track.predict import PredictionSignature, prediction_arrays
from tracker._runtime.arrays import ON_STREAM, Array, DeviceArray
from tracker._runtime.bindings import MAX_BINDINGS, Binding
from tracker._runtime.context import StreamContext
from tracker._runtime.fences import Fence
from tracker._runtime.gpus import Place
from tracker._runtime.replay import Replay
from tracker._runtime.signatures import READERS, UNREADABLE, ArrayRef
from tracker._runtime.table import DeviceTable

_NO_FRAME = None, None, (), None


class CudaEngine(Cameras):
    """One camera."""

    def __init__(self, settings: TrackerSettings, place: Place | None = None) -> None:
        super().__init__([settings], place, 1)
        self._has_stream = place is not None and place.stream is not None
        # The latest plan's key, and the address and strides of its frame on the device.
        self._latest: tuple[tuple[Any, ...], int, tuple[int, ...]] = (), 0, ()
        self._stager: Stager | None = None
        self._last_frame: Fence | None = None
        # By the turn and the frame's signature; or by the plan, for a staged frame. A turn is the
        # pyramid that takes the frame, plus two for no refill.
        self._replays: dict[Hashable, Replay] = {}
        # For each turn, the type of its last frame, how to read one, its signature and replay.
        self._steady: list[Any] = [_NO_FRAME] * 4
        # By address, the arrays that were found to be plain GPU memory. Theirs cannot change kind.
        self._plain: dict[int, weakref.ref[Any]] = {}

    def update(
        self,
        frame: Image,
        mask: Array | None,
        stream: Any,
        extras: Extras | None = None,
        refill: bool = True,
    ) -> DeviceTable:
        given: tuple[Any, ...] = frame.pixels, mask
        predicted, right = extras or (None, None)
        if extras:
            given += right and right.pixels, *(prediction_arrays(predicted) if predicted else ())
        key = (
            self._current,
            Refill(refill, self._barring),
            PixelFormat.of(frame),
            dtype_of(mask),
            is_foreign(*given),
            PredictionSignature.of(predicted) if predicted else None,
            PixelFormat.of(right) if right else None,
        )
        context = self._context(stream, given)
        if not self._suits(context, frame.size):
            self._set_up(context, frame.size)
        if frame.value_range and key[2].needs_samples:
            self._keep_samples()

        def prepare() -> FramePlan:
            pixels = staged(context, frame.pixels, frame.rgb, frame.value_range)
            arrays = context.inputs(pixels, *given[1:])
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
        self._last_frame, self._states, self._current = result.fence, [result], 1 - self._current
        return result

    def remember(self, given: Any, frame: Image) -> None:
        pixels, (signature, ref) = frame.pixels, _signature_of(given)
        if isinstance(pixels, DeviceArray):
            unchanged = ref is not None and ref[2] == pixels.address and pixels.writer == ON_STREAM
        else:
            unchanged = pixels is given and pixels.flags.c_contiguous
        if unchanged:
            key, address, strides = self._latest
            space, is_bytes = self._spaces[0], ref is None and not frame.value_range
            stages = is_bytes and not space.samples and Stager.suits(space.runtime, given)
            extra = strides, frame.rgb, frame.value_range, stages
            if len(self._replays) >= MAX_BINDINGS:
                self._replays = {}
            binding = Binding.of(self._plans[key], {frame.name: address}, extra)
            self._replays[key[0] if key[1].wanted else key[0] + 2, signature] = Replay(binding)

    def update_again(self, given: Any, refill: bool) -> DeviceTable | None:
        # Hashing and looking up cost a cold processor more than comparing with the last but one.
        turn = self._current if refill else self._current + 2
        kind, read, expected, replay = self._steady[turn]
        signature: Hashable
        result: DeviceTable
        ref = None
        try:
            if type(given) is not kind:
                signature = None
            elif read is None:
                signature = given.shape, given.strides, given.dtype
            else:
                signature = (ref := read(given))[0]
        except UNREADABLE:
            return None
        if signature != expected:
            signature, ref = _signature_of(given)
            if (replay := self._replays.get((turn, signature))) is None:
                return None
            kind = type(given)
            self._steady[turn] = kind, ref and READERS[kind], signature, replay
        runtime, last = self._spaces[0].runtime, self._last_work
        context = runtime.thread.context
        if context is None or self._has_stream or runtime.forked:
            context = self._context(None, ())
        before = context.last_work
        try:
            if ref is not None:
                result = replay.launch(context, last, ref[2], ref[3], given)
                # A new array is nearly sure to be plain memory too, and asking is slow after a
                # pause. So that is asked while the kernels run, and a wrong guess is undone.
                known = self._plain.get(ref[2])
                if not (known and known() is given) and not self._is_plain(given, ref[2]):
                    self._forget_replays()
                    self._recover(context, before)
                    return None
            else:
                result = self._host_frame(context, replay.binding, given)
        except BaseException:
            self._recover(context, before)
            raise
        self._last_work = self._last_frame = result.fence
        self._states, self._current = [result], 1 - self._current
        return result

    def forget_frame(self) -> None:
        self._stager = self._last_frame = None
        super().forget_frame()

    def _forget_plans(self) -> None:
        self._forget_replays()
        super()._forget_plans()

    def _forget_replays(self) -> None:
        self._steady, self._replays = [_NO_FRAME] * 4, {}

    def _undo(self) -> None:
        self._last_frame = self._last_work  # which may be reading the stager's image
        super()._undo()

    def twin(self) -> "CudaEngine":
        return CudaEngine(self._settings[0], self._twin_place())

    def _is_plain(self, array: Any, address: int) -> bool:
        if self._spaces[0].runtime.device.driver.memory_at(address):
            return False
        if len(self._plain) >= MAX_BINDINGS:
            self._plain = {}
        self._plain[address] = weakref.ref(array)
        return True

    def _host_frame(
        self, context: StreamContext, binding: Binding, frame: NDArray[Any]
    ) -> DeviceTable:
        plan, last, frame_before = binding.plan, self._last_work, self._last_frame
        strides, rgb, value_range, stages = binding.extra
        # While the last frame runs, an upload beside it is the quicker way.
        if stages and frame_before is not None and (frame_before.passed or frame_before.is_done()):
            stager = self._stager or self._new_stager(context)
            if stager and stager.fill(frame, rgb):
                address, replay = stager.image.address, self._replays.get(plan)
                if replay is None:
                    plan.image.set(stager.image)
                    replay = Replay(Binding.of(plan, {"frame": address}, None))
                    self._replays[plan] = replay
                return replay.launch(context, last, address, 0, stager)
        with context:
            pixels: Any = staged(context, frame, rgb, value_range)
            address = context.known_host_input(pixels)
            if pixels.strides == strides:
                binding.bind((address,))
            else:  # whether a colour frame is staged as grey depends on more than its signature
                plan.image.set(
                    DeviceArray(address, pixels.shape, pixels.strides, pixels.dtype), rgb
                )
            return context.launch(plan, last)

    def _new_stager(self, context: StreamContext) -> Stager | None:
        with contextlib.suppress(MemoryError):  # the driver's way needs no pinned memory of ours
            self._stager = Stager(context.runtime, self._spaces[0].size)
        return self._stager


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
