"""The straight line from samples to 0..255: the caller's range, or that of the samples' type."""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tracker._runtime.kernels import float_constant

_MAX_SAMPLE, _MIN_SPAN, _MIN_SHARE = (
    float_constant("image/tone.cuh", name) for name in ("MAX_SAMPLE", "MIN_SPAN", "MIN_SHARE")
)


class ValueRange(NamedTuple):
    """`low` maps to 0 and `high` to 255."""

    low: float
    high: float
    automatic: bool = False  # a frame that does not use it gets a tone curve instead

    @property
    def scale(self) -> float:
        return 255 / (self.high - self.low)

    @property
    def white(self) -> float:
        """As in `Summary`."""
        return self.high if self.automatic else 0

    def levels(self, samples: NDArray[np.float32]) -> NDArray[np.float32]:
        levels = samples - np.float32(self.low)
        levels *= np.float32(self.scale)
        return levels


BYTES = ValueRange(0, 255)


def explicit_range(value_range: Any) -> ValueRange | None:
    """Check the caller's `value_range`. Samples outside it saturate."""
    if value_range is None:
        return None
    try:
        low, high = map(float, value_range)
    except (TypeError, ValueError):
        low = high = math.nan
    spans = _MIN_SPAN < high - low < _MAX_SAMPLE
    if isinstance(value_range, str) or not spans or abs(low) > _MAX_SAMPLE:
        raise ValueError(
            f"value_range must be (low, high), both finite, with low < high, not {value_range!r}"
        )
    if high - low < max(abs(low), abs(high)) * _MIN_SHARE:
        raise ValueError(
            f"value_range {value_range!r} is too narrow for its distance from zero, as samples are "
            "read as float32; subtract its low end from the image first"
        )
    return ValueRange(low, high)


def type_range(dtype: np.dtype[Any]) -> ValueRange:
    if dtype.kind in "fb":
        return ValueRange(0, 1, automatic=dtype.kind == "f")
    if dtype.kind == "u" and dtype.itemsize <= 2:
        return ValueRange(0, 65535, automatic=True) if dtype.itemsize == 2 else BYTES
    return ValueRange(0, 255, automatic=True)


def exceeds_float32(dtype: np.dtype[Any]) -> bool:
    return not np.can_cast(dtype, np.float32)


def too_narrow(name: str) -> str:
    return (
        f"{name} varies too little for its distance from zero, as samples are read as float32; "
        "subtract its least value first"
    )
