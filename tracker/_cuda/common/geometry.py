"""Sizes of buffers and grids."""

import functools
from typing import NamedTuple

from tracker._runtime.graph import Buffer
from tracker._runtime.kernels import constant
from tracker._runtime.sizes import ceil_div, round_up

Size = tuple[int, int]  # (width, height)


@functools.lru_cache(maxsize=256)
def planned_rows(rows: int, min_rows: int = 256) -> int:
    """A power of two, so that a changing number of rows keeps to a few plans."""
    return min_rows if rows <= min_rows else 1 << (rows - 1).bit_length()


def planned_side(side: int) -> int:
    """The longest side that shares its plan: a power of two to 512, and then each 128 more."""
    return planned_rows(side, 64) if side <= 512 else round_up(side, 128)


def tiles(file: str, size: Size) -> tuple[int, int]:
    """The grid that covers `size` with a kernel file's tiles."""
    width, height = constant(file, "TILE_WIDTH"), constant(file, "TILE_HEIGHT")
    return ceil_div(size[0], width), ceil_div(size[1], height)


class Bordered(NamedTuple):
    """A grey image inside a reflected border: `Image` in the kernels."""

    origin: Buffer
    pitch: int
    width: int
    height: int
    border: int

    @staticmethod
    def nbytes(size: Size, border: int) -> int:
        return round_up(size[0] + 2 * border, 16) * (size[1] + 2 * border)

    @classmethod
    def over(cls, buffer: Buffer, size: Size, border: int) -> "Bordered":
        pitch = round_up(size[0] + 2 * border, 16)
        return cls(buffer.at(border * pitch + border), pitch, *size, border)

    def frame(self, index: int) -> "Bordered":
        """Of a buffer with two frames for each camera, frame 0 or 1 of every camera."""
        origin = self.origin.at(index * self.origin.stride)
        return self._replace(origin=origin._replace(stride=2 * origin.stride))

    @property
    def outer_size(self) -> Size:
        return self.pitch, self.height + 2 * self.border
