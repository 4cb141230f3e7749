"""Launchers of ingest.cu, convert.cu and points.cu: the nodes that read the caller's arrays."""

import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from tracker._inputs import Image
from tracker._ranges import ValueRange
from tracker.cuda.geometry import Bordered, Size, tiles
from tracker.cuda.plan import Plan
from tracker.cuda.pyramid import Pyramids
from tracker.runtime.arrays import Array, DeviceArray
from tracker.runtime.graphs import Buffer, Graph, Node
from tracker.runtime.kernels import constant
from tracker.runtime.tables import Check, DeviceTable

# NumberType in kernels/numbers.cuh.
NUMBER_TYPES = {
    np.dtype(code): index
    for index, code in enumerate(
        ["u1", "?", "i1", "u2", "i2", "u4", "i4", "u8", "i8", "f2", "f4", "f8"]
    )
}
_FLOAT32 = np.dtype(np.float32)
SOURCE_WORDS = 5

FAILED_INPUT = (
    "{} is the result of a call that failed, as one does if its image needs a value_range; "
    "read that result to see the cause"
)


class Format(NamedTuple):
    """What a plan must know of an image, besides its size."""

    name: str
    dtype: np.dtype[Any]
    value_range: ValueRange | None

    @classmethod
    def of(cls, image: Image) -> "Format":
        pixels = image.pixels
        return cls(image.name, pixels.dtype, image.value_range)


def is_foreign(*inputs: Any) -> bool:
    """Whether another library's stream must be told when these have been read."""
    return DeviceArray in map(type, inputs)


def may_be_faulty(*points: Array | DeviceTable | None) -> bool:
    """Whether these points can have a fault that only the device can see."""
    tables = [table for table in points if isinstance(table, DeviceTable)]
    return len(tables) > 1 or any(table.checks for table in tables)


def dtype_of(array: Array | DeviceTable | None) -> np.dtype[Any] | None:
    if isinstance(array, DeviceTable):
        return _FLOAT32
    return None if array is None else array.dtype


class PixelInput:
    """A node that reads an image or a mask, which is named anew before each launch."""

    def __init__(self, graph: Graph, node: Node, parameter: str = "source") -> None:
        self._source = graph.port(node, parameter)

    def set(self, pixels: DeviceArray, rgb: bool = False, camera_stride: int = 0) -> None:
        self._source.set(*source_words(pixels.address, pixels.strides, rgb, camera_stride))

    def point_at(self, address: int, strides: tuple[int, ...], rgb: bool) -> None:
        self._source.set(*source_words(address, strides, rgb))


def source_words(
    address: int, strides: tuple[int, ...], rgb: bool, camera_stride: int = 0
) -> tuple[int, ...]:
    """`Source` in ingest.cuh."""
    if len(strides) == 2:
        return address, camera_stride, strides[0], strides[1], 0
    if rgb:
        return address + 2 * strides[2], camera_stride, strides[0], strides[1], -strides[2]
    return address, camera_stride, *strides


class ImageInput(PixelInput):
    def __init__(
        self, plan: Plan, form: Format, image: Bordered, dealt: Buffer | None = None
    ) -> None:
        graph = plan.graph
        arguments: dict[str, Any] = {"source": None, "dealt": dealt, "image": image}
        if form.value_range is None:
            arguments |= {"output": None, "forwarded": plan.forward_output()}
            node = _add_tiled(graph, "ingest.cu:ingest_bytes", None, image, arguments)
            if arguments["forwarded"]:
                plan.output = graph.port(node, "output")
        else:
            word = plan.add_check(functools.partial(form.value_range.problem, form.name))
            arguments |= {"scaling": form.value_range, "findings": word}
            node = _add_tiled(graph, "convert.cu:ingest_numbers", form.dtype, image, arguments)
        super().__init__(graph, node)


def image_pair(plan: Plan, forms: Sequence[Format], pyramids: Pyramids) -> list[PixelInput]:
    """Read both frames of a pair of pyramids; in one node, if neither needs converting."""
    if any(form.value_range for form in forms):
        return [ImageInput(plan, form, pyramids.frame(i)) for i, form in enumerate(forms)]
    graph, images = plan.graph, pyramids.levels[0]
    arguments = dict.fromkeys(("first", "second", "output"))
    arguments |= {"images": images, "forwarded": plan.forward_output()}
    node = _add_tiled(graph, "ingest.cu:ingest_pair", None, images, arguments, layers=2)
    plan.output = graph.port(node, "output")
    return [PixelInput(graph, node, name) for name in ("first", "second")]


