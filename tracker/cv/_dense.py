"""The GPU forms of `calcOpticalFlowFarneback`, and of the `calc` of Farnebäck and DIS objects."""

from typing import Any

import cv2
import numpy as np

from tracker import _cuda, _opencv
from tracker._contract import checks
from tracker._contract.dense import (
    MIN_SIDE,
    PATCH,
    DenseSettings,
    DisSettings,
    coarsest_level,
    farneback_settings,
)
from tracker._contract.settings import MAX_ITERATIONS
from tracker._inputs.images import read_image
from tracker._runtime.interop import as_array
from tracker.cv import _arguments as read
from tracker.cv import _sizes
from tracker.cv._arrays import deliver, first_cupy, is_cupy, target, unmasked
from tracker.cv._routing import require_gpu
from tracker.cv._stand_ins import function_stand_in, object_stand_ins

_ANY_DEPTH = "BbHhifd"
_MAX_WEIGHT = 1e6


def _farneback(
    prev: Any,
    next: Any,
    flow: Any,
    pyr_scale: Any,
    levels: Any,
    winsize: Any,
    iterations: Any,
    poly_n: Any,
    poly_sigma: Any,
    flags: Any,
) -> Any:
    shape = _shape(prev, next, _ANY_DEPTH)
    require_gpu(_sizes.farneback_wins(prev.size), prev, next, flow)
    flags, reach = read.integer("flags", flags), read.integer("poly_n", poly_n)
    sigma = read.number("poly_sigma", poly_sigma)
    settings = farneback_settings(
        read.number("pyr_scale", pyr_scale),
        max(read.integer("levels", levels), 0),
        read.integer("winsize", winsize),
        read.integer("iterations", iterations),
        reach,
        0.3 * reach if sigma < np.finfo(np.float32).eps else sigma,
        bool(flags & cv2.OPTFLOW_FARNEBACK_GAUSSIAN),
    )
    into, is_guess = target("flow", flow, shape, np.float32), flags & cv2.OPTFLOW_USE_INITIAL_FLOW
    if is_guess and into is None:
        raise ValueError("flow is not an initial flow for these images")
    return _flow(prev, next, into, into if is_guess else None, settings)


def _farneback_calc(self: Any, I0: Any, I1: Any, flow: Any) -> Any:
    """cv2 takes no notice of `fastPyramids` on the CPU."""
    names = "PyrScale", "NumLevels", "WinSize", "NumIters", "PolyN", "PolySigma", "Flags"
    return _farneback(I0, I1, flow, *(getattr(self, f"get{name}")() for name in names))


def _dis_calc(self: Any, I0: Any, I1: Any, flow: Any) -> Any:
    shape = _shape(I0, I1, "B")
    require_gpu(_sizes.dis_wins(I0.size), I0, I1, flow)
    if any(not is_cupy(each) and _has_gaps(each) for each in (I0, I1)):  # cv2 refuses it
        raise ValueError("an image has gaps between its rows")
    if self.getPatchSize() != PATCH:
        raise ValueError(f"the patch size is not {PATCH}")
    if not (self.getUseMeanNormalization() and self.getUseSpatialPropagation()):
        raise ValueError("mean normalisation or spatial propagation is off")
    top = coarsest_level((shape[1], shape[0]))
    # Older versions lack the last two settings.
    if getattr(self, "getCoarsestScale", lambda: -1)() not in (-1, top):
        raise ValueError("the coarsest scale is set")
    epsilon = getattr(self, "getVariationalRefinementEpsilon", lambda: 0.01)()
    alpha, gamma, delta = (
        checks.number(name, getattr(self, f"getVariationalRefinement{name}")(), 0, _MAX_WEIGHT)
        for name in ("Alpha", "Gamma", "Delta")
    )
    refinements = self.getVariationalRefinementIterations()
    if refinements and alpha < max(gamma, delta) / 2:  # ours goes further, and would follow noise
        raise ValueError("alpha is under half of gamma or delta")
    settings = DisSettings(
        checks.integer("the finest scale", self.getFinestScale(), 0, top),
        checks.integer("the stride", self.getPatchStride(), 1, PATCH),
        checks.integer("the descents", self.getGradientDescentIterations(), 2, 10 * MAX_ITERATIONS),
        checks.integer("the refinements", refinements, 0, MAX_ITERATIONS),
        alpha,
        gamma,
        delta,
        checks.number("epsilon", epsilon, 1e-7, _MAX_WEIGHT),
    )
    into = target("flow", flow, shape, np.float32)
    return _flow(I0, I1, into, into, settings)


def _has_gaps(image: Any) -> bool:
    """Whether it is a crop, which cv2 takes as it is. It copies any other strided array."""
    return bool(image.strides[1] == 1 and image.strides[0] > image.shape[1])


def _shape(first: Any, second: Any, types: str) -> tuple[int, int, int]:
    """Return that of the flow."""
    height, width = read.image("the first image", first, read.GREY, types).shape[:2]
    if read.image("the second image", second, read.GREY, types).shape[:2] != (height, width):
        raise ValueError("the images differ in size")
    if min(height, width) < MIN_SIDE:
        raise ValueError(f"the images are under {MIN_SIDE} pixels a side")
    return height, width, 2


def _flow(first: Any, second: Any, into: Any, initial: Any, settings: DenseSettings) -> Any:
    table = _cuda.dense_flow(
        read_image("the first image", unmasked(first), "bgr", None, "cuda"),
        read_image("the second image", unmasked(second), "bgr", None, "cuda"),
        None if initial is None else as_array("flow", unmasked(initial)),
        settings,
        check=False,
        unscaled=first.dtype != np.uint8 or second.dtype != np.uint8,
    )
    if isinstance(into, np.ndarray) or first_cupy(first, second, into) is None:
        return _cuda.fetched(table, "flow", into)
    return deliver(table.view("flow", first.shape[0]), into, None)


REPLACEMENTS = (
    function_stand_in(_opencv.calcOpticalFlowFarneback, _farneback)
    | object_stand_ins(_opencv.FarnebackOpticalFlow, calc=_farneback_calc)
    | object_stand_ins(_opencv.DISOpticalFlow, calc=_dis_calc)
)
