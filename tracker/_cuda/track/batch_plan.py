"""The plan of a BatchTracker's frame. Launcher of `stack` in batch.cu."""

import functools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from tracker._contract.batch import BatchOutput
from tracker._contract.tracker import MOTION_COLUMNS
from tracker._cuda.common.plan import Scattered
from tracker._cuda.image.ingest import SOURCE, PixelFormat
from tracker._cuda.track.frame import FramePlan, Refill
from tracker._cuda.track.predict import PredictionSignature
from tracker._cuda.track.scatter import Records
from tracker._cuda.track.workspace import Workspace
from tracker._runtime.bindings import NodeParameter
from tracker._runtime.device import Event
from tracker._runtime.graph import Buffer, Graph
from tracker._runtime.kernels import constant
from tracker._runtime.sizes import ceil_div
from tracker._runtime.table import FLAG_WORDS, Check, Column, DeviceTable, Layout, padding_word

# Cameras. A group starts as soon as its own frames are uploaded, and its records fit one node.
GROUP = constant("image/samples.cu", "MAX_CAMERAS")

# A camera's first input flags, as 64-bit words. A skipped camera is rejected, in the word that no
# check uses.
PRESENT, SKIPPED = (0, 0), (0, constant("common/input_flags.cuh", "FAULT") << 32)

_FILE = "track/batch.cu"
_MAX_BLOCKS = 64  # for one field of one camera


class BatchSignature(NamedTuple):
    """What a plan must know of a call."""

    refill: Refill
    frames: PixelFormat
    mask_dtype: np.dtype[Any] | None
    right: PixelFormat | None
    predicted: PredictionSignature | None
    foreign: bool
    gated: bool  # each group waits for its event

    def parts(self) -> dict[str, int]:
        """The words of a camera's record."""
        views = {"frame": self.frames, "mask": self.mask_dtype, "right": self.right}
        parts = {"input_flags": FLAG_WORDS // 2}
        parts |= {name: len(SOURCE) for name, signature in views.items() if signature is not None}
        return parts | ({"predicted": len(self.predicted.fields)} if self.predicted else {})


class BatchPlan:
    """A `FramePlan` for each group of cameras, side by side in one graph.

    The output's block has each camera's table of `layout`, and then one table of `stacked`.
    """

    last_use, mirrored = 0, True

    def __init__(
        self,
        spaces: Sequence[Workspace],
        gates: Sequence[Event],
        current: int,
        signature: BatchSignature,
    ) -> None:
        graph = self.graph = Graph(spaces[0].runtime, sum(space.cameras for space in spaces))
        graph.hold(spaces)  # which own the gates
        self.records: list[Records] = []
        # For views whose format differs between cameras: their name in `Batch`, and whose they are.
        self.formats: list[tuple[str, slice, NodeParameter]] = []
        refill, frames, mask_dtype, right, predicted, foreign, self.gated = signature
        first, cameras = 0, graph.cameras
        ingested: tuple[int, ...] = ()
        for space, gate in zip(spaces, gates, strict=True):
            with graph.part(space.cameras, gate if self.gated else None):
                forwarded = graph.buffer(constant("common/output.cuh", "OUTPUT_BYTES"))
                records = Records(graph, signature.parts(), forwarded)
                inputs = refill, frames, mask_dtype, False, predicted, right
                scattered = Scattered(graph, records.parts | {"output": forwarded})
                frame = FramePlan(space, current, *inputs, scattered)
                self.layout, self.checks = frame.layout, frame.checks
                self.stacked = _stacked(frame.layout, cameras)
                self._add_stacking(first, forwarded)
            self.records.append(records)
            for name, view in ("frames", frame.image), ("right", frame.right):
                if view and view.formats:
                    self.formats.append((name, slice(first, first + space.cameras), view.formats))
            offsets = first * self.layout.nbytes, first * self.layout.mirror_bytes
            graph.add_output(records.node, *offsets)
            first, ingested = first + space.cameras, ingested + frame.ingested
        assert len(self.checks) < FLAG_WORDS
        self._checks = [
            [functools.partial(_naming, camera, check) for check in self.checks]
            for camera in range(cameras)
        ]
        if foreign:
            graph.tail = ingested
            graph.signal_inputs_read()
        self.spare_bytes = self.stacked.nbytes

    def split(self, whole: DeviceTable) -> BatchOutput:
        """Return the tables of one launch."""
        layout = self.layout
        table_bytes, mirror_bytes = layout.nbytes, layout.mirror_bytes
        tables = [
            whole.part(layout, camera * table_bytes, camera * mirror_bytes, checks)
            for camera, checks in enumerate(self._checks)
        ]
        return BatchOutput(tables, whole.part(self.stacked, len(tables) * table_bytes))

    def _add_stacking(self, first: int, forwarded: Buffer) -> None:
        layout, fields = self.layout, []
        for name, (dtype, (cameras, *shape), _) in self.stacked.columns.items():
            nbytes = np.dtype(dtype).itemsize * math.prod(shape)
            start = (cameras - first) * layout.nbytes + self.stacked.offsets[name]
            fields.append(
                {
                    "offset": layout.offsets[name],
                    "stacked_offset": start + first * nbytes,
                    "bytes": nbytes,
                    "blank": padding_word(np.dtype(dtype)) if shape else 0,
                }
            )
        threads = constant(_FILE, "THREADS")
        blocks = min(ceil_div(max(field["bytes"] for field in fields), 8 * threads), _MAX_BLOCKS)
        arguments = {"fields": {"at": fields}, "table_bytes": layout.nbytes, "forwarded": forwarded}
        self.graph.add(f"{_FILE}:stack", (blocks, len(fields)), arguments)


def _naming(camera: int, check: Check, input_flags: int) -> str | None:
    problem = check(input_flags)
    return problem and f"camera {camera}: {problem}"


def _stacked(layout: Layout, cameras: int) -> Layout:
    columns = {"count": Column(np.int32, (cameras,), None)}
    for name, (dtype, shape, _) in layout.columns.items():
        if name not in ("added", "barred_points", "barred_frames", *MOTION_COLUMNS):  # no fields
            columns[name] = Column(dtype, (cameras, *shape), None)
    return Layout({}, columns)
