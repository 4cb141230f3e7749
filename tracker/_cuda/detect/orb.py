"""The plans of `detect_orb` and `describe_orb`, and a tracker's `describe`. Launcher of orb.cu."""

import functools
import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from tracker._contract import orb_tables as tables
from tracker._contract.inputs import GivenKeypoints, Image
from tracker._contract.settings import OrbSettings, PatchSettings, lowest_threshold
from tracker._cuda.common.geometry import Bordered, planned_rows
from tracker._cuda.common.plan import zeroed
from tracker._cuda.common.points import (
    NUMBER_TYPES,
    POINT_SOURCE,
    dtype_of,
    failed_input_check,
    may_be_faulty,
    point_source,
)
from tracker._cuda.detect.detector import DetectorPlan, Inputs, corner_layout, detect
from tracker._cuda.detect.levels import Levels, blur_image
from tracker._cuda.image.ingest import PixelFormat
from tracker._cuda.image.samples import Samples, gaps_of
from tracker._cuda.image.staging import staged
from tracker._runtime import gpus
from tracker._runtime.arrays import Array
from tracker._runtime.gpus import Place
from tracker._runtime.graph import Buffer, Graph, Node
from tracker._runtime.kernels import constant
from tracker._runtime.runtime import Runtime
from tracker._runtime.sizes import ceil_div
from tracker._runtime.table import Column, DeviceTable

_FILE = "detect/orb.cu"
_MAX_BLOCKS = 4096  # enough to fill a large GPU
_READ_MICROSECONDS = 1e-4  # of a multiprocessor, for a pixel of a patch or a peer's key
# In pixels of a whole level: what blurring one patch costs, and what each multiprocessor blurs
# while the keypoints are being chosen.
_PATCH_PIXELS, _HIDDEN_PIXELS = 1200, 50_000
_ATTRIBUTES = ("responses", "angles", "octaves")  # `Attributes` in orb.cu


def descriptor_column(capacity: int) -> Column:
    return Column(np.uint8, (capacity, tables.DESCRIPTOR_BYTES))


