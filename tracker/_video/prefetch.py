"""Read a source a few frames ahead of its consumer, in a thread.

Ctrl-C can end the consumer's Python code at any bytecode. So that code only finds the next frame,
which it can safely do twice, and the frame is taken and returned in one step of C code.
"""

import contextlib
import functools
import operator
import os
import threading
import weakref
from collections.abc import Generator
from itertools import repeat
from queue import Empty, SimpleQueue
from typing import Any, TypeVar

from tracker._opencv import busy_decoders
from tracker._video.source import Picture, Source

_Self = TypeVar("_Self", bound="Prefetcher")

_DEPTH = 3  # frames made ahead; a camera's grow stale while they wait
POLL_SECONDS = 0.1  # of a wait in the main thread: on Windows, Ctrl-C cannot end one


class _Slot:
    """A link in the chain of frames. Its box is empty once the consumer has the frame."""

    def __init__(self, count: int, number: int | None, time: float | None, image: Any) -> None:
        self.count, self.number, self.time, self.image = count, number, time, image
        self.box: dict[str, Any] = {"frame": None}
        self.next: _Slot | None = None


class _Channel:
    """What the thread shares with the consumer.

    The queues only wake a side that waits. They are SimpleQueues because their `put` is reentrant,
    and `stop` is called from finalisers and signal handlers, at any point of either thread.
    """

    def __init__(self, source: Source, pictures: Generator[Picture, None, None]) -> None:
        self._source, self._pid, self._stopped = source, os.getpid(), False
        self._patience = source.patience
        self._given, self._wanted = _Slot(0, None, None, None), _DEPTH
        self._made: SimpleQueue[None] = SimpleQueue()
        self._asked: SimpleQueue[None] = SimpleQueue()
        self._end: BaseException | None = None
        self.thread = threading.Thread(
            target=self._fill, args=(pictures,), name="tracker-decoder", daemon=True
        )

    def _fill(self, pictures: Generator[Picture, None, None]) -> None:
        last = self._given
        try:
            with contextlib.closing(pictures):
                while not self._stopped:
                    if last.count >= self._wanted:
                        busy_decoders.discard(self)
                        self._asked.get()
                        continue
                    last.next = _Slot(last.count + 1, *next(pictures))
                    last = last.next
                    if last.count < self._wanted and self._source.frame_count is not None:
                        busy_decoders.add(self)  # a live source, which has no count, mostly waits
                    _wake(self._made)
        except BaseException as end:  # StopIteration too: the consumer raises whatever it is
            self._end = end
            _wake(self._made)
        finally:
            busy_decoders.discard(self)

    def given(self) -> _Slot:
        """Return the slot of the frame last given."""
        slot = self._given
        while slot.next is not None and not slot.next.box:
            slot = slot.next
        self._given, slot.image = slot, None
        return slot

    def upcoming(self) -> _Slot:
        """Wait for the first frame that is not yet given, or raise what ended the frames."""
        while not self._stopped:
            if os.getpid() != self._pid:
                raise RuntimeError("a video cannot be read across a fork; open it in the child")
            end, given = self._end, self.given()
            self._wanted = given.count + _DEPTH
            _wake(self._asked)
            if given.next is not None:
                return given.next
            if end is not None:
                self.thread.join(self._patience)
                self._stopped = True
                raise end
            with contextlib.suppress(Empty):
                self._made.get(timeout=POLL_SECONDS)
        raise StopIteration

    def __iter__(self) -> "_Channel":
        return self

    def __next__(self) -> dict[str, Any]:
        """Return the box of the next frame. It is empty if another thread was quicker."""
        slot = self.upcoming()
        if (image := slot.image) is not None:
            frame = self._source.hand_over(image)
            if slot.box:
                slot.box["frame"] = frame
        return slot.box

    def stop(self) -> None:
        self._stopped = self._source.abandoned = True
        self._asked.put(None)
        self._made.put(None)

    def shut_down(self) -> None:
        self.stop()
        # The garbage collector may run this in the very thread that it stops.
        if self.thread.is_alive() and self.thread is not threading.current_thread():
            self.thread.join(self._patience)
            self._patience = 0
        self.given().next = self._end = None


def _wake(queue: SimpleQueue[None]) -> None:
    if queue.empty():
        queue.put(None)


class Prefetcher(filter):  # type: ignore[type-arg]
    """An iterator over a source's frames. Making it waits for the first, or raises its error."""

    _channel: _Channel
    _source: Source

    def __new__(
        cls: type[_Self], source: Source, pictures: Generator[Picture, None, None]
    ) -> _Self:
        channel = _Channel(source, pictures)
        taken = map(dict.pop, channel, repeat("frame"), repeat(None))
        self = super().__new__(cls, functools.partial(operator.is_not, None), taken)
        self._channel, self._source = channel, source
        # The thread holds no reference to self, so dropping the iterator ends it. The finaliser
        # also runs at exit, where a daemon thread caught inside cv2 would abort the process.
        weakref.finalize(self, channel.shut_down)
        try:
            channel.thread.start()
            with contextlib.suppress(StopIteration):
                channel.upcoming()
        except BaseException:
            channel.stop()
            raise
        return self

    @property
    def index(self) -> int | None:
        return self._channel.given().number

    @property
    def time(self) -> float | None:
        return self._channel.given().time

    def close(self) -> None:
        """End the iteration and release the source."""
        self._channel.shut_down()

    def __enter__(self: _Self) -> _Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __reduce__(self) -> Any:
        raise TypeError("an open video cannot be copied or pickled; call read_video again")


def interrupt(iterator: Prefetcher) -> None:
    """End an iteration without waiting for its thread. Safe in a signal handler."""
    iterator._channel.stop()
