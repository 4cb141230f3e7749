"""A box's picture of its object, as in sampling.cuh and search.cuh in kernels/boxes."""

from typing import Any, NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from tracker._cpu.boxes.edges import Edges, centre_of, reach_of
from tracker._cpu.constants import Constants

_TAKE, _FIND = Constants("boxes/sampling.cuh"), Constants("boxes/verdict.cuh")
_STEPS = np.outer(np.arange(_TAKE.CANDIDATES), [1, _TAKE.LATTICE_STRIDE]) % _TAKE.CANDIDATES
LATTICE = (_STEPS.astype(np.float32) + 0.5) * 2 / _TAKE.CANDIDATES - 1
_ARCH = 1 + ((1 - LATTICE**2).prod(axis=1) * _TAKE.CENTRE_WEIGHT).astype(int)
_WIDE = LATTICE * _TAKE.SURROUNDINGS
_WIDE = _WIDE[np.abs(_WIDE).max(axis=1) > 1]
KINDS = 4 * _TAKE.GREYS // _TAKE.KIND_GREYS
_OUTSIDE = 1000  # a grey level that misses every sample


class Picture(NamedTuple):
    offsets: NDArray[np.float32]  # (SAMPLES, 2): from the box's centre, in pixels of `level`
    greys: NDArray[np.float32]  # (SAMPLES,)
    slacks: NDArray[np.int16]  # (SAMPLES,): by how much each may differ
    width: float  # of the box, in pixels of `level`
    level: int
    stands_out: bool  # from its surroundings
    plain: bool

    def exposed(self, curve: NDArray[np.uint8]) -> "Picture":
        whole = np.rint(self.greys)
        return self._with_greys(self.greys + (curve[whole.astype(int)] - whole))

    def relit(self, pixels: NDArray[Any], edges: Edges) -> "Picture":
        """Move the grey levels to the straight line through the samples that fit in this box."""
        changes, whole = self._differences(pixels, edges, 1), np.rint(self.greys)
        fits = (np.abs(changes) <= self.slacks) & (self.slacks <= _FIND.SMOOTH_SLACK)
        if 4 * fits.sum() < len(fits):
            return self
        arms = whole - whole[fits].mean()
        slope = arms[fits] @ changes[fits] / (np.square(arms[fits]) + _FIND.LIGHT_RIDGE).sum()
        return self._with_greys(self.greys + changes[fits].mean() + slope * arms)

    def misses_at(self, pixels: NDArray[Any], edges: Edges, zoom: float = 1) -> NDArray[np.bool_]:
        return np.asarray(np.abs(self._differences(pixels, edges, zoom)) > self.slacks)

    def in_view(self, pixels: NDArray[Any], edges: Edges) -> NDArray[np.bool_]:
        return np.asarray(self._differences(pixels, edges, 1) != _OUTSIDE)

    def search(self, pixels: NDArray[Any], edges: Edges) -> NDArray[np.uint8]:
        """Count the samples that miss at each shift from -RANGE, by rows of shifts."""
        reach, size = _FIND.RANGE, np.array(pixels.shape[::-1])
        places = self._places(edges, 1).clip(-reach, size + reach)
        low, high = places.min(axis=0) - reach, places.max(axis=0) + reach
        region = np.full((high - low)[::-1], _OUTSIDE, np.int16)
        (left, top), (right, bottom) = low.clip(0, size), high.clip(0, size)
        x, y = np.maximum(-low, 0)
        region[y : y + bottom - top, x : x + right - left] = pixels[top:bottom, left:right]
        x, y = (places - reach - low).T
        windows = sliding_window_view(region, (2 * reach, 2 * reach))[y, x]
        # What is below its range wraps around to above it.
        windows -= (np.rint(self.greys).astype(np.int16) - self.slacks)[:, None, None]
        missed = windows.view(np.uint16) > (2 * self.slacks).astype(np.uint16)[:, None, None]
        return np.asarray(missed.view(np.uint8).sum(axis=0, dtype=np.uint8))

    def _with_greys(self, greys: NDArray[Any]) -> "Picture":
        return self._replace(greys=greys.clip(0, _TAKE.GREYS - 1).astype(np.float32))

    def _places(self, edges: Edges, zoom: float) -> NDArray[np.int64]:
        edges = edges / 2**self.level
        scale = np.float32(zoom) * (edges[2] - edges[0]) / np.float32(self.width)
        return np.asarray(np.floor(centre_of(edges) + scale * self.offsets), np.int64)

    def _differences(self, pixels: NDArray[Any], edges: Edges, zoom: float) -> NDArray[Any]:
        places = self._places(edges, zoom)
        seen = ((places >= 0) & (places < pixels.shape[::-1])).all(axis=1)
        x, y = places.T * seen
        return np.where(seen, pixels[y, x] - np.rint(self.greys), _OUTSIDE)


