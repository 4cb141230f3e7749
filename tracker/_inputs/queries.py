"""Read the points that the caller chose in a clip, and check them against it."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tracker._inputs.points import are_opencv_keypoints, as_rows, host_points
from tracker._results.base import PointResult, Result
from tracker._runtime.gpus import to_numpy
from tracker._runtime.interop import as_array

MAX_QUERIES = 65_536
MAX_FRAMES = 2**24  # a back end gets a frame's number as float32
MAX_CELLS = 2**28  # points times frames, at 13 bytes each

_EDGE = -0.5  # of the first pixel. Labelling tools put the far edge at the frame's size.


class Queries:
    """Rows of frame, x, y. `name` says what a row is called in a message.

    If `given` has a video's own frame numbers, `numbers` are those that the clip takes. In `rows`,
    frames count from the clip's first.
    """

    def __init__(
        self,
        given: NDArray[np.float64],
        name: Callable[[int], str] | None = None,
        numbers: range = range(2**62),
    ) -> None:
        self.rows = rows = given.copy()
        self._name, self._numbers = name or "queries[{}]".format, numbers
        self._order_is_free = name is None  # or else each column had its name
        frames = self._frames = given[:, 0]
        self._refuse(
            np.asarray(~np.isfinite(rows).all(axis=1)),
            lambda row: "is frame {:g}, x {:g}, y {:g}, but all must be finite".format(*rows[row]),
        )
        hint = self._frame_last_hint()
        self._refuse(
            (frames < 0) | (frames % 1 != 0),
            lambda row: f"has frame {frames[row]:g}, but frames are whole numbers from 0{hint}",
        )
        rows[:, 0] = counted = (frames - numbers.start) / numbers.step
        self._refuse(
            counted >= MAX_FRAMES,
            lambda row: f"is in frame {frames[row]:.9g}, and the limit is {MAX_FRAMES:,} frames",
        )
        self._refuse(
            (counted < 0) | (counted % 1 != 0) | (counted >= len(numbers)),
            lambda row: (
                f"is in frame {frames[row]:.0f}, which --start, --stop or --step leaves out"
            ),
        )
        self.earliest = int(counted.min()) if len(rows) else 0
        self.latest = int(counted.max(initial=0))
        self.most_frames = min(MAX_FRAMES, MAX_CELLS // max(len(rows), 1))

    def __len__(self) -> int:
        return len(self.rows)

    def check_size(self, size: tuple[int, int]) -> None:
        def are_outside(points: NDArray[np.float64]) -> NDArray[np.bool_]:
            return np.asarray(((points < _EDGE) | (points > size)).any(axis=1))

        points, frame, hint = self.rows[:, 1:], f"the {size[0]}x{size[1]} frame", ""
        if self._order_is_free and not are_outside(points[:, ::-1]).any():
            hint = "; all would fit as y, x, which is TAP-Vid's order, but here x comes first"
        self._refuse(
            are_outside(points),
            lambda row: f"is at x {points[row, 0]:g}, y {points[row, 1]:g}, outside {frame}{hint}",
        )

    def check_length(self, length: int) -> None:
        """Against the clip's exact number of frames."""
        if not length:
            raise ValueError("the clip has no frames")
        known = f"{self._numbers[0]} to {self._numbers[length - 1]}{self._frame_last_hint(length)}"
        self._refuse(
            self.rows[:, 0] >= length,
            lambda row: f"is in frame {self._frames[row]:.0f}, but the clip's frames are {known}",
        )
        self.check_room(length)

    def check_room(self, length: int) -> None:
        """Against a number of frames that the clip has at least."""
        if length > self.most_frames:
            raise ValueError(
                f"{len(self):,} points can be followed through at most {self.most_frames:,} "
                "frames, and the clip has more; take fewer points or a part of the clip"
            )

    def _frame_last_hint(self, length: int = MAX_FRAMES) -> str:
        last = self.rows[:, 2]
        fits = np.all((last >= 0) & (last < length) & (last % 1 == 0))
        return "; a query is frame, x, y, in that order" if fits and self._order_is_free else ""

    def _refuse(self, bad: NDArray[np.bool_], cause: Callable[[int], str]) -> None:
        if len(rows := np.flatnonzero(bad)):
            among = f" (the first of {len(rows):,} such)" if len(rows) > 1 else ""
            raise ValueError(f"{self._name(int(rows[0]))}{among} {cause(int(rows[0]))}")


def read_queries(queries: Any) -> Queries:
    """This waits for queries that are on the GPU."""
    if isinstance(queries, np.ma.MaskedArray):
        queries = np.ma.filled(queries.astype(float), np.nan)
    if isinstance(queries, PointResult):
        _check_count(len(queries))
    if queries is None or isinstance(queries, Result) or are_opencv_keypoints(queries):
        queries = host_points("queries", queries)
    given = as_array("queries", queries)
    array = as_rows(given, 3 if given.shape[-1:] == (3,) else 2)
    if len(array.shape) != 2 or array.shape[1] not in (2, 3):
        raise ValueError(
            f"queries has shape {given.shape}; it is (N, 3), as frame, x, y, "
            "or (N, 2), as x, y in frame 0"
        )
    _check_count(array.shape[0])
    rows = np.zeros((array.shape[0], 3))
    rows[:, -array.shape[1] :] = to_numpy(array)
    return Queries(rows)


def _check_count(count: int) -> None:
    if count > MAX_QUERIES:
        raise ValueError(f"queries has {count:,} rows; the limit is {MAX_QUERIES:,}")
