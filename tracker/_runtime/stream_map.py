"""The map from threads to stream contexts on one GPU."""

import contextlib
import sys
import threading
from collections import deque
from collections.abc import Iterator
from typing import Any

from tracker._runtime.context import StreamContext
from tracker._runtime.device import Device, Stream
from tracker._runtime.errors import CAPTURING, CudaError
from tracker._runtime.runtime import FORKED, Runtime

MAX_GUESTS = 8  # stream contexts of one thread on its caller's streams; each has its own plans


class _Loan:
    """A thread's hold on its contexts. It dies with the thread, and makes no CUDA call then."""

    def __init__(self, context: StreamContext, idle: deque[StreamContext]) -> None:
        self.context, self._idle = context, idle
        self.guests: list[StreamContext] = []  # the last used comes last

    def __del__(self) -> None:
        self._idle.extend([*self.guests, self.context])


class StreamMap(Runtime):
    """A runtime that lends each thread its stream contexts, and takes them back as it ends."""

    def __init__(self, device: Device) -> None:
        super().__init__(device)
        self._contexts: list[StreamContext] = []
        self._idle: deque[StreamContext] = deque()
        self._import_streams: list[int] = []
        self._local = threading.local()

    def context(self) -> StreamContext:
        """Return the calling thread's stream context."""
        if self.forked:
            raise CudaError(FORKED)
        try:
            loan: _Loan = self._local.loan
        except AttributeError:
            loan = self._local.loan = _Loan(self._borrow(), self._idle)
            self.thread.context = loan.context
        return loan.context

    def context_on(self, handle: int, stream: Any) -> StreamContext:
        """Return a stream context of the calling thread that runs on the caller's stream.

        Busy streams get a context each, so that work on one does not wait for work on another.
        """
        self.context()
        guests: list[StreamContext] = self._local.loan.guests
        with self:
            if self.device.is_capturing(handle):
                raise CudaError(CAPTURING)
            context = next((context for context in guests if context.handle == handle), None)
            context = context or next(filter(StreamContext.is_idle, guests), None)
            context = context or (self._borrow() if len(guests) < MAX_GUESTS else guests[0])
            guests[:] = [*(other for other in guests if other is not context), context]
            context.move_to(handle, stream)
        return context

    @contextlib.contextmanager
    def private_context(self) -> Iterator[StreamContext]:
        """Lend a stream context that is no thread's, for work that moves between threads."""
        context = self._borrow()
        try:
            yield context
        finally:
            self._idle.append(context)

    def import_stream(self) -> int:
        """Return a stream for a DLPack producer to order after its array; one with no wait yet."""
        streams, device = self._import_streams, self.device
        stream = next(filter(device.is_idle, streams), None)
        if stream is None and len(streams) < MAX_GUESTS:
            streams.append(device.handle(device.create_stream()))
        return stream or streams[-1]

    def finish_all(self) -> None:
        for context in self._contexts:
            context.in_flight.retire(wait_for=sys.maxsize)

    def _borrow(self) -> StreamContext:
        with self:
            context = self._pooled_context()
            if context is None:
                context = StreamContext(self)
                self._contexts.append(context)
            context.move_to(context.own_stream)
        return context

    def _pooled_context(self) -> StreamContext | None:
        """Pass over those that are busy on a caller's stream, which may be held up for long."""
        for _ in range(len(self._idle)):
            try:
                context = self._idle.pop()
            except IndexError:  # another thread took it
                break
            if context.callers_stream is None or context.is_idle():
                return context
            self._idle.appendleft(context)
        return None

    def _copy_stream(self) -> Stream:
        return self.context().copy_stream

    def _reclaim(self, desperate: bool, pinned: bool = False) -> None:
        for context in self._contexts:
            if desperate:
                context.shed(pinned)
            context.in_flight.retire(wait_for=sys.maxsize if desperate else 0)
        self.destroy_dead_graphs()
