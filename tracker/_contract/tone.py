"""A frame's tone curve on the host, with the float32 arithmetic of kernels/image/tone.cuh.

That file defines the words. The CPU back end tracks with this, and pictures are drawn with it.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tracker._contract.ranges import ValueRange, exceeds_float32, too_narrow
from tracker._runtime.kernels import constant, float_constant
from tracker._runtime.sizes import ceil_div

Floats = NDArray[np.float32]

_FILE = "image/tone.cuh"
_FRACTIONS, _BEYOND = constant(_FILE, "FRACTIONS"), constant(_FILE, "BEYOND")
_WEIGHTS = [
    np.float32(constant("image/ingest.cuh", name) / (1 << 15)) for name in ("BLUE", "GREEN", "RED")
]
_BAND_SAMPLES = 1 << 16  # converted at once, so that they stay in the cache
_ZERO, _WHITE = np.float32(0), np.float32(255)


def _number(name: str) -> np.float32:
    return np.float32(float_constant(_FILE, name))


class Summary(NamedTuple):
    has: int = 0
    white: np.float32 = _ZERO
    low: np.float32 = _ZERO
    high: np.float32 = _ZERO
    cell_span: np.float32 = _ZERO
    bulk_low: np.float32 = _ZERO
    bulk_high: np.float32 = _ZERO
    max_gain: np.float32 = _ZERO
    void_low: np.float32 = _ZERO
    void_high: np.float32 = _ZERO

    @property
    def bulk(self) -> np.float32:
        return (self.bulk_high - self.bulk_low) - (self.void_high - self.void_low)

    @property
    def adapts(self) -> bool:
        return bool(self.white > 0 and self.high - self.low > _number("MIN_SPAN"))

    def shared_with(self, other: "Summary") -> "Summary":
        apart = self.bulk_low > other.bulk_high or other.bulk_low > self.bulk_high
        if not (self.adapts and other.adapts) or self.white != other.white or apart:
            return self
        void_low = max(self.void_low, other.void_low)
        return Summary(
            self.has | other.has,
            self.white,
            min(self.low, other.low),
            max(self.high, other.high),
            max(self.cell_span, other.cell_span),
            min(self.bulk_low, other.bulk_low),
            max(self.bulk_high, other.bulk_high),
            max(self.max_gain, other.max_gain),
            void_low,
            max(void_low, min(self.void_high, other.void_high)),
        )

    @property
    def keeps_scaling(self) -> bool:
        if not self.adapts:
            return True
        scale, bulk = _WHITE / self.white, self.bulk
        resolved = (
            bulk * scale >= _number("USED_BULK") or self.max_gain <= _number("MIN_STRETCH") * scale
        )
        used = self.cell_span >= _number("USED_SHARE") * self.white and resolved
        return not self.has & _BEYOND and bool(used or not self.has & _FRACTIONS)

    def toned(self, samples: Floats) -> NDArray[np.uint8]:
        return np.concatenate([_as_bytes(self._levels(samples[rows])) for rows in _bands(samples)])

    def _levels(self, samples: Floats) -> Floats:
        """`Curve`"""
        whole, bulk = self.high - self.low, self.bulk
        gain = min(_number("BULK_LEVELS") / bulk, self.max_gain)
        levels: Floats = samples.clip(self.low, self.high) - self.low
        if gain <= _number("MIN_STRETCH") * (_WHITE / whole):
            return levels * (_WHITE / whole)
        outer = (_WHITE - gain * bulk) / (whole - bulk)
        inner: Floats = samples.clip(self.bulk_low, self.bulk_high) - self.bulk_low
        if self.void_high > self.void_low:
            inner -= samples.clip(self.void_low, self.void_high) - self.void_low
        return levels * outer + inner * (gain - outer)


class Samples(NamedTuple):
    """An image of any type."""

    scaled: NDArray[np.uint8]  # by its `ValueRange`, with the image's first three channels
    channels: Floats  # likewise, as they were; NaN for no data
    grey: Floats
    summary: Summary


@np.errstate(all="ignore")
def read_samples(name: str, pixels: NDArray[Any], rgb: bool, value_range: ValueRange) -> Samples:
    channels = (pixels if pixels.ndim == 2 else pixels[..., :3]).astype(np.float32, order="C")
    scaled, has = np.empty(channels.shape, np.uint8), 0
    grey = channels if channels.ndim == 2 else np.empty(channels.shape[:2], np.float32)
    white, limit = np.float32(value_range.white), _number("MAX_SAMPLE")
    overshoot = _number("OVERSHOOT") if white == 1 else _ZERO
    rounding = _number("HALF_ROUNDING" if pixels.dtype == np.float16 else "ROUNDING")
    for rows in _bands(channels):
        band = channels[rows]
        least, greatest = band.min(), band.max()
        if not -limit < least <= greatest < limit:
            absent = ~(np.abs(band) < limit)
            band[absent if band.ndim == 2 else absent.any(axis=2)] = np.nan
            least, greatest = _least(band), _greatest(band)
        if band.ndim == 3:
            blue, green, red = np.moveaxis(band, 2, 0)[:: -1 if rgb else 1]
            grey[rows] = blue * _WEIGHTS[0] + green * _WEIGHTS[1] + red * _WEIGHTS[2]
        levels = value_range.levels(band)
        if least < -overshoot or greatest > white + overshoot:
            has |= _BEYOND
        if not has and (np.abs(levels - np.rint(levels)) > np.abs(levels) * rounding).any():
            has |= _FRACTIONS
        scaled[rows] = _as_bytes(levels)
    summary = _summarise(grey, has, white) if white else Summary()
    if exceeds_float32(pixels.dtype) and _is_too_narrow(summary):
        raise ValueError(too_narrow(name))
    return Samples(scaled, channels, grey, summary)


def tile_size(cells: int) -> int:
    return max(ceil_div(cells, constant(_FILE, "MAX_TILES")), constant(_FILE, "MIN_TILE"))


def corners_of_cells(plane: NDArray[Any]) -> list[NDArray[Any]]:
    """Each cell's four pixels, row by row. An odd side repeats its last."""
    if plane.shape[0] % 2 or plane.shape[1] % 2:
        plane = np.pad(plane, [(0, side % 2) for side in plane.shape], "edge")
    return [plane[y::2, x::2] for y in range(2) for x in range(2)]


