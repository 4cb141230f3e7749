"""What the caller does to one camera's tracks between frames."""

from typing import Any, Protocol, cast

import numpy as np
from numpy.typing import NDArray

from tracker._contract.losses import LostReason
from tracker._contract.tracker import UNBORN, Edit, Prediction, TrackState
from tracker._inputs.points import host_points, host_rows, point_rows
from tracker._inputs.predictions import check_length, has_unchecked_length, realigned
from tracker._results.base import Result
from tracker._results.tracks import Tracks
from tracker._runtime.arrays import Array, DeviceArray
from tracker._runtime.gpus import to_numpy
from tracker._runtime.interop import as_array
from tracker._runtime.table import DeviceTable

NO_ID = 2**63 - 1


class TrackStore(Protocol):
    """One camera's tracks in an engine. Reading them waits for the latest frame."""

    def latest(self) -> TrackState | DeviceTable: ...
    def count(self) -> int: ...
    def get_state(self) -> TrackState: ...
    def set_state(self, state: TrackState) -> None: ...


class DeviceStore(Protocol):
    """One whose `latest` is a table."""

    def queue_edit(self, edit: Edit) -> None: ...


class TrackEditor:
    """`add`, `drop` and `reset`, and how they move the rows of a prediction.

    Tracks are edited where they are: on the host here, or on the GPU by kernels/track/edits.cu.
    Its owner serialises access.
    """

    def __init__(
        self, engine: TrackStore, capacity: int, detects: bool, is_reset: bool = False
    ) -> None:
        self._engine, self._capacity, self._detects = engine, capacity, detects
        self.edited = self._is_reset = is_reset  # since the last result
        self._reported: TrackState | DeviceTable | None = None  # that result's tracks, once edited
        self._first_added = NO_ID  # since that result
        # The next id or the result that has it, and the tracks that it was found for.
        self._next_id: tuple[int | DeviceTable, object] | None = engine.get_state().next_id, None

    def reported(self) -> None:
        """Note that a frame has been tracked since the last edit."""
        self._reported, self._first_added, self._is_reset, self.edited = None, NO_ID, False, False
        known = None if self._detects or self._next_id is None else self._next_id[0]
        self._next_id = (known, None) if isinstance(known, int) else None  # which holds no table

    def add(self, points: Any) -> NDArray[np.int64]:
        is_result = isinstance(points, Result)
        given = host_points("points", points) if is_result else point_rows("points", points)
        lost = np.isnan(np.asarray(given)[:, 0]) if is_result else np.False_
        count = given.shape[0] - int(lost.sum())
        if count > self._capacity:
            raise ValueError(f"cannot add {count} points: max_features is {self._capacity}")
        rows, wanted = host_rows(given), np.broadcast_to(~lost, given.shape[0])
        bad = np.flatnonzero(wanted & ~np.isfinite(rows).all(axis=1))
        if len(bad):
            raise ValueError(f"points must be finite, but row {bad[0]} is NaN or infinite")
        ids = np.full(len(rows), -1, np.int64)
        if count == 0:
            return ids
        tracks = self._to_edit()
        next_id = tracks.next_id if isinstance(tracks, TrackState) else self._id_source(tracks)
        if isinstance(next_id, DeviceTable):
            next_id = int(next_id.read("next_id", checked=False))
        ids[wanted] = next_id + np.arange(count)
        self._first_added, self._next_id = min(self._first_added, next_id), None
        if isinstance(tracks, TrackState):
            self._engine.set_state(self._with(tracks, ids[wanted], rows[wanted]))
        else:
            self._queue(Edit(self._first_added, rows[wanted], next_id))
        self._next_id = next_id + count, self._engine.latest()
        return ids

    def drop(self, ids: Any) -> None:
        latest = self._engine.latest()
        gpu = latest.gpu if isinstance(latest, DeviceTable) else None
        doomed, mask = _read_ids(ids, gpu), None
        if not isinstance(doomed, DeviceTable) and doomed.dtype == bool:
            if self._is_reset:
                return  # its rows are of tracks that are gone
            doomed, mask = self._masked(doomed, gpu)
        tracks = self._to_edit()
        if not isinstance(tracks, TrackState):
            if isinstance(doomed, DeviceTable) or doomed.shape[0]:
                source = self._id_source(tracks)
                self._queue(Edit(self._first_added, None, 0, doomed, mask))
                self._next_id = source, self._engine.latest()
            return
        assert isinstance(doomed, np.ndarray)
        leaving, forgotten = _among(tracks.ids, doomed), _among(tracks.remembered_ids, doomed)
        if np.count_nonzero(forgotten):
            tracks = tracks._replace(remembered_ids=tracks.remembered_ids[~forgotten])
        elif not np.count_nonzero(leaving):
            return
        # To drop every track is to ask for a fresh start, which the same corners may serve.
        if self._detects and tracks.started and not leaving.all():
            barred = tracks.barred.plus(tracks.points[leaving], self._capacity)
            tracks = tracks._replace(barred=barred)
        self._engine.set_state(self._without(tracks, leaving, LostReason.DROPPED))

    def clear(self) -> None:
        next_id = self._engine.get_state().next_id
        self._engine.set_state(TrackState.empty(next_id))
        self._next_id = next_id, None
        self._reported, self._first_added, self._is_reset, self.edited = None, NO_ID, True, True

    def lined_up(self, prediction: Prediction) -> Prediction | None:
        """Check a prediction against the last result, and relate it to the live tracks."""
        if self._is_reset and not prediction.is_homography:
            return None  # its rows are of tracks that are gone
        if has_unchecked_length(prediction, self._capacity):
            check_length(prediction, self._reported_rows(), self._capacity)
        if self._reported is None or prediction.is_homography:
            return prediction
        return realigned(prediction, _ids_of(self._reported), self._engine.get_state().ids)

    def _to_edit(self) -> TrackState | DeviceTable:
        tracks = self._engine.latest()
        if self._reported is None:
            self._reported, self.edited = tracks, True
        return tracks

    def _id_source(self, tracks: DeviceTable) -> int | DeviceTable:
        """Only a detector gives ids on the GPU. An edit's own table is slow to read."""
        if self._next_id is None or (self._detects and self._next_id[1] is not tracks):
            return tracks
        return self._next_id[0]

    def _queue(self, edit: Edit) -> None:
        cast(DeviceStore, self._engine).queue_edit(edit)

    def _reported_rows(self) -> int:
        """No wait, for a caller who has already waited to know this length."""
        return self._engine.count() if self._reported is None else len(_ids_of(self._reported))

    def _masked(self, mask: Array, gpu: int | None) -> tuple[Array | DeviceTable, Array | None]:
        """Return the last result and its mask for the GPU, or else the ids that the mask picks."""
        if mask.shape != (self._capacity,) and mask.shape != (rows := self._reported_rows(),):
            raise ValueError(
                f"ids is a mask of shape {mask.shape}, but the last result has {rows} tracks; give "
                f"a row for each, or pad to max_features, {self._capacity}"
            )
        reported = self._reported or self._engine.latest()
        if gpu is not None and isinstance(reported, DeviceTable):
            return reported, mask
        ids = _ids_of(reported)
        return ids[to_numpy(mask)[: len(ids)]], None

    def _with(
        self, state: TrackState, ids: NDArray[np.int64], points: NDArray[np.float32]
    ) -> TrackState:
        # The caller's new points, then the caller's older ones, then detected tracks.
        by_priority = np.lexsort((state.ids < self._first_added, ~state.added))
        leaving = np.zeros(len(state.ids), bool)
        leaving[by_priority[self._capacity - len(ids) :]] = True
        state = self._without(state, leaving, LostReason.REPLACED)
        ages = np.full(len(ids), 0 if state.started else UNBORN, np.int32)
        return state._replace(
            ids=np.concatenate([state.ids, ids]),
            points=np.concatenate([state.points, points]),
            ages=np.concatenate([state.ages, ages]),
            added=np.concatenate([state.added, np.ones(len(ids), bool)]),
            next_id=state.next_id + len(ids),
        )

    def _without(
        self, state: TrackState, leaving: NDArray[np.bool_], why: LostReason
    ) -> TrackState:
        staying, removed = ~leaving, state.ids[leaving & (state.ids < self._first_added)]
        reasons = np.full(len(removed), why.value, np.int8)
        return state._replace(
            ids=state.ids[staying],
            points=state.points.compress(staying, axis=0),
            ages=state.ages[staying],
            added=state.added[staying],
            removed_ids=np.concatenate([state.removed_ids, removed]),
            removed_reasons=np.concatenate([state.removed_reasons, reasons]),
        )


