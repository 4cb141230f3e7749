"""The merit of a candidate, and whether the winner can be trusted, as in kernels/motion/verdict.cuh
and chance.cuh. Everything is in local units."""

import math
from typing import NamedTuple

import numpy as np

from tracker._cpu.constants import Constants
from tracker._cpu.motion.conditioning import distortion, fixes_model
from tracker._cpu.motion.models import Flags, Floats, Model
from tracker._cpu.motion.survey import Survey

_RULES = Constants("motion/verdict.cuh")


class Problem(NamedTuple):
    model: Model
    pairs: Floats
    threshold: float
    survey: Survey
    scale: float  # local units in one of the caller's
    still: Flags  # the pairs that did not move

    @property
    def tight(self) -> float:
        """The tolerance at which tracks are scored too."""
        is_mapping = self.model.sample_size <= 4
        return min(self.threshold, _RULES.TIGHT_PIXELS * self.scale if is_mapping else math.inf)


class Candidate(NamedTuple):
    merit: float
    matrix: Floats
    errors: Floats


def closeness(errors: Floats, cutoff: float) -> Floats:
    """From one down to zero, and zero for NaN. Its square is a weight, and its cube a score."""
    return np.fmax(1 - errors / cutoff**2, 0)


def merit(problem: Problem, matrix: Floats, errors: Floats) -> float:
    """The sum of the pairs' scores, or zero. With votes, the area that they stand for."""
    model, pairs, threshold = problem[:3]
    rows = (errors <= threshold**2).nonzero()[0]
    if len(rows) < model.min_inliers:
        return 0
    inliers, error = len(rows), float(errors[rows].sum())
    if _collapses(model, matrix, pairs.take(rows, axis=2), _RULES.NOISE_FACTOR * error / inliers):
        return 0
    if (votes := problem.survey.votes) is None:
        near = closeness(errors, _RULES.CUTOFF * threshold)
        return float(near**2 @ near)
    size, box = model.sample_size, _RULES.STRAY_BOX * problem.scale
    expected = model.chance(_precision(problem, inliers, error), box, box)
    credit = (inliers - size) / (inliers + size)
    if _log_false_alarms(inliers, len(errors), size, expected) > math.log(_RULES.MAX_FALSE_ALARMS):
        credit = _RULES.CHANCE_CREDIT
    return area(problem, votes, agreement(problem, errors)) * credit


def agreement(problem: Problem, errors: Floats) -> Floats:
    """Each track's score, at the threshold and at the tight tolerance together."""
    loose, tight = (
        closeness(errors, _RULES.CUTOFF * t) for t in (problem.threshold, problem.tight)
    )
    share: float = _RULES.TIGHT_SHARE
    return share * tight * tight * tight + (1 - share) * loose * loose * loose


def area(problem: Problem, votes: Floats, scores: Floats) -> float:
    """The sum of votes times the area that they span, as a scene lies around its foreground."""
    if problem.model.sample_size > 4:
        votes = np.minimum(votes, _RULES.MAX_EPIPOLAR_VOTE)
    weights = votes * np.sqrt(votes) * scores
    if not (total := float(weights.sum())):
        return 0
    least = (_RULES.MIN_SPAN * problem.survey.reach * problem.scale) ** 2
    along, across = _variances(problem.pairs[0, :2], weights / total)
    return total * math.sqrt((along + least) * (across + least))


def choose(problem: Problem, candidates: list[Candidate]) -> Candidate:
    """Return the one of most merit that is not bent. The crowd's own fit never is."""
    ranked = sorted(candidates, key=lambda each: -each.merit)
    if problem.survey.votes is None or problem.model.sample_size > 4:
        return ranked[0]
    cutoff = _RULES.CUTOFF * problem.tight
    scores = [(closeness(each.errors, cutoff) ** 3).sum() for each in ranked]
    most, crowd = max(scores), ranked[np.argmax(scores)].errors <= cutoff**2
    if most < _RULES.MIN_CROWD * len(crowd):
        return ranked[0]
    return next(
        each
        for each, score in zip(ranked, scores, strict=True)
        if _RULES.CROWD_LEAD * score >= most or not _is_bent(problem, each.errors, crowd)
    )


def _is_bent(problem: Problem, errors: Floats, crowd: Flags) -> bool:
    """Whether most of a fit's inliers are a crowd's, and the others do not vouch for it."""
    agree, tight = (errors <= t**2 for t in (problem.threshold, _RULES.CUTOFF * problem.tight))
    own, size = agree[~crowd].sum(), problem.model.sample_size
    if agree[crowd].sum() <= own or (own > size and tight[~crowd].sum() > tight[crowd].sum()):
        return False
    return bool(own < 2 * size or np.mean(~agree[crowd]) > _RULES.MIN_LEFT_OUT)