def _bands(samples: Floats) -> list[slice]:
    rows = ceil_div(_BAND_SAMPLES, samples[0].size)
    return [slice(top, top + rows) for top in range(0, len(samples), rows)]


def _as_bytes(levels: Floats) -> NDArray[np.uint8]:
    """It overwrites `levels`. NaN is black."""
    levels.clip(0, 255, out=levels)
    levels[np.isnan(levels)] = 0
    return np.rint(levels, out=levels).astype(np.uint8)


def _summarise(grey: Floats, has: int, white: np.float32) -> Summary:
    low, high = _least(grey), _greatest(grey)
    whole = high - low
    if white == _WHITE and whole < _number("MIN_COUNTS"):
        has |= _FRACTIONS
    if not has:  # the straight line loses nothing
        return Summary(has, white, low, high, whole, low, high)
    a, b, c, d = corners_of_cells(grey)
    least = np.minimum(np.minimum(a, b), np.minimum(c, d))  # NaN unless the cell is whole
    greatest = np.maximum(np.maximum(a, b), np.maximum(c, d))
    cell_lows, cell_highs = _by_tile(np.fmin, greatest), _by_tile(np.fmax, least)
    cell_low, cell_high, flat = _least(cell_lows), _greatest(cell_highs), least == greatest
    least[flat] = greatest[flat] = np.nan
    lows, highs = _by_tile(np.fmin, greatest), _by_tile(np.fmax, least)
    enlarged = np.isnan(lows) & (cell_highs > cell_lows)  # by repeating pixels
    lows[enlarged], highs[enlarged] = cell_lows[enlarged], cell_highs[enlarged]
    tile = [2 * tile_size(cells) for cells in a.shape]
    noises, textures = _roughness(grey, tile, [2, 2]), _roughness(grey, tile, tile)

    tile_low, tile_high = _least(lows), _greatest(highs)
    if (span := tile_high - tile_low) > 0:
        if cell_low < tile_low - span * _number("PLATEAU_SLACK"):
            cell_low = tile_low
        if cell_high > tile_high + span * _number("PLATEAU_SLACK"):
            cell_high = tile_high
    cell_span = cell_high - cell_low if cell_high > cell_low else whole
    if span > 0 and 2 * (noises > 0).sum() > noises.size:
        cell_low, cell_high = tile_low, tile_high
    if (span := cell_high - cell_low) > 0:
        if low < cell_low - span * _number("PEAK_SLACK"):
            low = cell_low - span * _number("DEFECT_SLACK")
        if high > cell_high + span * _number("PEAK_SLACK"):
            high = cell_high + span * _number("DEFECT_SLACK")
    summary = Summary(has, white, low, high, cell_span, low, high)
    summary = _with_bulk(summary, lows, highs, noises, textures)
    if summary.max_gain < np.inf and cell_span >= whole * _number("PEAK_SHARE"):
        return summary._replace(cell_span=whole)
    return summary


