"""The launch of a tracker's frame or edit after the one before."""

from collections.abc import Callable, Iterable
from typing import Any

from tracker._runtime import gpus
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
