"""The tracks of a whole video, in memory."""

import operator
import sys
from collections.abc import Iterator, Mapping, Set
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Protocol, SupportsIndex, overload

import numpy as np
from numpy.typing import NDArray

from tracker._contract import checks
from tracker._results import html
from tracker._results.plurals import plural
from tracker._runtime.gpus import to_numpy
from tracker._runtime.interop import as_array

if TYPE_CHECKING:
    import pandas

MAX_FRAMES = 2**31 - 1
# The columns that a table may have after the first five, and the field of a history for each.
FIELD_OF_COLUMN = {
    "time": "times",
    "score": "scores",
    "returned": "returned",
    "source_frame": "source_frames",
    "confidence": "confidences",
    "visible": "visible",
}

Columns = Mapping[str, NDArray[Any]]  # one frame's part of a history's fields

_CELL_BYTES = 9  # of `to_dense`: x, y and a flag


class Observations(Protocol):
    """What a track file keeps of one frame's result."""

    @property
    def ids(self) -> NDArray[np.int64]: ...
    @property
    def points(self) -> NDArray[np.float32]: ...
    @property
    def ages(self) -> NDArray[np.int32]: ...


@dataclass(frozen=True)
class Recording:
    """What is known of the video and of how it was tracked."""

    frame_size: tuple[int, int] | None
    fps: float | None = None
    settings: Mapping[str, Any] = field(default_factory=dict)
    decoder: str | None = "opencv"
    names: Mapping[int, str] | None = None  # by id


