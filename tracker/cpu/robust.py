"""A frame of robust mode; the plain statement of kernels/seek.cu, recall.cu and upkeep.cu."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.spatial import cKDTree

from tracker._inputs import UNBORN, TrackState
from tracker._robust import NEAR_LEVELS, Rules, start_flow
from tracker._settings import TrackerSettings
from tracker.cpu.anchors import ANCHOR, Alignment, align, capture, stretch
from tracker.cpu.contrast import even_contrast, follow_levels, pyramid
from tracker.cpu.flow import inside
from tracker.cpu.overall import Overall, find_leap, fit_overall, is_steady
from tracker.cpu.reject import outliers
from tracker.cpu.survivors import Survivors, uncrowded

Floats = NDArray[Any]
Flags = NDArray[np.bool_]
Rows = NDArray[np.intp]

_OWN_SHARE = 0.3  # of the latest step in a track's own motion

# `Note` in kernels/notes.cuh, which describes the fields.
_NOTE = np.dtype(
    [
        ("id", np.int64),
        *((name, np.float32, 2) for name in ("point", "step", "own", "found")),
        ("shape", np.float32, (2, 2)),
        *((name, np.float32) for name in ("score", "doubt")),
        *((name, np.int32) for name in ("age", "missing")),
        *((name, np.bool_) for name in ("steady", "added")),
        ("anchor", ANCHOR),
    ],
    align=True,
)


class Journal(NamedTuple):
    """What a frame leaves for the next. The tracker's state says which of its notes still count."""

    pixels: NDArray[Any]
    levels: list[NDArray[Any]]  # evened; from half size, unless the pyramid has only one
    notes: NDArray[Any]  # by id
    overall: Overall


def follow(
    last: Journal | None,
    pixels: NDArray[Any],
    state: TrackState,
    guesses: Floats | None,
    settings: TrackerSettings,
    rules: Rules,
) -> tuple[Survivors, Journal]:
    with np.errstate(all="ignore"):  # NaN stands for "nowhere"
        frame = _Frame(last, pixels, state, settings, rules)
        if last is not None:
            frame.search(last, guesses)
        return frame.keep(), Journal(pixels, frame.levels, frame.notes, frame.overall)


