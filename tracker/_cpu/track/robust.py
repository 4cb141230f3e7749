"""A frame of robust mode: align the live tracks, fit the global motion, reacquire the lost ones.

The CPU reference for kernels/track/align.cu, reacquire.cu and confirm.cu, which cite the methods.
"""

import functools
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.spatial import cKDTree

from tracker._contract.robust import NEAR_LEVELS, Rules, start_flow
from tracker._contract.tracker import TrackerSettings, TrackState
from tracker._cpu.flow.lucas_kanade import Flags, Floats, inside, pyramid, track_levels
from tracker._cpu.image.contrast import normalise_contrast
from tracker._cpu.image.gaps import Gaps
from tracker._cpu.track import track_state
from tracker._cpu.track.companion import follow_companions
from tracker._cpu.track.global_motion import GlobalMotion, find_coarse_shift, fit_global_motion
from tracker._cpu.track.probe import follow_probes, probe_points
from tracker._cpu.track.repeats import Shift, period, repeats_at
from tracker._cpu.track.survivors import Survivors
from tracker._cpu.track.template import Alignment, align, capture, stretch
from tracker._cpu.track.track_state import StateBuffer, expected, is_found, momentum

Rows = NDArray[np.intp]


def track(
    last: StateBuffer | None,
    pixels: NDArray[Any],
    gaps: Gaps,
    table: TrackState,
    guesses: Floats | None,
    settings: TrackerSettings,
    rules: Rules,
) -> tuple[Survivors, StateBuffer]:
    raw = pyramid(pixels, settings.flow)
    levels = [normalise_contrast(level) for level in raw[1:] or raw]
    with np.errstate(all="ignore"):  # NaN stands for "nowhere"
        states = track_state.load(last, table, pixels)
        states["found"][gaps.are_near(states["found"])] = np.nan
        buffer = StateBuffer(pixels, levels, states, GlobalMotion())
        if last is not None:
            buffer = buffer._replace(
                motion=_Search(last, buffer, gaps, settings, rules).run(guesses)
            )
        return track_state.keep(buffer, settings, rules), buffer


