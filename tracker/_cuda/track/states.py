"""A tracker's state between frames, from its table to the host and back."""

import functools

import numpy as np
from numpy.typing import NDArray

from tracker._contract.tracker import Barred, TrackState
from tracker._runtime.table import DeviceTable, Layout


def read_state(table: TrackState | DeviceTable) -> TrackState:
    """Wait for a frame's result. That of a rejected frame has the state before it."""
    if not isinstance(table, DeviceTable):
        return table
    field = functools.partial(table.read, checked=False)
    removed = field("removed_count")
    state = TrackState(
        field("ids"),
        field("points"),
        field("ages"),
        field("added"),
        field("lost_ids")[:removed],
        int(field("next_id")),
        bool(field("started")),
        removed_reasons=field("lost_reasons")[:removed],
        barred=Barred(field("barred_points"), field("barred_frames")),
    )
    if "remembered_ids" in table.layout.columns:
        state = state._replace(remembered_ids=field("remembered_ids"))
    return state


def pack_state(layout: Layout, state: TrackState) -> NDArray[np.uint8]:
    # More than this pile up only between rejected frames, whose results nobody can read.
    removed = state.removed_ids[: layout.columns["ids"].shape[0]]
    values = {
        "next_id": state.next_id,
        "started": state.started,
        "count": len(state.ids),
        "lost_count": len(removed),
        "removed_count": len(removed),
        "ids": state.ids,
        "points": state.points,
        "ages": state.ages,
        "added": state.added,
        "lost_ids": removed,
        "lost_reasons": state.removed_reasons[: len(removed)],
        "barred_count": len(state.barred.points),
        "barred_points": state.barred.points,
        "barred_frames": state.barred.frames,
        "remembered_count": len(state.remembered_ids),
        "remembered_ids": state.remembered_ids,
    }
    return layout.pack({name: values[name] for name in values.keys() & layout.offsets})
