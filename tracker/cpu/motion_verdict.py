"""Whether a fit can be trusted; the plain statement of kernels/motion_verdict.cuh."""

import math

from tracker.cpu.motion_models import Flags, Floats, Model

_FLATTEST = 4e-6  # variance across a set of points, over that along it
_ABOVE_NOISE = 2  # least variance of the inliers, in mean squared errors
_FALSE_ALARMS = 0.1  # fits as good that unrelated points may be expected to have
_GREATEST_CHANCE = 0.5


def is_sound(model: Model, pairs: Floats, errors: Floats, inliers: Flags) -> bool:
    """Whether the inliers fix the model, and it does not collapse the plane."""
    points = pairs[:, :2].compress(inliers, axis=2)
    count = points.shape[2]
    if count < model.fewest_inliers:
        return False
    points -= points.sum(axis=2, keepdims=True) / count
    covariances = (points @ points.swapaxes(1, 2) / count).tolist()
    noises = 0, _ABOVE_NOISE * errors[inliers].sum() / count
    for ((xx, xy), (_, yy)), noise in zip(covariances, noises, strict=True):
        middle, apart = (xx + yy) / 2, math.hypot((xx - yy) / 2, xy)
        spread = middle + apart if model.sample_size == 2 else middle - apart
        if not spread > max(noise, _FLATTEST * (middle + apart)):
            return False
    return True


def beats_chance(model: Model, pairs: Floats, inliers: int, threshold: float) -> bool:
    """Chernoff's bound on the chance that so many unrelated pairs agree with a sample, times the
    number of samples."""
    count = pairs.shape[2]
    if inliers == count:
        return True
    # The sides of a box that is evenly filled with the same variance.
    width, height = (max(math.sqrt(12 * v), 2 * threshold) for v in pairs[1, :2].var(axis=1))
    expected = min(max(model.chance(threshold, width, height), 1e-300), _GREATEST_CHANCE)
    others = count - model.sample_size
    share = (inliers - model.sample_size) / others
    if share <= expected:
        return False
    surprise = share * math.log(share / expected)
    surprise += (1 - share) * math.log((1 - share) / (1 - expected))
    samples = math.log(math.comb(count, model.sample_size))
    return bool(samples - others * surprise < math.log(_FALSE_ALARMS))
