"""What the plans of all detectors share: one image and perhaps a mask in, one table out."""

import functools
from collections.abc import Callable, Hashable
from typing import Any, NamedTuple, TypeVar

import numpy as np

from tracker._contract.inputs import Image
from tracker._contract.ranges import ValueRange
from tracker._cuda.common.geometry import Bordered, Size, planned_side
from tracker._cuda.common.plan import Plan
from tracker._cuda.image.ingest import MaskInput, PixelFormat, PixelInput, image_input
from tracker._cuda.image.staging import staged
from tracker._runtime import gpus
from tracker._runtime.arrays import Array
from tracker._runtime.bindings import NodeParameter
from tracker._runtime.gpus import Place
from tracker._runtime.runtime import Runtime
from tracker._runtime.sizes import round_up
from tracker._runtime.table import Column, DeviceTable, Layout

_Settings = TypeVar("_Settings")


class Inputs(NamedTuple):
    """What a detector's plan must know of its image and mask."""

    size: Size
    pixel_format: PixelFormat
    mask_dtype: np.dtype[Any] | None = None
    in_place: bool = False  # the plan needs no copy: grey bytes in adjoining, 16-byte aligned rows


class DetectorPlan(Plan):
    image: PixelInput
    # Whether it can take any image up to its size. Its kernels then have the size only as the
    # width, height and pitch of their arguments, and blocks past the image have nothing to do.
    shrinks = False

    def __init__(self, runtime: Runtime) -> None:
        super().__init__(runtime)
        self.mask: MaskInput | None = None
        self.thresholds: list[NodeParameter] = []
        self.planes: list[NodeParameter] = []
        self.grids: list[NodeParameter] = []

    def ingest(
        self, inputs: Inputs, grey: Bordered, reach: int, mask_bytes: int = 0
    ) -> Bordered | None:
        """Copy the image to `grey`, unless it is left for an `InPlaceInput`.

        Return where corners may be, unless that is everywhere: in the caller's mask, and `reach`
        pixels from any gap. Its buffer has at least `mask_bytes`.
        """
        graph, samples = self.graph, None
        if not inputs.in_place:
            self.image = image_input(self, inputs.pixel_format, grey, reach)
            samples = self.image.samples
        if inputs.mask_dtype is None and samples is None:
            return None
        buffer = graph.buffer(max(mask_bytes, Bordered.nbytes(inputs.size, 0)))
        mask = Bordered.over(buffer, inputs.size, 0)
        if inputs.mask_dtype is not None:
            self.mask = MaskInput(graph, inputs.mask_dtype, mask)
        if samples:
            samples.mark_gaps(graph, mask, self.mask is not None)
        return mask


def corner_layout(capacity: int, **more: Column) -> Layout:
    columns = {
        "points": Column(np.float32, (capacity, 2)),
        "responses": Column(np.float32, (capacity,)),
    }
    return Layout({"count": np.int32}, columns | more)


def detect(
    kind: Any,
    image: Image,
    mask: Array | None,
    settings: Hashable,
    thresholds: tuple[int, ...],
    place: Place | None,
    in_place: bool = False,
) -> DeviceTable:
    """`kind` is a `DetectorPlan`, which with `in_place` can read a suitable image where it is."""
    name, given, rgb, value_range = image
    with gpus.context(place, (given, mask)) as context:
        pixels, allowed = context.inputs(staged(context, given, rgb, value_range), mask)
        mask_dtype = None if mask is None else mask.dtype
        address, shape, strides, dtype = pixels[:4]
        if in_place:
            packed = strides == (shape[1], 1) and not (address | shape[1]) % 16
            in_place = packed and value_range is None
        # A tone curve is measured on tiles, which depend on the size.
        shared = kind.shrinks and not (value_range and PixelFormat.of(image).needs_samples)
        if shared:
            shape, plane, grid = _planned(shape)
        plan = context.plans.get(
            _build, kind, name, shape, shared, dtype, value_range, mask_dtype, in_place, settings
        )
        for parameter in plan.planes:
            if parameter.words != plane:
                parameter.set(*plane)
        for parameter in plan.grids:
            parameter.set(*grid)
        plan.image.set(pixels, rgb)
        if plan.mask is not None:
            plan.mask.set(allowed)
        for index, parameter in enumerate(plan.thresholds):
            parameter.set(thresholds[index])
        return context.launch(plan)


@functools.lru_cache(maxsize=64)
def _planned(shape: tuple[int, ...]) -> tuple[tuple[int, ...], ...]:
    """Return the shape that a shared plan is built for, and the words of its planes and grids."""
    height, width = shape[:2]
    planned = planned_side(height), planned_side(width)
    return planned, (round_up(width, 16), width, height), (width, height)


def _build(
    runtime: Runtime,
    kind: Callable[[Runtime, Inputs, _Settings], DetectorPlan],
    name: str,
    shape: tuple[int, ...],
    shared: bool,
    dtype: np.dtype[Any],
    value_range: ValueRange | None,
    mask_dtype: np.dtype[Any] | None,
    in_place: bool,
    settings: _Settings,
) -> DetectorPlan:
    """Plain values are the quicker key."""
    pixel_format = PixelFormat(name, dtype, value_range)
    plan = kind(runtime, Inputs((shape[1], shape[0]), pixel_format, mask_dtype, in_place), settings)
    if shared:
        plan.planes = plan.graph.parameters_with(("pitch", "width", "height"))
        plan.grids = plan.graph.parameters_with(("width", "height"), after="rows")
    return plan
