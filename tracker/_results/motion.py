"""The result of `estimate_motion`."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from tracker._results.base import Result
from tracker._results.plurals import plural


class Motion(Result):
    """A fitted motion: `matrix`, `inliers` and `ok`. It is true if `ok` is."""

    __slots__ = ()
    _FIELDS = ("inliers", "matrix", "ok")

    @property
    def matrix(self) -> NDArray[np.float64]:
        """float64 (3, 3), all NaN unless `ok`.

        It maps a source (x, y, 1) to its target, and its last element is 1. A fundamental matrix
        F has ``target @ F @ source == 0``, rank 2 and unit norm.
        """
        return self._column("matrix")

    @property
    def inliers(self) -> NDArray[np.bool_]:
        """bool (N,): which input rows are within the threshold of `matrix`; none unless `ok`."""
        return self._column("inliers")

    @property
    def ok(self) -> bool:
        """Whether the inliers fix the model, and are more than unrelated points would give.

        For tracks, they must also not be a crowded patch that sparser tracks move away from.
        """
        return bool(self._column("ok"))

    def __bool__(self) -> bool:
        return self.ok

    def _copied(self) -> list[str]:
        return self._fields()  # its table may be that of some tracks

    def _padded_rows(self, name: str) -> int:
        return 3 if name == "matrix" else self._capacity

    def _shown(self) -> dict[str, NDArray[Any]]:
        return {f"matrix[:, {n}]": self.matrix[:, n] for n in range(3)} if self.ok else {}

    def _summary(self) -> str:
        if not self.ok:
            return f"no fit to {plural(len(self), 'pair')}"
        return f"{self.inliers.sum():,} of {len(self):,} pairs are inliers"
