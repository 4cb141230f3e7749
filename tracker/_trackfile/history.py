"""The tracks of a whole video, in memory."""

from __future__ import annotations

import operator
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, Protocol, SupportsIndex

import numpy as np
from numpy.typing import NDArray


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

    frame_size: tuple[int, int]
    fps: float | None = None
    settings: Mapping[str, Any] = field(default_factory=dict)


@dataclass(frozen=True, eq=False, repr=False)
class FrameTracks:
    """One frame of a `TrackHistory`, with the host fields of `Tracks`."""

    ids: NDArray[np.int64]
    points: NDArray[np.float32]
    previous: NDArray[np.float32]
    ages: NDArray[np.int32]
    lost_ids: NDArray[np.int64]

    def __len__(self) -> int:
        return len(self.ids)

    def __repr__(self) -> str:
        return f"<FrameTracks: {len(self)} tracks, {len(self.lost_ids)} lost>"


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class TrackHistory:
    """The tracks of a whole video, as `load_tracks` returns them.

    The read-only arrays have one row for each track in each frame, in order of frame.
    ``len(history)`` is the number of frames. ``history[n]`` and iteration give one frame's
    ``ids``, ``points``, ``previous``, ``ages`` and ``lost_ids``, as `FeatureTracker.update` did.

    Attributes
    ----------
    frames : ndarray, int32 (M,)
        The frame of each row, counted from 0.
    ids : ndarray, int64 (M,)
    points : ndarray, float32 (M, 2)
        ``(x, y)`` in pixels.
    ages : ndarray, int32 (M,)
        Frames since the track began.
    frame_count : int
        Frames tracked, with or without tracks. For a CSV, up to the last frame that has any.
    frame_size : tuple of int, or None
        ``(width, height)``; None for a CSV.
    fps : float or None
        None for a CSV, and where the source stated no rate.
    settings : dict
        The `FeatureTracker` arguments used; empty for a CSV.
    """

    frames: NDArray[np.int32]
    ids: NDArray[np.int64]
    points: NDArray[np.float32]
    ages: NDArray[np.int32]
    frame_count: int
    frame_size: tuple[int, int] | None = None
    fps: float | None = None
    settings: dict[str, Any] = field(default_factory=dict)

    def __post_init__(self) -> None:
        for column in (self.frames, self.ids, self.points, self.ages):
            column.flags.writeable = False

    def __len__(self) -> int:
        return self.frame_count

    def __iter__(self) -> Iterator[FrameTracks]:
        return (self[frame] for frame in range(self.frame_count))

    def __getitem__(self, frame: SupportsIndex) -> FrameTracks:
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
        return FrameTracks(self.ids[now], self.points[now], previous, self.ages[now], lost_ids)

    def __repr__(self) -> str:
        return f"<TrackHistory: {self.frame_count} frames, {len(self.ids)} observations>"
