"""The result of a FeatureTracker."""

from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray

from tracker._contract.tracker import MOTION_COLUMNS
from tracker._results.base import PointResult
from tracker._results.motion import Motion
from tracker._results.plurals import plural


class Tracks(PointResult):
    """One frame's tracks: the survivors in their order, then the new ones. That is the order of id.

    The fields after `lost_reasons` are there only with the option that each names.
    """

    __slots__ = ()
    _OPTIONS: ClassVar[dict[str, str]] = {
        **dict.fromkeys(("scores", "returned", "remembered_ids"), 'FeatureTracker(mode="robust")'),
        "covariances": "FeatureTracker(covariance=True)",
        **dict.fromkeys(("undistorted", "bearings"), "FeatureTracker(camera=...)"),
        "right_points": "update(frame, right=...)",
        "right_found": "update(frame, right=...)",
        "right_bearings": "update(frame, right=...) of a FeatureTracker(right_camera=...)",
        "descriptors": "FeatureTracker(describe=True)",
        "described": "FeatureTracker(describe=True)",
    }
    _FIELDS = ("ids", "points", "previous", "ages", "lost_ids", "lost_reasons", *_OPTIONS)
    _UNALIGNED = "lost_ids", "lost_reasons", "remembered_ids"

    @property
    def ids(self) -> NDArray[np.int64]:
        """int64 (N,): increasing, and never reused by the tracker that gave them."""
        return self._column("ids")

    @property
    def previous(self) -> NDArray[np.float32]:
        """float32 (N, 2): positions one frame earlier; equal to `points` for a new track."""
        return self._column("previous")

    @property
    def ages(self) -> NDArray[np.int32]:
        """int32 (N,): frames since the track began; 0 for a new one."""
        return self._column("ages")

    @property
    def lost_ids(self) -> NDArray[np.int64]:
        """int64 (M,): tracks that ended since the last result, by `drop` and `add` too."""
        return self._column("lost_ids")

    @property
    def lost_reasons(self) -> NDArray[np.int8]:
        """int8 (M,): a `LostReason` for each of `lost_ids`."""
        if not self._has("lost_reasons"):
            raise AttributeError("these tracks were pickled by a release that had no lost_reasons")
        return self._column("lost_reasons")

    @property
    def scores(self) -> NDArray[np.float32]:
        """float32 (N,), in robust mode: correlation with the track's template; 1 for a new one.

        It is at most 0.85 for a track that may be on another copy of a repeated pattern, and for a
        point from `add` that its template no longer places.
        """
        return self._optional("scores")

    @property
    def returned(self) -> NDArray[np.bool_]:
        """bool (N,), in robust mode: lost and now found again. Their `previous` is estimated."""
        return self._optional("returned")

    @property
    def remembered_ids(self) -> NDArray[np.int64]:
        """int64 (K,), in robust mode: lost tracks that may still return. Any other never will."""
        return self._optional("remembered_ids")

    @property
    def covariances(self) -> NDArray[np.float32]:
        """float32 (N, 2, 2), with `covariance`: of the error in ``points - previous``, in px².

        Each is positive definite. A new track has that of a step with noise alone.
        """
        return self._optional("covariances")

    @property
    def motion(self) -> Motion:
        """With `reject`: the fit from `previous` to `points`. This never waits.

        Its `inliers` have a row for each track, and are false for new and returned ones. With a
        `camera`, its `matrix` is for the pixels of a pinhole with the same centre and scale.
        """
        if not self._has("ok"):
            raise AttributeError("these tracks have no motion; FeatureTracker(reject=...) adds it")
        output = self._table or {name: self._columns[name] for name in MOTION_COLUMNS}
        return Motion(output, self._capacity)

    @property
    def undistorted(self) -> NDArray[np.float32]:
        """float32 (N, 2), with `camera`: each ray's x / z and y / z; NaN where there is none."""
        return self._optional("undistorted")

    @property
    def bearings(self) -> NDArray[np.float32]:
        """float32 (N, 3), with `camera`: unit rays, also past 90°; NaN where there is none."""
        return self._optional("bearings")

    @property
    def right_points(self) -> NDArray[np.float32]:
        """float32 (N, 2), with `right`: positions in the right image; NaN where not found."""
        return self._optional("right_points")

    @property
    def right_found(self) -> NDArray[np.bool_]:
        """bool (N,), with `right`: which points have a match there that agrees with the rest."""
        return self._optional("right_found")

    @property
    def right_bearings(self) -> NDArray[np.float32]:
        """float32 (N, 3), with `right` and `right_camera`: unit rays in that camera's axes."""
        return self._optional("right_bearings")

    @property
    def descriptors(self) -> NDArray[np.uint8]:
        """uint8 (N, 32), with `describe`: ORB's 256 bits; zeros where not `described`."""
        return self._optional("descriptors")

    @property
    def described(self) -> NDArray[np.bool_]:
        """bool (N,), with `describe`: false within 31 pixels of an edge, or near a gap."""
        return self._optional("described")

    def _optional(self, name: str) -> NDArray[Any]:
        if not self._has(name):
            raise AttributeError(f"these tracks have no {name}; {self._OPTIONS[name]} adds it")
        return self._column(name)

    def _copied(self) -> list[str]:
        return [*self._fields(), *filter(self._has, MOTION_COLUMNS)]

    def _padded_rows(self, name: str) -> int:
        # The caller can replace every track, and the frame then lose them all.
        return self._capacity * (2 if name.startswith("lost_") else 1)

    def _summary(self) -> str:
        new = (self.ages == 0).sum()
        summary = f"{plural(len(self), 'track')}, {new:,} new, {len(self.lost_ids):,} lost"
        if self._has("returned"):
            summary += f", {self.returned.sum():,} returned"
        if self._has("right_found"):
            summary += f", {self.right_found.sum()} in the right image"
        if self._has("described"):
            summary += f", {self.described.sum()} with descriptors"
        return summary
