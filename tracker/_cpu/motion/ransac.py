"""RANSAC (Fischler and Bolles 1981) with local optimisation (Chum et al. 2003).

cv2 fits first, as it is quicker than NumPy. But one run of it is not enough where inliers are few,
and it settles on a collapsed plane when many points match one. Then the search of ransac.cu runs
here. Either way the refit and the verdict are those of the kernels.
"""

import itertools
import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray

from tracker._contract.motion import MotionSettings, PointPairs
from tracker._cpu.constants import Constants
from tracker._cpu.motion.models import MODELS, Flags, Floats, Model
from tracker._cpu.motion.survey import Survey, list_pairs
from tracker._cpu.motion.verdict import (
    Candidate,
    Problem,
    agreement,
    area,
    choose,
    closeness,
    is_trusted,
    last_refit,
    merit,
)
from tracker._runtime.sizes import ceil_div

_RANSAC = Constants("motion/ransac.cu")

# The first fit, by cv2.
_CONFIDENCE = 0.999
# The most samples and pairs to give cv2. Past these, the batched search is as quick, or cv2 would
# keep Ctrl-C waiting.
_CV2_BUDGETS = {
    "similarity": (1 << 18, 1024),
    "affine": (1 << 18, 512),
    "homography": (500, 192),
    "fundamental": (1000, 256),
}
_MANY_INLIERS = 16  # for each pair of a sample
_LARGE_SHARE = 0.75  # share of the pairs
_NEAR_MISS = 2, 8  # thresholds; a fit that is bent in one part of the image leaves such errors
_MAX_NEAR_MISSES = 0.05  # near misses for each inlier
_CLEAR_LEAD = 2  # the area that a fit's tracks stand for, over that of all the others

# The search here differs from the kernel's: it works in float64, and on batches of samples.
_FLOAT64_ROUNDING = 1e-16  # a squared error, in local units
_MIN_THRESHOLD = 1e-30  # in local units, so that its square is not zero
_DAMPING = 1 + 1e-10  # of the diagonal; it holds what the pairs leave open, such as the scale
_FIRST_BATCH, _MAX_BATCH = 256, 4096  # samples
_DRAWS_PER_ITERATION = 5  # at most; one sample in five of pure outliers is usable
_CLEAN_SAMPLES = 12  # the search ends once it should have drawn so many without an outlier
_FEW_PAIRS = 128  # for a preview, or for quantiles
_PREVIEW_CHUNK = 128  # matrices; their errors stay in the cache
_SHORTLIST = 32
_LEADERS = 4  # refitted from one batch


class _Fit(NamedTuple):
    matrix: Floats
    errors: Floats


class _Turn(NamedTuple):
    """One way to search a batch: `Turn` in ransac.cu."""

    pool: Floats  # the pairs to draw from
    judges: Floats  # those to score and refit on
    tolerance: float
    widenings: Iterator[float]
    steps: int
    share: float  # of the batch's size
    sparse: bool = False  # it seeks a sparse scene


def estimate_motion(
    pairs: PointPairs, capacity: int, settings: MotionSettings, seed: int
) -> dict[str, NDArray[Any]]:
    with np.errstate(all="ignore"):
        usable, inliers, survey = list_pairs(pairs)
        fit = _fit(usable, survey, settings, seed)
    matrix, inliers[inliers] = fit or (np.full((3, 3), np.nan), False)
    return {"inliers": inliers, "matrix": matrix, "ok": np.array(fit is not None)}


def _fit(
    given: Floats, survey: Survey, settings: MotionSettings, seed: int
) -> tuple[Floats, Flags] | None:
    """Return the caller's matrix and the inliers, if there is a fit."""
    model, count = MODELS[settings.model], given.shape[2]
    if count < model.min_inliers:
        return None
    random, to_local = np.random.default_rng(seed), _local_frames(given)
    pairs, scale = to_local @ given, float(to_local[1, 0, 0])
    threshold = max(settings.threshold * scale, _MIN_THRESHOLD)
    x, y = given[1, :2] - given[0, :2]
    step = _RANSAC.STILL_MATCH if survey.provenance == "matches" else _RANSAC.STILL_TRACK
    still = x * x + y * y <= min(step, settings.threshold) ** 2
    problem = Problem(model, pairs, threshold, survey, scale, still)
    chosen = random.choice(count, min(count, _RANSAC.SEARCH_PAIRS), replace=False)
    subset = pairs.take(chosen, axis=2)
    samples, rows = _CV2_BUDGETS[settings.model]
    samples = min(samples, settings.iterations)
    first = _cv2_fit(settings.model, subset[..., :rows], threshold, samples)
    fit = _finish(problem, first)
    if not (fit and _is_conclusive(problem, fit.errors, samples)):
        fit = _finish(problem, _search(problem, subset, settings.iterations, random))
    if fit is None:
        return None
    return model.export(fit.matrix, *to_local), fit.errors <= threshold**2