def _add_describing(
    graph: Graph, kernel: str, capacity: int, patch_size: int, arguments: dict[str, Any]
) -> Node:
    heights = tables.disc(patch_size).sum(axis=0, dtype=np.int32)[patch_size // 2 :] // 2
    patch = {
        "tests": graph.constant(tables.pattern(patch_size)),
        "heights": graph.constant(heights),
        "size": patch_size,
    }
    warps = constant(_FILE, "THREADS") // constant(_FILE, "WARP")
    blocks = min(ceil_div(capacity, warps), _MAX_BLOCKS)
    peers = capacity if "chosen" in arguments else 0  # that a keypoint is ranked among
    cost = ceil_div(capacity, blocks) * (peers + patch_size**2) * _READ_MICROSECONDS
    arguments = arguments | {"patch": patch}
    return graph.add(f"{_FILE}:{kernel}", (blocks, 1), arguments, block_microseconds=cost)


def add_track_descriptors(
    graph: Graph,
    settings: PatchSettings,
    capacity: int,
    fields: Mapping[str, Buffer],
    image: Bordered,
    blurred: Buffer,
    samples: Samples | None,
    image_ready: tuple[Node, ...],
) -> None:
    """Write "descriptors" and "described" for the "points" of a table."""
    with graph.branch(image_ready):
        level = blur_image(graph, image, blurred)
        gaps = samples.gaps_within(graph, settings.reach) if samples else None
    arguments = {
        "level": level,
        "space": {"images": image.origin, "blurred": blurred},
        "margin": settings.edge_threshold,
        "gaps": gaps,
        **{name: fields[name] for name in ("count", "points", "descriptors", "described")},
    }
    _add_describing(graph, "describe_tracks", capacity, settings.patch_size, arguments)


class _Describing(DetectorPlan):
    def _describe(
        self,
        kernel: str,
        levels: Levels,
        blurred: Buffer | None,
        capacity: int,
        patch_size: int,
        arguments: dict[str, Any],
    ) -> Node:
        """The last stage, and the publishing of its table."""
        layout = corner_layout(
            capacity,
            angles=Column(np.float32, (capacity,)),
            sizes=Column(np.float32, (capacity,)),
            octaves=Column(np.int32, (capacity,)),
            descriptors=descriptor_column(capacity),
            valid=Column(np.bool_, (capacity,)),
        )
        graph, table = self.graph, self.table(layout)
        shared = {
            "levels": levels,
            "space": {"images": levels.images, "blurred": blurred},
            "features": table.fields,
        }
        node = _add_describing(graph, kernel, capacity, patch_size, shared | arguments)
        self.publish(table)
        return node


class OrbPlan(_Describing):
    """ingest -> each level in turn -> FAST -> choose and blur -> describe -> publish"""

    def __init__(self, runtime: Runtime, inputs: Inputs, settings: OrbSettings) -> None:
        super().__init__(runtime)
        graph, patch, capacity = self.graph, settings.patch, settings.max_features
        scales = tables.level_scales(patch.scale_factor, settings.levels)
        per_level = tables.level_top_k(capacity, patch.scale_factor, settings.levels)
        levels = Levels(
            graph, inputs.size, scales, per_level, settings.grid, tie_room=settings.tie_room
        )
        if settings.tie_room:
            capacity = levels.rows
        allowed = self.ingest(inputs, levels.grey, patch.reach, levels.nbytes)
        masks = allowed.origin if allowed else None
        counters = zeroed(graph, levels.counter_words + levels.count)
        levels.shrink(masks)

        rules = {"nonmax": True, "margin": patch.edge_threshold}
        lists, threshold = levels.list_corners(masks, rules, counters)
        self.thresholds = [threshold]
        listed = graph.tail
        chosen = {
            "chosen": graph.buffer(8 * levels.rows),
            "totals": counters.at(4 * levels.counter_words),
        }
        ranking = {
            "harris": settings.harris,
            "tie_room": settings.tie_room,
            "images": levels.images,
        }
        levels.choose("top_k_orb", lists, chosen | ranking)
        kernel, blurred = "blur_and_describe", None
        if not _blurs_patches(graph, patch, capacity, levels.nbytes):
            with graph.branch(listed):  # choosing leaves most of the GPU idle
                kernel, blurred = "describe_chosen", levels.blur()
        arguments = chosen | {"capacity": capacity}
        self._describe(kernel, levels, blurred, capacity, patch.patch_size, arguments)


def _blurs_patches(graph: Graph, patch: PatchSettings, capacity: int, pixels: int) -> bool:
    """Whether it is possible, and quicker, to blur only around each keypoint."""
    tests = tables.pattern(patch.patch_size).reshape(-1, 2)
    fits = np.hypot(*tests.T.astype(float)).max() < constant(_FILE, "TEST_REACH") + 0.49
    inside = patch.edge_threshold >= constant(_FILE, "PATCH_MARGIN")
    hidden = _HIDDEN_PIXELS * graph.runtime.device.multiprocessors
    return bool(fits and inside and capacity * _PATCH_PIXELS < pixels - hidden)


class DescriptionPlan(_Describing):
    """ingest -> each level in turn -> blur -> describe -> publish"""

    def __init__(
        self,
        runtime: Runtime,
        inputs: Inputs,
        points_dtype: np.dtype[Any],
        checked: bool,
        level_count: int,
        capacity: int,
        patch: PatchSettings,
        default_angle: float | None,
    ) -> None:
        super().__init__(runtime)
        scales = tables.level_scales(patch.scale_factor, level_count)
        levels = Levels(self.graph, inputs.size, scales, [0] * level_count)
        self.ingest(inputs, levels.grey, patch.reach)
        levels.shrink(None)
        arguments = {
            "points": None,
            "points_type": NUMBER_TYPES[points_dtype],
            "attributes": None,
            "margin": patch.edge_threshold,
            "default_angle": math.nan if default_angle is None else default_angle,
            "gaps": gaps_of(self.image.samples),
            "input_flags": self.add_check(failed_input_check("keypoints")) if checked else None,
        }
        blurred = levels.blur()
        node = self._describe(
            "describe_given", levels, blurred, capacity, patch.patch_size, arguments
        )
        self.points = self.graph.parameter(node, "points", POINT_SOURCE, "keypoints")
        self.attributes = self.graph.parameter(node, "attributes", _ATTRIBUTES, "keypoints")


def detect_orb(
    image: Image, mask: Array | None, settings: OrbSettings, place: Place | None = None
) -> DeviceTable:
    return detect(OrbPlan, image, mask, *_split(settings), place)


@functools.lru_cache(maxsize=64)
def _split(settings: OrbSettings) -> tuple[OrbSettings, tuple[int, ...]]:
    """What a plan is built for, and the threshold, which users adapt from frame to frame."""
    threshold = lowest_threshold(settings.fast_threshold, settings.grid)
    return settings._replace(fast_threshold=0), (threshold,)


def describe_orb(
    image: Image,
    keypoints: GivenKeypoints,
    capacity: int,
    settings: PatchSettings,
    default_angle: float | None,
    place: Place | None = None,
) -> DeviceTable:
    points = keypoints.points
    with gpus.context(place, (image.pixels, points)) as context:
        columns = map(keypoints.attributes.get, _ATTRIBUTES)
        given = staged(context, image.pixels, image.rgb, image.value_range)
        pixels, source, *attributes = context.inputs(given, points, *columns)
        plan = context.plans.get(
            DescriptionPlan,
            Inputs(image.size, PixelFormat.of(image)),
            dtype_of(points),
            may_be_faulty(points),
            keypoints.levels,
            planned_rows(capacity),
            settings,
            default_angle,
        )
        plan.image.set(pixels, image.rgb)
        plan.points.set(*point_source(source))
        if isinstance(points, DeviceTable):
            present = points.layout.columns
            plan.attributes.set(*(points.address(n) if n in present else 0 for n in _ATTRIBUTES))
        else:
            plan.attributes.set(*(0 if array is None else array.address for array in attributes))
        return context.launch(plan)
