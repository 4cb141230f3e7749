"""Read a video file from its end, a few frames at a time.

The first chunk is found as any late start is, by counting from the file's beginning, and that
leaves bookmarks at the key frames. Each later chunk is decoded from a bookmark, and on into the
chunk before. It is used only if the two agree on the frame that they share, so a container that
seeks badly costs time and never gives a wrong frame.
"""

import bisect
import contextlib
import operator
from collections.abc import Callable, Generator
from typing import Any

from tracker._video.demuxer import Demuxer
from tracker._video.sequence import Bookmark, CannotSkip, Decoder, Sequence
from tracker._video.source import Broken, Picture, Source

_CHUNK_BYTES = 256 << 20  # at most, of frames as they leave the decoder
_CHUNK_FRAMES = 32  # or more, where key frames are far apart
_CHUNKS_PER_KEY = 4  # each of which decodes from that key frame again
_FIRST = operator.attrgetter("first")


class Rewinder:
    """One opening of a file. `alike` compares two finished images."""

    def __init__(
        self, source: Source, demuxer: Demuxer, decoder: Decoder, alike: Callable[[Any, Any], bool]
    ) -> None:
        self._source, self._demuxer, self._decoder, self._alike = source, demuxer, decoder, alike
        self.bookmarks: list[Bookmark] = []

    def next_chunk(self, wanted: range, bookmarks: list[Bookmark] | None) -> range:
        """Return the last few of `wanted`. The `bookmarks` are None until some have been sought."""
        codec = self._demuxer.stream.codec_context
        bits = codec.format.padded_bits_per_pixel if codec.format else 0
        fitting = _CHUNK_BYTES * 8 // max(codec.width * codec.height * (bits or 24), 1)
        length = _CHUNK_FRAMES
        if bookmarks is not None:
            key = _latest(bookmarks, wanted[-length:][0])
            run = (wanted[-1] - (key.first if key else 0)) // wanted.step
            length = max(length, run // _CHUNKS_PER_KEY)
        chunk = wanted[-max(min(length, fitting), 1) :]
        # Frames before a key frame would cost the whole run that leads up to it.
        after = bisect.bisect_left(bookmarks or [], chunk[0], key=_FIRST)
        if bookmarks and after < len(bookmarks) and bookmarks[after].first <= chunk[-1]:
            return chunk[bisect.bisect_left(chunk, bookmarks[after].first) :]
        return chunk

    def pictures(self, chunk: list[Picture], wanted: range) -> Generator[Picture, None, range]:
        """Yield a chunk, last first, and then `wanted`. Return what no bookmark leads to."""
        while True:
            while chunk:
                number, time, image = chunk.pop()
                yield (shared := Picture(number, time, self._decoder.finish(image)))
            if not wanted:
                return wanted
            chunk = self._from_a_bookmark(self.next_chunk(wanted, self.bookmarks), shared)
            if not chunk:
                return wanted
            wanted = wanted[: -len(chunk)]

    def _from_a_bookmark(self, numbers: range, shared: Picture) -> list[Picture]:
        """Return those frames, or none if they cannot be had with certainty."""
        if (start := _latest(self.bookmarks, numbers[0])) is None:
            return []
        numbers = range(numbers[0], shared.number + 1, numbers.step)
        sequence = Sequence(self._source, self._demuxer, self._decoder, numbers, skip=True)
        with contextlib.suppress(Broken, CannotSkip):
            chunk = list(sequence.pictures(start))
            if [each.number for each in chunk] == list(numbers):
                _, time, image = chunk.pop()
                if time == shared.time and self._alike(self._decoder.finish(image), shared.image):
                    return chunk
        return []


def _latest(bookmarks: list[Bookmark], number: int) -> Bookmark | None:
    """The last from which that frame can be decoded."""
    count = bisect.bisect(bookmarks, number, key=_FIRST)
    return bookmarks[count - 1] if count else None
