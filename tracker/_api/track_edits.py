"""What the caller does to one camera's tracks between frames."""

from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from tracker._contract.tracker import UNBORN, Prediction, TrackState
from tracker._inputs.points import host_points, host_rows, point_rows
from tracker._inputs.predictions import check_length, has_unchecked_length, realigned
from tracker._results.base import Result, Tracks
from tracker._runtime.gpus import to_numpy
from tracker._runtime.interop import as_array


class TrackStore(Protocol):
    """One camera's tracks in an engine. Reading them waits for the latest frame."""

    def count(self) -> int: ...
    def get_state(self) -> TrackState: ...
    def set_state(self, state: TrackState) -> None: ...


class TrackEditor:
    """`add`, `drop` and `reset`, and how they move the rows of a prediction.

    Its owner serialises access.
    """

    def __init__(self, engine: TrackStore, capacity: int, is_reset: bool = False) -> None:
        self._engine, self._capacity = engine, capacity
        self.edited = self._is_reset = is_reset  # since the last result
        self._reported_ids: NDArray[np.int64] | None = None  # the last result's, once edited

    def reported(self) -> None:
        """Note that a frame has been tracked since the last edit."""
        self._reported_ids, self._is_reset, self.edited = None, False, False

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
        state = self._state_to_edit()
        # The caller's new points, then the caller's older ones, then detected tracks.
        by_priority = np.lexsort((self._is_reported(state), ~state.added))
        leaving = np.zeros(len(state.ids), bool)
        leaving[by_priority[self._capacity - count :]] = True
        state = self._without(state, leaving)
        ids[wanted] = state.next_id + np.arange(count)
        ages = np.full(count, 0 if state.started else UNBORN, np.int32)
        self._engine.set_state(
            state._replace(
                ids=np.concatenate([state.ids, ids[wanted]]),
                points=np.concatenate([state.points, rows[wanted]]),
                ages=np.concatenate([state.ages, ages]),
                added=np.concatenate([state.added, np.ones(count, bool)]),
                next_id=state.next_id + count,
            )
        )
        return ids

    def drop(self, ids: Any) -> None:
        if isinstance(ids, Tracks):
            ids = ids.ids
        elif isinstance(ids, (set, frozenset)):
            ids = list(ids)
        doomed = to_numpy(as_array("ids", ids))
        kind = doomed.dtype.kind
        if doomed.size and (
            kind == "b" or (kind == "f" and not np.array_equal(doomed, doomed // 1))
        ):
            raise ValueError(
                f"ids must be integers, not {doomed.dtype}; "
                "to drop by a condition, pass tracks.ids[condition]"
            )
        state = self._state_to_edit()
        leaving, forgotten = _among(state.ids, doomed), _among(state.remembered_ids, doomed)
        if np.count_nonzero(forgotten):
            state = state._replace(remembered_ids=state.remembered_ids[~forgotten])
        elif not np.count_nonzero(leaving):
            return
        self._engine.set_state(self._without(state, leaving))

    def clear(self) -> None:
        self._engine.set_state(TrackState.empty(self._engine.get_state().next_id))
        self._reported_ids, self._is_reset, self.edited = None, True, True

    def lined_up(self, prediction: Prediction) -> Prediction | None:
        """Check a prediction against the last result, and relate it to the live tracks."""
        if self._is_reset and not prediction.is_homography:
            return None  # its rows are of tracks that are gone
        reported, engine = self._reported_ids, self._engine
        if has_unchecked_length(prediction, self._capacity):
            # No wait: to know this length, the caller has already waited for that result.
            rows = engine.count() if reported is None else len(reported)
            check_length(prediction, rows, self._capacity)
        if reported is None:
            return prediction
        return realigned(prediction, reported, engine.get_state().ids)

    def _state_to_edit(self) -> TrackState:
        state = self._engine.get_state()
        if self._reported_ids is None:
            self._reported_ids, self.edited = state.ids, True
        return state

    def _is_reported(self, state: TrackState) -> NDArray[np.bool_]:
        """Which tracks were in the latest result, and not added since."""
        assert self._reported_ids is not None
        return state.ids <= (self._reported_ids[-1] if len(self._reported_ids) else -1)

    def _without(self, state: TrackState, leaving: NDArray[np.bool_]) -> TrackState:
        staying, removed = ~leaving, state.ids[leaving & self._is_reported(state)]
        return state._replace(
            ids=state.ids[staying],
            points=state.points.compress(staying, axis=0),
            ages=state.ages[staying],
            added=state.added[staying],
            removed_ids=np.concatenate([state.removed_ids, removed]),
        )


def _among(ids: NDArray[np.int64], wanted: NDArray[Any]) -> NDArray[np.bool_]:
    """As `numpy.isin`, in a fraction of its time, for ids that rise."""
    found = np.zeros(len(ids), bool)
    if len(ids):
        rows = ids[:-1].searchsorted(wanted := wanted.ravel())
        found[rows[ids[rows] == wanted]] = True
    return found
