"""Checked inputs, in the form that the back ends receive them."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tracker._ranges import ValueRange
from tracker.runtime.arrays import Array
from tracker.runtime.tables import DeviceTable


class Image(NamedTuple):
    """A frame. Host pixels are always uint8, and the CPU back end gets only those."""

    name: str  # the argument it came in, for messages
    pixels: Array  # (H, W), or (H, W, 3 or 4) with any alpha last
    rgb: bool
    value_range: ValueRange | None  # set where the device must still convert to uint8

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


NO_ANGLE = -1.0  # as in cv2

# What a back end returns: columns of their exact length, or a table on the device.
Output = dict[str, NDArray[Any]] | DeviceTable


class Prediction(NamedTuple):
    """Where a tracker's tracks are expected. The CPU back end gets only host arrays."""

    # Points for the last result's rows, perhaps padded; or (3, 3), or a table with a "matrix".
    values: Array | DeviceTable
    is_homography: bool
    # If the caller has added or dropped tracks since: each live track's row there, or -1.
    origins: NDArray[np.int32] | None = None
    reported_rows: int = 0  # of that result, beside `origins`


BAD_HOMOGRAPHY = "predicted is a homography that is singular or not finite"


class Extras(NamedTuple):
    """What a tracker's frame may come with, besides a mask."""

    predicted: Prediction | None
    right: Image | None


class TrackState(NamedTuple):
    """A tracker's tracks between two frames, oldest first."""

    ids: NDArray[np.int64]  # (N,)
    points: NDArray[np.float32]  # (N, 2)
    ages: NDArray[np.int32]  # (N,); UNBORN for a point added before the first frame
    removed_ids: NDArray[np.int64]  # taken out by the caller; the next result reports them
    next_id: int
    started: bool = False  # a frame has been accepted since the last reset
    added_count: int = 0  # the last so many ids were given by the caller, since the latest frame
    remembered_ids: NDArray[np.int64] = np.empty(0, np.int64)  # robust mode's lost tracks, rising

    @classmethod
    def empty(cls, next_id: int = 0) -> "TrackState":
        no_ids = np.empty(0, np.int64)
        return cls(no_ids, np.empty((0, 2), np.float32), np.empty(0, np.int32), no_ids, next_id)


UNBORN = -1  # kernels/tracks.cuh has the same value