def _cv2_fit(model: str, shuffled: Floats, threshold: float, samples: int) -> Floats | None:
    """cv2 takes no seed, so the order of the pairs stands in for one."""
    source, target = shuffled[:, :2].transpose(0, 2, 1).astype(np.float32, order="C")
    try:
        if model == "fundamental":
            matrix, _ = cv2.findFundamentalMat(
                source, target, cv2.FM_RANSAC, threshold, _CONFIDENCE, samples
            )
        elif model == "homography":
            matrix, _ = cv2.findHomography(
                source, target, cv2.RANSAC, threshold, None, samples, _CONFIDENCE
            )
        else:
            fit = cv2.estimateAffine2D if model == "affine" else cv2.estimateAffinePartial2D
            matrix, _ = fit(source, target, None, cv2.RANSAC, threshold, samples, _CONFIDENCE, 0)
    except cv2.error:  # some versions fail an assertion on degenerate points
        return None
    if matrix is None or not np.isfinite(matrix).all():
        return None
    whole = np.eye(3)
    whole[: len(matrix)] = matrix
    return whole


def _is_conclusive(problem: Problem, errors: Floats, samples: int) -> bool:
    """Whether cv2 had enough samples, and a rival fit would have little to gain."""
    threshold, sample_size = problem.threshold, problem.model.sample_size
    inliers, close, near = (int((errors <= (k * threshold) ** 2).sum()) for k in (1, *_NEAR_MISS))
    share = inliers / len(errors)
    if (votes := problem.survey.votes) is not None:
        won = agreement(problem, errors)
        if _CLEAR_LEAD * area(problem, votes, 1 - won) > area(problem, votes, won):
            return False
    return (
        share**sample_size * samples >= -math.log(1 - _CONFIDENCE)
        and (share >= _LARGE_SHARE or inliers >= _MANY_INLIERS * sample_size)
        and near - close <= _MAX_NEAR_MISSES * inliers
    )


def _finish(problem: Problem, matrix: Floats | None) -> _Fit | None:
    """Refit on every pair. Returns None for a fit that cannot be trusted."""
    if matrix is None:
        return None
    model, pairs, threshold, survey = problem[:4]
    tolerance, votes, steps = threshold, None, _RANSAC.FINISH_STEPS
    if survey.votes is not None:
        tolerance, votes = last_refit(problem, survey.votes, model.errors(matrix, pairs))
        steps = _RANSAC.FINISH_TRACK_STEPS
    matrix = refit(model, matrix, pairs, tolerance, 1, steps, _RANSAC.FINISH_CONVERGED, votes)
    errors = model.errors(matrix, pairs)
    trusted = merit(problem, matrix, errors) and is_trusted(problem, matrix, errors)
    return _Fit(matrix, errors) if trusted else None


