"""Write a track file a frame at a time, in either format."""

import contextlib
import math
import os
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from tracker._contract import checks
from tracker._runtime.text import printable
from tracker._trackfile.atomic import blaming, replacing
from tracker._trackfile.csv_format import CsvWriter
from tracker._trackfile.history import Observations, Recording
from tracker._trackfile.npz_format import NpzWriter

SUFFIXES = (".npz", ".csv")
_Self = TypeVar("_Self")


class Appender:
    """Gives a format each frame's columns, which must be those of the first."""

    def __init__(self, output: NpzWriter | CsvWriter) -> None:
        self._output = output
        self._first: list[str] | None = None

    def add(
        self, tracks: Observations, time: float | None = None, source_frame: int | None = None
    ) -> None:
        names = ("ids", "points", "ages", "scores", "returned", "confidences", "visible")
        found = {name: getattr(tracks, name, None) for name in names}
        found |= {"times": time, "source_frames": source_frame}
        columns = {name: np.asarray(value) for name, value in found.items() if value is not None}
        self._first = self._first or list(columns)
        if "times" in self._first:
            columns.setdefault("times", np.asarray(math.nan))
        if extra := [name for name in columns if name not in self._first]:
            raise ValueError(f"this frame has {extra[0]}, but the file's first frame has none")
        if missing := [name for name in self._first if name not in columns]:
            raise ValueError(f"this frame has no {missing[0]}, but the file's first frame has")
        self._output.add(columns)


@contextlib.contextmanager
def write_tracks(path: Path, recording: Recording) -> Iterator[Appender]:
    """Yield a writer to `add` each frame's tracks to; `path` changes only if nothing is raised."""
    if path.suffix.lower() not in SUFFIXES:
        ends = " or ".join(SUFFIXES)
        raise ValueError(f"{printable(path)}: a track file's name must end in {ends}")
    with blaming(path), replacing(path) as partial, partial.open("wb") as file:
        if path.suffix.lower() == ".csv":
            rows = CsvWriter(file, recording.names)
            yield Appender(rows)
            rows.finish()
        else:
            with NpzWriter(partial.parent) as arrays:
                yield Appender(arrays)
                arrays.save(file, recording)


class TrackWriter:
    """Write the results of your own loop to a track file, for `load_tracks`.

    Use it in a ``with`` block, or call `close`. The file appears then, with every frame added, even
    if an error or Ctrl-C ended the block; only an error before the first frame writes nothing.
    Memory does not grow with the number of frames.

    Parameters
    ----------
    path : str or path-like
        A name that ends in ``.npz`` or ``.csv``. An earlier file of that name is replaced.
    frame_size : (width, height), optional
    fps : float, optional
        An ``.npz`` keeps these two.

    Raises
    ------
    OSError
        If the file cannot be written.

    Examples
    --------
    >>> with read_video("clip.mp4") as video, TrackWriter("tracks.npz") as out:
    ...     for frame in video:
    ...         out.add(klt.update(frame), time=video.time)
    """

    def __init__(
        self,
        path: str | os.PathLike[str],
        *,
        frame_size: tuple[int, int] | None = None,
        fps: float | None = None,
    ) -> None:
        if frame_size is not None:
            if np.shape(frame_size) != (2,):
                raise ValueError(f"frame_size must be (width, height), not {frame_size!r}")
            width, height = (checks.integer("frame_size", n, 1, 2**31) for n in frame_size)
            frame_size = width, height
        if fps is not None:
            fps = checks.number("fps", fps, 0, 1e9, open_low=True)
        self._open(Path(path), Recording(frame_size, fps, decoder=None))

    def add(self, tracks: Any, time: float | None = None) -> None:
        """Append a frame. This waits for the result, if the GPU is still at work on it.

        Parameters
        ----------
        tracks : Tracks
            From `FeatureTracker.update`, or one frame of a `TrackHistory`. Robust mode's ``scores``
            and ``returned`` are kept too.
        time : float, optional
            In seconds, by any clock. If the first frame has none, no frame may; otherwise a frame
            without one gets NaN.
        """
        if not all(hasattr(tracks, name) for name in ("ids", "points", "ages")):
            raise TypeError(
                f"tracks must be a result of FeatureTracker.update, not {type(tracks).__name__}"
            )
        if time is not None:
            is_unknown = isinstance(time, float) and math.isnan(time)
            limit = sys.float_info.max
            time = math.nan if is_unknown else checks.number("time", time, -limit, limit)
        self._append(tracks, time, None)

    def close(self) -> None:
        """Finish the file, and put it in its place."""
        self._appender: Appender | None = None
        self._stack.close()

    def __enter__(self: _Self) -> _Self:
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        if kind is not None and self._gives_up(kind):
            # With an error of its own, which leaves the caller's as it is.
            with contextlib.suppress(InterruptedError), self._stack:
                raise InterruptedError
        self.close()

    def _open(self, path: Path, recording: Recording) -> None:
        self._path, self._is_empty, self._stack = path, True, contextlib.ExitStack()
        self._appender = self._stack.enter_context(write_tracks(path, recording))

    def _append(self, tracks: Observations, time: float | None, source_frame: int | None) -> None:
        if self._appender is None:
            raise ValueError(f"{printable(self._path)} is closed")
        with blaming(self._path):
            self._appender.add(tracks, time, source_frame)
        self._is_empty = False

    def _gives_up(self, error: type[BaseException]) -> bool:
        """Whether a block that ends so leaves an earlier file as it is."""
        return self._is_empty


class VideoTrackWriter(TrackWriter):
    """The command's, which also records its settings, and each frame's number in the source.

    A video can be tracked again, so a full disk or an order to stop keeps an earlier file instead.
    """

    def __init__(self, path: Path, recording: Recording) -> None:
        self._open(path, recording)

    def add(self, tracks: Any, time: float | None = None, source_frame: int | None = None) -> None:
        self._append(tracks, time, source_frame)

    def _gives_up(self, error: type[BaseException]) -> bool:
        return self._is_empty or issubclass(error, OSError) or not issubclass(error, Exception)
