"""Checked inputs, in the form that the back ends receive them."""

from typing import Any, NamedTuple

from numpy.typing import NDArray

from tracker._contract.ranges import ValueRange
from tracker._runtime.arrays import Array
from tracker._runtime.kernels import float_constant
from tracker._runtime.table import DeviceTable


class Image(NamedTuple):
    """A frame. In a float one, NaN is no data."""

    name: str  # the argument it came in, for messages
    pixels: Array  # (H, W), or (H, W, 3 or 4) with any alpha last
    rgb: bool
    value_range: ValueRange | None  # None for uint8 that is used as it is

    @property
    def size(self) -> tuple[int, int]:
        """(width, height)"""
        shape = self.pixels.shape
        return shape[1], shape[0]


# (N, 2) coordinates, or a result that is still on the device and has a "points" column.
Points = Array | DeviceTable


class GivenKeypoints(NamedTuple):
    """Points to describe. A result on the device brings its other columns in its table."""

    points: Points
    attributes: dict[str, NDArray[Any]]  # any of "responses", "angles" and "octaves", each (N,)
    levels: int  # more than any octave


NO_ANGLE = float_constant("detect/orb.cu", "NO_ANGLE")

# What a back end returns: columns of their exact length, or a table on the device.
Output = dict[str, NDArray[Any]] | DeviceTable
