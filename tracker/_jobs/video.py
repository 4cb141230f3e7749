"""Track one video into one file."""

import contextlib
import itertools
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

from tracker._api.tracker import FeatureTracker
from tracker._jobs.recipe import Recipe
from tracker._results.base import Tracks
from tracker._trackfile import Recording, write_tracks
from tracker._video.prefetch import interrupt
from tracker._video.reader import describe_frame, read_video

Watcher = Callable[[Any, Tracks], object]  # takes each frame, on the host or the GPU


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
        self._frames = self.enter_context(read_video(source, decoder=recipe.decoder, device=device))
        self.fps = self._frames.fps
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
            raise self.failure or KeyboardInterrupt
        size = _size(first[0])
        settings = self._recipe.settings | {"backend": self._klt.backend}
        recording = Recording(size, self.fps, settings, self._recipe.decoder)
        # These unwind in reverse, so the tracks are safe before the watcher's end can fail.
        with (
            watching(size) if watching else contextlib.nullcontext() as watch,
            write_tracks(output, recording) as writer,
        ):
            for frame, tracks in itertools.chain([first], results):
                writer.add(tracks)
                ages = tracks.ages
                self.track_count += len(ages) - int(np.count_nonzero(ages))
                if watch is not None:
                    watch(frame, tracks)

    def _results(self) -> Iterator[tuple[Any, Tracks]]:
        """Yield each frame's result once the next is queued, so the GPU works while we write."""
        try:
            for item, _ in itertools.pairwise(itertools.chain(self._queued(), [None])):
                assert item is not None
                item[1].wait()
                self.frame_count += 1
                yield item
        except Exception as error:
            self.failure = error

    def _queued(self) -> Iterator[tuple[Any, Tracks]]:
        size = None
        try:
            for index, frame in enumerate(itertools.islice(self._frames, self._recipe.max_frames)):
                size = size or _size(frame)
                if _size(frame) != size:
                    raise ValueError(
                        "{} is {}x{}, but the frames before it are {}x{}".format(
                            describe_frame(self._frames, index), *_size(frame), *size
                        )
                    )
                yield frame, self._klt.update(frame)
        except Exception as error:
            self.failure = error


def _size(frame: Any) -> tuple[int, int]:
    height, width = frame.shape[:2]
    return width, height
