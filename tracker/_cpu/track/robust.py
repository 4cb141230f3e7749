"""A frame of robust mode: align the live tracks, fit the global motion, reacquire the lost ones.

The CPU reference for kernels/track/align.cu, reacquire.cu and confirm.cu, which cite the methods.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.spatial import cKDTree

from tracker._contract.robust import NEAR_LEVELS, Rules, start_flow
from tracker._contract.tracker import TrackerSettings, TrackState
from tracker._cpu.constants import Constants
from tracker._cpu.flow.lucas_kanade import Flags, Floats, inside, pyramid, track_levels
from tracker._cpu.image.contrast import normalise_contrast
from tracker._cpu.image.gaps import Gaps
from tracker._cpu.track import lifecycle, track_state
from tracker._cpu.track.blocks import Blocks
from tracker._cpu.track.coarse_shift import find_coarse_shift
from tracker._cpu.track.companion import follow_companions
from tracker._cpu.track.copies import CopyChoice, ambiguities_of
from tracker._cpu.track.global_motion import DISTINCT, EarlyResults, GlobalMotion, fit_global_motion
from tracker._cpu.track.hold import hold_points
from tracker._cpu.track.lookalikes import find_lookalikes
from tracker._cpu.track.probe import follow_probes, probe_points
from tracker._cpu.track.survivors import Survivors
from tracker._cpu.track.template import Alignment, align, are_unchanged, capture, stretch
from tracker._cpu.track.track_state import StateBuffer, expected, is_ambiguous, is_found, momentum

Rows = NDArray[np.intp]

_TRACKS = Constants("track/confirm.cu")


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
            shapes = states["shape"].copy()
            buffer = buffer._replace(
                motion=_Search(last, buffer, gaps, settings, rules).run(guesses)
            )
            if states["added"].any():
                previous = pyramid(last.pixels, settings.flow)
                hold_points(buffer, shapes, previous, raw, guesses, gaps, rules)
        return lifecycle.keep(buffer, settings, rules), buffer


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
        self._pixels, self._image = buffer.pixels, buffer.pixels.astype(np.float32)
        self._size = self._image.shape[1], self._image.shape[0]
        self._shrink = np.float32(1 if self._levels[0].shape == self._image.shape else 0.5)
        self._live = self._states["missing"] == 0
        self._votes = self._states["found"].copy()  # for the global motion
        self._uncertainties = np.full(len(self._states), np.inf)  # the lowest of its matches
        cells = probe_points(self._size)[: 0 if settings.detects or not len(self._states) else None]
        self._probes = np.array([cells, cells * np.nan])  # where each begins, and where it went

    def run(self, guesses: Floats | None) -> GlobalMotion:
        """Each attempt takes the live tracks that are still not found.

        The last also takes those that may be on the wrong copy of a pattern.
        """
        states, last, live, points = self._states, self._last, self._live, self._states["point"]
        searched = live & inside(points, self._size)
        new = searched & (states["age"] == 0)
        states["template"][new] = capture(last.pixels, points[new])
        states["step"][new] = last.motion.warp(points[new]) - points[new]
        states["steady"][new] = last.motion.steady

        due = new | searched & ((states["id"] + states["age"]) % _TRACKS.INSPECTION_FRAMES == 0)
        levels = [last.pixels, *(last.levels if self._shrink < 1 else [])]
        states["period"][due], states["likeness"][due] = find_lookalikes(levels, points[due])

        rules, patterned = self._rules, states["period"] > 0
        predicted, given = points + momentum(states), np.zeros(len(states), bool)
        if guesses is not None:
            given[live] = ~np.isnan(guesses[:, 0])
            predicted[given] = guesses[given[live]]
        self._attempt(searched, predicted, given | patterned)
        ambiguities = np.where(searched, ambiguities_of(states, predicted, given, rules), DISTINCT)
        steps = np.where(is_found(states)[:, None], states["found"], predicted) - points
        asking = ambiguities != DISTINCT
        requests = points[asking], steps[asking], ambiguities[asking]
        blocks = Blocks(last.pixels, self._pixels, *requests)
        motion = self._fit(searched, ambiguities, blocks)

        offsets = follow_companions(states, last, rules)
        predicted = expected(states, motion, rules)
        self._reacquire(predicted + offsets, motion)

        guides = blocks.guide(np.where(searched[:, None], points, 0), states["found"])
        choice = CopyChoice(states, ambiguities, guides, motion, rules)
        disputed = np.flatnonzero(searched & choice.disputed())
        predicted = np.where((patterned & choice.guided)[:, None], choice.targets, predicted)
        self._attempt(searched & ~is_found(states), predicted, live, motion)
        before = states[disputed]
        self._retry(disputed, choice.targets, motion)
        choice.keep_better(disputed, before, self._size)
        choice.settle(searched)
        return motion

    def _fit(self, searched: Flags, ambiguities: NDArray[Any], blocks: Blocks) -> GlobalMotion:
        """The global motion. If most tracks failed, they first try again from a coarse shift."""
        states, last, cells = self._states, self._last, self._probes[0]

        def fit(again: tuple[GlobalMotion, Blocks] | None) -> GlobalMotion:
            columns = states["point"], self._votes, self._uncertainties, ambiguities
            early = EarlyResults(*(column[self._live] for column in columns))
            return fit_global_motion(early, self._size, last.motion, self._probes, again)

        self._probe(last.motion.warp(cells) if last.motion.steady else cells)
        motion = fit(None)
        if motion.needs_shift:
            scale = 2 ** (len(self._levels) - 1) / self._shrink
            shift = scale * find_coarse_shift(last.levels[-1], self._levels[-1])
            failed, points = searched & np.isnan(self._votes[:, 0]), states["point"]
            self._attempt(failed, points + shift, states["period"] > 0)
            anew = ambiguities_of(states, points * np.nan, np.zeros_like(failed), self._rules)
            ambiguities[failed] = anew[failed]
            self._probe(cells + shift)
        return fit((motion, blocks)) if motion.needs_shift or motion.needs_blocks else motion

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
        """Lucas-Kanade gives a start, and the template the position. Only the last has `motion`.

        A track whose patch is unchanged is predicted to stay, and does.
        """
        states, rules, shrink = self._states, self._rules, self._shrink
        rows, points = np.flatnonzero(searched), states["point"]
        levels = NEAR_LEVELS if motion else None
        pyramids, flow = (self._last.levels[:levels], self._levels[:levels]), self._settings.flow
        same = are_unchanged(self._last.pixels, self._pixels, points[rows])
        unchanged, changed = rows[same], rows[~same]
        predicted[unchanged] = points[unchanged]
        ends = shrink * points[changed], shrink * predicted[changed]
        starts = predicted.copy()
        starts[changed] = track_levels(*pyramids, *ends, start_flow(flow))[0] / shrink
        changes = (motion or GlobalMotion()).jacobian(points)
        limit = (motion or GlobalMotion()).max_uncertainty(rules)

        # On a repeated pattern Lucas-Kanade can land a period away, so a match as predicted wins.
        strayed = rows[~(np.hypot(*(starts - predicted)[rows].T) < rules.reach)]
        near = self._align(strayed, predicted, changes)
        periods, misses = states["period"][strayed], np.hypot(*(near.points - predicted[strayed]).T)
        astray = (periods > 0) & ~(misses < rules.copy_share * periods)
        score = np.where(astray, np.inf, max(rules.min_score, rules.prediction_score))
        good = self._is_good(strayed, near, limit, score)
        self._votes[strayed[good]] = near.points[good]
        self._accept(strayed, near, good & trusted[strayed])  # or the global motion will decide
        rows = np.setdiff1d(rows, strayed[good], assume_unique=True)

        old = self._align(rows, starts, changes)
        states["score"][rows] = np.maximum(states["score"][rows], old.scores)
        good = self._is_good(rows, old, limit, rules.min_score)
        self._accept(rows, old, good)

        # Where the template fits poorly, the last frame's patch may replace it.
        stretched = stretch(old.shapes) > rules.renewal_stretch
        differs = old.scores < rules.renewal_score
        stale = differs | stretched
        poor = np.where(good, stale, old.scores >= rules.renewal_floor) & (states["age"][rows] > 0)
        poor &= ~(differs & states["added"][rows] & rules.holds)  # or it may learn an occluder
        rows, fresh = rows[poor], capture(self._last.pixels, points[rows[poor]])
        new = align(self._image, fresh, starts[rows], changes[rows], rules)
        better = 1 - new.scores < rules.renewal_gain * (1 - old.scores[poor])
        agrees = np.hypot(*(new.points - old.points[poor]).T) < rules.renewal_shift
        good = (
            self._is_good(rows, new, limit, rules.min_score) & agrees & (better | stretched[poor])
        )
        self._accept(rows, new, good)
        states["template"][rows[good]] = fresh[good]
        held = unchanged[is_found(states)[unchanged]]
        self._votes[held] = states["found"][held] = points[held]

    def _retry(self, rows: Rows, starts: Floats, motion: GlobalMotion) -> None:
        """Align tracks that were found, from other starts."""
        states, rules = self._states, self._rules
        other = align(
            self._image, states["template"][rows], starts[rows], states["shape"][rows], rules
        )
        states["found"][rows], states["score"][rows] = np.nan, other.scores
        self._accept(
            rows, other, self._is_good(rows, other, motion.max_uncertainty(rules), rules.min_score)
        )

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
            self._accept(rows, found, good)
            rows = rows[good & is_ambiguous(states, rules)[rows]]
            supported = (
                self._is_supported(rows) & motion.known & (rules.doubtful_score >= rules.min_score)
            )
            states["doubtful"][rows[supported]] = True
            states["found"][rows[~supported]], states["score"][rows[~supported]] = np.nan, 0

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

    def _is_supported(self, rows: Rows) -> Flags:
        """Whether each has kept its place since before its gap, and a live track of its period has
        throughout it."""
        states, last = self._states, self._last.states
        live, periods = last["missing"] == 0, np.arange(256.0)
        longest = np.zeros(len(periods), int)
        np.maximum.at(longest, last["period"][live].astype(int), last["still"][live])
        own, factor = states["period"][rows, None], _TRACKS.SAME_PERIOD
        alike = (periods < factor * own) & (own < factor * periods)
        still = np.minimum(states["still"][rows] - 1, (alike * longest).max(axis=1))
        return np.asarray(still >= states["missing"][rows])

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
