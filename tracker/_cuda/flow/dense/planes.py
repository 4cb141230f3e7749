"""The structs of plane.cuh and frames.cuh, and the launcher of inputs.cu."""

from typing import Any, NamedTuple

import numpy as np

from tracker._contract.dense import Field
from tracker._cuda.common.geometry import Size
from tracker._cuda.common.plan import Plan
from tracker._cuda.common.points import NUMBER_TYPES, failed_input_check
from tracker._cuda.image.ingest import SOURCE, PixelFormat, PixelInput
from tracker._runtime.arena import ALIGNMENT
from tracker._runtime.arrays import DeviceArray
from tracker._runtime.graph import Buffer, Graph
from tracker._runtime.kernels import constant
from tracker._runtime.sizes import ceil_div, round_up
from tracker._runtime.table import DeviceTable

_FILE = "flow/dense/inputs.cu"


def layered(graph: Graph, nbytes: int, layers: int) -> Buffer:
    """Return an array for each frame or direction."""
    stride = round_up(nbytes, ALIGNMENT)
    return graph.buffer(stride * layers)._replace(stride=stride)


class Plane(NamedTuple):
    values: Buffer | None
    width: int
    height: int

    @classmethod
    def new(cls, graph: Graph, size: Size, pixel_bytes: int, layers: int) -> "Plane":
        return cls(layered(graph, size[0] * size[1] * pixel_bytes, layers), *size)

    @property
    def size(self) -> Size:
        return self.width, self.height

    def cut(self, size: Size) -> "Plane":
        """Return a smaller plane in the same memory."""
        return Plane(self.values, *size)


class Frames(NamedTuple):
    pixels: Buffer
    pitch: int
    width: int
    height: int
    pixel_type: str  # in the kernels
    gain: float = 1  # on the caller's values

    @property
    def size(self) -> Size:
        return self.width, self.height

    @property
    def defines(self) -> dict[str, str]:
        return {"PIXEL": self.pixel_type}


class Resized(NamedTuple):
    plane: Plane | None = None
    ratio_x: float = 1
    ratio_y: float = 1
    gain: float = 1


class InitialInput:
    """The caller's initial flow, which a method shrinks to the level that it needs."""

    def __init__(self, plan: Plan, size: Size, dtype: np.dtype[Any], checked: bool) -> None:
        self._graph, self._size, self._type = plan.graph, size, NUMBER_TYPES[dtype]
        self._input_flags = plan.add_check(failed_input_check("initial")) if checked else None

    def shrink(self, size: Size, ratios: tuple[float, float], gain: float, layers: int) -> Plane:
        graph, level = self._graph, Plane.new(self._graph, size, 8, layers)
        lanes = min(1 << (int(ratios[0]).bit_length() - 1), constant(_FILE, "WARP"))
        arguments = {
            "source": None,
            "type": self._type,
            "width": self._size[0],
            "height": self._size[1],
            "ratio_x": ratios[0],
            "ratio_y": ratios[1],
            "gain": gain,
            "lanes": lanes,
            "level": level,
            "earlier_flags": None,
            "input_flags": self._input_flags,
        }
        blocks = ceil_div(size[0] * lanes, constant(_FILE, "THREADS")), size[1]
        node = graph.add(f"{_FILE}:shrink_initial", blocks, arguments, layers=layers)
        self._source = graph.parameter(node, "source", SOURCE, "initial")
        self._earlier_flags = graph.parameter(node, "earlier_flags", argument="initial")
        return level

    def set(self, field: Field) -> None:
        if isinstance(field, DeviceTable):
            self._source.set(field.address("flow"), 0, 8 * self._size[0], 8, 4)
            self._earlier_flags.set(field.start)
        else:
            assert isinstance(field, DeviceArray)
            self._source.set(field.address, 0, *field.strides)
            self._earlier_flags.set(0)


def float_pair(
    graph: Graph, size: Size, pixel_formats: tuple[PixelFormat, PixelFormat]
) -> tuple[Frames, list[PixelInput]]:
    """Read two grey frames as floats, with no range or curve."""
    width, height = size
    pitch, inputs = round_up(width, 4), []
    both = layered(graph, 4 * pitch * height, 2)
    for index, (name, dtype, _) in enumerate(pixel_formats):
        assert dtype is not None
        frame = Plane(both.at(index * both.stride), pitch, height)
        arguments = {"source": None, "type": NUMBER_TYPES[dtype], "width": width, "frame": frame}
        blocks = ceil_div(pitch, constant(_FILE, "THREADS")), height
        inputs.append(PixelInput(graph, graph.add(f"{_FILE}:read_floats", blocks, arguments), name))
    return Frames(both, pitch, width, height, "float", 1 / constant(_FILE, "HEADROOM")), inputs