def _with_bulk(
    summary: Summary, lows: Floats, highs: Floats, noises: Floats, textures: Floats
) -> Summary:
    """Find the bulk, its greatest gain and any void, from each tile's measures."""
    noise = _ranked(noises, 4)
    busy = textures > noise * _number("TEXTURE_RATIO")
    counts = busy | (busy.sum() * constant(_FILE, "BUSY_TILES") <= busy.size)
    low, high = _bulk(lows[counts], highs[counts])
    if np.isnan(low):
        return summary
    summary = summary._replace(bulk_low=low, bulk_high=high)
    summary = summary._replace(max_gain=_gain_for(summary.bulk, noise, textures))

    side = summary.bulk * _number("SIDE_SHARE")
    below, above = busy & (highs < low + side), busy & (lows > high - side)
    if min(below.sum(), above.sum()) * constant(_FILE, "SIDE_TILES") < busy.size:
        return summary
    if below.sum() + above.sum() < _number("PARTED_SHARE") * busy.sum():
        return summary
    (low, void_low), (void_high, high) = (_bulk(lows[each], highs[each]) for each in (below, above))
    parted = summary._replace(bulk_low=low, bulk_high=high, void_low=void_low, void_high=void_high)
    parted = parted._replace(max_gain=_gain_for(parted.bulk, noise, textures))
    is_wide = void_high - void_low > (high - low) * _number("VOID_SHARE")
    return parted if is_wide and parted.max_gain == np.inf else summary


def _bulk(lows: Floats, highs: Floats) -> tuple[np.float32, np.float32]:
    """The ends of these tiles' bulk; NaN if it spans nothing."""
    below, above = (_ranked(each, constant(_FILE, "OUTER_TILES")) for each in (-lows, highs))
    if not below + above > _number("MIN_SPAN"):
        return np.float32(np.nan), np.float32(np.nan)
    return -_grown(-lows, below, above), _grown(highs, above, below)


def _gain_for(bulk: np.float32, noise: np.float32, textures: Floats) -> np.float32:
    if _ranked(textures[textures > 0], 2) < bulk * _number("SKIRTS"):
        return _ZERO
    texture = _ranked(textures, 4)
    if texture > noise * _number("TEXTURE_RATIO") and texture > bulk * _number("TEXTURE_SHARE"):
        return np.float32(np.inf)
    gain = _number("NOISE_LEVELS") / noise if noise > 0 else _ZERO
    return min(gain, _number("PLAIN_LEVELS") / bulk)


def _ranked(values: Floats, part: int) -> np.float32:
    """The value that one in `part` of the others are above."""
    ordered = np.sort(values[~np.isnan(values)])
    return np.float32(ordered[-1 - len(ordered) // part] if len(ordered) else np.nan)


def _grown(ends: Floats, end: np.float32, other_end: np.float32) -> np.float32:
    ends = ends[~np.isnan(ends)]
    for _ in range(constant(_FILE, "MAX_GROWTHS")):
        new = ends[(ends > end) & (ends <= end + (end + other_end) * _number("GROWTH"))]
        if len(new) * constant(_FILE, "NEW_TILES") < len(ends):
            break
        end = new.max()
    return end


def _roughness(grey: Floats, tile: list[int], square: list[int]) -> Floats:
    """At the corners of the square, of so many rows and columns, that begins each tile."""
    top, left = (np.arange(0, side, step) for side, step in zip(grey.shape, tile, strict=True))
    bottom = np.minimum(top + square[0], grey.shape[0]) - 1
    right = np.minimum(left + square[1], grey.shape[1]) - 1
    a, b, c, d = (grey[np.ix_(y, x)] for y in (top, bottom) for x in (left, right))
    return np.asarray(np.abs(a - b - c + d))


def _is_too_narrow(summary: Summary) -> bool:
    distance, span = max(-summary.low, summary.high), summary.high - summary.low
    return bool(distance > _number("EXACT_INTEGERS") and 0 < span < distance * _number("MIN_SHARE"))


def _by_tile(extreme: np.ufunc, cells: Floats) -> Floats:
    down, across = map(tile_size, cells.shape)
    bands = [extreme.reduce(cells[top : top + down]) for top in range(0, len(cells), down)]
    return np.asarray(extreme.reduceat(bands, range(0, cells.shape[1], across), axis=1))


def _least(values: Floats) -> np.float32:
    return np.float32(np.fmin.reduce(values, axis=None))


def _greatest(values: Floats) -> np.float32:
    return np.float32(np.fmax.reduce(values, axis=None))
