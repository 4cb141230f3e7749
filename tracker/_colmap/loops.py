"""Tie together views that no chain of landmarks joins well: across a bad frame, or a loop."""

from collections.abc import Callable, Iterable, Sequence
from itertools import pairwise, product

import numpy as np

from tracker._colmap.chain import WEAK_LINK, View
from tracker._colmap.geometry import MIN_MATCHES, MIN_POINTS, Optics, shared
from tracker._colmap.landmarks import Landmarks, Seeds, carry
from tracker._colmap.patches import Picture
from tracker._colmap.seeds import find_seeds

_ONWARD = (1, 4)  # steps from a view that is tied, to others that get the same landmarks
# Two sides of a thing can look alike. The mapper goes wherever it sees the most points, so a loop
# gets a fraction of the weakest link along it. The mapper then drops a tie that does not fit.
_TIE_FACTOR, _MIN_TIED, _MAX_TIED = 4, 25, 80


class Ties:
    """It adds landmarks to the views, and lists the `pairs` that have them in common."""

    def __init__(
        self, views: Sequence[View], load: Callable[[View], Picture], optics: Optics, backend: str
    ) -> None:
        self._views, self._load, self._optics, self._backend = views, load, optics, backend
        self._order = [index for index, view in enumerate(views) if len(view.ids)]
        self._links = np.zeros(len(views), int)  # each view's landmarks from the one before
        self.pairs: set[tuple[int, int]] = set()
        for before, index in pairwise(self._order):
            self._links[index] = views[index].shares(views[before])
            self.pairs.add((before, index))
        self._shots = np.cumsum(self._links < MIN_POINTS)

    def bypass_weak_links(self) -> None:
        """The frame on either side may be blurred, or have something in the way."""
        order = self._order
        for at in range(1, len(order)):
            if self._links[order[at]] < WEAK_LINK:
                for before, after in (at - 2, at), (at - 1, at + 1):
                    if before >= 0 and after < len(order):
                        self._tie(order[before], order[after], wide=True)

    def close_loops(self, revisits: Iterable[tuple[int, int, bool]]) -> None:
        """A walk around a thing often stops short of its start, so the ends are tried as well."""
        ends = [(self._order[0], self._order[-1], True)] if len(self._order) > 1 else []
        tied = np.zeros(len(self._views), bool)
        for first, second, is_likely in *ends, *revisits:
            most = None
            if self._shots[first] == self._shots[second]:
                if not is_likely or tied[first] or tied[second]:
                    continue
                links = self._links[first + 1 : second + 1]
                weakest = links[links >= MIN_POINTS].min(initial=_MAX_TIED * _TIE_FACTOR)
                most = max(int(weakest) // _TIE_FACTOR, _MIN_TIED)
            if self._tie(first, second, most is None or (first, second, True) in ends, most):
                for index in first, second:
                    tied[max(index - _ONWARD[-1], 0) : index + _ONWARD[-1] + 1] = True

    def _tie(self, first: int, second: int, wide: bool, most: int | None = None) -> bool:
        start, end = self._views[first], self._views[second]
        if start.shares(end) >= (MIN_MATCHES if most else WEAK_LINK):
            return False
        source, target = self._load(start), self._load(end)
        seeds = find_seeds(source, target, self._backend, wide)
        landmarks = Landmarks.at(source, start.ids, start.points)
        found = carry(landmarks, source, target, seeds, self._optics)
        if len(found.ids) < MIN_POINTS:
            return False
        if most and len(found.ids) > most:
            rows = np.linspace(0, len(found.ids) - 1, most).astype(int)
            found = Landmarks(*(column[rows] for column in found))
        reached = [second]
        for step, sign in product(_ONWARD, (-1, 1)):
            if first < (index := second + sign * step) < len(self._views):
                view = self._views[index]
                rows, partners = shared(end.ids, view.ids)
                seeds = Seeds.between(end.points[rows], view.points[partners])
                onward = carry(found, target, self._load(view), seeds, self._optics)
                view.add(onward.ids, onward.points)
                reached.append(index)
        end.add(found.ids, found.points)
        starts = [each for each in (first - 1, first, first + 1) if each >= 0]
        pairs = *product(starts, reached), *product([second], reached)
        self.pairs.update((min(pair), max(pair)) for pair in pairs if pair[0] != pair[1])
        self._shots[self._shots == self._shots[second]] = self._shots[first]
        return True
