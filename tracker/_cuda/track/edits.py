"""The plan of an `add` or a `drop`. Launcher of edits.cu."""

from typing import Any

import numpy as np

from tracker._contract.tracker import Edit
from tracker._cuda.common.plan import Plan
from tracker._cuda.common.points import NUMBER_TYPES
from tracker._cuda.track.layout import barred_fields
from tracker._cuda.track.workspace import Workspace
from tracker._runtime.arrays import Array
from tracker._runtime.context import StreamContext
from tracker._runtime.table import DeviceTable

EDIT_KERNEL = "track/edits.cu:edit_tracks"
_FIELDS = (
    *("ids", "id_stride", "mask", "mask_stride", "points", "rows"),
    *("next_id", "first_added", "id_type", "camera"),
)
_INT64 = NUMBER_TYPES[np.dtype(np.int64)]


class EditPlan(Plan):
    """edit -> publish, for any one camera of a workspace.

    Its result is the state that a frame goes back to if Ctrl-C cuts it short, and is seldom read.
    """

    mirrored = False

    def __init__(self, space: Workspace) -> None:
        super().__init__(space.runtime)
        graph, fields, self._tables = self.graph, space.table.fields, space.table.buffer
        capacity = space.settings.corners.max_features
        arguments: dict[str, Any] = {
            "edit": None,
            "capacity": capacity,
            "tracks": space.tracks,
            "barred": barred_fields(fields) if space.barred else None,
            "remembered_count": fields.get("remembered_count"),
            "remembered_ids": fields.get("remembered_ids"),
            "marks": graph.buffer(2 * capacity),
            "output": None,
            "forwarded": self.forward_output(),
        }
        node = graph.add(EDIT_KERNEL, (1, 1), arguments)
        graph.add_output(node)
        self._edit = graph.parameter(node, "edit", _FIELDS)
        self._table = graph.parameter(self.publish(space.table), "table", ("address",))

    def set(self, context: StreamContext, edit: Edit, camera: int) -> None:
        first_added, points, next_id, ids, mask = edit
        context.inputs(*[each for each in (ids, mask) if not isinstance(each, np.ndarray)])
        words: tuple[int, ...]
        if points is not None:
            words, id_type = (0, 0, 0, 0, context.pinned_copy(points), len(points)), 0
        elif isinstance(ids, DeviceTable):  # whose ids are padded with -1
            rows = (ids.layout.columns["ids"] if mask is None else mask).shape[0]
            chosen = (0, 0) if mask is None else _place_of(context, mask)
            words, id_type = (ids.address("ids"), 8, *chosen, 0, rows), _INT64
        else:
            assert ids is not None
            words, id_type = (
                (*_place_of(context, ids), 0, 0, 0, ids.shape[0]),
                NUMBER_TYPES[ids.dtype],
            )
        self._edit.set(*words, next_id, first_added, id_type, camera)
        self._table.set(self._tables.address + camera * self._tables.stride)


def _place_of(context: StreamContext, row: Array) -> tuple[int, int]:
    """Return its address and stride for a kernel."""
    if isinstance(row, np.ndarray):
        return context.pinned_copy(row), row.itemsize
    return row.address, row.strides[0]