@dataclass(frozen=True, eq=False, repr=False)
class FrameTracks:
    """One frame of a `TrackHistory`, with the host fields that every `Tracks` has.

    `previous` equals `points` for an id that the frame before lacks, whether new or returned.
    `lost_ids` are the ids of the frame before that this one lacks, so one may return later.
    `time` is the frame's item of the history's `times`, or None.
    """

    ids: NDArray[np.int64]
    points: NDArray[np.float32]
    previous: NDArray[np.float32]
    ages: NDArray[np.int32]
    lost_ids: NDArray[np.int64]
    time: float | None = None
    _scores: NDArray[np.float32] | None = None
    _returned: NDArray[np.bool_] | None = None
    _confidences: NDArray[np.float32] | None = None
    _visible: NDArray[np.bool_] | None = None

    @property
    def scores(self) -> NDArray[np.float32]:
        """float32 (N,), from robust mode: as in `Tracks`."""
        return _saved("scores", self._scores, "robust mode")

    @property
    def returned(self) -> NDArray[np.bool_]:
        """bool (N,), from robust mode or ``follow``: the row is the first after a gap."""
        return _saved("returned", self._returned, "robust mode or follow")

    @property
    def confidences(self) -> NDArray[np.float32]:
        """float32 (N,), from ``feature-tracker follow``: as in `Paths`."""
        return _saved("confidences", self._confidences, "follow")

    @property
    def visible(self) -> NDArray[np.bool_]:
        """bool (N,), from ``feature-tracker follow --keep-hidden``: false for a best guess."""
        return _saved("visible", self._visible, "follow --keep-hidden")

    def __len__(self) -> int:
        return len(self.ids)

    def __repr__(self) -> str:
        return f"<FrameTracks: {plural(len(self), 'track')}, {len(self.lost_ids):,} lost>"

    def _repr_html_(self) -> str:
        columns = {name: getattr(self, name) for name in ("ids", "points", "previous", "ages")}
        return html.describe(repr(self).strip("<>"), columns)


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class TrackHistory:
    """The tracks of a whole video, as `load_tracks` returns them.

    The read-only arrays have one row for each track in each frame, in order of frame.
    ``len(history)`` is the number of frames. ``history[n]`` and iteration give one frame's
    ``ids``, ``points``, ``previous``, ``ages`` and ``lost_ids``, as `FeatureTracker.update` did,
    with its ``time``, and any ``scores``, ``returned``, ``confidences`` and ``visible``.
    A slice gives a list of those, which `draw_tracks` draws as trails.

    In robust mode an id can be absent for some frames and return. It is in ``lost_ids`` at the
    start of each gap. A file does not keep the tracker's estimate of a returned row's ``previous``,
    which here equals its ``points``.

    Attributes
    ----------
    frames : ndarray, int32 (M,)
        The frame of each row, counted from 0.
    ids : ndarray, int64 (M,)
    points : ndarray, float32 (M, 2)
        ``(x, y)`` in pixels.
    ages : ndarray, int32 (M,)
        Frames since the track began, those of its gaps included.
    scores : ndarray, float32 (M,), or None
    returned : ndarray, bool (M,), or None
        These two are robust mode's, as in `Tracks`. ``feature-tracker follow`` saves the second.
    confidences : ndarray, float32 (M,), or None
        From ``feature-tracker follow``, as in `Paths`.
    visible : ndarray, bool (M,), or None
        From its ``--keep-hidden``: false for a row that is a best guess. If None, all are seen.
    names : dict, or None
        The name of each id, where its points file had names.
    times : ndarray, float64 (T,), or None
        Each frame's time in seconds, so a row's is ``times[frames]``. None if the source had no
        times. In a CSV, NaN for a frame without rows.
    source_frames : ndarray, int64 (T,), or None
        Each frame's number in the source, where `start` or `step` made it differ. In a CSV, -1 for
        a frame without rows.
    frame_count : int
        T, the frames tracked, with or without tracks. For a CSV, up to the last frame that has any.
    frame_size : tuple of int, or None
        ``(width, height)``; None for a CSV, and where the writer was not told.
    fps : float or None
        None for a CSV, and where the source stated no rate. With `step`, that of the frames taken.
    settings : dict
        The `FeatureTracker` arguments used; empty for a CSV, and from a `TrackWriter`.
    decoder : str or None
        "opencv" or "nvdec"; None for a CSV, and from a `TrackWriter`.
    """

    frames: NDArray[np.int32]
    ids: NDArray[np.int64]
    points: NDArray[np.float32]
    ages: NDArray[np.int32]
    frame_count: int
    frame_size: tuple[int, int] | None = None
    fps: float | None = None
    settings: dict[str, Any] = field(default_factory=dict)
    decoder: str | None = None
    times: NDArray[np.float64] | None = None
    source_frames: NDArray[np.int64] | None = None
    scores: NDArray[np.float32] | None = None
    returned: NDArray[np.bool_] | None = None
    confidences: NDArray[np.float32] | None = None
    visible: NDArray[np.bool_] | None = None
    names: dict[int, str] | None = None

    def __post_init__(self) -> None:
        for column in vars(self).values():
            if isinstance(column, np.ndarray):
                column.flags.writeable = False

    def __len__(self) -> int:
        return self.frame_count

    def __iter__(self) -> Iterator[FrameTracks]:
        return (self[frame] for frame in range(self.frame_count))

    @overload
    def __getitem__(self, frame: SupportsIndex) -> FrameTracks: ...
    @overload
    def __getitem__(self, frame: slice) -> list[FrameTracks]: ...
    def __getitem__(self, frame: SupportsIndex | slice) -> FrameTracks | list[FrameTracks]:
        if isinstance(frame, slice):
            return [self[index] for index in range(self.frame_count)[frame]]
        index = operator.index(frame)
        if not -self.frame_count <= index < self.frame_count:
            raise IndexError(f"there is no frame {index} among {self.frame_count} frames")
        index %= self.frame_count
        # Keys of another dtype would make searchsorted convert the whole column.
        keys = np.array([index - 1, index, index + 1], np.int32)
        first, middle, last = np.searchsorted(self.frames, keys)
        before, now = slice(first, middle), slice(middle, last)

        _, rows, rows_before = np.intersect1d(self.ids[now], self.ids[before], return_indices=True)
        previous = self.points[now].copy()
        previous[rows] = self.points[before][rows_before]
        lost_ids = np.delete(self.ids[before], rows_before)
        previous.flags.writeable = lost_ids.flags.writeable = False
        return FrameTracks(
            self.ids[now],
            self.points[now],
            previous,
            self.ages[now],
            lost_ids,
            None if self.times is None else float(self.times[index]),
            None if self.scores is None else self.scores[now],
            None if self.returned is None else self.returned[now],
            None if self.confidences is None else self.confidences[now],
            None if self.visible is None else self.visible[now],
        )

    def to_pandas(self) -> "pandas.DataFrame":
        """Return a copy of the rows as a pandas frame.

        Returns
        -------
        pandas.DataFrame
            The columns ``frame``, ``id``, ``x``, ``y`` and ``age``, then any of ``time``,
            ``score``, ``returned``, ``source_frame``, ``confidence``, ``visible`` and ``name``, as
            in a CSV track file.

        Raises
        ------
        ImportError
            If pandas, which is optional, is not installed.

        Examples
        --------
        >>> sightings = load_tracks("tracks.npz").to_pandas().groupby("id").size()
        """
        try:
            import pandas
        except ImportError as error:
            raise ImportError(f"to_pandas needs pandas: pip install pandas ({error})") from error
        x, y = self.points.T
        columns = {"frame": self.frames, "id": self.ids, "x": x, "y": y, "age": self.ages}
        table = pandas.DataFrame(columns | self._optional_columns(), copy=True)
        return table.assign(name=table["id"].map(self.names)) if self.names else table

    def _optional_columns(self) -> dict[str, NDArray[Any]]:
        found = {name: getattr(self, field) for name, field in FIELD_OF_COLUMN.items()}
        return {
            name: values[self.frames] if name in ("time", "source_frame") else values
            for name, values in found.items()
            if values is not None
        }

    def to_dense(
        self, *, ids: Any = None, frames: slice | range | None = None, max_bytes: int = 2**31
    ) -> tuple[NDArray[np.float32], NDArray[np.bool_], NDArray[np.int64]]:
        """Return the tracks as arrays with a row for each track and a column for each frame.

        Parameters
        ----------
        ids : integers (N,), optional
            The track of each row. By default, all that are seen in `frames`, by rising id.
        frames : slice or range, optional
            The frame of each column. By default, all.
        max_bytes : int
            The most that the result may take, at 9 bytes for each track in each frame. A long
            video has many short tracks, so the size grows as the square of its length.

        Returns
        -------
        points : ndarray, float32 (N, T, 2)
            ``(x, y)`` in pixels; NaN where the track has no row.
        visible : ndarray, bool (N, T)
            Whether the track is seen in the frame; false in its gaps, and for a best guess.
        ids : ndarray, int64 (N,)
            The track of each row.

        Raises
        ------
        ValueError
            If the result would exceed `max_bytes`, or an id is unknown or repeated.

        Examples
        --------
        >>> points, visible, ids = load_tracks("tracks.npz").to_dense(frames=slice(0, 50))
        >>> throughout = points[visible.all(axis=1)]
        """
        max_bytes = checks.integer("max_bytes", max_bytes, 0, sys.maxsize)
        chosen = _read_frames(frames, self.frame_count)
        low, high = sorted((chosen[0], chosen[-1])) if chosen else (0, -1)
        kept = (self.frames >= low) & (self.frames <= high)
        if abs(chosen.step) > 1:
            kept &= (self.frames - np.int64(low)) % chosen.step == 0
        ids = np.unique(self.ids[kept]) if ids is None else _read_ids(ids, self.ids)

        if (nbytes := len(ids) * len(chosen) * _CELL_BYTES) > max_bytes:
            raise ValueError(
                f"{len(ids):,} tracks by {len(chosen):,} frames would take {nbytes:,} bytes, and "
                f"max_bytes is {max_bytes:,}; select a part with frames=slice(start, stop) or "
                "ids=, or raise max_bytes"
            )
        kept &= np.isin(self.ids, ids)
        order = np.argsort(ids)
        rows = order[np.searchsorted(ids, self.ids[kept], sorter=order)]
        columns = (self.frames[kept].astype(np.int64) - chosen.start) // chosen.step
        points = np.full((len(ids), len(chosen), 2), np.nan, np.float32)
        visible = np.zeros(points.shape[:2], bool)
        points[rows, columns] = self.points[kept]
        visible[rows, columns] = True if self.visible is None else self.visible[kept]
        return points, visible, ids

    def __repr__(self) -> str:
        frames, rows = plural(self.frame_count, "frame"), plural(len(self.ids), "observation")
        return f"<TrackHistory: {frames}, {rows}>"

    def _repr_html_(self) -> str:
        columns = {name: getattr(self, name) for name in ("frames", "ids", "points", "ages")}
        columns |= self._optional_columns()
        details = {"frame_size": self.frame_size, "fps": self.fps, "settings": self.settings}
        note = ", ".join(f"{name}={value}" for name, value in details.items() if value)
        return html.describe(repr(self).strip("<>"), columns, note)