def last_refit(problem: Problem, votes: Floats, errors: Floats) -> tuple[float, Floats | None]:
    """Return the tolerance at which to refit tracks, and their votes if crowded ones would pull."""
    tight, loose = (
        closeness(errors, _RULES.CUTOFF * t) ** 3 for t in (problem.tight, problem.threshold)
    )
    misses, voted = np.sqrt(np.where(loose > 0, errors, 0)), votes * loose
    miss, voted_miss = (loose @ misses) / loose.sum(), (voted @ misses) / voted.sum()
    spare = tight.sum() - problem.model.sample_size
    is_tight = tight @ misses < _RULES.MAX_TIGHT_MISS * problem.tight * spare
    tolerance = problem.tight if is_tight else problem.threshold
    return tolerance, votes if miss > _RULES.MIN_PULL * voted_miss else None


def _may_be_foreground(problem: Problem, votes: Floats, matrix: Floats, errors: Floats) -> bool:
    """Whether the inliers crowd one patch, while sparser tracks move another way together."""
    model, pairs, threshold, survey = problem[:4]
    agree = errors <= threshold**2
    if not 1 < np.count_nonzero(~agree) < _RULES.REST_SHARE * len(agree):
        return False
    sides = np.sqrt(12 * pairs[1, :2].compress(agree, axis=1).var(axis=1)) / problem.scale
    if (sides >= _RULES.ACROSS * np.array(survey.corner)).any():
        return False
    if errors[agree].mean() > (_RULES.MAX_MISFIT * threshold) ** 2:
        return False
    misses, rest = model.misses(matrix, pairs.compress(~agree, axis=2)), votes[~agree] ** 2
    # Only products of two tracks are left, so a lone stray is nothing, and scattered ones cancel.
    together = np.square(misses @ (rest / np.hypot(*misses))).sum() - rest @ rest
    support = _RULES.REST_SHARE / (1 - _RULES.REST_SHARE) * np.square(votes[agree]).sum()
    return bool(together > max(_RULES.MIN_COSINE * (rest.sum() ** 2 - rest @ rest), support**2))


def is_trusted(problem: Problem, matrix: Floats, errors: Floats) -> bool:
    """Whether the inliers of a fit with some merit fix the model, and are no accident, nor
    perhaps a foreground."""
    model, pairs, threshold, survey = problem[:4]
    if survey.votes is not None and _may_be_foreground(problem, survey.votes, matrix, errors):
        return False
    rows = (errors <= threshold**2).nonzero()[0]
    targets, error = pairs[1, :2].take(rows, axis=1), float(errors[rows].sum())
    radius, spare = math.sqrt(3 * _variances(targets)[0]), len(rows) - model.sample_size
    is_mapping = model.sample_size <= 4
    prior = _RULES.PRIOR_NOISE * radius * distortion(model, matrix, targets.mean(axis=1))
    noise = (error + prior**2) / (spare * (2 if is_mapping else 1) + 1)
    region = radius
    if survey.reach and is_mapping:
        before = math.sqrt(3 * _variances(pairs[0, :2].take(rows, axis=1))[0])
        region *= max(1, survey.reach * problem.scale / before)
    outliers = len(errors) - len(rows)
    strays = min(1 if is_mapping else _epipolar_strays(problem, outliers), spare, 2 * outliers)
    if not fixes_model(model, targets, region, noise, strays):
        return False
    if not outliers and len(rows) >= _RULES.MOST_TRIED * survey.tried:
        return True
    fewest = len(rows) / 2 if survey.provenance == "matches" else 1
    if survey.provenance != "given" and (still := problem.still[rows]).sum() >= fewest:
        votes = still.sum() if survey.votes is None else survey.votes[rows] @ still
        if _may_be_overlay(targets.compress(still, axis=1), float(votes), survey):
            targets = targets.compress(~still, axis=1)
    return _beats_chance(problem, errors, targets)


def _epipolar_strays(problem: Problem, outliers: int) -> int:
    """The outliers that a fundamental matrix of a line or a point could meet."""
    sides = np.sqrt(12 * np.array(_variances(problem.pairs[1, :2])))
    lucky = _RULES.LUCKY_DEVIATIONS * np.sqrt(
        outliers * problem.model.chance(problem.threshold, *sides)
    )
    return int(np.fmin(_RULES.EPIPOLAR_STRAYS + lucky, _RULES.MAX_EPIPOLAR_STRAYS))


