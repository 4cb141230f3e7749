"""The tracker that an application writes with CPU OpenCV."""

from typing import Any, NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray

from tracker import _opencv

QUALITY, MIN_DISTANCE = 0.01, 10  # the library's defaults, as cv2's are for Lucas-Kanade


class LoopTracks(NamedTuple):
    ids: NDArray[Any]
    points: NDArray[Any]


def corners(frame: Any, count: int, mask: Any = None) -> NDArray[Any]:
    """Return Shi-Tomasi corners, (N, 2)."""
    found = _opencv.goodFeaturesToTrack(frame, count, QUALITY, MIN_DISTANCE, mask=mask)
    return np.asarray(() if found is None else found, np.float32).reshape(-1, 2)


def flow(first: Any, second: Any, points: Any) -> tuple[NDArray[Any], NDArray[np.bool_]]:
    """Return where Lucas-Kanade takes each point, and its status."""
    if not len(points):
        return points, np.zeros(0, bool)
    no_guesses: Any = None
    ends, status, _ = _opencv.calcOpticalFlowPyrLK(first, second, points, no_guesses)
    return ends, status.ravel() == 1


def track_both_ways(first: Any, second: Any, points: Any) -> tuple[NDArray[Any], NDArray[np.bool_]]:
    """Return where each point goes, and whether it stays in view and comes back within a pixel."""
    ends, found = flow(first, second, points)
    back, returned = flow(second, first, ends)
    inside = ((ends >= 0) & (ends <= np.array(second.shape[::-1]) - 1)).all(axis=1)
    return ends, found & returned & inside & (np.linalg.norm(back - points, axis=1) < 1)


class OpenCVTracker:
    """Lucas-Kanade forward and back, then a refill with corners away from the survivors."""

    def __init__(self, features: int) -> None:
        self._features = features
        self._tracks = LoopTracks(np.empty(0, int), np.empty((0, 2), np.float32))
        self._frame: Any = None
        self._next_id = 0

    def drop(self, ids: Any) -> None:
        kept = ~np.isin(self._tracks.ids, ids)
        self._tracks = LoopTracks(self._tracks.ids[kept], self._tracks.points[kept])

    def update(self, frame: Any) -> LoopTracks:
        if frame.ndim == 3:
            frame = cv2.cvtColor(frame, cv2.COLOR_BGR2GRAY)
        ids, points = self._tracks
        if len(ids):
            ends, kept = track_both_ways(self._frame, frame, points)
            ids, points = ids[kept], ends[kept]
        if missing := self._features - len(ids):
            free = np.ones(frame.shape, np.uint8)
            for centre in points.round().astype(int).tolist():
                cv2.circle(free, centre, MIN_DISTANCE, (0,), cv2.FILLED)
            fresh = corners(frame, missing, free)
            points = np.vstack([points, fresh])
            ids = np.append(ids, self._next_id + np.arange(len(fresh)))
            self._next_id += len(fresh)
        self._frame, self._tracks = frame, LoopTracks(ids, points)
        return self._tracks
