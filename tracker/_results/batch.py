"""The result of a BatchTracker."""

from collections.abc import Iterator, Sequence
from typing import Any, overload

import numpy as np
from numpy.typing import NDArray

from tracker._contract.inputs import Output
from tracker._results.base import GpuFields, Result
from tracker._results.plurals import plural
from tracker._results.tracks import Tracks
from tracker._runtime.table import DeviceTable


class BatchTracks(Result):
    """One frame of every camera: a sequence of `Tracks`, with None for a camera that was skipped.

    The fields of `gpu` are those of `Tracks`, stacked: ``gpu.points`` is (cameras, max_features, 2)
    and ``gpu.count`` is (cameras,). A skipped camera has a count of 0.
    """

    __slots__ = ("_every", "_cameras")
    _FIELDS = Tracks._FIELDS

    def __init__(
        self,
        cameras: Sequence[Output],
        capacity: int,
        present: Sequence[bool],
        stacked: DeviceTable | None = None,
    ) -> None:
        super().__init__(stacked or {}, capacity)
        self._every = [Tracks(each, capacity) for each in cameras]
        first = self._every[0]._table
        if first is not None and not first.checks:
            reader = _ColumnReader(first, [tracks._columns for tracks in self._every])
            for tracks in self._every:
                tracks._read_ahead = reader
        self._cameras = [
            tracks if given else None for tracks, given in zip(self._every, present, strict=True)
        ]

    @property
    def gpu(self) -> GpuFields:
        """Every camera's fields and `count`, stacked as CuPy arrays; the host never waits."""
        return _StackedFields(self)

    def wait(self) -> "BatchTracks":
        """Wait until every camera's tracks are ready, and return the result."""
        super().wait()
        if self._every[0]._table is not None and self._every[0]._table.checks:
            for tracks in self._every:
                tracks.wait()
        return self

    def to_host(self) -> "BatchTracks":
        """Return a copy that holds no GPU memory."""
        return BatchTracks(*self._host_arguments())

    def __len__(self) -> int:
        return len(self._cameras)

    def __iter__(self) -> Iterator[Tracks | None]:
        return iter(self._cameras)

    @overload
    def __getitem__(self, camera: int) -> Tracks | None: ...
    @overload
    def __getitem__(self, camera: slice) -> list[Tracks | None]: ...
    def __getitem__(self, camera: int | slice) -> Tracks | list[Tracks | None] | None:
        try:
            return self._cameras[camera]
        except IndexError:
            raise IndexError(f"there is no camera {camera}: there are {len(self)}") from None

    def __reduce__(self) -> tuple[Any, ...]:
        return BatchTracks, self._host_arguments()

    def _host_arguments(self) -> tuple[Sequence[Output], int, list[bool]]:
        present = [tracks is not None for tracks in self._cameras]
        columns = [
            tracks.to_host()._columns
            if given
            else {name: tracks._column(name)[:0].copy() for name in tracks._fields()}
            for tracks, given in zip(self._every, present, strict=True)
        ]
        return columns, self._capacity, present

    def _has(self, name: str) -> bool:
        return self._every[0]._has(name)

    def _summary(self) -> str:
        shown = self.wait()._shown()
        skipped = f" ({len(self) - len(shown['camera'])} skipped)" * (None in self._cameras)
        tracks, new, lost = (shown[name].sum() for name in ("tracks", "new", "lost"))
        cameras = plural(len(self), "camera")
        return f"{cameras}{skipped}, {plural(tracks, 'track')}, {new:,} new, {lost:,} lost"

    def _shown(self) -> dict[str, NDArray[Any]]:
        rows = [
            (camera, len(tracks), (tracks.ages == 0).sum(), len(tracks.lost_ids))
            for camera, tracks in enumerate(self._cameras)
            if tracks is not None
        ]
        columns = np.array(rows, np.int64).reshape(-1, 4).T
        return dict(zip(("camera", "tracks", "new", "lost"), columns, strict=True))


class _ColumnReader:
    """Whoever reads one camera's column will read the others', which is quicker all at once."""

    def __init__(self, first: DeviceTable, columns: list[dict[str, NDArray[Any]]]) -> None:
        self._first, self._columns, self._tried = first, columns, set[str]()

    def __call__(self, name: str) -> None:
        if name not in self._tried and name in Tracks._FIELDS:
            self._tried.add(name)
            read = self._first.read_each(name, len(self._columns))
            for columns, column in zip(self._columns, read, strict=False):
                columns[name] = column


class _StackedFields(GpuFields):
    __slots__ = ()
    _result: BatchTracks

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        result = self._result
        if name not in self.__dir__():
            return getattr(result._every[0].gpu, name)  # which raises, and says what adds the field
        if result._table is not None:
            return result._table.view(name, len(result))
        return np.stack([getattr(tracks.gpu, name) for tracks in result._every])
