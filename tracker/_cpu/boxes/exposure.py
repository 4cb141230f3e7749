"""What one frame's grey levels have become in the next, as in kernels/boxes/exposure.cu."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from tracker._cpu.constants import Constants

_K = Constants("boxes/exposure.cu")


def exposure_curve(previous: NDArray[Any], current: NDArray[Any]) -> NDArray[np.uint8] | None:
    """Return the curve that matches the frames' quantiles, or None if the exposure is steady."""
    places = np.ix_(*((2 * np.arange(_K.GRID) + 1) * n // (2 * _K.GRID) for n in current.shape))
    old, new = (frame[places].ravel().astype(int) for frame in (previous, current))
    step = old.size // _K.KNOTS
    was, now = (np.sort(greys)[step // 2 :: step] for greys in (old, new))
    signs = np.sign(new - old) * (np.abs(new - old) > _K.STEADY)
    bright = old + new > (was + now)[_K.KNOTS // 2]
    if max(abs(signs[bright].sum()), abs(signs[~bright].sum())) < _K.MIN_LEAD:
        return None
    greys = np.arange(_K.GREYS)
    above = np.searchsorted(was, greys, "right")
    x, y = (np.r_[0, knots[:-1], 0][above] for knots in (was, now))
    knot = np.minimum(above, _K.KNOTS - 1)
    run = np.maximum(was[knot] - x, 1)
    curve = y + ((greys - x) * (now[knot] - y) + run // 2) // run
    return np.asarray(np.minimum(curve, _K.GREYS - 1), np.uint8)
