"""The tracks that a frame leaves for the refill, and why the others ended."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tracker._contract.losses import LostReason
from tracker._cpu.flow.lucas_kanade import Flags, Floats
from tracker._cpu.track.reject import Rejection
from tracker._runtime.kernels import constant

_EDGE = constant("common/losses.cuh", "EDGE")


class Survivors(NamedTuple):
    ids: NDArray[np.int64]
    points: NDArray[np.float32]
    previous: NDArray[np.float32]
    ages: NDArray[np.int32]
    added: NDArray[np.bool_]
    lost_ids: NDArray[np.int64]
    lost_reasons: NDArray[np.int8]
    rejection: Rejection
    occupied: NDArray[np.float32]  # points that new tracks keep away from
    reserved: int = 0  # places that stay free
    # Robust mode's scores, returned and remembered_ids.
    robust: tuple[NDArray[np.float32], NDArray[np.bool_], NDArray[np.int64]] | None = None


def failures(places: Floats, matched: Flags, size: tuple[int, ...]) -> NDArray[np.int8]:
    """Why each track would not be found at the place that its search came to."""
    at_edge = (np.minimum(places, np.subtract(size, 1) - places) < _EDGE).any(axis=1)
    inland = np.where(matched, LostReason.UNCERTAIN.value, LostReason.NO_MATCH.value)
    return np.where(at_edge, LostReason.LEFT_FRAME.value, inland).astype(np.int8)
