"""Read the frames of an open video again, in either direction."""

from collections.abc import Generator

from tracker._runtime.text import printable
from tracker._video.prefetch import Prefetcher
from tracker._video.reader import VideoFrames, printable_errors
from tracker._video.source import ENDLESS, Picture


class Footage:
    """The slice of a video whose source `can_reread`. Frames count from the slice's first."""

    def __init__(self, video: VideoFrames) -> None:
        self._source, part = video._source.again(), video._part
        is_from_the_end = min(part.start or 0, part.stop or 0) < 0
        self.numbers = range(self._count() if is_from_the_end else ENDLESS)[part]  # in the source
        self.name = printable(self._source.name)

    def count(self) -> int:
        """Return the exact number of frames, which takes a pass over a video's packets."""
        numbers = self.numbers
        if numbers.stop < ENDLESS and self.has(len(numbers) - 1):  # so later damage is no fault
            return len(numbers)
        return len(range(numbers.start, min(numbers.stop, self._count()), numbers.step))

    def has(self, index: int) -> bool:
        with self.forward(index, index + 1) as frames:
            return next(frames, None) is not None

    def forward(self, start: int, stop: int | None = None) -> Prefetcher:
        source = self._source = self._source.again()
        return Prefetcher(source, _printably(source.read(self.numbers[start:stop])))

    def backward(self, start: int) -> Prefetcher:
        """From a frame that exists, down to 0."""
        source = self._source = self._source.again()
        return Prefetcher(source, _printably(source.read_backward(self.numbers[: start + 1])))

    def describe(self, index: int) -> str:
        """Name a frame of the latest reading so that the user can find it."""
        return printable(self._source.describe(self.numbers[index]))

    def _count(self) -> int:
        with printable_errors():
            return self._source.again().count()


def _printably(pictures: Generator[Picture, None, None]) -> Generator[Picture, None, None]:
    with printable_errors():
        yield from pictures
