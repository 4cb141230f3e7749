"""What `follow_points` asks of a back end."""

import math
from typing import NamedTuple, Protocol

from tracker._contract.dense import PRESETS, DisSettings
from tracker._contract.inputs import Image, Output
from tracker._runtime.kernels import constant

_GRIDS = constant("paths/patch.cuh", "GRIDS")
_USUAL_SIDE = 640  # pixels, as a geometric mean, at which a unit is one pixel
_MIN_UNIT = 0.4  # a smaller frame is more often a crop than a small picture of a whole scene
_WIDEST, _CLOSEST = 7, 1.4  # units between samples; the closest are at most a pixel apart


class Scales(NamedTuple):
    """The lengths that follow from a frame's size."""

    unit: float  # pixels
    spacings: list[float]  # pixels between the samples of each grid
    levels: list[int]  # of the pyramid, that they are taken from
    shifts: tuple[int, int]  # of the widest grid, that cover the frame
    flow: DisSettings

    @classmethod
    def of(cls, size: tuple[int, int]) -> "Scales":
        unit = max(math.sqrt(size[0] * size[1]) / _USUAL_SIDE, _MIN_UNIT)
        closest, widest = min(_CLOSEST * unit, 1), _WIDEST * unit
        spacings = [closest * (widest / closest) ** (n / (_GRIDS - 1)) for n in range(_GRIDS)]
        levels = [max(round(math.log2(spacing)), 0) for spacing in spacings]
        columns, rows = (math.ceil(side / widest) for side in size)
        flow = PRESETS["medium"]._replace(finest_level=round(math.log2(unit)) + 1)
        return cls(unit, spacings, levels, (columns, rows), flow)


def grown(frames: int) -> int:
    """The length of a result that must make room for a frame past those that it has."""
    return frames + frames // 2 + 16


class PathEngine(Protocol):
    """Follows points through one clip: forward, and then backward.

    It is made from checked host queries, float32 (N, 3): frame, x, y. There is at least one.
    It is also told the clip's likely length, which is past the earliest query's frame.
    """

    def step(self, frame: Image, number: int) -> None:
        """Take the next frame of this pass. The caller may then overwrite it.

        All frames have one size, of at least dense flow's `MIN_SIDE` a side, and one pixel format.
        """

    def turn(self, length: int) -> None:
        """End the forward pass, which ran from the earliest query's frame to `length` - 1.

        The backward pass runs from the latest query's frame down to 0, unless that is frame 0.
        """

    def finish(self) -> Output:
        """points float32 (N, T, 2), visible bool (N, T) and confidences float32 (N, T)."""
