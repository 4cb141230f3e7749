"""The results of the matching calls."""

import numpy as np
from numpy.typing import NDArray

from tracker._results.base import Result
from tracker._results.plurals import plural


class Matches(Result):
    """Matched rows, in query order: `pairs`, `distances` and, where known, their points."""

    __slots__ = ()
    _FIELDS = ("pairs", "distances", "query_points", "train_points")

    @property
    def pairs(self) -> NDArray[np.int32]:
        """int32 (N, 2): a query row and its train row."""
        return self._column("pairs")

    @property
    def distances(self) -> NDArray[np.float32]:
        """float32 (N,): the number of bits that differ."""
        return self._column("distances")

    @property
    def query_points(self) -> NDArray[np.float32]:
        """float32 (N, 2): the point of each match's query row."""
        return self._points_of("query")

    @property
    def train_points(self) -> NDArray[np.float32]:
        """float32 (N, 2): the point of each match's train row."""
        return self._points_of("train")

    def _points_of(self, side: str) -> NDArray[np.float32]:
        name = f"{side}_points"
        if not self._has(name):
            raise AttributeError(
                f"these matches have no {name}; give match_descriptors Keypoints as {side}, "
                f"or {name}= beside the descriptors"
            )
        return self._column(name)

    def _summary(self) -> str:
        return plural(len(self), "pair")


class KnnMatches(Result):
    """Each query row's nearest train rows, nearest first: `indices` and `distances`."""

    __slots__ = ()
    _FIELDS = ("indices", "distances")

    @property
    def indices(self) -> NDArray[np.int32]:
        """int32 (Q, k): train rows, then -1 where there are fewer than k."""
        return self._column("indices")

    @property
    def distances(self) -> NDArray[np.float32]:
        """float32 (Q, k): the number of bits that differ; infinite where the index is -1."""
        return self._column("distances")

    def _summary(self) -> str:
        return f"the {self.indices.shape[1]} nearest for {plural(len(self), 'row')}"
