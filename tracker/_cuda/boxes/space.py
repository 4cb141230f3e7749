"""A box tracker's memory on the GPU."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

from tracker._contract.boxes import FLOW, BoxSettings
from tracker._cuda.common.geometry import Bordered, Size
from tracker._cuda.flow.window import geometry
from tracker._cuda.image.pyramid import Pyramids
from tracker._cuda.image.samples import Samples
from tracker._runtime.graph import Buffer
from tracker._runtime.kernels import constant
from tracker._runtime.runtime import Runtime
from tracker._runtime.sizes import ceil_div


def shared(name: str) -> int:
    return constant("boxes/state.cuh", name)


class Moment(NamedTuple):
    """A frame, and the boxes in it."""

    grey: Bordered
    chroma: dict[str, Any]  # `Chroma` in state.cuh
    state: dict[str, Buffer]  # `BoxState` there


def _moment(allocate: Callable[[int], Buffer], size: Size, border: int, capacity: int) -> Moment:
    width, height = (ceil_div(side, 2) for side in size)
    state = {
        "tally": allocate(shared("TALLY_BYTES")),
        "boxes": allocate(shared("BOX_BYTES") * capacity),
        "trust": allocate(4 * shared("CELLS") * capacity),
        "corners": allocate(8 * (shared("CELLS") + shared("RING")) * capacity),
        "pictures": allocate(shared("PICTURE_BYTES") * capacity),
        "looks": allocate(shared("LOOK_BYTES") * capacity),
        "shapes": allocate(shared("SHAPE_BYTES") * capacity),
    }
    grey = Bordered.over(allocate(Bordered.nbytes(size, border)), size, border)
    return Moment(grey, {"pairs": allocate(2 * width * height), "width": width}, state)


class BoxSpace:
    """A tracker's memory at one frame size. Its moments take turns, in a ring."""

    def __init__(self, runtime: Runtime, size: Size, settings: BoxSettings) -> None:
        allocate = functools.partial(Buffer.allocate, runtime, cameras=1)
        border, capacity = geometry(FLOW.window).border, settings.max_boxes
        self.runtime, self.size, self.settings = runtime, size, settings
        self.moments = [
            _moment(allocate, size, border, capacity) for _ in range(settings.max_delay + 2)
        ]
        self.pyramids = Pyramids(allocate, size, FLOW, border)
        flow_bytes, cells = shared("FLOW_BYTES"), shared("CELLS")

        self.searches = {  # what flow.cu hands to fit.cu
            "flows": allocate(flow_bytes * shared("FLOWS") * capacity),
            "scene": allocate(flow_bytes * cells),
            "misses": allocate(constant("boxes/flow.cu", "MISSES_BYTES") * capacity),
        }
        self.responses = allocate(4 * (cells + shared("RING")) * capacity)
        self.strips = allocate(constant("boxes/lean.cuh", "STRIPS_BYTES") * capacity)
        self.plans: dict[Any, Any] = {}
        self._allocate = allocate
        self.samples: list[Samples] = []  # of each moment

    def keep_samples(self) -> None:
        """From now on, as a `Workspace` does."""
        if not self.samples:
            self.plans = {}
            self.samples = [
                Samples(self.runtime, self._allocate, self.size, FLOW.reach, 1)
                for _ in self.moments
            ]
