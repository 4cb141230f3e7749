"""Write a video of the frames with their tracks drawn on."""

import contextlib
from collections import deque
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from tracker._draw.drawing import draw_tracks
from tracker._draw.trails import Drawable
from tracker._trackfile.atomic import blaming, replacing
from tracker._video.writer import FORMATS, VideoWriter, read_comment

OVERLAY_SUFFIXES = tuple(FORMATS)

_COMMENT = "Tracks drawn by feature-tracker"  # by which a later run knows that it is not footage
_TRAIL_FRAMES = 10


def is_overlay(path: Path) -> bool:
    return read_comment(path) == _COMMENT


@contextlib.contextmanager
def open_overlay(path: Path, size: tuple[int, int], fps: float | None) -> Iterator[VideoWriter]:
    """Yield a writer of pictures. `path` changes only if nothing is raised."""
    with (
        blaming(path),
        replacing(path) as partial,
        VideoWriter(partial, size, fps, _COMMENT) as writer,
    ):
        yield writer


@contextlib.contextmanager
def write_overlay(
    path: Path,
    size: tuple[int, int],
    fps: float | None,
    value_range: tuple[float, float] | None = None,
) -> Iterator[Callable[[Any, Drawable, float | None], None]]:
    """Yield what adds a frame at its time. `path` changes only if the video is whole.

    A failure is raised only at the end of the block, so that it does not cost the tracks too.
    """
    recent: deque[Drawable] = deque(maxlen=_TRAIL_FRAMES)
    failure: Exception | None = None

    def add(frame: Any, tracks: Drawable, time: float | None) -> None:
        nonlocal failure
        if failure is None:
            recent.append(tracks)
            try:
                writer.add(draw_tracks(frame, recent, value_range=value_range), time)
            except Exception as error:
                failure = error

    with open_overlay(path, size, fps) as writer:
        yield add
        if failure is not None:
            raise failure
