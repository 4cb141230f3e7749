"""The checked arguments of `estimate_motion`, in the form that the back ends receive them."""

from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tracker._contract import checks
from tracker._contract.inputs import Points

_MODELS = ("similarity", "affine", "homography", "fundamental")
_MAX_THRESHOLD = 1e6
MAX_SAMPLES = 1 << 20
MAX_SEED = (1 << 63) - 1
# Most tracks are inliers. With only half, 16 of so many samples of seven are still clean.
_REJECTION_SAMPLES = 2048


# Where pairs come from, which says what chance can do: `Provenance` in pairs.cuh.
Provenance = Literal["given", "matches", "flow", "tracks"]


def is_wide(dtype: np.dtype[Any]) -> bool:
    """Whether float32 would lose some of its digits."""
    return not np.can_cast(dtype, np.float32)


class MotionSettings(NamedTuple):
    model: str
    threshold: float
    iterations: int


class PointPairs(NamedTuple):
    """Corresponding points. The CPU back end gets two float arrays of one length."""

    source: Points
    target: Points
    columns: tuple[str, str] = ("points", "points")  # to read from a side that is a table
    padded: bool = False  # one side is a table, and the other an array with rows past its count
    provenance: Provenance = "given"
    failed: int | None = None  # points that were tried and have no row, unless a table knows that
    starts: NDArray[np.float32] | None = None  # on the CPU: the sources as pixels, if they are not


def rejection_settings(model: str | None, threshold: float) -> MotionSettings | None:
    """Check a tracker's `reject` and `reject_threshold`."""
    threshold = checks.number("reject_threshold", threshold, 0, _MAX_THRESHOLD, open_low=True)
    if model is None:
        return None
    model = checks.choice("reject", model, ("fundamental", "homography"))
    return MotionSettings(model, threshold, _REJECTION_SAMPLES)


@checks.remembered
def motion_settings(model: str, threshold: float, iterations: int) -> MotionSettings:
    return MotionSettings(
        checks.choice("model", model, _MODELS),
        checks.number("threshold", threshold, 0, _MAX_THRESHOLD, open_low=True),
        checks.integer("max_iterations", iterations, 1, MAX_SAMPLES),
    )
