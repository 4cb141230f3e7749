"""A box tracker on the GPU: which of its plans each call launches."""

from typing import Any, NamedTuple

from tracker._contract.boxes import BoxSettings, Detections
from tracker._contract.inputs import Image
from tracker._cuda.boxes.plan import BoxPlan
from tracker._cuda.boxes.space import BoxSpace
from tracker._cuda.common.launch_order import LaunchOrder
from tracker._cuda.image.ingest import PixelFormat
from tracker._cuda.image.staging import staged_colours
from tracker._runtime.context import StreamContext
from tracker._runtime.gpus import Place
from tracker._runtime.table import DeviceTable


class _Progress(NamedTuple):
    latest: DeviceTable | int = 0  # with no frame since a reset, the next id
    turn: int = 0  # the next frame's, before it wraps
    open_frames: int = 0
    unsettled: int = 0  # the last frames, whose boxes a call that failed may have changed


class CudaBoxEngine(LaunchOrder):
    """A launch changes nothing that the same launch would read again.

    So a frame counts only once `_progress` has moved on, and one that Ctrl-C cuts short needs no
    undoing. If it had gone back for late detections, the next call goes over those frames again.
    """

    def __init__(self, settings: BoxSettings, place: Place | None = None) -> None:
        super().__init__(place)
        self._settings = settings
        self._space: BoxSpace | None = None
        self._progress = _Progress()

    def update(
        self, frame: Image, detections: Detections | None, delay: int, stream: Any
    ) -> DeviceTable:
        context = self._enter(frame, detections, stream)
        _, turn, open_frames, unsettled = self._progress
        if depth := max(delay, unsettled):
            self._progress = self._progress._replace(unsettled=depth)
        for back in range(depth, 0, -1):
            self._track(context, None, detections if back == delay else None, turn - back)
        result = self._track(context, frame, None if delay else detections, turn)
        self._progress = _Progress(result, turn + 1, delay if detections else open_frames + 1)
        return result

    def has_started(self) -> bool:
        latest = self._progress.latest
        return isinstance(latest, DeviceTable) and bool(latest.read("started", checked=False))

    def open_frames(self) -> int:
        return self._progress.open_frames

    def reset(self) -> None:
        self._progress, self._space = _Progress(self._next_id()), None
        self._gpu = self._last_work = None

    def warm_up(self, frames: list[Image]) -> None:
        if self.has_started():
            return CudaBoxEngine(self._settings, self._twin_place()).warm_up(frames)
        self._progress = _Progress(self._next_id())
        for frame in frames:
            context = self._enter(frame, None, None)
            for turn in range(self._settings.max_delay + 2):
                result = self._track(context, frame, None, turn)
                if self._settings.max_delay:
                    result = self._track(context, None, None, turn)
        result.wait()

    def _next_id(self) -> int:
        latest = self._progress.latest
        return latest if isinstance(latest, int) else int(latest.read("next_id", checked=False))

    def _enter(self, frame: Image, detections: Detections | None, stream: Any) -> StreamContext:
        """Return the call's context, with a space on its GPU that suits the frame."""
        context, space = self._context(stream, (frame.pixels, *(detections or ()))), self._space
        if space is None or space.runtime is not context.runtime or space.size != frame.size:
            if self.has_started():
                raise self._wrong_gpu(context)
            del space  # so that its memory can serve the new one
            self.reset()
            with context.runtime as runtime:
                space = BoxSpace(runtime, frame.size, self._settings)
            self._space, self._gpu = space, runtime.device.index
        return context

    def _track(
        self, context: StreamContext, frame: Image | None, detections: Detections | None, turn: int
    ) -> DeviceTable:
        """With no frame, it takes the one that had this turn."""
        space, latest = self._space, self._progress.latest
        assert space is not None

        def prepare() -> BoxPlan:
            pixels, boxes, ids = context.inputs(
                frame and staged_colours(context, frame), *(detections or (None, None))
            )
            key = turn % len(space.moments), frame and PixelFormat.of(frame)
            plan: BoxPlan | None = space.plans.get(key)
            if plan is None:
                if key[1] and key[1].needs_samples:
                    space.keep_samples()
                plan = space.plans[key] = BoxPlan(space, *key)
            if frame:
                plan.set_pixels(pixels, frame.rgb)
            plan.set_source(boxes, ids, latest if isinstance(latest, int) else -1)
            return plan

        return self._launch(context, prepare)
