"""Fit a motion to corresponding points, of which many may be wrong."""

from typing import Any

from tracker._api import backends
from tracker._contract import checks
from tracker._contract.motion import MAX_SEED, motion_settings
from tracker._inputs.pairs import read_pairs
from tracker._results.motion import Motion


def estimate_motion(
    source: Any,
    target: Any = None,
    model: str = "homography",
    *,
    threshold: float = 3.0,
    max_iterations: int = 16384,
    seed: int = 0,
    device: Any = None,
    stream: Any = None,
    backend: str | None = None,
) -> Motion:
    """Find the motion that most pairs of points agree on, by RANSAC and a least-squares refit.

    Parameters
    ----------
    source, target : arrays (N, 2) or (N, 1, 2), or results
        Corresponding x and y. A result on the GPU is read there, without a wait. float64 keeps its
        precision. Rows that are not finite, were lost by a `Flow` or are not `valid` are left out,
        as are those that reach 2**24, unless they are float64 or integers and near the rest.
        `source` alone may be `Matches` (query to train) or `Tracks` (`previous` to `points`,
        leaving out new tracks); `model` may then come second. Tracks vote by the area that they
        stand for, so that a textured foreground does not become the scene.
    model : "similarity", "affine", "homography" or "fundamental"
        They need 2, 3, 4 and 8 pairs. A similarity is a rotation, one scale and a shift.
    threshold : float
        How far an inlier's target may be from its mapped source, in the target's units. For
        "fundamental", how far either point may be from its epipolar line.
    max_iterations : int, 1 to 1,048,576
        Random samples to try. The CPU back end stops sooner once it is sure.
    seed : int, 0 to 2**63 - 1
        The same input and seed give the same bytes.
    device, stream, backend
        As for `detect_corners`.

    Returns
    -------
    Motion
        `inliers` has one row for each input row. Check `ok` before using `matrix`. A planar or
        still scene has many fundamental matrices: `ok` is true, and `matrix` is one of them.

    Examples
    --------
    >>> corners = detect_corners(first)
    >>> motion = estimate_motion(corners, track_points(first, second, corners))
    >>> shake = estimate_motion(klt.update(frame), "similarity")
    """
    if isinstance(target, str):
        if model not in ("homography", target):
            raise ValueError(f"model was given twice, as {target!r} and as {model!r}")
        target, model = None, target
    settings = motion_settings(model, threshold, max_iterations)
    seed = checks.integer("seed", seed, 0, MAX_SEED)
    backend, run = backends.choose(backend, device, stream)
    pairs, capacity = read_pairs(source, target, backend)
    output = run.estimate_motion(pairs, capacity, settings, seed)
    return Motion(output, capacity)
