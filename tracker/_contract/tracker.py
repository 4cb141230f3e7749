"""What a feature tracker hands to a back end."""

from typing import Any, NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from tracker._contract.inputs import Image, Output
from tracker._contract.motion import MotionSettings
from tracker._contract.robust import Rules
from tracker._contract.settings import CornerSettings, FlowSettings, Lens, PatchSettings
from tracker._runtime.arrays import Array
from tracker._runtime.kernels import constant
from tracker._runtime.table import DeviceTable

MAX_TRACKS = 100_000
UNBORN = constant("common/tracks.cuh", "UNBORN")
_BARRED_FRAMES = constant("track/barred.cuh", "BARRED_FRAMES")
# Grey levels. A track's windows that differ by less on average need not correlate: so small a
# difference can be noise on a faint corner.
TRUSTED_ERROR = 4.0
MOTION_COLUMNS = "matrix", "ok", "inliers"  # of a frame's output, with `reject`


class TrackerSettings(NamedTuple):
    corners: CornerSettings
    flow: FlowSettings
    max_backward_error: float
    min_correlation: float
    lens: Lens | None = None
    reject: MotionSettings | None = None
    describe: PatchSettings | None = None
    robust: Rules | None = None
    detects: bool = True  # or else it follows only the caller's points
    right_lens: Lens | None = None
    right_rotation: tuple[float, ...] | None = None  # 3×3 by rows: the left's axes to the right's
    covariance: bool = False

    @property
    def reach(self) -> int:
        """The pixels around a track that find it and follow it, each way."""
        template = constant("track/template.cuh", "RADIUS") if self.robust else 0
        return max(self.flow.reach, self.corners.reach if self.detects else 0, template)

    @property
    def barred_flow(self) -> FlowSettings:
        """A barred place need only be followed to a pixel or so."""
        flow = self.flow
        return flow._replace(
            max_iterations=min(flow.max_iterations, 10), epsilon=max(flow.epsilon, 0.1)
        )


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


class Barred(NamedTuple):
    """Places that the refill keeps away from, oldest first. See kernels/track/barred.cuh."""

    points: NDArray[np.float32] = np.empty((0, 2), np.float32)
    frames: NDArray[np.int8] = np.empty(0, np.int8)  # into which each is still to be followed

    def plus(self, points: NDArray[np.float32], capacity: int) -> "Barred":
        frames = np.full(len(points), _BARRED_FRAMES, np.int8)
        return Barred(
            np.concatenate([self.points, points])[-capacity:],
            np.concatenate([self.frames, frames])[-capacity:],
        )


class TrackState(NamedTuple):
    """A tracker's tracks between two frames, oldest first."""

    ids: NDArray[np.int64]  # (N,)
    points: NDArray[np.float32]  # (N, 2)
    ages: NDArray[np.int32]  # (N,); UNBORN for a point added before the first frame
    added: NDArray[np.bool_]  # (N,); by the caller, whose tracks outrank detected ones
    removed_ids: NDArray[np.int64]  # taken out by the caller; the next result reports them
    next_id: int
    started: bool = False  # a frame has been accepted since the last reset
    remembered_ids: NDArray[np.int64] = np.empty(0, np.int64)  # robust mode's lost tracks, rising
    removed_reasons: NDArray[np.int8] = np.empty(0, np.int8)  # for each of `removed_ids`
    barred: Barred = Barred()

    @classmethod
    def empty(cls, next_id: int = 0) -> "TrackState":
        ids, points = np.empty(0, np.int64), np.empty((0, 2), np.float32)
        return cls(ids, points, np.empty(0, np.int32), np.empty(0, bool), ids, next_id)


class Edit(NamedTuple):
    """An `add` or a `drop`, for tracks that are on a GPU. Its arrays are on that or on the host."""

    first_added: int  # ids from here on were given since the latest frame
    points: NDArray[np.float32] | None = None  # (N, 2), to add
    next_id: int = 0  # of the first of those
    ids: Array | DeviceTable | None = None  # (N,), or a frame's table, to drop
    mask: Array | None = None  # bool (N,), if only some rows of that table are to go


class Engine(Protocol):
    """One tracker's frames and tracks. Its caller serialises access."""

    def update(
        self,
        frame: Image,
        mask: Array | None,
        stream: Any,
        extras: Extras | None = None,
        refill: bool = True,
    ) -> Output: ...

    def remember(self, given: Any, frame: Image) -> None:
        """Note that the latest frame, which came alone, is what the checks made of `given`."""

    def update_again(self, given: Any, refill: bool) -> Output | None:
        """Track into a frame of a remembered signature, unchecked; or else return None."""

    def latest(self) -> TrackState | DeviceTable:
        """Return the tracks as they are, without waiting. Only a CUDA engine has tables."""

    def count(self) -> int: ...
    def get_state(self) -> TrackState: ...
    def set_state(self, state: TrackState) -> None: ...
    def forget_frame(self) -> None: ...

    def twin(self) -> "Engine":
        """Return a new engine of the same settings, on the same GPU."""
