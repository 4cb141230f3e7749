"""Launcher of scales.cu, expansion.cu, farneback.cu and wide_window.cu."""

import math
from typing import Any, NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray

from tracker._contract.dense import FarnebackSettings
from tracker._cuda.common.geometry import Bordered, Size, tiles
from tracker._cuda.flow.dense.planes import Frames, InitialInput, Plane, Resized, layered
from tracker._runtime.graph import Graph, Node
from tracker._runtime.kernels import constant, float_constant
from tracker._runtime.sizes import ceil_div

_SCALES, _EXPANSION = "flow/dense/scales.cu", "flow/dense/expansion.cu"
_TILED, _WIDE = "flow/dense/farneback.cu", "flow/dense/wide_window.cu"
# A small level is done sooner in small tiles, which more multiprocessors share.
_SMALL_TILE, _TILE, _FEW_TILES = 32, 64, 500
_RUN = 1024  # pixels of the frame that a block of the resize spans, if its blur is narrow
_TAP_MICROSECONDS = 0.025  # of a block that sums a wide window


def add_farneback(
    graph: Graph,
    frames: Frames,
    settings: FarnebackSettings,
    initial: InitialInput | None,
    field: Plane,
    directions: int,
) -> Node:
    """Return the node that writes `field`.

    A level is expanded beside the iterations of the one above, so two sets of buffers take turns.
    """
    graph.foresee(f"{_SCALES}:blur_and_resize", frames.defines)
    scales = settings.scales(frames.size)
    sizes = [_scaled(frames.size, scale) for scale in scales]
    expanders = [
        _Expander(graph, frames, settings, scales[first::2]) for first in (0, 1)[: len(sizes)]
    ]
    spare, other = (Plane.new(graph, frames.size, 8, directions) for _ in range(2))
    iterate = _Iteration(graph, frames, settings, directions)
    top = len(sizes) - 1
    start = _Start()
    if initial is not None:
        ratios = frames.width / sizes[top][0], frames.height / sizes[top][1]
        start = _Start(last=initial.shrink(sizes[top], ratios, scales[top], directions))
    expansions = expanders[top % 2](scales[top])
    for level in range(top, -1, -1):
        expanded = graph.tail
        for remaining in reversed(range(settings.iterations)):
            flow = spare.cut(sizes[level]) if level or remaining else field
            node = iterate(expansions, start, flow)
            start, spare, other = _Start(last=flow), other, spare
        if level:
            finer = sizes[level - 1]
            with graph.branch(expanded):
                expansions = expanders[1 - level % 2](scales[level - 1])
            ratios = flow.width / finer[0], flow.height / finer[1]
            start = _Start(coarser=Resized(flow, *ratios, 1 / settings.pyramid_scale))
    return node


class _Start(NamedTuple):
    last: Plane | None = None
    coarser: Resized | None = None


class _Expander:
    """Adds the nodes that make one of these levels from both frames, and expand it."""

    def __init__(
        self, graph: Graph, frames: Frames, settings: FarnebackSettings, scales: list[float]
    ) -> None:
        self._graph, self._frames, self._reach = graph, frames, settings.poly_n
        self._filters = _filters(settings.poly_n, settings.poly_sigma)
        area = math.prod(_scaled(frames.size, scales[0]))
        self._planes = {"terms": layered(graph, 16 * area, 2), "mixed": layered(graph, 4 * area, 2)}
        stored = max(filter(self._is_stored, scales), default=0)
        self._pixels = Plane.new(graph, _scaled(frames.size, stored), 4, 2)

    def _is_stored(self, scale: float) -> bool:
        """The expansion makes the finest level of bytes for itself."""
        return scale < 1 or self._frames.pixel_type != "uchar"

    def __call__(self, scale: float) -> dict[str, Any]:
        graph, frames, size = self._graph, self._frames, _scaled(self._frames.size, scale)
        level, frame = self._pixels.cut(size), None
        if self._is_stored(scale):
            _add_level(graph, frames, scale, level)
        else:
            frame = Bordered(frames.pixels, frames.pitch, *size, 0)
        expansions = self._planes | {"width": size[0], "height": size[1]}
        arguments = {"level": level, "frame": frame, "filters": self._filters}
        graph.add(
            f"{_EXPANSION}:expand_polynomials",
            tiles(_EXPANSION, size),
            arguments | {"expansions": expansions},
            {"REACH": self._reach},
            layers=2,
        )
        return expansions


def _scaled(size: Size, scale: float) -> Size:
    return round(size[0] * scale), round(size[1] * scale)