def _local_frames(pairs: Floats) -> Floats:
    """Maps (2, 3, 3) that centre each side and scale both alike. Quantiles ignore wild rows."""
    few = np.sort(pairs[:, :2, :: ceil_div(pairs.shape[2], _FEW_PAIRS)])
    count = few.shape[2]
    scale = 1 / (float((few[..., count * 3 // 4] - few[..., count // 4]).max()) or 1)
    frames = np.zeros((2, 3, 3))
    frames[:] = (scale, 0, 0), (0, scale, 0), (0, 0, 1)
    frames[:, :2, 2] = -scale * few[..., count // 2]
    return frames


def _search(
    problem: Problem, subset: Floats, iterations: int, random: np.random.Generator
) -> Floats | None:
    """Return the best fit, after refits from the leaders of each batch."""
    model, pairs, threshold = problem[:3]
    turns = _turns(problem, subset, random)
    all_samples = math.perm(pairs.shape[2], model.sample_size)
    candidates, best_merit = [], 0.0
    batch, drawn, needed = _FIRST_BATCH, 0, _DRAWS_PER_ITERATION * iterations
    while drawn < needed and iterations > 0:
        for pool, judges, tolerance, widenings, steps, share, sparse in turns:
            drawn_as = MODELS["similarity"] if sparse else model
            matrices = _propose(drawn_as, pool, threshold, int(share * batch), random)[:iterations]
            iterations -= len(matrices)
            for matrix in _rank(model, matrices, judges, tolerance, sparse)[
                : _LEADERS // len(turns)
            ]:
                widening, converged = next(widenings), _RANSAC.SEARCH_CONVERGED
                matrix = refit(model, matrix, judges, tolerance, widening, steps, converged)
                errors = model.errors(matrix, pairs)
                own = merit(problem, matrix, errors)
                if own > best_merit or (own > 0 and problem.survey.votes is not None):
                    candidates.append(Candidate(own, matrix, errors))
                if own > best_merit:
                    best_merit = own
                    clean = math.perm(int((errors <= threshold**2).sum()), model.sample_size)
                    needed = min(needed, _CLEAN_SAMPLES * all_samples // clean)
        drawn += batch
        batch = min(4 * batch, _MAX_BATCH, max(needed - drawn, _FIRST_BATCH))
    return choose(problem, candidates).matrix if candidates else None


def _turns(problem: Problem, subset: Floats, random: np.random.Generator) -> list[_Turn]:
    pairs, threshold, votes = problem.pairs, problem.threshold, problem.survey.votes
    if votes is None:
        widenings = itertools.cycle(1 << i for i in range(_RANSAC.WIDENINGS))
        return [_Turn(pairs, subset, threshold, widenings, _RANSAC.SEARCH_STEPS, 1)]
    is_mapping = problem.model.sample_size <= 4
    even, plain, squared = (_ballot(pairs, votes**power, random) for power in range(3))
    tight = problem.tight, itertools.repeat(1), _RANSAC.TRACK_STEPS, 1
    loose = threshold, itertools.repeat(_RANSAC.TRACK_WIDENING), _RANSAC.TRACK_STEPS, 0.5
    return [
        _Turn(plain, plain, *tight),
        _Turn(squared, squared, *tight, is_mapping),
        _Turn(plain, plain, *loose, is_mapping),
        _Turn(even, even, *loose),
    ]


def _ballot(pairs: Floats, weights: Floats, random: np.random.Generator) -> Floats:
    """Repeat each pair in proportion to its weight, in a random order."""
    sums, size = weights.cumsum(), _RANSAC.SEARCH_TRACKS
    rows: NDArray[np.intp] = sums.searchsorted((random.permutation(size) + 0.5) * sums[-1] / size)
    return pairs.take(rows, axis=2)


def _propose(
    model: Model, pairs: Floats, threshold: float, batch: int, random: np.random.Generator
) -> Floats:
    """Solve random samples. Poor ones serve where there are no better."""
    size = model.sample_size
    lasts = np.arange(pairs.shape[2] - size, pairs.shape[2])
    rows = (random.random((size, batch)) * (lasts[:, None] + 1)).astype(np.intp)
    for i in range(1, size):  # Floyd's way to draw without repeats
        rows[i, (rows[:i] == rows[i]).any(axis=0)] = lasts[i]
    samples = pairs.take(rows, axis=2)
    usable, likely = model.check_sample(samples, threshold)
    good = usable & likely
    return model.solve(samples.compress(good if good.any() else usable, axis=3))


def _rank(
    model: Model, matrices: Floats, subset: Floats, threshold: float, by_span: bool
) -> Floats:
    """Return the best few, best first. A preview on a few pairs sets most of them aside."""
    if not len(matrices):
        return matrices
    preview = np.ascontiguousarray(subset[..., :_FEW_PAIRS])
    chunks = (matrices[i : i + _PREVIEW_CHUNK] for i in range(0, len(matrices), _PREVIEW_CHUNK))
    scores = np.concatenate([_scores(model, c, preview, threshold, by_span) for c in chunks])
    if len(matrices) > _SHORTLIST:
        matrices = matrices[np.argsort(-scores, kind="stable")[:_SHORTLIST]]
        scores = _scores(model, matrices, subset, threshold, by_span)
    return matrices[np.argsort(-scores, kind="stable")[: np.count_nonzero(scores)]]


def _scores(
    model: Model, matrices: Floats, pairs: Floats, threshold: float, by_span: bool
) -> Floats:
    """Each matrix's sum of the pairs' scores; `by_span`, times the variance of their places."""
    near = closeness(model.errors(matrices, pairs), _RANSAC.CUTOFF * threshold)
    if not by_span:
        return np.asarray(np.einsum("...n,...n->...", near * near, near))
    moments = np.vstack([pairs[0], pairs[0, 0] ** 2 + pairs[0, 1] ** 2])
    x, y, total, squares = moments @ (near * near * near).T
    return np.asarray(np.fmax(squares - (x * x + y * y) / total, 0))


def refit(
    model: Model,
    matrix: Floats,
    pairs: Floats,
    threshold: float,
    widening: float,
    steps: int,
    converged: float,
    votes: Floats | None = None,
) -> Floats:
    """Reweighted Gauss-Newton on Tukey's biweight, starting at `widening` times its cutoff."""
    before, score_before = matrix, 0.0
    roots = 1 if votes is None else np.sqrt(votes)
    for _ in range(steps):
        cutoff = widening * _RANSAC.CUTOFF * threshold
        near = closeness(model.fit_errors(matrix, pairs), cutoff)
        scales = near * roots
        score = float(scales**2 @ near)
        if score <= _RANSAC.MIN_SCORE_RATIO * score_before:
            return before
        before, score_before = matrix, score if widening == 1 else 0
        kept = near.nonzero()[0]
        rows, directions = model.linearise(matrix, pairs.take(kept, axis=2), scales[kept])
        sums = rows @ rows.T
        normal, gradient = directions @ sums[:9, :9] @ directions.T, directions @ sums[9, :9]
        normal.flat[:: len(normal) + 1] *= _DAMPING
        try:
            step = np.linalg.solve(normal, gradient)
            matrix = model.project(matrix - (step @ directions).reshape(3, 3))
        except np.linalg.LinAlgError:
            break
        if widening == 1 and step @ gradient <= converged * sums[9, 9] + _FLOAT64_ROUNDING * score:
            break
        widening = max(1, widening * _RANSAC.NARROWING)
    return matrix
