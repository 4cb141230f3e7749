"""Points in a stream that the host or another stream can wait for."""

from collections import deque

from tracker.runtime.device import Device, Event, Stream


class Fence:
    """A pooled event that stands for one point in `stream`, for as long as it is held."""

    __slots__ = ("event", "stream", "_pool", "passed")

    def __init__(self, pool: "Fences", event: Event, stream: Stream) -> None:
        self.event, self.stream, self._pool = event, stream, pool
        self.passed = False  # as last seen; `is_done` asks the device

    def __del__(self) -> None:
        self._pool.spare.append(self.event)

    def is_done(self) -> bool:
        if not self.passed and self._pool.device.is_done(self.event):
            self.passed = True
        return self.passed

    def wait(self) -> None:
        """Block the host."""
        if not self.passed:
            self._pool.device.wait(self.event)
            self.passed = True

    def hold_back(self, stream: Stream) -> None:
        """Make later work on `stream` wait; the host does not."""
        if not self.passed and stream is not self.stream:
            self._pool.device.stream_wait(stream, self.event)


class Fences:
    """A pool of events. One may be recorded again at once: earlier waits keep their meaning."""

    def __init__(self, device: Device) -> None:
        self.device = device
        self.spare: deque[Event] = deque()

    def take_event(self) -> Event:
        try:
            return self.spare.pop()
        except IndexError:
            return self.device.create_event()

    def after(self, stream: Stream) -> Fence:
        """Return a fence behind everything queued on `stream` so far."""
        fence = Fence(self, self.take_event(), stream)
        self.device.record(fence.event, stream)
        return fence
