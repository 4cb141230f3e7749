"""Hold what a box's corners say against its picture, as in kernels/boxes/verdict.cuh."""

import enum
import functools
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tracker._cpu.boxes.edges import Edges, centre_of, reach_of, resized, shifted
from tracker._cpu.boxes.flow import Scene
from tracker._cpu.boxes.picture import Picture
from tracker._cpu.constants import Constants
from tracker._cpu.image.gaps import Gaps

_K = Constants("boxes/verdict.cuh")
_SHIFTS = np.arange(-_K.RANGE, _K.RANGE)
_LENGTHS = np.add.outer(np.abs(_SHIFTS), np.abs(_SHIFTS))


class Carrier(enum.Enum):
    NONE = enum.auto()
    CORNERS = enum.auto()
    PICTURE = enum.auto()


class Testimony(NamedTuple):
    """What a box's corners say."""

    edges: Edges
    confidence: float  # zero if they failed
    proven: bool  # they have carried it before
    mixed: bool  # it was detected with an occluder in it


class _Search:
    """A picture's misses at every shift from where its box is expected."""

    def __init__(self, picture: Picture, pixels: NDArray[Any], expected: Edges) -> None:
        self._picture, self._expected, self._scale = picture, expected, 2**picture.level
        self._counts = picture.search(pixels, expected).astype(int)
        y, x = divmod(int((self._counts * _K.PIXELS_PER_MISS + _LENGTHS).argmin()), len(_SHIFTS))
        self._x, self._y = np.abs(_SHIFTS - _SHIFTS[x]), np.abs(_SHIFTS - _SHIFTS[y])[:, None]
        self._fewest = self._counts[y, x]
        self.fit = self._fewest / _K.SAMPLES
        self.best = shifted(expected, _SHIFTS[[x, y]] * self._scale)

    def is_distinct(self) -> bool:
        sides = 2 * reach_of(self._expected) / self._scale
        far_x, far_y = (_K.FAR_SHARE * sides).clip(_K.MIN_FAR, _K.MAX_FAR)
        rival = self._counts[(self._x >= far_x) | (self._y >= far_y)].min()
        return bool(rival - self._fewest >= _K.MIN_MARGIN * _K.SAMPLES)

    def mean_margin(self) -> float:
        return float(self._counts.mean() / _K.SAMPLES - self.fit)

    def settled(self, led: bool) -> Edges:
        """The box in the middle of the shifts that tie with the best."""
        ties = self._counts <= _K.TIE_FACTOR * self._fewest + _K.TIE * _K.SAMPLES
        pace_tie = _K.PACE_FACTOR * self._fewest + _K.PACE_TIE * _K.SAMPLES
        if led and self.fit > _K.PARTLY_HIDDEN and self._counts[_K.RANGE, _K.RANGE] <= pace_tie:
            return self._expected
        near = _K.PLAIN_TIES if self._picture.plain else _K.OTHER_TIES
        places = np.argwhere(ties & (np.maximum(self._x, self._y) <= near))
        return shifted(self._expected, (places.mean(axis=0)[::-1] - _K.RANGE) * self._scale)


class Verdict:
    """`pixels` is the frame at the picture's level."""

    def __init__(self, picture: Picture, pixels: NDArray[Any], expected: Edges) -> None:
        self._picture, self._pixels = picture, pixels
        self._expected = self.edges = expected  # if the picture carries the box
        self.missed = 1.0  # the share of samples, where the box is carried

    def judge(self, corners: Testimony, led: bool, gaps: Gaps, scene: Scene) -> Carrier:
        if corners.confidence < _K.DOUBTFUL and scene.is_cut:
            return Carrier.NONE
        picture, otherwise, at_corners = self._picture, Carrier.NONE, np.ones(_K.SAMPLES, bool)
        if corners.confidence:
            otherwise, at_corners = Carrier.CORNERS, self._misses_at(corners.edges)
        self.missed = float(at_corners.mean())
        if corners.confidence and not led and self._is_astray(corners):
            return Carrier.NONE
        if not picture.stands_out:
            return otherwise
        if picture.plain and self.missed > _K.NO_FIT:
            otherwise = Carrier.NONE
        if not led and self.missed <= _K.MIN_WON:
            return otherwise
        search = self._search
        self.edges = search.settled(led)
        if led and search.fit > _K.LEADING_FIT:
            return Carrier.NONE
        if not led and not self._is_better(corners, at_corners):
            return otherwise
        if scene.is_cut or gaps.are_near(centre_of(self.edges)[None])[0]:
            return otherwise
        vague = search.fit > _K.WHOLE_FIT and not search.is_distinct()
        if led and (vague or search.mean_margin() < _K.PLAIN_MARGIN):
            return Carrier.NONE

        leaps = self._distance(self.edges, self._expected) > _K.MAX_LEAP
        steady = picture.plain and (led or corners.proven)
        if corners.mixed or (leaps and (steady or search.fit > _K.CLOSE_FIT)):
            return Carrier.NONE
        if picture.plain and search.fit < _K.WHOLE_FIT:
            self._resize()
        self.missed = search.fit
        return Carrier.PICTURE

    @functools.cached_property
    def _search(self) -> _Search:
        return _Search(self._picture, self._pixels, self._expected)

    def _misses_at(self, edges: Edges, zoom: float = 1) -> NDArray[np.bool_]:
        return self._picture.misses_at(self._pixels, edges, zoom)

    def _distance(self, first: Edges, second: Edges) -> float:
        return float(np.abs(first - second).max() / 2**self._picture.level)

    def _is_astray(self, corners: Testimony) -> bool:
        """Whether the box may be on any copy of a pattern."""
        swerves = self._distance(corners.edges, self._expected) > _K.MAX_SWERVE
        doubtful = corners.confidence < _K.DOUBTFUL and not self._picture.plain
        if not (doubtful or (swerves and not self._picture.stands_out)):
            return False
        search = self._search
        repeats = not search.is_distinct() and search.mean_margin() > _K.PATTERN_MARGIN
        return bool(repeats and search.fit < _K.CLOSE_FIT)

    def _is_better(self, corners: Testimony, at_corners: NDArray[np.bool_]) -> bool:
        at_best = self._misses_at(self._search.best)
        seen = self._picture.in_view(self._pixels, self._expected)
        won, lost = (seen & at_corners & ~at_best).mean(), (at_best & ~at_corners).mean()
        if self._search.fit > _K.GOOD_FIT or won - _K.ODDS * lost <= _K.MIN_WON:
            return False
        sure = corners.proven and corners.confidence > _K.SURE
        lead = _K.MIXED_LEAD if corners.mixed else _K.SURE_LEAD * sure
        if lead * self._search.fit > self.missed:
            return False
        if not corners.confidence:
            return self._search.is_distinct()
        return bool(self._distance(corners.edges, self.edges) >= _K.MIN_SLIP)

    def _resize(self) -> None:
        here, grown, shrunk = (self._misses_at(self.edges, _K.ZOOM**n) for n in (0, 1, -1))
        across, down = (np.abs(self._picture.offsets[here]) * reach_of(self.edges)[::-1]).T
        count, at_sides = here.sum(), (across > down).sum()
        if grown.sum() <= count:
            self.edges = resized(self.edges, _K.ZOOM**0.5)
        elif shrunk.sum() < _K.SHRUNK_MISSES * count and count <= 4 * at_sides <= 3 * count:
            self.edges = resized(self.edges, _K.ZOOM**-0.5)
