"""Follow landmarks along the keyframes."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy.spatial import cKDTree

from tracker._colmap.frames import Tracked
from tracker._colmap.geometry import Optics, shared
from tracker._colmap.landmarks import Landmarks, Seeds, carry
from tracker._colmap.patches import Picture
from tracker._colmap.seeds import find_seeds
from tracker._cpu.flow.lucas_kanade import Floats
from tracker._runtime.text import printable

WEAK_LINK = 100  # landmarks that two keyframes share
_WELL_TRACKED = 0.35  # of the landmarks; if the tracks lead to fewer, ORB seeks the rest
_MAX_LANDMARKS = 1.25  # landmarks in a keyframe, for each of the tracker's corners


@dataclass
class View:
    """What is kept of a keyframe: the landmarks that it shows."""

    name: str
    number: int
    time: float | None
    ids: NDArray[np.int64]
    points: Floats

    def __str__(self) -> str:
        return f"frame {self.number} ({printable(self.name)})"

    def add(self, ids: NDArray[np.int64], points: Floats) -> None:
        new = ~np.isin(ids, self.ids)
        self.ids, self.points = np.append(self.ids, ids[new]), np.vstack([self.points, points[new]])

    def shares(self, other: "View") -> int:
        return int(shared(self.ids, other.ids).shape[1])


class Chain:
    def __init__(self, optics: Optics, backend: str) -> None:
        self._optics, self._backend = optics, backend
        self._last: tuple[Tracked, Picture, Landmarks] | None = None
        self._next_id = 0

    def view_of(self, keyframe: Tracked, name: str) -> View:
        frame = keyframe.frame
        if not len(keyframe.ids):  # the landmarks wait for the next keyframe
            return View(name, frame.number, frame.time, keyframe.ids[:0], keyframe.points[:0])
        picture = Picture(keyframe.grey)
        found = self._found_in(keyframe, picture)

        corners = keyframe.points[picture.holds(keyframe.points)]
        if len(found.ids):
            corners = corners[cKDTree(found.points).query(corners)[0] > self._optics.spacing / 2]
        corners = corners[: int(_MAX_LANDMARKS * self._optics.corners) - len(found.ids)]
        fresh = Landmarks.at(picture, self._next_id + np.arange(len(corners)), corners)
        found = Landmarks(*map(np.concatenate, zip(found, fresh, strict=True)))
        self._next_id += len(corners)
        self._last = keyframe, picture, found
        return View(name, frame.number, frame.time, found.ids, found.points.copy())

    def _found_in(self, keyframe: Tracked, target: Picture) -> Landmarks:
        if self._last is None:
            return Landmarks.at(target, keyframe.ids[:0], keyframe.points[:0])
        last, source, landmarks = self._last
        rows, partners = shared(last.ids, keyframe.ids)
        seeds = Seeds.between(last.points[rows], keyframe.points[partners])
        found = carry(landmarks, source, target, seeds, self._optics, is_rough=False)
        if len(found.ids) >= _WELL_TRACKED * len(landmarks.ids):
            return found
        rows, partners = shared(landmarks.ids, found.ids)
        tracked = Seeds.between(landmarks.points[rows], found.points[partners])
        matched = find_seeds(source, target, self._backend, wide=len(found.ids) < WEAK_LINK)
        seeds = Seeds(*map(np.concatenate, zip(tracked, matched, strict=True)))
        again = carry(landmarks, source, target, seeds, self._optics)
        return again if len(again.ids) > len(found.ids) else found