class Spots:
    """Those of some places in a box that are in view, with the range of the 3x3 pixels there."""

    def __init__(self, pixels: NDArray[Any], edges: Edges, shares: NDArray[Any]) -> None:
        places = np.floor(centre_of(edges) + shares * reach_of(edges)).astype(int)
        self.seen = ((places >= 1) & (places < np.subtract(pixels.shape[::-1], 1))).all(axis=1)
        self.places = places[self.seen]
        x, y = self.places.T
        near = np.array([pixels[y + j, x + i] for j in (-1, 0, 1) for i in (-1, 0, 1)], int)
        self.greys, self.lows, self.highs = near[4], near.min(axis=0), near.max(axis=0)
        contrasts = np.digitize(self.highs - self.lows, [_TAKE.FAINT, _TAKE.FLAT, _TAKE.SHARP])
        self.kinds = self.greys // _TAKE.KIND_GREYS * 4 + contrasts


def take_picture(pixels: NDArray[Any], level: int, edges: Edges) -> Picture | None:
    """With `pixels` and `edges` at that level. None if none of the box is in view."""
    inner, outer = Spots(pixels, edges, LATTICE), Spots(pixels, edges, _WIDE)
    arch = _ARCH[inner.seen]
    if not len(arch):
        return None
    inside = np.bincount(inner.kinds, arch, KINDS).astype(np.float32) / int(arch.sum())
    outside = np.bincount(outer.kinds, minlength=KINDS).astype(np.float32) + 0.5
    own = (inside / (inside + outside / (len(outer.kinds) + KINDS // 2)))[inner.kinds]
    running = np.cumsum(1 + (own * own * (4 * (_TAKE.RIM_WEIGHT + arch)).astype("f4")).astype(int))
    marks = (2 * np.arange(_TAKE.SAMPLES) + 1) * running[-1] // (2 * _TAKE.SAMPLES)
    drawn = np.searchsorted(running, marks, "right")

    greys, lows, highs = inner.greys[drawn], inner.lows[drawn], inner.highs[drawn]
    flat = greys[highs - lows < _TAKE.FLAT] * _TAKE.GREY_BINS // _TAKE.GREYS
    alike = np.convolve(np.bincount(flat, minlength=1), np.ones(_TAKE.PLAIN_BINS))
    swings = (highs - lows) / 2
    lows, highs = np.maximum(lows, greys - swings), np.minimum(highs, greys + swings)
    contrast = np.abs(np.r_[inner.greys, outer.greys] - arch @ inner.greys // arch.sum()).mean()
    noise = np.clip(_TAKE.NOISE_SHARE * contrast, _TAKE.MIN_SLACK, _TAKE.MAX_SLACK)
    shares = (own[drawn] * _TAKE.SHARE_STEPS).astype(int)
    return Picture(
        inner.places[drawn].astype(np.float32) + 0.5 - centre_of(edges),
        ((lows + highs) / 2).astype(np.float32),
        np.rint(noise + (highs - lows) / 2).clip(0, _FIND.WIDEST_SLACK).astype(np.int16),
        edges[2] - edges[0],
        level,
        stands_out=shares.mean() >= _TAKE.MIN_OWN_SHARE * _TAKE.SHARE_STEPS,
        plain=alike.max() >= _TAKE.PLAIN_SHARE * _TAKE.SAMPLES,
    )
