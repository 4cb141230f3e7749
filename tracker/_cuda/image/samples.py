"""Launcher of samples.cu, summary.cu and tone.cu: frames that need a curve, or may lack data."""

import copy
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tracker._contract.tone import tile_size
from tracker._cuda.common.geometry import Bordered, Size, tiles
from tracker._runtime.graph import Buffer, Graph, Node
from tracker._runtime.kernels import constant
from tracker._runtime.runtime import Runtime
from tracker._runtime.sizes import ceil_div, round_up

_READ, _SUMMARY, _TONE = "image/samples.cu", "image/summary.cu", "image/tone.cu"
_UNDO_BLOCKS = 64  # even idle ones take time


class Samples:
    """One frame of each camera: `Samples` in samples.cuh. `reach` is in pixels, from a gap."""

    def __init__(
        self,
        runtime: Runtime,
        allocate: Callable[[int], Buffer],
        size: Size,
        reach: int,
        cameras: int,
    ) -> None:
        columns, rows = (ceil_div(side, 2) for side in size)
        self._size, self._reach, self.pitch = size, ceil_div(reach, 2), round_up(size[0], 16)
        assert self._reach <= constant(_TONE, "MAX_REACH")
        self.grey, self.scaled = allocate(8 * rows * self.pitch), allocate(2 * rows * self.pitch)
        nbytes = constant(_TONE, "SUMMARY_BYTES")
        block = runtime.upload(np.zeros((cameras, nbytes), np.uint8))
        self.gaps: dict[str, Any] = {
            "summary": Buffer(block.address, nbytes, block),
            "near": allocate(rows * columns),
            "columns": columns,
            "rows": rows,
        }

    @classmethod
    def of_plan(cls, graph: Graph, size: Size, reach: int) -> "Samples":
        return cls(graph.runtime, graph.buffer, size, reach, graph.cameras)

    def read(
        self, graph: Graph, number_type: int, arguments: dict[str, Any], input_flags: Buffer | None
    ) -> Node:
        """Return the node that reads the caller's frame."""
        cells = self.gaps["columns"], self.gaps["rows"]
        across, down = map(tile_size, cells)
        blocks = ceil_div(cells[0], across), ceil_div(cells[1], down)
        measures = graph.buffer(4 * constant(_READ, "MEASURES") * constant(_READ, "MAX_TILES") ** 2)
        arguments = arguments | {"samples": self, "tiles": measures, "across": across, "down": down}
        arguments |= {"width": self._size[0], "height": self._size[1]}
        threads = min(round_up(across * down, constant(_READ, "WARP")), constant(_READ, "THREADS"))
        defines = {"TYPE": number_type}
        node = graph.add(f"{_READ}:read_samples", blocks, arguments, defines, threads=threads)
        count, warp = blocks[0] * blocks[1], constant(_READ, "WARP")
        summary = {"tiles": measures, "count": count, "summary": self.gaps["summary"]}
        threads = max(round_up(count, warp), constant(_SUMMARY, "RANKS") * warp)
        graph.add(
            f"{_SUMMARY}:summarise", (1, 1), summary | {"input_flags": input_flags}, threads=threads
        )
        return node

    def mark_gaps(self, graph: Graph, mask: Bordered | None = None, is_given: bool = False) -> None:
        """Narrow the caller's mask, if that `is_given`, or else fill one."""
        size = {
            "origin": None,
            "pitch": 0,
            "width": self._size[0],
            "height": self._size[1],
            "border": 0,
        }
        arguments = {
            "samples": self,
            "reach": self._reach,
            "mask": mask or size,
            "is_given": is_given,
        }
        graph.add(f"{_TONE}:mark_gaps", tiles(_TONE, self._size), arguments)

    def gaps_within(self, graph: Graph, reach: int) -> dict[str, Any]:
        """Mark a second map of the gaps, for another `reach`."""
        other, cells = copy.copy(self), self.gaps["columns"] * self.gaps["rows"]
        other._reach, other.gaps = ceil_div(reach, 2), self.gaps | {"near": graph.buffer(cells)}
        other.mark_gaps(graph)
        return other.gaps

    def undo_rejected(self, graph: Graph, arguments: dict[str, Any]) -> None:
        graph.add(f"{_TONE}:undo_samples", (_UNDO_BLOCKS, 1), arguments | {"samples": self})


def gaps_of(samples: Samples | None) -> dict[str, Any] | None:
    return samples.gaps if samples else None


def step_gaps(frames: Sequence[Samples]) -> Sequence[dict[str, Any] | None]:
    return [each.gaps for each in frames] if frames else [None, None]


def apply_tone(
    graph: Graph,
    frames: Sequence[Samples],
    images: Sequence[Bordered],
    started: Buffer | None = None,
    input_flags: Buffer | None = None,
) -> None:
    """Fill the image of one frame, or those of a step. In a tracker the new frame comes first."""
    across, bands = tiles(_TONE, images[0].outer_size)
    step = {"frames": frames, "images": images, "started": started, "input_flags": input_flags}
    graph.add(f"{_TONE}:apply_tone", (across, bands * len(frames)), {"step": step, "bands": bands})


def mask_values(graph: Graph, mask: Bordered, values: Buffer) -> None:
    blocks = ceil_div(mask.width * mask.height, constant(_TONE, "THREADS"))
    graph.add(f"{_TONE}:mask_values", (blocks, 1), {"mask": mask, "values": values})