def _ids_of(tracks: TrackState | DeviceTable) -> NDArray[np.int64]:
    return tracks.ids if isinstance(tracks, TrackState) else tracks.read("ids", checked=False)


def _read_ids(ids: Any, gpu: int | None) -> Array | DeviceTable:
    """Return a row of integers, a table or a mask. What is on `gpu` stays there, if it can."""
    if isinstance(ids, Tracks):
        table = ids._table
        if table is not None and table.gpu == gpu and not table.checks:
            return table
        ids = ids.ids
    elif isinstance(ids, (set, frozenset)):
        ids = list(ids)
    given = as_array("ids", ids)
    kind = given.dtype.kind
    if isinstance(given, DeviceArray):
        if given.gpu == gpu and kind in "biu" and len(given.shape) == 1:
            return given
        given = to_numpy(given)
    if kind == "b" and given.size:
        return given[:, 0] if given.shape[1:] == (1,) else given  # as cv2 has its masks
    if kind == "f":
        if not np.array_equal(given, given // 1):
            raise ValueError(f"ids must be integers or a bool mask, not {given.dtype}")
        given = given[np.abs(given) < np.float64(2**63)]
    return given.astype(np.int64, copy=False).ravel()


def _among(ids: NDArray[np.int64], wanted: NDArray[Any]) -> NDArray[np.bool_]:
    """As `numpy.isin`, in a fraction of its time, for ids that rise."""
    found = np.zeros(len(ids), bool)
    if len(ids):
        rows = ids[:-1].searchsorted(wanted)
        found[rows[ids[rows] == wanted]] = True
    return found
