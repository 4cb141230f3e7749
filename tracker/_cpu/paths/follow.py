"""Carry points into the next frame, as kernels/paths/follow.cu does, which gives the reasons."""

import dataclasses
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.special import expit

from tracker._cpu.paths.align import Fit, Templates
from tracker._cpu.paths.change import cover, trust_of
from tracker._cpu.paths.motion import Flows, lengths
from tracker._cpu.paths.patch import Floats, K, Poses, View
from tracker._cpu.paths.search import Searcher

_LOOKS = ("first", "last", "usual", "trust")  # whose last axes are points and cells
_SIGNS = np.array([[1, -1], [-1, 1]], np.float32)


class Sighting(NamedTuple):
    points: Floats
    confidences: Floats
    closed_gaps: NDArray[np.intp]  # the frames for which a point that is back was hidden
    misses: Floats  # from where it was expected


@dataclasses.dataclass
class Followers:
    """`Follower` and `Course` in state.cuh, for a group of points."""

    first: Floats
    last: Floats
    usual: Floats
    trust: Floats
    places: Floats
    warps: Floats
    velocities: Floats  # NaN before the first step
    ridden: Floats
    gaps: Floats
    first_costs: Floats
    lookalikes: Floats
    twin_distances: Floats
    unrests: Floats
    usual_costs: Floats

    @classmethod
    def start(cls, view: View, searcher: Searcher, queries: Floats) -> "Followers":
        poses, zeros = Poses.upright(queries), np.zeros(len(queries), np.float32)
        first = view.patches(poses)
        trust, templates, lookalikes = np.ones_like(first[0]), Templates(view, first), zeros
        near = Poses.upright(searcher.near(first, trust, poses, K.MAX_SEARCH, is_lookalike=True))
        twins = zeros + np.inf
        for start in near, searcher.anywhere(first, queries):
            fit = templates.align(start, K.WARP_STEPS, K.PROPOSAL_SHIFT)
            distances = lengths(fit.poses.places - queries)
            costs = np.where(distances > K.LEAP * view.scales.unit, fit.costs, 0)
            lookalikes = np.minimum(lookalikes, costs)
            twins = np.where(costs < K.LOOKALIKE, np.minimum(twins, distances), twins)
        looks = first, first.copy(), first.copy(), trust
        course = np.nan * queries, queries, zeros, zeros + K.DOUBTED, lookalikes, twins
        return cls(*looks, *poses, *course, zeros + K.FIRST_UNREST, zeros + K.FIRST_USUAL_COST)

    def joined(self, other: "Followers") -> "Followers":
        pairs = zip(vars(self).items(), vars(other).values(), strict=True)
        return Followers(
            *(np.concatenate([a, b], -2 if name in _LOOKS else 0) for (name, a), b in pairs)
        )

    def step(self, view: View, searcher: Searcher, flows: Flows) -> Sighting:
        unit, before, is_hidden = view.scales.unit, self.places, self.gaps > 0
        ridden = self.ridden + flows.ahead(self.ridden)
        self.velocities = np.where(np.isnan(self.velocities), ridden - before, self.velocities)
        velocities = flows.companions_velocities(before, self.velocities, self.gaps, unit)
        expected = before + velocities
        self.last[:, :, is_hidden] = self.usual[:, :, is_hidden]
        recent = Templates(view, self.last, self.trust)
        poses, strays = self._propose(view, searcher, flows, recent, expected, ridden)
        has_leapt = self._find_elsewhere(view, searcher, poses)
        if has_leapt.any():
            recent = Templates(view, self.last, self.trust)

        latest = recent.align(poses, K.WARP_STEPS, K.RECENT_SHIFT, K.RECENT_WARP)
        usual = Templates(view, self.usual, self.trust).align(latest.poses, 0)
        first = Templates(view, self.first, self.trust).align(
            latest.poses, K.WARP_STEPS, K.FIRST_SHIFT, K.FIRST_WARP
        )
        poses = _corrected(latest.poses, first)
        places, back = poses.places, flows.back(poses.places)
        patches = view.patches(poses)
        unrests, covered = cover(patches, self.usual, usual.grid_costs, self.unrests)
        doubts = usual.costs + K.RECENT_SHARE * (latest.costs - usual.costs)
        doubts += K.FIRST_SHARE * (first.costs - usual.costs) + K.COVER_DOUBT * covered
        astray = K.BACK_DOUBT * np.log1p(lengths(places + back - before) / unit)
        margins = np.where(is_hidden, K.RETURN_MARGIN + K.RETURN_GROWTH * self.gaps, K.WORSE_MARGIN)
        more = np.maximum(usual.costs - self.usual_costs - margins, 0)
        more += K.CHANCE_SHARE * (K.USUAL_CHANCE - self.lookalikes.clip(K.MIN_CHANCE, K.MAX_DOUBT))
        more += K.STRAY_DOUBT * strays + np.where(is_hidden, K.GAP_DOUBT, astray)
        doubts += ~has_leapt * more
        confidences = view.shows(places) * expit(K.DOUBT_SLOPE * (K.MAX_DOUBT - doubts))

        seen = confidences > 0.5
        closed_gaps = (self.gaps * seen).astype(np.intp)
        self._remember(patches[:, :, seen], seen)
        self.unrests += seen * K.USUAL_RATE * (unrests - self.unrests)
        self.usual_costs += seen * K.USUAL_RATE * (usual.costs - self.usual_costs)
        steady = velocities + K.VELOCITY_RATE * (places - before - velocities)
        self.velocities = _pick(
            seen & has_leapt, -back, _pick(seen & ~is_hidden, steady, velocities)
        )
        self.places, self.warps = (
            _pick(seen, places, expected),
            _pick(seen, poses.warps, self.warps),
        )
        self.ridden, self.gaps = _pick(seen, places, ridden), ~seen * (self.gaps + 1)
        self.first_costs = _pick(seen, first.costs, self.first_costs)
        points = _pick(confidences >= K.GUESS, places, expected)
        return Sighting(points, confidences, closed_gaps, places - expected)

    def _propose(
        self,
        view: View,
        searcher: Searcher,
        flows: Flows,
        recent: Templates,
        expected: Floats,
        ridden: Floats,
    ) -> tuple[Poses, Floats]:
        unit, warps, is_hidden = view.scales.unit, self.warps, self.gaps > 0
        slack = K.SPEED_LEEWAY * lengths(self.velocities)
        leeway = unit * (K.LEEWAY + K.GAP_LEEWAY * self.gaps) + slack
        leap = unit * (K.LEAP + K.GAP_LEAP * self.gaps) + slack
        leap = np.maximum(leap, K.TWIN_SHARE * self.twin_distances)
        miss = lengths(ridden + flows.back(ridden) - self.ridden) / unit
        peaks = np.empty_like(expected)
        for rows, reach in (is_hidden, K.MAX_SEARCH), (~is_hidden, K.SEARCH):
            if rows.any():
                centres = Poses(expected, warps).rows(rows)
                patches, trust = self.last[:, :, rows], self.trust[:, rows]
                peaks[rows] = searcher.near(patches, trust, centres, reach)

        fits = [
            recent.align(Poses(start, warps), K.SHIFT_STEPS, K.PROPOSAL_SHIFT)
            for start in (expected, ridden, peaks)
        ]
        places, costs = (
            np.array([fit.poses.places for fit in fits]),
            np.array([f.costs for f in fits]),
        )
        off_flow, off_course = lengths(places - ridden), lengths(places - expected)
        strays = K.FLOW_WEIGHT / (1 + K.FLOW_DOUBT * miss) * np.log1p((off_flow / leeway) ** 2)
        strays += K.COMPANION_WEIGHT * np.log1p((off_course / leeway) ** 2)
        is_ambiguous = costs > self.lookalikes - K.LOOKALIKE_MARGIN
        strays[is_ambiguous & (off_course > leap) & (is_hidden | (off_flow > leap))] += K.BARRED
        best = (costs + strays).argmin(axis=0), np.arange(len(warps))
        return Poses(places[best], warps.copy()), strays[best]

    def _find_elsewhere(self, view: View, searcher: Searcher, poses: Poses) -> NDArray[np.bool_]:
        """Return which points have leapt. Those get new `poses`, and forget their later looks."""
        has_leapt = np.zeros(len(self.gaps), bool)
        rows = np.flatnonzero((self.gaps > 0) | (self.first_costs > K.DOUBTED))
        if len(rows):
            templates = Templates(view, first := self.first[:, :, rows])
            fit = templates.align(searcher.anywhere(first), K.SHIFT_STEPS, K.PROPOSAL_SHIFT)
            fit = templates.align(fit.poses, K.WARP_STEPS, K.FIRST_SHIFT, K.FIRST_WARP)
            found = fit.costs < np.minimum(K.FOUND, self.lookalikes[rows] - K.LOOKALIKE_MARGIN)
            if found.any():
                found &= fit.costs < templates.align(poses.rows(rows), 0).costs - K.FOUND_MARGIN
            rows = rows[found]
            poses.places[rows], poses.warps[rows] = fit.poses.rows(found)
            self.last[:, :, rows] = self.usual[:, :, rows] = self.first[:, :, rows]
            self.trust[:, rows], has_leapt[rows] = 1, True
        return has_leapt

    def _remember(self, patches: Floats, seen: NDArray[np.bool_]) -> None:
        self.trust[:, seen] = trust_of(patches, self.first[:, :, seen])
        self.last[:, :, seen] = patches
        self.usual[:, :, seen] += K.USUAL_RATE * (patches - self.usual[:, :, seen])


def _pick(which: NDArray[np.bool_], chosen: Floats, other: Floats) -> Floats:
    return np.where(which, chosen.T, other.T).T


def _corrected(poses: Poses, first: Fit) -> Poses:
    """Move towards the first patch's fit, and then tame the warps."""
    shares = expit(K.CORRECTION_SLOPE * (K.HALF_CORRECTED - first.costs))
    places = poses.places + shares[:, None] * (first.poses.places - poses.places)
    warps = poses.warps + shares[:, None, None] * (first.poses.warps - poses.warps)
    turns = (warps + warps[:, ::-1, ::-1] * _SIGNS) / 2
    scales = lengths(turns[:, 0]) + 1e-6
    factors = scales.clip(1 / K.MAX_SCALE, K.MAX_SCALE) / scales
    return Poses(places, factors[:, None, None] * (turns + K.KEPT_SHEAR * (warps - turns)))
