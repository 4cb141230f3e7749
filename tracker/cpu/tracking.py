"""A tracker frame on the CPU; the plain statement of what kernels/tracks.cu does."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.spatial import cKDTree

from tracker._inputs import UNBORN, Extras, Image, TrackState
from tracker._settings import TRUSTED_ERROR, TrackerSettings
from tracker.cpu.corners import strongest_corners
from tracker.cpu.flow import correlations, inside, lucas_kanade
from tracker.cpu.images import grey
from tracker.cpu.lens import undistort
from tracker.cpu.orb import describe_tracks
from tracker.cpu.predict import guesses_of
from tracker.cpu.reject import outliers
from tracker.cpu.stereo import match_stereo
from tracker.runtime.arrays import Array

_STAMP_PIXELS = 1 << 20  # pixels of discs worked out at once


class CpuEngine:
    def __init__(self, settings: TrackerSettings) -> None:
        self._settings = settings
        self._state = TrackState.empty()
        self._previous: NDArray[Any] | None = None

    def count(self) -> int:
        return len(self._state.ids)

    def get_state(self) -> TrackState:
        return self._state

    def set_state(self, state: TrackState) -> None:
        self._state = state

    def forget_frame(self) -> None:
        self._previous = None

    def twin(self) -> "CpuEngine":
        return CpuEngine(self._settings)

    def update(
        self, frame: Image, mask: Array | None, stream: None, extras: Extras | None = None
    ) -> dict[str, NDArray[Any]]:
        state, settings, corners = self._state, self._settings, self._settings.corners
        predicted, right = extras or (None, None)
        pixels = grey(frame)
        if np.may_share_memory(pixels, np.asarray(frame.pixels)):
            pixels = pixels.copy()
        guesses = None if predicted is None else guesses_of(predicted, state.points)
        moved, alive = self._follow(pixels, frame.size, guesses)
        if settings.reject and state.started:
            alive[alive] = ~outliers(
                state.points[alive], moved[alive], settings.reject, settings.lens
            )
        alive[alive] = _uncrowded(moved[alive], corners.min_distance / 2)
        survivors = moved[alive]
        fresh = np.empty((0, 2), np.float32)
        if wanted := corners.max_features - len(survivors):
            allowed = np.full_like(pixels, 255) if mask is None else np.array(mask, order="C")
            _clear_discs(allowed, survivors, corners.min_distance)
            refill = corners._replace(max_features=wanted)
            fresh = strongest_corners(pixels, allowed, refill, survivors)["points"]
        ids = np.concatenate([state.ids[alive], state.next_id + np.arange(len(fresh))])
        points = np.concatenate([survivors, fresh])
        ages = np.concatenate([state.ages[alive] + 1, np.zeros(len(fresh), np.int32)])
        columns = {
            "ids": ids,
            "points": points,
            "previous": np.concatenate([state.points[alive], fresh]),
            "ages": ages,
            "lost_ids": np.concatenate([state.removed_ids, state.ids[~alive]]),
        } | self._optional_columns(pixels, points, right)
        self._state = TrackState(
            ids.copy(), points.copy(), ages.copy(), ids[:0], state.next_id + len(fresh), True
        )
        self._previous = pixels
        return columns

    def _optional_columns(
        self, pixels: NDArray[Any], points: NDArray[np.float32], right: Image | None
    ) -> dict[str, NDArray[Any]]:
        settings = self._settings
        columns: dict[str, NDArray[Any]] = {}
        if settings.lens:
            columns["undistorted"] = undistort(settings.lens, points)
        if settings.describe:
            columns |= describe_tracks(pixels, points, settings.describe)
        if right:
            columns |= match_stereo(pixels, grey(right), points, settings)
        return columns

    def _follow(
        self, pixels: NDArray[Any], size: tuple[int, int], guesses: NDArray[np.float32] | None
    ) -> tuple[NDArray[np.float32], NDArray[np.bool_]]:
        """Return where each track went, and whether it passed the checks."""
        starts, flow = self._state.points, self._settings.flow
        if self._previous is None or not self._state.started:
            assert (self._state.ages == UNBORN).all()
            return starts, inside(starts, size)
        guesses = starts if guesses is None else np.where(np.isnan(guesses), starts, guesses)
        ends, alive, errors = lucas_kanade(self._previous, pixels, starts, guesses, flow)
        alive &= inside(starts, size) & inside(ends, size)
        doubtful = alive & (errors > TRUSTED_ERROR)
        likeness = correlations(
            self._previous, pixels, starts[doubtful], ends[doubtful], flow.window
        )
        alive[doubtful] = likeness >= self._settings.min_correlation
        # The way back starts from the predicted shift reversed, and not from the answer.
        reverse = ends[alive] - (guesses[alive] - starts[alive])
        back, returned, _ = lucas_kanade(pixels, self._previous, ends[alive], reverse, flow)
        miss = np.square(back - starts[alive]).sum(axis=1)
        alive[alive] = returned & (miss < np.float32(self._settings.max_backward_error**2))
        return ends, alive


def create_engine(settings: TrackerSettings) -> CpuEngine:
    return CpuEngine(settings)


def _uncrowded(points: NDArray[np.float32], distance: float) -> NDArray[np.bool_]:
    """Keep each point in turn, unless a kept one is nearer than `distance`."""
    keep = np.ones(len(points), bool)
    tree = cKDTree(points)
    reach = distance + 1  # generous: the float32 test below decides
    for row in np.flatnonzero(tree.query(points, 2, distance_upper_bound=reach)[0][:, 1] < reach):
        if keep[row]:
            near = np.array(tree.query_ball_point(points[row], reach))
            squared = np.square(points[near] - points[row]).sum(axis=1)
            keep[near[(near > row) & (squared < np.float32(distance**2))]] = False
    return keep


def _clear_discs(mask: NDArray[Any], centres: NDArray[np.float32], radius: float) -> None:
    """Zero every pixel that is nearer than `radius` to a centre."""
    height, width = mask.shape
    side = 2 * int(radius) + 2
    across, down = np.arange(min(side, width)), np.arange(min(side, height))
    step = max(1, _STAMP_PIXELS // (len(across) * len(down)))
    for first in range(0, len(centres), step):
        x, y = centres[first : first + step].T[..., None]
        columns = (x.astype(int) - int(radius)).clip(0, width - len(across)) + across
        rows = (y.astype(int) - int(radius)).clip(0, height - len(down)) + down
        dx, dy = columns.astype(np.float32) - x, rows.astype(np.float32) - y
        near = (dx * dx)[:, None] + (dy * dy)[:, :, None] < np.float32(radius**2)
        mask.reshape(-1)[((rows * width)[:, :, None] + columns[:, None])[near]] = 0