class MaskInput(PixelInput):
    def __init__(
        self,
        graph: Graph,
        dtype: np.dtype[Any],
        size: Size,
        buffer: Buffer,
        dealt: Buffer | None = None,
    ) -> None:
        self.mask = Bordered.over(buffer, size, 0)
        arguments = {"source": None, "dealt": dealt, "mask": self.mask}
        super().__init__(
            graph, _add_tiled(graph, "convert.cu:ingest_mask", dtype, self.mask, arguments)
        )


def copy_image(graph: Graph, source: Bordered, image: Bordered) -> None:
    """Copy an image into one that may have another border."""
    arguments = {"source": None, "dealt": None, "image": image, "output": None, "forwarded": None}
    node = _add_tiled(graph, "ingest.cu:ingest_bytes", None, image, arguments)
    graph.port(node, "source").set(source.origin.address, source.origin.stride, source.pitch, 1, 0)


def undo_rejected(
    plan: Plan, form: Format, previous: Bordered, image: Bordered, started: Buffer
) -> None:
    """Leave `image` fit to track from, whatever the caller gave. Every check comes before."""
    if plan.findings is not None:
        arguments: dict[str, Any] = {"findings": plan.findings, "started": started}
        arguments |= {"previous": previous, "image": image}
        _add_tiled(plan.graph, "convert.cu:undo_rejected", form.dtype, image, arguments)


class PointsInput:
    """Points and their guesses, as `starts` and `guesses`."""

    def __init__(
        self,
        plan: Plan,
        capacity: int,
        dtypes: tuple[np.dtype[Any] | None, np.dtype[Any] | None],
        checked: bool,
        count: Buffer,
        starts: Buffer | None = None,
    ) -> None:
        graph, threads = plan.graph, constant("points.cu", "THREADS")
        self.starts, self.guesses = starts or graph.buffer(8 * capacity), graph.buffer(8 * capacity)
        findings = plan.add_check(two_sets_check("points", "initial")) if checked else None
        points_type, initial_type = (
            None if dtype is None else NUMBER_TYPES[dtype] for dtype in dtypes
        )
        arguments = {
            "points": None,
            "points_type": points_type,
            "initial": None,
            "initial_type": initial_type,
            "starts": self.starts,
            "guesses": self.guesses,
            "count": count,
            "findings": findings,
        }
        blocks = (-(-capacity // threads), 1)
        node = graph.add("points.cu:ingest_points", blocks, threads, arguments)
        self._ports = graph.port(node, "points"), graph.port(node, "initial")

    def set(self, *sources: DeviceArray | DeviceTable | None) -> None:
        for port, source in zip(self._ports, sources, strict=True):
            if source is not None:
                port.set(*point_source(source))


def point_source(source: DeviceArray | DeviceTable, column: str = "points") -> tuple[int, ...]:
    """The words of `PointSource` in points.cuh."""
    if isinstance(source, DeviceArray):
        return source.address, *source.strides, source.shape[0], 0, 0, 0
    offsets, start = source.layout.offsets, source.start
    kept = offsets.get("found") or offsets.get("valid")
    return (
        start + offsets[column],
        8,
        4,
        0,
        start + offsets["count"],
        kept + start if kept else 0,
        start,
    )


def two_sets_check(first: str, second: str) -> Check:
    """The check on two sets of points, by their arguments' names."""

    def problem(findings: int) -> str | None:
        if findings & constant("points.cuh", "LENGTHS_DIFFER"):
            return f"{first} and {second} have different numbers of rows"
        return FAILED_INPUT.format(f"{first} or {second}") if findings else None

    return problem


def _add_tiled(
    graph: Graph,
    kernel: str,
    dtype: np.dtype[Any] | None,
    image: Bordered,
    arguments: dict[str, Any],
    layers: int = 1,
) -> Node:
    blocks, threads = tiles("ingest.cuh", image.outer_size), constant("ingest.cuh", "THREADS")
    defines = {} if dtype is None else {"TYPE": NUMBER_TYPES[dtype]}
    return graph.add(kernel, blocks, threads, arguments, defines, layers)