def _add_level(graph: Graph, frames: Frames, scale: float, level: Plane) -> None:
    sigma = (1 / scale - 1) / 2
    radius = max(round(5 * sigma) // 2, 1)
    weights = np.pad(cv2.getGaussianKernel(2 * radius + 1, sigma, cv2.CV_32F).ravel(), 1)
    ratio = frames.width / level.width
    run = max(int((_RUN - 8 - min(2 * radius, _RUN // 2)) / ratio), 1)
    assert run * ratio + 2 * radius + 8 <= constant(_SCALES, "SPAN")
    arguments = {
        "frames": frames,
        "weights": graph.constant(weights),
        "radius": radius,
        "run": run,
        "ratio_x": ratio,
        "ratio_y": frames.height / level.height,
        "level": level,
    }
    blocks = ceil_div(level.width, run), level.height
    graph.add(f"{_SCALES}:blur_and_resize", blocks, arguments, frames.defines, layers=2)


def _bell(radius: int, sigma: float) -> NDArray[np.float64]:
    weights = np.exp(-0.5 * (np.arange(-radius, radius + 1) / sigma) ** 2)
    return np.asarray(weights / weights.sum())


def _filters(reach: int, sigma: float) -> dict[str, Any]:
    """With separable weights, 1, x and x² less its mean are orthogonal, so each fits alone."""
    weights, offsets = _bell(reach, sigma), np.arange(-reach, reach + 1)
    centred = offsets**2 - weights @ offsets**2
    return {
        "means": weights[reach:],
        "slopes": (weights * offsets / (weights @ offsets**2))[reach:],
        "curves": (weights * centred / (weights @ centred**2))[reach:],
    }


class _Iteration:
    """Adds one, by the kernels that suit the window."""

    def __init__(
        self, graph: Graph, frames: Frames, settings: FarnebackSettings, directions: int
    ) -> None:
        self._graph, self._directions, self._is_box = graph, directions, not settings.gaussian
        radius = self._radius = settings.window // 2
        self._damping = float_constant(_TILED, "DAMPING") * frames.gain**4
        if settings.gaussian:
            self._weights = _bell(radius, 0.3 * radius)
        else:  # cv2 divides by the window as given, though it rounds an even one up
            self._weights = np.ones(2 * radius + 1)
            self._damping *= settings.window**4
        self._is_wide = radius >= constant(_TILED, "TAPS")
        if self._is_wide:
            nbytes = 4 * constant(_WIDE, "TERMS") * frames.width * frames.height
            self._planes = [layered(graph, nbytes, directions) for _ in range(2)]
            padded = np.pad(self._weights, (0, 2 * constant(_WIDE, "RUN")))
            self._table = graph.constant(padded.astype(np.float32))

    def __call__(self, expansions: dict[str, Any], start: _Start, flow: Plane) -> Node:
        inputs, outputs = {"expansions": expansions, "start": start}, {"flow": flow, "output": None}
        if self._is_wide:
            return self._through_memory(inputs, outputs, *flow.size)
        kernel = f"{_TILED}:update_flow"
        shape = {"RADIUS": self._radius, "IS_BOX": int(self._is_box)}
        side, small_inner = _TILE, _SMALL_TILE - 2 * self._radius
        if small_inner >= _SMALL_TILE // 2:
            for each in _SMALL_TILE, _TILE:
                self._graph.foresee(kernel, {"SIDE": each} | shape)
            if flow.width * flow.height <= _FEW_TILES * small_inner**2:
                side = _SMALL_TILE
        inner = side - 2 * self._radius
        window = {"weights": self._weights[self._radius :], "damping": self._damping}
        return self._graph.add(
            kernel,
            (ceil_div(flow.width, inner), ceil_div(flow.height, inner)),
            inputs | {"window": window} | outputs,
            {"SIDE": side} | shape,
            self._directions,
            threads=side * side // constant(_TILED, "RUN"),
        )

    def _through_memory(
        self, inputs: dict[str, Any], outputs: dict[str, Any], width: int, height: int
    ) -> Node:
        def add(name: str, columns: int, rows: int, values: dict[str, Any], taps: int = 0) -> Node:
            blocks = ceil_div(columns, constant(_WIDE, "THREADS")), rows
            return self._graph.add(
                f"{_WIDE}:{name}",
                blocks,
                values,
                layers=self._directions,
                block_microseconds=taps * _TAP_MICROSECONDS,
            )

        planes, turned = self._planes
        add("write_equations", width, height, inputs | {"planes": planes})
        for _ in range(2):
            arguments = {"planes": planes, "weights": self._table, "radius": self._radius}
            arguments |= {"width": width, "height": height, "transposed": turned}
            rows = constant(_WIDE, "TERMS") * ceil_div(height, constant(_WIDE, "RUN"))
            add("sum_columns", width, rows, arguments, taps=2 * self._radius + 1)
            planes, turned, width, height = turned, planes, height, width
        arguments = {"planes": planes, "damping": self._damping} | outputs
        return add("solve_equations", width, height, arguments)