class _Search:
    """Fills in `found` for each track of a state buffer."""

    def __init__(
        self,
        last: StateBuffer,
        buffer: StateBuffer,
        gaps: Gaps,
        settings: TrackerSettings,
        rules: Rules,
    ) -> None:
        self._last, self._settings, self._rules = last, settings, rules
        self._states, self._levels, self._gaps = buffer.states, buffer.levels, gaps
        self._image = buffer.pixels.astype(np.float32)
        self._size = self._image.shape[1], self._image.shape[0]
        self._shrink = np.float32(1 if self._levels[0].shape == self._image.shape else 0.5)
        self._live = self._states["missing"] == 0
        self._votes = self._states["found"].copy()  # for the global motion
        self._uncertainties = np.full(len(self._states), np.inf)  # the lowest of its matches
        cells = probe_points(self._size)[: 0 if settings.detects or not len(self._states) else None]
        self._probes = np.array([cells, cells * np.nan])  # where each begins, and where it went

    def run(self, guesses: Floats | None) -> GlobalMotion:
        """Each attempt takes the live tracks that are still not found."""
        states, last, live, points = self._states, self._last, self._live, self._states["point"]
        searched = live & inside(points, self._size)
        new = searched & (states["age"] == 0)
        states["template"][new] = capture(last.pixels, points[new])
        states["step"][new] = last.motion.warp(points[new]) - points[new]
        states["steady"][new] = last.motion.steady

        predicted, given = points + momentum(states), np.zeros(len(states), bool)
        if guesses is not None:
            given[live] = ~np.isnan(guesses[:, 0])
            predicted[given] = guesses[given[live]]
        self._attempt(searched, predicted, given)
        starts, errors = points[live], self._uncertainties[live]
        cells, scene = self._probes[0], (self._size, last.motion, self._probes)
        self._probe(last.motion.warp(cells) if last.motion.steady else cells)
        motion = fit_global_motion(starts, self._votes[live], errors, *scene)
        if motion.needs_shift:
            scale = 2 ** (len(self._levels) - 1) / self._shrink
            shift = scale * find_coarse_shift(last.levels[-1], self._levels[-1])
            failed = searched & np.isnan(self._votes[:, 0])
            self._attempt(failed, points + shift, np.zeros_like(live))
            self._probe(cells + shift)
            motion = fit_global_motion(starts, self._votes[live], errors, *scene)

        offsets = follow_companions(states, last, self._rules)
        predicted = expected(states, motion, self._rules)
        self._reacquire(predicted + offsets, motion)
        self._attempt(searched & ~is_found(states), predicted, live, motion)
        return motion

    def _probe(self, guesses: Floats) -> None:
        """Follow the probes that are still not found."""
        rows, shrink = np.isnan(self._probes[1, :, 0]), self._shrink
        if rows.any():
            ends = shrink * self._probes[0, rows], shrink * guesses[rows]
            flow = start_flow(self._settings.flow)
            found = follow_probes(self._last.levels, self._levels, *ends, flow) / shrink
            found[~inside(found, self._size) | self._gaps.are_near(found)] = np.nan
            self._probes[1, rows] = found

    def _attempt(
        self, searched: Flags, predicted: Floats, trusted: Flags, motion: GlobalMotion | None = None
    ) -> None:
        """Lucas-Kanade gives a start, and the template the position. Only the last has `motion`."""
        states, rules, shrink = self._states, self._rules, self._shrink
        rows, points = np.flatnonzero(searched), states["point"]
        levels = NEAR_LEVELS if motion else None
        pyramids, flow = (self._last.levels[:levels], self._levels[:levels]), self._settings.flow
        ends = shrink * points[rows], shrink * predicted[rows]
        starts = predicted.copy()
        starts[rows] = track_levels(*pyramids, *ends, start_flow(flow))[0] / shrink
        changes = (motion or GlobalMotion()).jacobian(points)
        limit = (motion or GlobalMotion()).max_uncertainty(rules)

        # On a repeated pattern Lucas-Kanade can land a period away, so a match as predicted wins.
        strayed = rows[~(np.hypot(*(starts - predicted)[rows].T) < rules.reach)]
        near = self._align(strayed, predicted, changes)
        good = self._is_good(strayed, near, limit, max(rules.min_score, rules.prediction_score))
        self._votes[strayed[good]] = near.points[good]
        self._accept(strayed, near, good & trusted[strayed])  # or the global motion will decide
        rows = np.setdiff1d(rows, strayed[good], assume_unique=True)

        old = self._align(rows, starts, changes)
        states["score"][rows] = np.maximum(states["score"][rows], old.scores)
        good = self._is_good(rows, old, limit, rules.min_score)
        self._accept(rows, old, good)

        # Where the template fits poorly, the last frame's patch may replace it.
        stretched = stretch(old.shapes) > rules.renewal_stretch
        stale = (old.scores < rules.renewal_score) | stretched
        poor = np.where(good, stale, old.scores >= rules.renewal_floor) & (states["age"][rows] > 0)
        rows, fresh = rows[poor], capture(self._last.pixels, points[rows[poor]])
        new = align(self._image, fresh, starts[rows], changes[rows], rules)
        better = 1 - new.scores < rules.renewal_gain * (1 - old.scores[poor])
        agrees = np.hypot(*(new.points - old.points[poor]).T) < rules.renewal_shift
        good = (
            self._is_good(rows, new, limit, rules.min_score) & agrees & (better | stretched[poor])
        )
        self._accept(rows, new, good)
        states["template"][rows[good]] = fresh[good]

    def _reacquire(self, predicted: Floats, motion: GlobalMotion) -> None:
        """Look for lost tracks where the global motion has carried them."""
        states, rules = self._states, self._rules
        rows = np.flatnonzero(~self._live & inside(predicted, self._size))
        found = self._align(rows, predicted, motion.jacobian(states["point"]))
        adrift = states["drift_bound"][rows] > rules.max_drift
        score = np.where(adrift, rules.adrift_score, rules.return_score).clip(rules.min_score)
        good = self._is_good(rows, found, motion.max_uncertainty(rules), score)
        good &= np.hypot(*(found.points - predicted[rows]).T) < rules.reach
        states["score"][rows] = np.where(good, 0, found.scores)  # if refused, it blocks no refill
        if good.any():
            good[good] = ~self._is_taken(rows[good], found.points[good])
            good[good] = ~self._is_ambiguous(rows[good], found.points[good], motion)
            self._accept(rows, found, good)

    def _is_taken(self, rows: Rows, points: Floats) -> Flags:
        """By a track known to be another point: the caller's, or one live at the same time.

        No track keeps one of the caller's from its place.
        """
        states, others = self._states, np.flatnonzero(~np.isnan(self._votes[:, 0]))
        ages = np.where(states["added"], np.inf, states["age"])[others]
        crowding = self._settings.corners.min_distance / 2
        near = cKDTree(self._votes[others]).query_ball_point(points, crowding)
        gaps = states["missing"][rows]
        taken = [(ages[each] >= gap).any() for each, gap in zip(near, gaps, strict=True)]
        return np.asarray(taken & ~states["added"][rows])

    def _is_ambiguous(self, rows: Rows, points: Floats, motion: GlobalMotion) -> Flags:
        """On a repeated pattern it needs support: a live track there that has kept its place."""
        image, last = self._levels[0], self._last.states
        places = self._shrink * motion.warp(last["point"])
        live = (last["missing"] == 0) & inside(places, image.shape[::-1])

        @functools.cache
        def longest_support(shift: Shift) -> int:
            return int(last["still"][live][repeats_at(image, places[live], shift)].max(initial=0))

        ambiguous = np.zeros(len(rows), bool)
        for index, (state, point) in enumerate(zip(self._states[rows], points, strict=True)):
            if shift := period(image, self._shrink * point):
                guided = motion.known and state["still"] >= state["missing"]
                ambiguous[index] = not guided or longest_support(shift) < state["missing"]
        return ambiguous

    def _align(self, rows: Rows, starts: Floats, changes: Floats) -> Alignment:
        shapes = changes[rows] @ self._states["shape"][rows]
        return align(self._image, self._states["template"][rows], starts[rows], shapes, self._rules)

    def _is_good(self, rows: Rows, found: Alignment, limit: float, score: float | Floats) -> Flags:
        matches = (found.scores >= score) & ~self._gaps.are_near(found.points)
        uncertainties = np.where(matches, found.uncertainties, np.inf)
        self._uncertainties[rows] = np.fmin(self._uncertainties[rows], uncertainties)
        # No other corner would do for one of the caller's, so its limit is always fully relaxed.
        limits = np.where(self._states["added"][rows], 2 * self._rules.max_uncertainty, limit)
        return np.asarray(uncertainties < limits)

    def _accept(self, rows: Rows, found: Alignment, good: Flags) -> None:
        states, rows = self._states, rows[good]
        self._votes[rows] = states["found"][rows] = found.points[good]
        states["shape"][rows], states["score"][rows] = found.shapes[good], found.scores[good]
