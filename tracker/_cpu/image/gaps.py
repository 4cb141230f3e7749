"""Pixels with no data, as in kernels/image/gaps.cuh, which defines the words."""

from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from tracker._contract.tone import corners_of_cells
from tracker._cpu.constants import Constants

_GAPS = Constants("image/gaps.cuh")


class Gaps:
    """Where there are too many gaps within `reach` pixels."""

    def __init__(self, holes: NDArray[np.bool_] | None, reach: int) -> None:
        self._holes, self._near = holes, None
        if holes is not None:
            pairs = holes[:-1] & holes[1:]
            ends = [(0, 1 + side % 2) for side in holes.shape]
            gaps = np.pad(pairs[:, :-1] & pairs[:, 1:], ends).view(np.uint8)
            counts = np.add.reduce(corners_of_cells(gaps), dtype=np.uint8)
            box = (2 * ((reach + 1) // 2) + 1,) * 2
            sums = cv2.boxFilter(
                counts, cv2.CV_32S, box, None, (-1, -1), False, cv2.BORDER_CONSTANT
            )
            self._near = sums > box[0] * box[1] // _GAPS.CELLS_PER_GAP

    @property
    def exist(self) -> bool:
        return self._near is not None and bool(self._near.any())

    def are_near(self, points: NDArray[Any]) -> NDArray[np.bool_]:
        if self._near is None:
            return np.zeros(len(points), bool)
        last = np.subtract(self._near.shape[::-1], 1)
        x, y = np.fmin(np.fmax(points * np.float32(0.5) + np.float32(0.25), 0), last).astype(int).T
        return np.asarray(self._near[y, x])

    def allowed(self, mask: Any) -> Any:
        """Return a mask that also keeps corners off holes and away from gaps."""
        if self._holes is None or self._near is None:
            return mask
        height, width = self._holes.shape
        clear = ~(self._holes | self._near.repeat(2, axis=0).repeat(2, axis=1)[:height, :width])
        return (clear if mask is None else clear & (mask != 0)).view(np.uint8)


def filled(pixels: NDArray[Any], holes: NDArray[np.bool_]) -> NDArray[np.uint8]:
    """Each hole is a mean of the data met in four directions, weighted by their nearness."""
    if holes.all():
        return np.full_like(pixels, _GAPS.FILL_GREY)
    reach = _GAPS.FILL_REACH
    known = np.pad(np.where(holes, np.int16(-1), pixels), reach, constant_values=-1)
    places = np.flatnonzero(np.pad(holes, reach))
    sums, weights = np.full(len(places), _GAPS.FILL_GREY), np.ones(len(places), int)
    for direction in 1, -1, known.shape[1], -known.shape[1]:
        rows, distance = np.arange(len(places)), 1
        while distance <= reach:
            met = known.take(places[rows] + direction * distance)
            found = met >= 0
            weight = (reach // distance) ** 2
            sums[rows[found]] += met[found].astype(int) * weight
            weights[rows[found]] += weight
            rows, distance = rows[~found], 2 * distance
    rows = np.flatnonzero(weights <= reach**2)  # no neighbour has data, as where dead lines cross
    for corner in np.add.outer([-known.shape[1], known.shape[1]], [-1, 1]).flat:
        met = known.take(places[rows] + corner).astype(int)
        sums[rows] += met.clip(0) * _GAPS.CORNER_WEIGHT
        weights[rows] += (met >= 0) * _GAPS.CORNER_WEIGHT
    pixels = pixels.copy()
    pixels[holes] = (sums + weights // 2) // weights
    return pixels
