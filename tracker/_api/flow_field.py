"""The result of `dense_flow`. It is here, above the back ends, because `sample` runs on one."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from tracker._api import backends
from tracker._inputs.points import capacity_of, read_points
from tracker._results.base import Flow, Result


class FlowField(Result):
    """Where each pixel went: `flow`, and with ``check=True``, `consistent`.

    Its arrays are never padded, so `gpu` has no `count`.
    """

    __slots__ = ()
    _FIELDS = ("flow", "consistent")
    _COUNTED = False

    @property
    def flow(self) -> NDArray[np.float32]:
        """float32 (H, W, 2): the x and y to add to each pixel's place; NaN near a gap."""
        return self._column("flow")

    @property
    def consistent(self) -> NDArray[np.bool_]:
        """bool (H, W), with `check`: the pixel stays in view, and the backward flow returns it."""
        if not self._has("consistent"):
            raise AttributeError("this field has no consistent; dense_flow(check=True) adds it")
        return self._column("consistent")

    def sample(self, points: Any, *, stream: Any = None) -> Flow:
        """Move points by the flow, which is interpolated between pixels.

        A field on the GPU is read there, without a wait.

        Parameters
        ----------
        points : array (N, 2) or (N, 1, 2), or a result
            x and y in the previous frame.
        stream
            As for `detect_corners`; only for a field on the GPU.

        Returns
        -------
        Flow
            One row for each point. A point is `found` if both its ends are inside the image, it has
            a flow, and its pixel is `consistent` if that was checked. `errors` are over 7×7 pixels.

        Examples
        --------
        >>> moved = dense_flow(first, second, check=True).sample(detect_corners(first))
        """
        on_host = self._table is None
        if on_host and stream is not None:
            raise ValueError("stream is for a GPU, but this field is on the host")
        backend, run = backends.choose("cpu" if on_host else "cuda", None, stream)
        starts = read_points("points", points, backend)
        capacity = capacity_of(points, starts)
        return Flow(run.sample_field(self._table or self._columns, starts, capacity), capacity)

    def __len__(self) -> int:
        return self._shape[0]

    @property
    def _shape(self) -> tuple[int, ...]:
        return (self._columns if self._table is None else self._table.layout.columns)["flow"].shape

    def _column(self, name: str) -> NDArray[Any]:
        if self._table is not None and name not in self._columns:
            from tracker._cuda import fetched  # a back end is loaded at its first use

            column = fetched(self._table, name)
            column.flags.writeable = False
            self._columns[name] = column
        return self._columns[name]

    def _shown(self) -> dict[str, NDArray[Any]]:
        return {}

    def _summary(self) -> str:
        lengths = np.hypot(self.flow[..., 0], self.flow[..., 1])
        lengths = lengths[np.isfinite(lengths)]
        summary = f"{self._shape[1]}x{self._shape[0]}, "
        summary += f"{lengths.mean():.2f} px on average" if len(lengths) else "no data"
        if self._has("consistent"):
            summary += f", {self.consistent.mean():.1%} consistent"
        return summary
