"""Follow points through a clip on the CPU."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from tracker._contract.inputs import Image
from tracker._contract.paths import Scales, grown
from tracker._cpu.image.grey import colours_of
from tracker._cpu.paths.follow import Followers, Sighting
from tracker._cpu.paths.motion import Flows
from tracker._cpu.paths.patch import K, View
from tracker._cpu.paths.search import Searcher

_GROUP = 96  # points at a time, whose arrays then fit the processor's cache


class CpuPathEngine:
    def __init__(self, queries: NDArray[np.float32], length: int) -> None:
        self._starts, self._queries = queries[:, 0].astype(np.int64), queries[:, 1:]
        self._points = np.zeros((len(queries), length, 2), np.float32)
        self._confidences = np.zeros((len(queries), length), np.float32)
        self._groups: list[tuple[NDArray[np.intp], Followers]] = []
        self._previous: NDArray[np.uint8] | None = None
        self._direction = 1

    def step(self, frame: Image, number: int) -> None:
        if number >= self._points.shape[1]:
            self._resize(grown(number))
        scales, colours = Scales.of(frame.size), colours_of(frame)
        view, grey = View(colours, scales), Flows.shrunk(colours, scales.flow)
        searcher = Searcher(view)
        if self._previous is not None:
            flows = Flows(self._previous, grey, scales.flow)
            for rows, followers in self._groups:
                self._note(rows, number, followers.step(view, searcher, flows))
        self._previous = grey

        begun = np.flatnonzero(self._starts == number)
        self._points[begun, number], self._confidences[begun, number] = self._queries[begun], 1
        for at in range(0, len(begun), _GROUP):
            rows = begun[at : at + _GROUP]
            self._add(rows, Followers.start(view, searcher, self._queries[rows]))

    def turn(self, length: int) -> None:
        self._resize(length)
        self._groups, self._previous, self._direction = [], None, -1

    def finish(self) -> dict[str, NDArray[Any]]:
        confidences = self._confidences
        return {"points": self._points, "visible": confidences > 0.5, "confidences": confidences}

    def _add(self, rows: NDArray[np.intp], followers: Followers) -> None:
        """A group costs time whatever its size, so small ones are joined."""
        if self._groups and len(self._groups[-1][0]) + len(rows) <= _GROUP:
            earlier, others = self._groups.pop()
            rows, followers = np.concatenate([earlier, rows]), others.joined(followers)
        self._groups.append((rows, followers))

    def _note(self, rows: NDArray[np.intp], number: int, found: Sighting) -> None:
        self._points[rows, number], self._confidences[rows, number] = found[:2]
        for index in np.flatnonzero(found.closed_gaps):  # as `close_gap` in follow.cu
            back = np.arange(1, found.closed_gaps[index] + 1)
            at = rows[index], number - self._direction * back
            shares = (1 - back / (len(back) + 1)) * (self._confidences[at] < K.GUESS)
            self._points[at] += shares[:, None] * found.misses[index]

    def _resize(self, length: int) -> None:
        if more := length - self._points.shape[1]:
            ends = (0, 0), (0, max(more, 0))
            self._points = np.pad(self._points[:, :length], (*ends, (0, 0)))
            self._confidences = np.pad(self._confidences[:, :length], ends)
