"""The plan of an `add` or a `drop`. Launcher of edits.cu."""

from typing import Any

import numpy as np

from tracker._contract.tracker import Edit
from tracker._cuda.common.plan import Plan
from tracker._cuda.common.points import NUMBER_TYPES
from tracker._cuda.track.frame import EDIT_KERNEL, Workspace
from tracker._runtime.context import StreamContext
from tracker._runtime.table import DeviceTable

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
        points, ids, mask = context.small_inputs(points, ids, mask)
        words: tuple[int, ...]
        if points is not None:
            words, id_type = (0, 0, 0, 0, points.address, points.shape[0]), 0
        elif type(ids) is not DeviceTable:
            words = ids.address, ids.strides[0], 0, 0, 0, ids.shape[0]
            id_type = NUMBER_TYPES[ids.dtype]
        else:  # whose ids are padded with -1
            chosen, rows = (0, 0), ids.layout.columns["ids"].shape[0]
            if mask is not None:
                chosen, rows = (mask.address, mask.strides[0]), mask.shape[0]
            words, id_type = (ids.address("ids"), 8, *chosen, 0, rows), _INT64
        self._edit.set(*words, next_id, first_added, id_type, camera)
        self._table.set(self._tables.address + camera * self._tables.stride)
