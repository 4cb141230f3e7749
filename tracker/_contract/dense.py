"""The checked settings of dense flow, and the levels that follow from them."""

import math
from typing import Any, NamedTuple

from tracker._contract.checks import choice, flag, integer, number, remembered
from tracker._contract.settings import MAX_ITERATIONS, MAX_WINDOW
from tracker._runtime.arrays import Array
from tracker._runtime.kernels import constant
from tracker._runtime.table import DeviceTable

MIN_SIDE = 16
PATCH = constant("flow/dense/patches.cuh", "PATCH")
_MAX_POLY_N = constant("flow/dense/expansion.cu", "TAPS") - 1
_MAX_FLOW_WINDOW = 255
_MIN_LEVEL_SIDE = 32  # cv2's, for Farnebäck
_MAX_REACH = MAX_WINDOW // 2  # the map of gaps has room for no more

# (H, W, 2), or a result that is still on the device and has a "flow" column.
Field = Array | DeviceTable


class FarnebackSettings(NamedTuple):
    pyramid_scale: float = 0.5
    levels: int = 3
    window: int = 15
    iterations: int = 3
    poly_n: int = 5
    poly_sigma: float = 1.2
    gaussian: bool = False

    @property
    def reach(self) -> int:
        """The pixels around one that decide its flow, each way, on the finest level."""
        return min(self.window // 2 + self.poly_n, _MAX_REACH)

    def scales(self, size: tuple[int, int]) -> list[float]:
        """Of each level, from the frame up."""
        scales = [1.0]
        while len(scales) <= self.levels:
            if min(size) * (scale := scales[-1] * self.pyramid_scale) < _MIN_LEVEL_SIDE:
                break
            scales.append(scale)
        return scales


class DisSettings(NamedTuple):
    """Those of ``cv2.DISOpticalFlow``, for its usual patch with mean normalisation."""

    finest_level: int
    stride: int
    descents: int  # steps of gradient descent for a patch, at most
    refinements: int  # fixed-point iterations of the variational refinement
    smoothness: float = 20  # alpha
    gradient_constancy: float = 10  # gamma
    colour_constancy: float = 5  # delta
    epsilon: float = 0.01

    @property
    def reach(self) -> int:
        return min(PATCH // 2 << self.finest_level, _MAX_REACH)

    def levels(self, size: tuple[int, int]) -> range:
        """Each halves the frame so many times. A frame too small for the finest is not halved."""
        top = coarsest_level(size)
        return range(self.finest_level if self.finest_level <= top else 0, top + 1)


DenseSettings = FarnebackSettings | DisSettings
PRESETS = {
    "ultrafast": DisSettings(2, 4, 12, 0),
    "fast": DisSettings(2, 4, 16, 5),
    "medium": DisSettings(1, 3, 25, 5),
}


def coarsest_level(size: tuple[int, int]) -> int:
    """cv2's for DIS: about four patches long, and at least one wide."""
    return min(int(math.log2(max(size) / (4 * PATCH)) + 0.5), int(math.log2(min(size) / PATCH)))


@remembered
def dense_settings(method: str, preset: str, *farneback: Any) -> DenseSettings:
    """`farneback` has the fields of `FarnebackSettings`, with None for those not given."""
    named = zip(FarnebackSettings._fields, farneback, strict=True)
    given = {name: value for name, value in named if value is not None}
    method = choice("method", method, ("dis", "farneback"))
    preset = choice("preset", preset, tuple(PRESETS))
    if method == "farneback":
        if preset != "medium":
            raise ValueError("preset is a setting of method='dis', but method is 'farneback'")
        return farneback_settings(*FarnebackSettings(**given))
    if given:
        raise ValueError(
            f"{next(iter(given))} is a setting of method='farneback', but method is 'dis'"
        )
    return PRESETS[preset]


@remembered
def farneback_settings(
    pyramid_scale: float,
    levels: int,
    window: int,
    iterations: int,
    poly_n: int,
    poly_sigma: float,
    gaussian: bool,
) -> FarnebackSettings:
    return FarnebackSettings(
        number("pyramid_scale", pyramid_scale, 0.01, 0.99),
        integer("levels", levels, 0, 100),
        integer("window", window, 2, _MAX_FLOW_WINDOW),
        integer("iterations", iterations, 1, MAX_ITERATIONS),
        integer("poly_n", poly_n, 1, _MAX_POLY_N),
        number("poly_sigma", poly_sigma, 0.3, 100),
        flag("gaussian", gaussian),
    )
