"""Checked, hashable parameter sets. Both back ends take these, and plans are keyed on them."""

import functools
import math
import numbers
import operator
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, ParamSpec, TypeVar

MAX_CORNERS = 1_000_000
MAX_TRACKS = 100_000
MAX_BLOCK_SIZE = 31
MIN_WINDOW, MAX_WINDOW = 3, 101
MAX_ITERATIONS = 100  # cv2 silently stops here too
MAX_DISTANCE = 100_000  # pixels; beyond the diagonal of any accepted image
# Grey levels. A track's windows that differ by less on average need not correlate: so small a
# difference can be noise on a faint corner.
TRUSTED_ERROR = 4.0
CORNER_METHODS = ("shi-tomasi", "harris")


_Arguments = ParamSpec("_Arguments")
_Checked = TypeVar("_Checked")


class CornerSettings(NamedTuple):
    max_features: int
    harris: bool
    quality: float
    min_distance: float
    block_size: int
    harris_k: float


class FlowSettings(NamedTuple):
    window: tuple[int, int]  # (width, height)
    max_level: int
    max_iterations: int
    epsilon: float
    min_eigenvalue: float


class TrackerSettings(NamedTuple):
    corners: CornerSettings
    flow: FlowSettings
    max_backward_error: float
    min_correlation: float


def integer(name: str, value: Any, low: int, high: int) -> int:
    """Return `value` as an int in [low, high]; a whole float such as 1e3 serves."""
    if type(value) is not int:
        if isinstance(value, numbers.Real) and not isinstance(value, bool) and value % 1 == 0:
            value = math.floor(value)
        else:
            raise ValueError(f"{name} must be an integer from {low} to {high:,}, not {value!r}")
    if not low <= value <= high:
        raise ValueError(f"{name} must be an integer from {low} to {high:,}, not {value!r}")
    return operator.index(value)


def number(name: str, value: Any, low: float, high: float, *, open_low: bool = False) -> float:
    """Return `value` as a float in [low, high], or in (low, high]."""
    real = type(value) in (float, int) or (
        isinstance(value, numbers.Real) and not isinstance(value, bool)
    )
    if not (real and low <= value <= high) or (open_low and value == low):
        bounds = f"above {low:g} and at most" if open_low else f"from {low:g} to"
        raise ValueError(f"{name} must be a number {bounds} {high:,g}, not {value!r}")
    return float(value)


def choice(name: str, value: Any, choices: Sequence[str]) -> str:
    """Return `value` if it is one of `choices`."""
    if not (isinstance(value, str) and value in choices):
        raise ValueError(f"{name} must be one of {', '.join(map(repr, choices))}, not {value!r}")
    return value


def _remembered(check: Callable[_Arguments, _Checked]) -> Callable[_Arguments, _Checked]:
    """Checking costs a tenth of a whole detection, and loops repeat their arguments."""
    cached: Callable[..., _Checked] = functools.lru_cache(maxsize=64, typed=True)(check)

    @functools.wraps(check)
    def remembered(*arguments: _Arguments.args, **named: _Arguments.kwargs) -> _Checked:
        try:
            return cached(*arguments, **named)
        except TypeError:  # an argument that cannot be hashed, such as a list
            return check(*arguments, **named)

    return remembered


@_remembered
def corner_settings(
    max_features: int,
    method: str,
    quality: float,
    min_distance: float,
    block_size: int,
    harris_k: float,
) -> CornerSettings:
    return CornerSettings(
        integer("max_features", max_features, 1, MAX_CORNERS),
        choice("method", method, CORNER_METHODS) == "harris",
        number("quality", quality, 0, 1, open_low=True),
        number("min_distance", min_distance, 0, MAX_DISTANCE),
        integer("block_size", block_size, 2, MAX_BLOCK_SIZE),
        number("harris_k", harris_k, 0, 0.25),
    )


@_remembered
def flow_settings(
    window: Any, max_level: int, max_iterations: int, epsilon: float, min_eigenvalue: float
) -> FlowSettings:
    if getattr(window, "ndim", 0) or isinstance(window, (tuple, list)):
        if len(window) != 2:
            raise ValueError(f"window must be one size or (width, height), not {window!r}")
        width, height = (integer("window", side, MIN_WINDOW, MAX_WINDOW) for side in window)
    else:
        width = height = integer("window", window, MIN_WINDOW, MAX_WINDOW)
    return FlowSettings(
        (width, height),
        integer("max_level", max_level, 0, 30),
        integer("max_iterations", max_iterations, 1, MAX_ITERATIONS),
        number("epsilon", epsilon, 0, 10),
        number("min_eigenvalue", min_eigenvalue, 0, 1000),
    )