def _may_be_overlay(targets: Floats, votes: float, survey: Survey) -> bool:
    """Whether still pairs with these votes may be burnt-in text or a border."""
    if (share := votes / survey.all_votes) >= _RULES.MIN_STILL_SHARE:
        return False
    along, across = _variances(targets)
    if not _RULES.STRIP_RATIO * across > along:
        return True
    if survey.provenance == "matches" and share >= _RULES.FILLING_MATCHES:
        return False
    apart = _RULES.SCATTER_RADIUS * math.sqrt(3 * along)
    return bool(_count_places(targets, apart) < _RULES.MIN_SCATTERED)


def _variances(points: Floats, shares: Floats | None = None) -> tuple[float, float]:
    """The greatest and least variance of points (2, N) in any direction."""
    if shares is None:
        shares = np.full(points.shape[1], 1 / points.shape[1])
    offsets = points - points[:, :1]  # exactly zero where they coincide
    offsets -= (offsets @ shares)[:, None]
    (xx, xy), (_, yy) = (offsets * shares @ offsets.T).tolist()
    middle, apart = (xx + yy) / 2, math.hypot((xx - yy) / 2, xy)
    return middle + apart, max(middle - apart, 0)


def _collapses(model: Model, matrix: Floats, inliers: Floats, noise: float) -> bool:
    """Whether a fit leaves its inliers no more width than their errors."""
    along, across = _variances(inliers[1, :2])
    if model.sample_size == 2:
        return not along > noise
    length, width = _variances(inliers[0, :2])
    if not (across > noise and width > _RULES.MIN_VARIANCE_RATIO * length):
        return True
    if model.sample_size != 4:
        return False
    # A few sources by its horizon can spread the targets, so ask at the typical depth.
    depths = matrix[2] @ inliers[0]
    shrinking = np.linalg.det(matrix) ** 2 / (depths @ depths / len(depths)) ** 3
    return bool(shrinking * length * width <= noise * along)


def _count_places(targets: Floats, radius: float) -> int:
    """Of a few targets, those that are beyond `radius` of each earlier one."""
    x, y = targets
    if len(x) > _RULES.FEW_INLIERS:
        return len(x)
    near = (x[:, None] - x) ** 2 + (y[:, None] - y) ** 2 <= radius**2
    return len(x) - int(np.tril(near, -1).any(axis=1).sum())


def _beats_chance(problem: Problem, errors: Floats, targets: Floats) -> bool:
    """Whether the inliers that have these targets are more than chance gives."""
    model, pairs, threshold, survey = problem[:4]
    agree = errors <= threshold**2
    found = int(np.count_nonzero(agree))
    inliers, outliers, size = targets.shape[1], pairs.shape[2] - found, model.sample_size
    many = min(_RULES.MANY_INLIERS, _RULES.MANY_TRIED * survey.tried)
    if inliers >= max(
        size + min(size, _RULES.MANY_SPARE), many, _RULES.MOST_PAIRS * (inliers + outliers)
    ):
        return True
    # The sides of a box that is evenly filled with the targets' variance.
    followed = survey.provenance in ("flow", "tracks")
    widest = _RULES.STRAY_BOX * problem.scale if followed else math.inf
    width, height = (
        min(max(math.sqrt(12 * variance), 2 * threshold), widest)
        for variance in _variances(pairs[1, :2])
    )
    expected = model.chance(_precision(problem, found, float(errors[agree].sum())), width, height)
    if survey.provenance == "flow" or (
        followed and len(errors) < _RULES.FEW_SURVIVORS * survey.tried
    ):
        ring = model.chance(2 * threshold, width, height) - model.chance(threshold, width, height)
        near = (np.count_nonzero(errors <= 4 * threshold**2) - found) / len(errors)
        expected *= max(1, _RULES.PEAK * near / ring)
    places = _count_places(targets, _RULES.DUPLICATE_RADIUS * threshold)
    limit = _RULES.MAX_FALSE_ALARMS * math.sqrt(len(errors) / survey.tried)
    return _log_false_alarms(places, places + outliers, size, expected) < math.log(limit)


def _precision(problem: Problem, inliers: int, error: float) -> float:
    """How closely inliers agree, from the sum of their squared errors."""
    rms, threshold = (
        math.sqrt(error / max(inliers - problem.model.sample_size, 1)),
        problem.threshold,
    )
    return float(min(max(_RULES.PRECISION * rms, _RULES.MIN_PRECISION * threshold), threshold))


def _log_false_alarms(inliers: int, pairs: int, size: int, expected: float) -> float:
    """The number of samples, times Chernoff's bound on the chance that so many of the other pairs
    agree with one, if each does with the chance `expected`."""
    others, expected = pairs - size, min(expected, _RULES.MAX_CHANCE)
    if inliers <= size or (share := (inliers - size) / others) <= expected:
        return math.inf
    divergence = share * math.log(share / expected)
    if share < 1:
        divergence += (1 - share) * math.log((1 - share) / (1 - expected))
    return math.log(math.comb(pairs, size)) - others * divergence
