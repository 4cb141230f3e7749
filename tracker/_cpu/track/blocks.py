"""Block matching with a ratio test, as in kernels/track/blocks.cu and blocks.cuh."""

from typing import Any, NamedTuple

import cv2
import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from tracker._contract.robust import block_grid
from tracker._cpu.constants import Constants
from tracker._cpu.flow.lucas_kanade import Flags, Floats, Pixels
from tracker._runtime.kernels import enumerators

_BLOCK = Constants("track/blocks.cu")
_BOX, _SIDE, _REACH = _BLOCK.BOX, _BLOCK.SIDE, _BLOCK.REACH
_SPAN, _SHIFTS = _BOX * _SIDE, 2 * _REACH
_PLANE = _SIDE + _SHIFTS // _BOX - 1
_MARGIN = _SPAN + _SHIFTS  # of a frame that is smaller than the search
_BLANK, _NO_MATCH, _MIXED, _TIE, _ROUGH, _LIKELY, _CERTAIN = enumerators(
    "track/blocks.cuh", "BlockVerdict"
).values()
_V, _U = 2 * np.mgrid[:_SIDE, :_SIDE] - (_SIDE - 1)
_DOWN, _ACROSS = np.mgrid[-1:2, -1:2].reshape(2, -1)

_MATCH = np.dtype(
    [
        ("centre", np.float32, 2),  # in the last frame
        ("residual", np.float32),  # squared grey levels, at the best shift
        ("verdict", np.int32),
        ("slope", np.float32, (2, 2)),  # of the step, across the block
        ("step", np.float32, 2),  # at the centre
        ("refuted", np.float32, 2),  # a track's step that fits clearly worse than the best, or NaN
    ]
)


class Guides(NamedTuple):
    """What the blocks around some points say of them."""

    points: Floats  # where each went, or NaN
    slacks: Floats
    certain: Flags
    mixed: Flags  # what is around it did not move as one
    changed: Flags  # nothing around it fits well: it may be beyond the search
    refuted: Floats  # by its own cell's block


