"""The paths that tracks have taken, from a run of results."""

from collections.abc import Iterable, Iterator
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from tracker._contract import checks
from tracker._draw.canvas import drawable
from tracker._results.batch import BatchTracks
from tracker._results.paths import Paths
from tracker._trackfile.history import Observations, TrackHistory

_TRAIL_FRAMES = 10


class Drawable(Observations, Protocol):
    """One frame's tracks, from a tracker or from a file."""

    @property
    def previous(self) -> NDArray[np.float32]: ...


def latest_first(tracks: Any) -> Iterator[Drawable]:
    def is_one_frame(item: Any) -> bool:
        return all(hasattr(item, name) for name in ("ids", "points", "previous"))

    if isinstance(tracks, BatchTracks):  # a sequence, but not in time
        raise TypeError("tracks has every camera's; pass one of them, such as tracks[0]")
    if not isinstance(tracks, TrackHistory):  # whose frames are made only as they are needed
        several = isinstance(tracks, Iterable) and not hasattr(tracks, "shape")
        tracks = list(tracks) if several and not is_one_frame(tracks) else [tracks]
    for item in reversed(tracks):
        if not is_one_frame(item):
            raise TypeError(
                "tracks must be one frame's tracks, from FeatureTracker.update(frame) or "
                f"load_tracks(path)[n], or a sequence of those, not {type(item).__name__}; "
                "draw_keypoints draws plain points"
            )
        yield item


def trails(latest: Drawable, earlier: Iterator[Drawable]) -> NDArray[np.float32]:
    """Return (N, steps, 2) paths back in time. One stands still once a frame lacks its id."""
    steps = [latest.points]

    def step_to(rows: NDArray[Any], points: NDArray[np.float32]) -> None:
        known = drawable(points)
        steps.append(steps[-1].copy())
        steps[-1][rows[known]] = points[known]

    rows = theirs = np.arange(len(latest.ids))
    frame = latest
    for frame in earlier:
        _, shared, theirs = np.intersect1d(latest.ids[rows], frame.ids, return_indices=True)
        rows = rows[shared]
        if not len(rows):
            break
        step_to(rows, frame.points[theirs])
    # No frame shows a gap before the oldest. A returned row's `previous` is an estimate within one.
    seen = ~getattr(frame, "returned", np.zeros(len(frame.ids), bool))[theirs]
    step_to(rows[seen], frame.previous[theirs[seen]])
    return np.stack(steps, axis=1)


def recent_part(
    paths: Paths, index: Any, trail: Any
) -> tuple[NDArray[np.float32], NDArray[np.bool_]]:
    """Return the points and `visible` of frame `index`, and then of up to `trail` frames before."""
    length = paths.visible.shape[1]
    if index is None:
        raise TypeError("tracks has every frame of a clip; say which this is, as in index=0")
    index = checks.integer("index", index, -length, length - 1) % length
    steps = _TRAIL_FRAMES if trail is None else checks.integer("trail", trail, 0, 2**31)
    recent = slice(max(index - steps, 0), index + 1)
    return paths.points[:, recent][:, ::-1], paths.visible[:, recent][:, ::-1]