class _Frame:
    def __init__(
        self,
        last: Journal | None,
        pixels: NDArray[Any],
        state: TrackState,
        settings: TrackerSettings,
        rules: Rules,
    ) -> None:
        self._state, self._settings, self._rules = state, settings, rules
        self._image, self._size = pixels.astype(np.float32), (pixels.shape[1], pixels.shape[0])
        plain = pyramid(pixels, settings.flow)
        self.levels = [even_contrast(level) for level in plain[1:] or plain]
        self._shrink = np.float32(0.5 if len(plain) > 1 else 1)
        self.overall = Overall()

        ids = np.sort(np.concatenate([state.ids, state.remembered_ids]))
        notes = self.notes = np.zeros(len(ids), _NOTE)
        notes["id"], notes["shape"] = ids, np.eye(2)
        if last is not None:
            _, here, there = np.intersect1d(ids, last.notes["id"], True, return_indices=True)
            notes[here] = last.notes[there]
        self._was_live = np.isin(ids, state.ids)
        notes["point"][self._was_live], notes["age"][self._was_live] = state.points, state.ages
        notes["added"] |= ids >= state.next_id - state.added_count
        self._was_inside = inside(notes["point"], self._size)
        unborn = (notes["age"] == UNBORN) & self._was_inside
        notes["found"], notes["score"] = np.where(unborn[:, None], notes["point"], np.nan), unborn

    def search(self, last: Journal, guesses: Floats | None) -> None:
        """Fill in `found`. Each attempt takes the live tracks that are still not found."""
        notes, live, points = self.notes, self._was_live, self.notes["point"]
        new = live & self._was_inside & (notes["age"] == 0)
        notes["anchor"][new] = capture(last.pixels, points[new])
        notes["step"][new] = last.overall.carry(points[new]) - points[new]
        notes["steady"][new] = last.overall.steady

        starts = points + self._momentum()
        if guesses is not None:
            starts[live] = np.where(np.isnan(guesses), starts[live], guesses)
        unchanged = np.tile(np.eye(2, dtype=np.float32), (len(notes), 1, 1))
        limit = self._rules.max_uncertainty
        uncertainties = self._seek(last, starts, unchanged, len(self.levels), limit)[live]

        def fit() -> Overall:
            ends = notes["found"][live]
            return fit_overall(points[live], ends, uncertainties, self._size, last.overall)

        self.overall = fit()
        if self.overall.struggling:
            scale = 2 ** (len(self.levels) - 1) / self._shrink
            leap = scale * find_leap(last.levels[-1], self.levels[-1])
            self._seek(last, points + leap, unchanged, len(self.levels), limit)
            self.overall = fit()

        starts, changes = self._expected(), self.overall.near(points)
        limit = self.overall.max_uncertainty(self._rules)
        self._recall(starts, changes, limit)
        self._seek(last, starts, changes, NEAR_LEVELS, limit)

    def keep(self) -> Survivors:
        """The oldest tracks that show are live. The caller's never give way to one that returns."""
        notes, was_live, settings = self.notes, self._was_live, self._settings
        before, found = notes["point"].copy(), self._is_found()
        room = settings.corners.max_features - (notes["added"] & was_live & found).sum()
        shows = found.copy()
        if settings.reject and self._state.started:
            judged = was_live & found
            ends = notes["found"][judged]
            shows[judged] = ~outliers(before[judged], ends, settings.reject, settings.lens)
        shows[shows] = uncrowded(notes["found"][shows], settings.corners.min_distance / 2)
        spared = notes["added"] & was_live
        stays = shows & (spared | (np.cumsum(shows & ~spared) <= room))
        has_anchor = (notes["age"] > 0) | self._was_inside

        self._advance()
        notes["missing"] = np.where(stays, 0, notes["missing"] + 1)
        remembered = self._remember(~stays & has_anchor & (shows | ~found))
        points, returned = notes["point"], ~was_live[stays]
        resembles = remembered & ~found & (notes["score"] >= self._rules.resemblance)
        return Survivors(
            ids=notes["id"][stays],
            points=points[stays],
            previous=np.where(was_live[:, None], before, points - notes["step"])[stays],
            ages=notes["age"][stays],
            lost_ids=notes["id"][was_live & ~stays],
            occupied=points[shows | (resembles & inside(points, self._size))],
            held=self._held(remembered),
            robust=(notes["score"][stays], returned, notes["id"][remembered]),
        )

    def _seek(
        self, last: Journal, starts: Floats, changes: Floats, levels: int, max_uncertainty: float
    ) -> Floats:
        """Lucas-Kanade on evened images gives a start, and the anchor the position.

        Returns each note's least uncertainty of a match.
        """
        notes, rules, shrink = self.notes, self._rules, self._shrink
        rows = np.flatnonzero(self._was_live & self._was_inside & ~self._is_found())
        points, flow = notes["point"][rows], start_flow(self._settings.flow)
        pyramids = last.levels[:levels], self.levels[:levels]
        starts = follow_levels(*pyramids, shrink * points, shrink * starts[rows], flow)[0] / shrink
        changes, least = changes[rows], np.full(len(notes), np.inf)

        def judge(rows: Rows, found: Alignment) -> Flags:
            uncertainties = np.where(found.scores >= rules.min_score, found.uncertainties, np.inf)
            least[rows] = np.fmin(least[rows], uncertainties)
            return np.asarray(uncertainties < max_uncertainty)

        shapes = changes @ notes["shape"][rows]
        old = align(self._image, notes["anchor"][rows], starts, shapes, rules)
        notes["score"][rows] = np.maximum(notes["score"][rows], old.scores)
        good = judge(rows, old)
        self._take(rows, old, good)

        # Where the anchor fits poorly, the last frame's patch may replace it.
        stretched = stretch(old.shapes) > rules.renewal_stretch
        worn = (old.scores < rules.renewal_score) | stretched
        poor = np.where(good, worn, old.scores >= rules.renewal_floor) & (notes["age"][rows] > 0)
        rows, fresh = rows[poor], capture(last.pixels, points[poor])
        new = align(self._image, fresh, starts[poor], changes[poor], rules)
        better = 1 - new.scores < rules.renewal_gain * (1 - old.scores[poor])
        agrees = np.hypot(*(new.points - old.points[poor]).T) < rules.renewal_shift
        renewed = judge(rows, new) & agrees & (better | stretched[poor])
        self._take(rows, new, renewed)
        notes["anchor"][rows[renewed]] = fresh[renewed]
        return least

    def _take(self, rows: Rows, found: Alignment, good: Flags) -> None:
        notes, rows = self.notes, rows[good]
        notes["found"][rows], notes["shape"][rows] = found.points[good], found.shapes[good]
        notes["score"][rows] = found.scores[good]

    def _recall(self, starts: Floats, changes: Floats, max_uncertainty: float) -> None:
        """Look for lost tracks where the scene's motion has carried them."""
        notes, rules = self.notes, self._rules
        rows = np.flatnonzero(~self._was_live & inside(starts, self._size))
        shapes = changes[rows] @ notes["shape"][rows]
        found = align(self._image, notes["anchor"][rows], starts[rows], shapes, rules)
        notes["score"][rows] = found.scores
        good = found.scores >= max(rules.min_score, rules.return_score)
        good &= found.uncertainties < max_uncertainty
        good &= np.hypot(*(found.points - starts[rows]).T) < rules.return_reach

        # A track that was live beside this one is another point.
        others = self._is_found()
        ages, crowding = notes["age"][others], self._settings.corners.min_distance / 2
        near = cKDTree(notes["found"][others]).query_ball_point(found.points[good], crowding)
        missing = notes["missing"][rows[good]]
        good[good] = [(ages[each] < gap).all() for each, gap in zip(near, missing, strict=True)]
        self._take(rows, found, good)

    def _advance(self) -> None:
        """Move the notes on to this frame."""
        notes, overall, found = self.notes, self.overall, self._is_found()
        before, expected = notes["point"].copy(), self._expected()
        doubts = notes["doubt"] + self._rules.doubt_share * np.hypot(*self._guessed_steps().T)
        followed = found & self._was_live & (notes["age"] != UNBORN)
        steps = np.where((found & self._was_live)[:, None], notes["found"], expected) - before
        steady = (notes["age"] == 0) | is_steady(steps, notes["step"])
        notes["steady"][followed] = steady[followed]
        if overall.known:
            share = np.maximum(1 / (notes["age"][:, None] + 1), _OWN_SHARE)
            surprise = notes["found"] - overall.carry(before) - notes["own"]
            notes["own"][followed] += (share * surprise)[followed]
        notes["point"] = np.where(found[:, None], notes["found"], expected)
        notes["shape"][~found] = overall.near(before[~found]) @ notes["shape"][~found]
        notes["doubt"], notes["step"] = np.where(found, 0, doubts), steps
        notes["age"] += 1

    def _remember(self, lost: Flags) -> Flags:
        """Those that could still be told from others. If too many, the longest missing go."""
        notes, rules, size = self.notes, self._rules, np.array(self._size)
        lost = lost & (notes["age"] > 0) & (notes["missing"] <= rules.max_missing)
        lost &= notes["doubt"] <= rules.most_doubt
        lost &= (np.abs(notes["point"] - size / 2) < size).all(axis=1)
        order = np.flatnonzero(lost)[np.argsort(notes["missing"][lost], kind="stable")]
        lost[order[self._settings.corners.max_features :]] = False
        return lost

    def _held(self, remembered: Flags) -> int:
        """How many places the refill must leave free for tracks that may return."""
        missing, rules = self.notes["missing"], self._rules
        holding = remembered & (missing <= rules.held_frames * (self.notes["age"] - missing))
        most = int(rules.held_share * self._settings.corners.max_features)
        return min(int(holding.sum()), most) if self.overall.known else 0

    def _is_found(self) -> Flags:
        return np.asarray(~np.isnan(self.notes["found"][:, 0]))

    def _momentum(self) -> Floats:
        return np.where(self.notes["steady"][:, None], self.notes["step"], 0)

    def _guessed_steps(self) -> Floats:
        """The part of each next step that the scene's motion does not give."""
        if not self.overall.known:
            return self._momentum()
        own = self.notes["own"]
        return np.where(np.hypot(*own.T)[:, None] > self._rules.least_own_motion, own, 0)

    def _expected(self) -> Floats:
        return np.asarray(self.overall.carry(self.notes["point"]) + self._guessed_steps())
