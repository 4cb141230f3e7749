"""Launchers of ingest.cu and convert.cu: the nodes that read the caller's images and masks."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from tracker._contract.inputs import Image
from tracker._contract.ranges import BYTES, ValueRange, exceeds_float32, too_narrow
from tracker._cuda.common.geometry import Bordered, tiles
from tracker._cuda.common.plan import Plan
from tracker._cuda.common.points import NUMBER_TYPES
from tracker._cuda.image.samples import Samples, apply_tone
from tracker._runtime.arrays import DeviceArray
from tracker._runtime.bindings import NodeParameter
from tracker._runtime.graph import Buffer, Graph, Node

SOURCE = ("data", "camera_stride", "row_stride", "column_stride", "channel_stride")
_FORMAT = ("type", "low", "scale", "white")  # `Format` in samples.cu


class PixelFormat(NamedTuple):
    """What a plan must know of an image, besides its size."""

    name: str
    dtype: np.dtype[Any] | None  # None if it differs between cameras
    value_range: ValueRange | None

    @classmethod
    def of(cls, image: Image) -> "PixelFormat":
        pixels = image.pixels
        return cls(image.name, pixels.dtype, image.value_range)

    @property
    def may_be_refused(self) -> bool:
        """Whether float32 could be too coarse for the range that a frame turns out to have."""
        automatic = self.value_range is not None and self.value_range.automatic
        return self.dtype is None or (automatic and exceeds_float32(self.dtype))

    @property
    def needs_samples(self) -> bool:
        """Whether it may need a tone curve, or lack data."""
        if self.dtype is None or self.dtype.kind == "f":
            return True
        return self.value_range is not None and self.value_range.automatic

    @property
    def words(self) -> tuple[float, ...]:
        """Those of `_FORMAT`."""
        line = self.value_range or BYTES
        return (
            0 if self.dtype is None else NUMBER_TYPES[self.dtype],
            line.low,
            line.scale,
            line.white,
        )


def is_foreign(*inputs: Any) -> bool:
    """Whether another library's stream must be told when these have been read."""
    return DeviceArray in map(type, inputs)


class PixelInput:
    """A node that reads an image or a mask, which is named anew before each launch."""

    samples: Samples | None = None
    formats: NodeParameter | None = None  # for each camera, if they differ

    def __init__(self, graph: Graph, node: Node, argument: str, parameter: str = "source") -> None:
        self._source = graph.parameter(node, parameter, SOURCE, argument)

    def set(self, pixels: DeviceArray, rgb: bool = False) -> None:
        self._source.set(*source_words(pixels.address, pixels.strides, rgb))


class InPlaceInput(PixelInput):
    """A node whose `Image image` is the caller's own pixels, and that forwards the output."""

    def __init__(self, graph: Graph, node: Node) -> None:
        self._source = graph.parameter(node, "image", ("address", "stride"))
        graph.add_output(node)

    def set(self, pixels: DeviceArray, rgb: bool = False) -> None:
        self._source.set(pixels.address, 0)


def source_words(
    address: int, strides: tuple[int, ...], rgb: bool, camera_stride: int = 0
) -> tuple[int, ...]:
    """The words of SOURCE, which is `Source` in ingest.cuh."""
    if len(strides) == 2:
        return address, camera_stride, strides[0], strides[1], 0
    if rgb:
        return address + 2 * strides[2], camera_stride, strides[0], strides[1], -strides[2]
    return address, camera_stride, *strides


class SampleInput(PixelInput):
    """Reads a frame into `samples`, from which `apply_tone` makes an image."""

    def __init__(
        self,
        plan: Plan,
        pixel_format: PixelFormat,
        samples: Samples,
        scattered: Buffer | None = None,
    ) -> None:
        graph, (name, dtype, _), checked = plan.graph, pixel_format, pixel_format.may_be_refused
        flags = plan.add_check(lambda word: too_narrow(name) if word else None) if checked else None
        formats = {"of": [dict(zip(_FORMAT, pixel_format.words, strict=True))] * graph.cameras}
        arguments = {"source": None, "scattered": scattered, "formats": formats}
        node = samples.read(graph, -1 if dtype is None else NUMBER_TYPES[dtype], arguments, flags)
        super().__init__(graph, node, name)
        self.samples = samples
        if dtype is None:
            self.formats = graph.parameter(node, "formats", _FORMAT * graph.cameras)


class ImageInput(PixelInput):
    """Reads a frame that is uint8, or integers with a fixed range."""

    def __init__(
        self,
        plan: Plan,
        pixel_format: PixelFormat,
        image: Bordered,
        scattered: Buffer | None = None,
    ) -> None:
        graph = plan.graph
        arguments: dict[str, Any] = {"source": None, "scattered": scattered, "image": image}
        if pixel_format.value_range is None:
            arguments |= {"output": None, "forwarded": plan.forward_output()}
            node = _add_tiled(graph, "image/ingest.cu:ingest_bytes", None, image, arguments)
            if arguments["forwarded"]:
                graph.add_output(node)
        else:
            arguments["scaling"] = pixel_format.value_range
            node = _add_tiled(
                graph, "image/convert.cu:ingest_numbers", pixel_format.dtype, image, arguments
            )
        super().__init__(graph, node, pixel_format.name)


def image_input(
    plan: Plan,
    pixel_format: PixelFormat,
    image: Bordered,
    reach: int = 0,
    scattered: Buffer | None = None,
) -> PixelInput:
    """Read a lone image of any format. `reach` is for the input's `samples`, if it has any."""
    if not pixel_format.needs_samples:
        return ImageInput(plan, pixel_format, image, scattered)
    samples = Samples.of_plan(plan.graph, (image.width, image.height), reach)
    given = SampleInput(plan, pixel_format, samples, scattered)
    apply_tone(plan.graph, [samples], [image])
    return given


