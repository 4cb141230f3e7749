"""Points in a stream that the host or another stream can wait for."""

import threading
from collections import deque
from typing import Any

from tracker._runtime.device import Device, Event, Stream
from tracker._runtime.watches import Watch


class Fence:
    """A pooled event that stands for one point in `stream`, for as long as it is held."""

    __slots__ = ("event", "stream", "_device", "passed", "held", "__weakref__")

    def __init__(self, device: Device, event: Event, stream: Stream) -> None:
        self.event, self.stream, self._device = event, stream, device
        self.passed = False  # as last seen; `is_done` asks the device
        self.held: Any = None  # what the work before it touches, until `wait` lets go

    def is_done(self) -> bool:
        if not self.passed and self._device.is_done(self.event):
            self.passed = True
        return self.passed

    def wait(self) -> None:
        """Block the host."""
        if not self.passed:
            self._device.wait(self.event)
            self.passed = True
        self.held = None

    def hold_back(self, stream: Stream) -> None:
        """Make later work on `stream` wait; the host does not."""
        # Equal handles need not be one stream: one may be recycled, or each thread's default.
        if not self.passed and (stream is not self.stream or type(stream) is int):
            self._device.stream_wait(stream, self.event)


class Fences:
    """A pool of events. One may be recorded again at once: earlier waits keep their meaning."""

    def __init__(self, device: Device) -> None:
        self.device = device
        self._spare: deque[Watch] = deque()
        self._watches: dict[int, Watch] = {}  # by the event's id

    def lend_event(self, owner: object) -> Event:
        """Return an event, which comes back to the pool when `owner` dies."""
        try:
            event = self._spare.pop().value
        except IndexError:
            event = self.device.create_event()
        watch = self._watches[id(event)] = Watch(owner, self._spare.append)
        watch.value = event
        return event

    def after(self, stream: Stream) -> Fence:
        """Return a fence behind everything queued on `stream` so far."""
        fence = Fence(self.device, None, stream)
        event = fence.event = self.lend_event(fence)
        self.device.record(event, stream)
        return fence


class InFlight(deque[Fence]):
    """The fences of a stream context's calls, oldest first, until they are seen to pass."""

    def __init__(self) -> None:
        self._lock = threading.Lock()

    def succeed(self, fence: Fence) -> None:
        """Add a call, which mostly takes the place of one that has been waited for."""
        with self._lock:
            if len(self) == 1 and self[0].held is None:
                self[0] = fence
                return
        self.append(fence)
        self.retire(spare=1)

    def retire(self, wait_for: int = 0, spare: int = 0) -> None:
        """Let go of what finished calls held. Any thread may call.

        It waits for the oldest `wait_for` calls, and does not ask after the newest `spare`.
        """
        for fence in list(self)[:wait_for] if wait_for else ():
            fence.wait()
        finished = []
        with self._lock:
            while len(self) > spare and self[0].is_done():
                finished.append(self.popleft())
        for fence in finished:  # outside the lock: a foreign array's finaliser may do anything
            fence.held = None
