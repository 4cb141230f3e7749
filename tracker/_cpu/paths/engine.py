"""Follow points through a clip by chaining Lucas-Kanade from frame to frame."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from tracker._contract.inputs import Image
from tracker._contract.settings import FlowSettings
from tracker._cpu.flow.lucas_kanade import inside, lucas_kanade
from tracker._cpu.image.grey import Frame

_FLOW = FlowSettings((21, 21), max_level=3, max_iterations=30, epsilon=0.01, min_eigenvalue=1e-4)


class CpuPathEngine:
    def __init__(self, queries: NDArray[np.float32]) -> None:
        self._starts, self._queries = queries[:, 0].astype(np.int64), queries[:, 1:]
        self._points, self._visible = self._queries.copy(), np.ones(len(queries), bool)
        self._previous: Frame | None = None
        self._forward = True
        self._frames: dict[int, tuple[NDArray[np.float32], NDArray[np.bool_]]] = {}

    def step(self, frame: Image, number: int) -> None:
        current = Frame(frame, kept=True)
        moving = self._starts < number if self._forward else self._starts > number
        if self._previous is not None:
            images = self._previous.grey(current), current.grey(self._previous)
            ends, found, _ = lucas_kanade(*images, self._points[moving], None, _FLOW)
            self._points[moving] = ends
            self._visible[moving] &= found & inside(ends, frame.size)
        self._previous = current
        points, visible = self._frames.setdefault(
            number, (self._queries.copy(), np.ones(len(moving), bool))
        )
        points[moving], visible[moving] = self._points[moving], self._visible[moving]

    def turn(self, length: int) -> int:
        self._points, self._visible = self._queries.copy(), np.ones_like(self._visible)
        self._previous, self._forward = None, False
        return int(self._starts.max()) or -1

    def finish(self) -> dict[str, NDArray[Any]]:
        frames = [self._frames[number] for number in range(len(self._frames))]
        points, visible = (np.stack(column, axis=1) for column in zip(*frames, strict=True))
        return {"points": points, "visible": visible, "confidences": visible.astype(np.float32)}