def frame_input(
    plan: Plan,
    pixel_format: PixelFormat,
    image: Bordered,
    samples: Sequence[Samples],
    scattered: Buffer | None = None,
) -> PixelInput:
    """Read a tracker's frame, for `finish_frame`."""
    if samples:
        return SampleInput(plan, pixel_format, samples[0], scattered)
    return ImageInput(plan, pixel_format, image, scattered)


def image_pair(
    plan: Plan, pixel_formats: Sequence[PixelFormat], images: Bordered, reach: int
) -> list[PixelInput]:
    """Read both frames of `images`; in one node, if neither needs converting."""
    graph, frames = plan.graph, (images.frame(0), images.frame(1))
    if any(pixel_format.needs_samples for pixel_format in pixel_formats):
        both = [Samples.of_plan(graph, (images.width, images.height), reach) for _ in frames]
        if any(pixel_format.may_be_refused for pixel_format in pixel_formats):
            plan.clear_flags()
        start = graph.tail
        first = SampleInput(plan, pixel_formats[0], both[0])
        both[0].mark_gaps(graph)
        with graph.branch(start):
            second = SampleInput(plan, pixel_formats[1], both[1])
            both[1].mark_gaps(graph)
        apply_tone(graph, both, frames)
        return [first, second]
    if any(pixel_format.value_range for pixel_format in pixel_formats):
        return [ImageInput(plan, *each) for each in zip(pixel_formats, frames, strict=True)]
    arguments = dict.fromkeys(("first", "second", "output"))
    arguments |= {"images": images, "forwarded": plan.forward_output()}
    node = _add_tiled(graph, "image/ingest.cu:ingest_pair", None, images, arguments, layers=2)
    graph.add_output(node)
    pairs = zip(pixel_formats, ("first", "second"), strict=True)
    return [PixelInput(graph, node, each.name, parameter) for each, parameter in pairs]


class ChannelInput(PixelInput):
    """Reads each channel of a uint8 frame into an image of its own, as if it were a camera's."""

    def __init__(
        self, graph: Graph, name: str, images: Bordered, frame: int, channels: int
    ) -> None:
        first = images._replace(origin=images.origin.at(frame * channels * images.origin.stride))
        arguments: dict[str, Any] = dict.fromkeys(("source", "scattered", "output", "forwarded"))
        kernel = "image/ingest.cu:ingest_bytes"
        node = _add_tiled(graph, kernel, None, first, arguments | {"image": first}, channels)
        super().__init__(graph, node, name)

    def set(self, pixels: DeviceArray, rgb: bool = False) -> None:
        *plane, channel = pixels.strides
        self._source.set(*source_words(pixels.address, tuple(plane), False, channel))


class ColourInput(PixelInput):
    """A kernel that reads a frame through colour.cuh, after its grey has been made."""

    def __init__(
        self,
        graph: Graph,
        kernel: str,
        blocks: tuple[int, int],
        pixel_format: PixelFormat,
        samples: Samples | None,  # of that grey
        outputs: dict[str, Any],
    ) -> None:
        assert pixel_format.dtype is not None
        self.defines = {"TYPE": NUMBER_TYPES[pixel_format.dtype]}
        inputs = {
            "source": None,
            "scaling": pixel_format.value_range or BYTES,
            "summary": samples.gaps["summary"] if samples else None,
        }
        node = graph.add(kernel, blocks, inputs | outputs, self.defines)
        super().__init__(graph, node, pixel_format.name)


class MaskInput(PixelInput):
    def __init__(
        self,
        graph: Graph,
        dtype: np.dtype[Any],
        mask: Bordered,
        scattered: Buffer | None = None,
    ) -> None:
        arguments = {"source": None, "scattered": scattered, "mask": mask}
        node = _add_tiled(graph, "image/convert.cu:ingest_mask", dtype, mask, arguments)
        super().__init__(graph, node, "mask")


def copy_image(graph: Graph, source: Bordered, image: Bordered) -> None:
    """Copy an image into one that may have another border."""
    origin = source.origin
    words = source_words(origin.address, (source.pitch, 1), False, origin.stride)
    graph.hold(source)
    arguments: dict[str, Any] = dict.fromkeys(("scattered", "output", "forwarded"))
    arguments |= {"source": dict(zip(SOURCE, words, strict=True)), "image": image}
    _add_tiled(graph, "image/ingest.cu:ingest_bytes", None, image, arguments)


def finish_frame(
    plan: Plan, images: Sequence[Bordered], samples: Sequence[Samples], started: Buffer
) -> None:
    """Leave a tracker's new image and its last one fit to track, whatever the caller gave.

    `samples` are theirs, if they have any. Every check comes before.
    """
    graph, flags = plan.graph, {"input_flags": plan.input_flags, "started": started}
    if samples:
        apply_tone(graph, samples, images, started, plan.input_flags)
    if plan.input_flags is not None:
        arguments = flags | {"previous": images[1], "image": images[0]}
        _add_tiled(graph, "image/ingest.cu:undo_rejected", None, images[0], arguments)
        if samples:
            samples[0].undo_rejected(graph, flags | {"previous": samples[1]})


def _add_tiled(
    graph: Graph,
    kernel: str,
    dtype: np.dtype[Any] | None,
    image: Bordered,
    arguments: dict[str, Any],
    layers: int = 1,
) -> Node:
    blocks = tiles("image/ingest.cuh", image.outer_size)
    defines = {} if dtype is None else {"TYPE": NUMBER_TYPES[dtype]}
    return graph.add(kernel, blocks, arguments, defines, layers)
