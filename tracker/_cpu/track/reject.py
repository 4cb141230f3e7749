"""A tracker's `reject`, as in kernels/track/reject.cu."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tracker._contract.lens import unproject
from tracker._contract.motion import PointPairs
from tracker._contract.settings import Lens
from tracker._contract.tracker import TrackerSettings
from tracker._cpu.flow.lucas_kanade import Flags, Floats
from tracker._cpu.motion.lens import undistort
from tracker._cpu.motion.ransac import estimate_motion


class Rejection(NamedTuple):
    matrix: Floats = np.full((3, 3), np.nan)  # as `Tracks.motion` has it
    outliers: Floats = np.empty((0, 2), np.float32)  # where they went

    def columns(self, tracks: dict[str, NDArray[Any]]) -> dict[str, NDArray[Any]]:
        """Those of the motion. Every track that was judged and lives on is an inlier."""
        ok = np.array(not np.isnan(self.matrix[0, 0]))
        inliers = ok & (tracks["ages"] > 0) & ~tracks.get("returned", np.False_)
        if "bearings" in tracks:
            inliers &= ~np.isnan(tracks["bearings"][:, 0])
        return {"matrix": self.matrix.copy(), "ok": ok, "inliers": inliers}


def reject(starts: Floats, ends: Floats, settings: TrackerSettings) -> tuple[Flags, Rejection]:
    """Return which tracks end: none if the fit is not trusted, nor one that has no ray.

    A track that failed has NaN in `ends`.
    """
    assert settings.reject
    lens, epipolar = settings.lens, settings.reject.model == "fundamental"
    source, target = starts, ends
    if lens:
        focal = np.array(lens.focal, np.float32)
        source, target = undistort(lens, starts) * focal, undistort(lens, ends) * focal
    pairs = PointPairs(source, target, provenance="tracks", starts=starts)
    fit = estimate_motion(pairs, len(starts), settings.reject, seed=0)
    matrix, ended = fit["matrix"], fit["ok"] & ~fit["inliers"]
    if lens and lens.fisheye:
        rays = unproject(lens, starts[ended]), unproject(lens, ends[ended])
        misses = _misses(matrix, epipolar, lens, *rays)
        ended[ended] = misses * lens.focal[0] > settings.reject.threshold
    else:
        ended &= np.isfinite(source + target).all(axis=1)
    return ended, Rejection(_from_corner(matrix, epipolar, lens) if lens else matrix, ends[ended])


def _misses(matrix: Floats, epipolar: bool, lens: Lens, sources: Floats, targets: Floats) -> Floats:
    """The sine of the angle by which each pair of unit rays misses the fit."""
    scales = np.array([*lens.focal, 1])
    matrix = matrix * scales * (scales if epipolar else 1 / scales)[:, None]
    forward, backward = sources @ matrix.T, targets @ matrix
    lengths = np.linalg.norm([forward, backward], axis=2)
    if epipolar:
        return np.asarray(np.abs((forward * targets).sum(axis=1)) / lengths.min(axis=0))
    return np.asarray(np.linalg.norm(np.cross(forward, targets), axis=1) / lengths[0])


def _from_corner(matrix: Floats, epipolar: bool, lens: Lens) -> Floats:
    """Move the origin of both frames from the lens's centre to their corner."""
    centring = np.eye(3)
    centring[:2, 2] = np.negative(lens.centre)
    matrix = (centring.T if epipolar else np.linalg.inv(centring)) @ matrix @ centring
    return np.asarray(matrix / (np.linalg.norm(matrix) if epipolar else matrix[2, 2] or 1))