def _saved(name: str, column: NDArray[Any] | None, maker: str) -> NDArray[Any]:
    if column is None:
        raise AttributeError(f"these tracks have no {name}, which only {maker} saves")
    return column


def _read_frames(frames: slice | range | None, count: int) -> range:
    every = range(count)
    if frames is None:
        return every
    if isinstance(frames, slice):
        return every[frames]
    if not isinstance(frames, range):
        raise TypeError(f"frames must be a slice or a range, such as slice(0, 100), not {frames!r}")
    if frames and not (frames[0] in every and frames[-1] in every):
        raise ValueError(f"frames is {frames}, but there are {count} frames, counted from 0")
    return frames


def _read_ids(given: Any, known: NDArray[np.int64]) -> NDArray[np.int64]:
    listed = sorted(given) if isinstance(given, Set) else given
    array = np.atleast_1d(to_numpy(as_array("ids", listed)))
    if array.ndim != 1 or (array.size and array.dtype.kind not in "iu"):
        raise TypeError(f"ids must be a list of integers, not {array.dtype} {array.shape}")
    ids = array.astype(np.int64)
    if len(unknown := ids[~np.isin(ids, known)]):
        raise ValueError(f"ids has {unknown[0]}, but no track has that id")
    if len(np.unique(ids)) < len(ids):
        raise ValueError("ids names a track more than once; pass numpy.unique(ids)")
    return ids
