"""The result of `follow_points`."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from tracker._results.base import Result
from tracker._results.plurals import plural


class Paths(Result):
    """Where each query's point is in every frame of a clip, with a row for each query.

    Its arrays are never padded, so `gpu` has no `count`.
    """

    __slots__ = ()
    _FIELDS = ("points", "visible", "confidences")
    _COUNTED = False

    @property
    def points(self) -> NDArray[np.float32]:
        """float32 (N, T, 2): x and y. Where not `visible`, a best guess, which may be off frame."""
        return self._column("points")

    @property
    def visible(self) -> NDArray[np.bool_]:
        """bool (N, T): whether the point is seen in the frame, and not hidden, outside or lost."""
        return self._column("visible")

    @property
    def confidences(self) -> NDArray[np.float32]:
        """float32 (N, T): from 0 to 1, how sure it is that the point is seen at that place."""
        return self._column("confidences")

    def __len__(self) -> int:
        return self._capacity

    def _shown(self) -> dict[str, NDArray[Any]]:
        return {
            "first point": self.points[:, 0],
            "last point": self.points[:, -1],
            "frames visible": self.visible.sum(axis=1),
            "mean confidence": self.confidences.mean(axis=1),
        }

    def _summary(self) -> str:
        count, length = self.visible.shape
        summary = f"{plural(count, 'point')} through {plural(length, 'frame')}"
        return f"{summary}, {self.visible.mean():.1%} visible" if count else summary
