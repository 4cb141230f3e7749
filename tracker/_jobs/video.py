"""Track one video into one file."""

import contextlib
import itertools
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from tracker._api.tracker import FeatureTracker
from tracker._jobs.recipe import Recipe
from tracker._results.tracks import Tracks
from tracker._trackfile import Recording, VideoTrackWriter
from tracker._video.addresses import without_secrets
from tracker._video.prefetch import interrupt
from tracker._video.reader import describe_frame, read_video

# Takes each frame, on the host or the GPU, with its tracks and its time.
Watcher = Callable[[Any, Tracks, float | None], object]


class _Step(NamedTuple):
    frame: Any
    tracks: Tracks
    time: float | None
    number: int  # in the source


class VideoRun(contextlib.ExitStack):
    """Tracks frames until they end, and keeps any failure until the results so far are saved.

    It raises only if not even the first frame can be tracked, or the file cannot be written.
    """

    def __init__(
        self, klt: FeatureTracker, source: str | Path | int, recipe: Recipe, gpu: int | None = None
    ) -> None:
        super().__init__()
        self._klt, self._recipe = klt, recipe
        device = gpu if recipe.decoder == "nvdec" else None
        part: dict[str, Any] = recipe.part
        self._frames = self.enter_context(
            read_video(source, **part, decoder=recipe.decoder, device=device)
        )
        self._name = without_secrets(str(source))
        self.fps = self._frames.fps and self._frames.fps / (part["step"] or 1)
        self.is_endless = self._frames.frame_count is None
        self.expected = min(
            filter(None, (self._frames.frame_count, recipe.max_frames)), default=None
        )
        self.frame_count = self.track_count = 0
        self.failure: Exception | None = None
        self.interrupted = False

    def interrupt(self) -> None:
        """End the input early. Safe in a signal handler."""
        self.interrupted = True
        interrupt(self._frames)

    def save(
        self,
        output: Path,
        watching: Callable[[tuple[int, int]], contextlib.AbstractContextManager[Watcher]]
        | None = None,
    ) -> None:
        """Write the results as they come. `watching` is entered with the frames' size."""
        results = self._results()
        first = next(results, None)
        if first is None:
            if self.interrupted:
                raise KeyboardInterrupt
            raise self.failure or ValueError(f"{self._name} has no frames between start and stop")
        size = _size(first.frame)
        is_renumbered = self._recipe.part["start"] or self._recipe.part["step"]
        settings = self._recipe.settings | {"backend": self._klt.backend}
        recording = Recording(size, self.fps, settings, self._recipe.decoder)
        # These unwind in reverse, so the tracks are safe before the watcher's end can fail.
        with (
            watching(size) if watching else contextlib.nullcontext() as watch,
            VideoTrackWriter(output, recording) as writer,
        ):
            for frame, tracks, time, number in itertools.chain([first], results):
                time = None if first.time is None else time  # there is nothing to count from
                writer.add(tracks, time, number if is_renumbered else None)
                ages = tracks.ages
                self.track_count += len(ages) - int(np.count_nonzero(ages))
                if watch is not None:
                    watch(frame, tracks, time)

    def _results(self) -> Iterator[_Step]:
        """Yield each frame's result once the next is queued, so the GPU works while we write."""
        try:
            for item, _ in itertools.pairwise(itertools.chain(self._queued(), [None])):
                assert item is not None
                item.tracks.wait()
                self.frame_count += 1
                yield item
        except Exception as error:
            self.failure = error

    def _queued(self) -> Iterator[_Step]:
        size = None
        try:
            for frame in itertools.islice(self._frames, self._recipe.max_frames):
                time, number = self._frames.time, self._frames.index
                assert number is not None
                size = size or _size(frame)
                if _size(frame) != size:
                    raise ValueError(
                        "{} is {}x{}, but the frames before it are {}x{}".format(
                            describe_frame(self._frames, number), *_size(frame), *size
                        )
                    )
                try:
                    tracks = self._klt.update(frame)
                except (TypeError, ValueError) as error:
                    raise ValueError(f"{describe_frame(self._frames, number)}: {error}") from error
                yield _Step(frame, tracks, time, number)
        except Exception as error:
            self.failure = error


def _size(frame: Any) -> tuple[int, int]:
    height, width = frame.shape[:2]
    return width, height