class Blocks:
    """A grid over the frame. Each cell that has ambiguous tracks matches a block around them."""

    def __init__(
        self, previous: Pixels, current: Pixels, points: Floats, steps: Floats, ranks: NDArray[Any]
    ) -> None:
        """The first track of the lowest rank leads its cell's block."""
        self._size = current.shape[1], current.shape[0]
        self._grid = block_grid(self._size)
        self._matches = np.zeros(self._grid[::-1], _MATCH)
        self._matches["refuted"] = np.nan
        cells, order = self._cells(points) @ (1, self._grid[0]), ranks.argsort(kind="stable")
        for cell, first in zip(*np.unique(cells[order], return_index=True), strict=True):
            members = points[cells == cell].astype(int)
            centre, match = members.sum(axis=0) // len(members), self._matches.ravel()[cell]
            _match(previous, current, centre, steps[order[first]], match)

    def guide(self, points: Floats, found: Floats) -> Guides:
        """The nearest block that fits well decides. The points must be inside the frame.

        A block that may show another surface can only confirm where a track was `found`.
        """
        (x, y), (columns, rows) = self._cells(points).T[..., None], self._grid
        around = self._matches[(y + _DOWN).clip(0, rows - 1), (x + _ACROSS).clip(0, columns - 1)]
        verdicts, residuals = around["verdict"], around["residual"]
        offsets = points[:, None] - around["centre"]
        ends = points[:, None] + around["step"] + (around["slope"] * offsets[:, :, None]).sum(3)
        costs = residuals * (np.square(offsets).sum(axis=2) + _BLOCK.NEAR_BLOCK**2)
        chosen = np.arange(len(points)), np.where(verdicts > _TIE, costs, np.inf).argmin(axis=1)
        verdict, residual, offset, end = (a[chosen] for a in (verdicts, residuals, offsets, ends))
        tie = np.where(verdicts == _TIE, residuals, np.inf).min(axis=1)
        mixed = np.where(verdicts == _MIXED, residuals, 0).max(axis=1)

        apart = np.linalg.norm(ends - end[:, None], axis=2) > 2 * _BLOCK.AGREEMENT
        weak = (apart & (verdicts > _TIE)).any(axis=1) | (mixed > _BLOCK.OTHER_SURFACE * residual)
        weak = (verdict == _ROUGH) | weak & (np.abs(offset).max(axis=1) >= _BLOCK.NEAR_BLOCK)
        usable = (verdict > _TIE) & (residual <= np.maximum(_BLOCK.WORSE_FIT * tie, _BLOCK.NOISE))
        usable &= ~weak | (np.hypot(*(found - end).T) < _BLOCK.AGREEMENT)
        return Guides(
            np.where(usable[:, None], end, np.float32(np.nan)),
            _BLOCK.SLACK + _BLOCK.SLACK_GROWTH * usable * np.hypot(*offset.T),
            (verdict != _LIKELY) & np.isinf(tie) & (mixed == 0),
            (mixed > 0) | (verdict > _TIE) & ~usable,
            np.isin(verdicts.max(axis=1), (_NO_MATCH, _MIXED, _ROUGH)),
            around["refuted"][:, 4],
        )

    def _cells(self, points: Floats) -> NDArray[np.intp]:
        return np.asarray(points.astype(int) * self._grid // self._size)


def _match(previous: Pixels, current: Pixels, centre: Floats, step: Floats, match: np.void) -> None:
    middle, corner = _place(centre, step, np.array(current.shape[::-1]))
    first, terms = middle - _REACH, _terms(_means(previous, corner - 1, _SPAN))
    region = _means(current, corner + first, _BOX * _PLANE)
    peaks, variance = _peaks(region, terms[0]), float(terms[0].var())
    match["verdict"] = unmatched = (
        _NO_MATCH if _BLOCK.MAX_RESIDUAL_SHARE * variance > _BLOCK.NOISE else _BLANK
    )
    if not len(peaks):
        return
    own = np.rint(step) - first  # the leading track's step is judged too, after the peaks
    has_own = ((own >= 0) & (own < _SHIFTS)).all()
    x, y = np.vstack([peaks, own.astype(int)]).T if has_own else peaks.T
    seen = sliding_window_view(region, (_SPAN - _BOX + 1,) * 2)[y, x, ::_BOX, ::_BOX]
    residuals, fits = _regress(terms, seen)

    best = residuals[: len(peaks)].argmin()
    others = np.square(peaks - peaks[best]).sum(axis=1) > _BLOCK.SAME_PEAK
    residual, rival = residuals[best], residuals[: len(peaks)][others].min(initial=np.inf)
    noise = _BLOCK.NOISE + 2 * _BLOCK.MIN_RESIDUAL_SHARE * variance
    verdict = _LIKELY if residual < min(_BLOCK.LIKELY_RATIO * rival, _BLOCK.NOISE) else _TIE
    verdict = _MIXED if residual >= noise else verdict
    if residual < _BLOCK.CERTAIN_RATIO * rival:
        verdict = _CERTAIN if residual < _BLOCK.NOISE + _BLOCK.ROUGH_SHARE * variance else _ROUGH
    at_rim = (peaks[best] % (_SHIFTS - 1) == 0).any()  # the peak may lie beyond
    if residual >= _BLOCK.MAX_RESIDUAL_SHARE * variance or (at_rim and verdict > _TIE):
        verdict = unmatched
    warp = -fits[best, 4:] / fits[best, 0]
    match["centre"], match["residual"] = corner + (_SPAN - 1) / 2, residual
    match["verdict"], match["slope"] = verdict, warp[:4].reshape(2, 2) / 16
    match["step"] = first + peaks[best] + 2 * warp[4:]
    if has_own and residual < _BLOCK.LIKELY_RATIO * residuals[-1]:
        match["refuted"] = step


def _place(centre: Floats, step: Floats, size: Floats) -> tuple[Floats, Floats]:
    """The middle of the search, and the block's corner."""
    spare, step = np.maximum(size - _SPAN - _SHIFTS, 0), np.nan_to_num(step)
    middle = np.rint(step - step.clip(-_BLOCK.LEAD, _BLOCK.LEAD)).clip(-spare, spare).astype(int)
    low, high = np.maximum(_REACH - middle, 0), size - _SPAN - np.maximum(_REACH + middle, 0)
    return middle, np.where(low <= high, (centre - _SPAN // 2).clip(low, high), (low + high) // 2)


def _means(image: Pixels, corner: Floats, side: int) -> NDArray[np.int16]:
    """Of the box at each pixel of a square."""
    (left, top), end = corner.tolist(), side + _BOX - 1
    if min(left, top) < 0 or left + end > image.shape[1] or top + end > image.shape[0]:
        rows, columns = (
            np.pad(np.arange(length), _MARGIN, "reflect")[_MARGIN + start :][:end]
            for start, length in zip((top, left), image.shape, strict=True)
        )
        image, left, top = image[rows][:, columns], 0, 0
    square = image[top : top + end, left : left + end]
    sums = cv2.boxFilter(square, cv2.CV_16S, (_BOX, _BOX), anchor=(0, 0), normalize=False)
    return np.asarray((sums[:side, :side] + 8) // 16)


def _terms(means: NDArray[np.int16]) -> Floats:
    """The block, three second derivatives and six terms of a warp."""

    def at(x: int, y: int) -> NDArray[np.int16]:
        return means[1 + y :: _BOX, 1 + x :: _BOX]

    dx, dy, twice = at(1, 0) - at(-1, 0), at(0, 1) - at(0, -1), 2 * at(0, 0)
    blur = [at(1, 0) + at(-1, 0) - twice, at(0, 1) + at(0, -1) - twice]
    blur += [at(1, 1) + at(-1, -1) - at(1, -1) - at(-1, 1)]
    tilts = [(slope * place + 8) >> 4 for slope in (dx, dy) for place in (_U, _V)]
    return np.array([at(0, 0) - 128, *blur, *tilts, dx, dy], np.float32).clip(-128, 127)


def _peaks(region: NDArray[np.int16], block: Floats) -> NDArray[np.intp]:
    """The shifts (x, y) at which the block's correlation peaks."""
    parted = _BOX, _PLANE, _BOX, _PLANE  # by their place within a box, as the kernel has them
    planes = region.reshape(parted[::-1]).transpose(1, 0, 3, 2).reshape(region.shape)
    scores, mean = np.empty(region.shape, np.float32), block.mean()
    scores[: 1 - _SIDE, : 1 - _SIDE] = cv2.matchTemplate(
        planes.astype(np.float32) - np.float32(128 + mean), block - mean, cv2.TM_CCOEFF_NORMED
    )
    run = _SHIFTS // _BOX
    surface = scores.reshape(parted)[:, :run, :, :run].transpose(1, 0, 3, 2).reshape(_SHIFTS, -1)
    least = max(surface.max() - _BLOCK.PEAK_RANGE, _BLOCK.MIN_PEAK) if block.std() else np.inf
    is_peak = (surface > least) & (surface >= cv2.dilate(surface, np.ones((3, 3))))
    return np.argwhere(is_peak)[:, ::-1]


def _regress(terms: Floats, seen: NDArray[Any]) -> tuple[Floats, Floats]:
    """Fit the terms to each block that was seen. Residuals are in the first term's grey levels."""
    terms, seen = (each.reshape(len(each), -1).astype(float) for each in (terms, seen))
    terms, seen = ((each - each.mean(axis=1, keepdims=True)) / _SIDE for each in (terms, seen))
    products, sums, share = terms @ terms.T, seen @ terms.T, _BLOCK.RIDGE_SHARE
    ridge = share * products.diagonal() + [share, *[_BLOCK.RIDGE] * (len(terms) - 1)]
    fits = sums @ np.linalg.inv(products + np.diag(ridge))
    explained = (sums * fits).sum(axis=1) / ((seen * seen).sum(axis=1) + share)
    shares = 1 - explained + _BLOCK.MIN_RESIDUAL_SHARE
    return shares * products[0, 0] + _BLOCK.MIN_RESIDUAL, fits
