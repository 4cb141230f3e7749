"""A KLT tracker (Shi and Tomasi 1994) with a forward-backward check (Kalal et al. 2010).

The CPU reference for kernels/flow/points.cu and kernels/track/tracks.cu.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from tracker._contract.inputs import Image
from tracker._contract.lens import unproject
from tracker._contract.losses import LostReason
from tracker._contract.tracker import (
    TRUSTED_ERROR,
    UNBORN,
    Barred,
    Extras,
    TrackerSettings,
    TrackState,
)
from tracker._cpu.detect.corners import strongest_corners
from tracker._cpu.detect.orb import describe_tracks
from tracker._cpu.flow.lucas_kanade import Flags, Floats, correlations, inside, lucas_kanade
from tracker._cpu.flow.stereo import match_stereo
from tracker._cpu.image.grey import Frame
from tracker._cpu.motion.lens import normalised
from tracker._cpu.track import robust
from tracker._cpu.track.covariance import covariances
from tracker._cpu.track.predict import guesses_of
from tracker._cpu.track.reject import Rejection, reject
from tracker._cpu.track.spacing import clear_discs, keep_apart
from tracker._cpu.track.survivors import Survivors, failures
from tracker._cpu.track.track_state import StateBuffer
from tracker._runtime.arrays import Array


class CpuEngine:
    def __init__(self, settings: TrackerSettings) -> None:
        self._settings = settings
        self._state = TrackState.empty()
        self._previous: Frame | None = None
        self._buffer: StateBuffer | None = None

    def count(self) -> int:
        return len(self._state.ids)

    def get_state(self) -> TrackState:
        return self._state

    latest = get_state

    def set_state(self, state: TrackState) -> None:
        self._state = state

    def forget_frame(self) -> None:
        self._previous = self._buffer = None

    def twin(self) -> "CpuEngine":
        return CpuEngine(self._settings)

    def remember(self, given: Any, frame: Image) -> None:
        """The checks take no time to speak of beside cv2's."""

    def update_again(self, given: Any, refill: bool) -> None:
        return None

    def update(
        self,
        frame: Image,
        mask: Array | None,
        stream: None,
        extras: Extras | None = None,
        refill: bool = True,
    ) -> dict[str, NDArray[Any]]:
        state, settings, corners = self._state, self._settings, self._settings.corners
        predicted, right = extras or (None, None)
        current = Frame(frame, settings.reach, kept=True)
        previous = self._previous if state.started else None
        pixels = current.grey(previous)
        guesses = None if predicted is None else guesses_of(predicted, state.points)
        before = previous.grey(current) if previous else pixels
        buffer = self._buffer if state.started else None
        if settings.robust:
            buffer = buffer and buffer._replace(pixels=before)
            kept, buffer = robust.track(
                buffer, pixels, current.gaps, state, guesses, settings, settings.robust
            )
        else:
            kept = self._keep(*self._track(previous, current, before, pixels, guesses))
        fresh, barred = np.empty((0, 2), np.float32), state.barred
        if settings.detects:
            barred = self._follow(barred, before, pixels)
            barred = barred.plus(kept.rejection.outliers, corners.max_features)
        wanted = corners.max_features - len(kept.ids) - kept.reserved
        if settings.detects and refill and wanted > 0:
            mask, occupied = current.gaps.allowed(mask), np.vstack([kept.occupied, barred.points])
            allowed = np.full_like(pixels, 255) if mask is None else np.array(mask, order="C")
            clear_discs(allowed, occupied, corners.min_distance)
            limited = corners._replace(max_features=wanted)
            fresh = strongest_corners(pixels, allowed, limited, kept.occupied)["points"]
        ids = np.concatenate([kept.ids, state.next_id + np.arange(len(fresh))])
        points = np.concatenate([kept.points, fresh])
        ages = np.concatenate([kept.ages, np.zeros(len(fresh), np.int32)])
        columns = {
            "ids": ids,
            "points": points,
            "previous": np.concatenate([kept.previous, fresh]),
            "ages": ages,
            "lost_ids": np.concatenate([state.removed_ids, kept.lost_ids]),
            "lost_reasons": np.concatenate([state.removed_reasons, kept.lost_reasons]),
        } | self._optional_columns(current, pixels, points, right)
        remembered = ids[:0]
        if kept.robust:
            scores, returned, remembered = kept.robust
            columns["scores"] = np.concatenate([scores, np.ones(len(fresh), np.float32)])
            columns["returned"] = np.concatenate([returned, np.zeros(len(fresh), bool)])
            columns["remembered_ids"] = remembered.copy()
        if settings.covariance:
            steps = columns["previous"], points, ages == 0
            columns["covariances"] = covariances(before, pixels, *steps, bool(settings.robust))
        if settings.reject:
            columns |= kept.rejection.columns(columns)
        next_id = state.next_id + len(fresh)
        added = np.concatenate([kept.added, np.zeros(len(fresh), bool)])
        state = TrackState(
            ids.copy(), points.copy(), ages.copy(), added, ids[:0], next_id, True, remembered
        )._replace(barred=barred)
        self._state, self._previous, self._buffer = state, current, buffer
        return columns

    def _follow(self, barred: Barred, before: NDArray[Any], pixels: NDArray[Any]) -> Barred:
        if not len(barred.points):
            return barred
        flow, size = self._settings.barred_flow, pixels.shape[::-1]
        ends, found, _ = lucas_kanade(before, pixels, barred.points, None, flow)
        found &= (barred.frames > 0) & inside(barred.points, size) & inside(ends, size)
        return Barred(ends[found], barred.frames[found] - 1)

    def _keep(self, moved: Floats, alive: Flags, reasons: NDArray[np.int8]) -> Survivors:
        state, settings, rejection = self._state, self._settings, Rejection()
        reasons[alive] = LostReason.CROWDED.value
        if settings.reject and state.started:
            ends = np.where(alive[:, None], moved, np.nan)
            outliers, rejection = reject(state.points, ends, settings)
            alive[outliers], reasons[outliers] = False, LostReason.OUTLIER.value
        alive[alive] = keep_apart(
            moved[alive], state.added[alive], settings.corners.min_distance / 2
        )
        points, previous, ages = moved[alive], state.points[alive], state.ages[alive] + 1
        live = state.ids[alive], points, previous, ages, state.added[alive]
        return Survivors(*live, state.ids[~alive], reasons[~alive], rejection, points)

    def _optional_columns(
        self, frame: Frame, pixels: NDArray[Any], points: NDArray[np.float32], right: Image | None
    ) -> dict[str, NDArray[Any]]:
        settings = self._settings
        columns: dict[str, NDArray[Any]] = {}
        if settings.lens:
            rays = unproject(settings.lens, points)
            columns |= {"undistorted": normalised(rays), "bearings": rays.astype(np.float32)}
        if settings.describe:
            columns |= describe_tracks(frame, pixels, points, settings.describe)
        if right:
            columns |= match_stereo(pixels, right, points, settings)
        return columns

    def _track(
        self,
        last: Frame | None,
        current: Frame,
        previous: NDArray[Any],
        pixels: NDArray[Any],
        guesses: NDArray[np.float32] | None,
    ) -> tuple[Floats, Flags, NDArray[np.int8]]:
        """Return where each track went, whether it passed the checks, and why if it did not."""
        starts, flow, size = self._state.points, self._settings.flow, pixels.shape[::-1]
        if last is None:
            assert (self._state.ages == UNBORN).all()
            alive = inside(starts, size) & ~current.gaps.are_near(starts)
            return starts, alive, failures(starts, alive, size)
        guesses = starts if guesses is None else np.where(np.isnan(guesses), starts, guesses)
        ends, alive, errors = lucas_kanade(previous, pixels, starts, guesses, flow)
        alive &= inside(starts, size) & inside(ends, size)
        alive &= ~last.gaps.are_near(starts) & ~current.gaps.are_near(ends)
        differs = alive & (errors > TRUSTED_ERROR) & (self._settings.min_correlation > -1)
        similarity = correlations(previous, pixels, starts[differs], ends[differs], flow.window)
        alive[differs] = similarity >= self._settings.min_correlation
        reasons = failures(np.where(inside(starts, size)[:, None], ends, starts), alive, size)
        # The way back starts from the predicted shift reversed, and not from the answer.
        reverse = ends[alive] - (guesses[alive] - starts[alive])
        back, returned, _ = lucas_kanade(pixels, previous, ends[alive], reverse, flow)
        miss = np.square(back - starts[alive]).sum(axis=1)
        alive[alive] = returned & (miss < np.float32(self._settings.max_backward_error**2))
        return ends, alive, reasons
