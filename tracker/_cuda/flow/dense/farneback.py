"""Launcher of scales.cu, expansion.cu, farneback.cu and wide_window.cu."""

from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from tracker._contract.dense import FarnebackSettings
from tracker._cuda.common.geometry import Size, tiles
from tracker._cuda.flow.dense.planes import Frames, InitialInput, Plane, Resized, layered
from tracker._runtime.graph import Graph, Node
from tracker._runtime.kernels import constant, float_constant
from tracker._runtime.sizes import ceil_div

_SCALES, _EXPANSION = "flow/dense/scales.cu", "flow/dense/expansion.cu"
_TILED, _WIDE = "flow/dense/farneback.cu", "flow/dense/wide_window.cu"
_RUN = 1024  # pixels of the frame that a block of the resize spans, if its blur is narrow


def add_farneback(
    graph: Graph,
    frames: Frames,
    settings: FarnebackSettings,
    initial: InitialInput | None,
    directions: int,
) -> tuple[Node, Plane]:
    """Return the last node, and the plane that it writes unless it is given an output.

    Every level works in the same buffers.
    """
    full = width, height = frames.width, frames.height
    # A level's pixels are done with before its flow is begun, so the two share their memory.
    spare, other = (Plane.new(graph, full, 8, directions) for _ in range(2))
    planes = {
        "terms": layered(graph, 16 * width * height, 2),
        "mixed": layered(graph, 4 * width * height, 2),
    }
    iterate = _Iteration(graph, full, settings, directions)
    filters, coarser = _filters(settings.poly_n, settings.poly_sigma), None
    for scale in reversed(settings.scales(full)):
        size = round(width * scale), round(height * scale)
        assert spare.values is not None
        pixels = Plane(spare.values._replace(stride=4 * width * height), *size)
        _add_level(graph, frames, scale, pixels)
        expansions = planes | {"width": size[0], "height": size[1]}
        arguments = {"level": pixels, "filters": filters, "expansions": expansions}
        kernel, defines = f"{_EXPANSION}:expand_polynomials", {"REACH": settings.poly_n}
        graph.add(kernel, tiles(_EXPANSION, size), arguments, defines, layers=2)

        start: dict[str, Any] = {"last": None, "coarser": Resized()}
        if coarser is not None:
            ratios = coarser.width / size[0], coarser.height / size[1]
            start["coarser"] = Resized(coarser, *ratios, 1 / settings.pyramid_scale)
        elif initial is not None:
            ratios = width / size[0], height / size[1]
            start["last"] = initial.shrink(size, ratios, scale, directions)
        for _ in range(settings.iterations):
            flow, spare, other = spare.cut(size), other, spare
            node = iterate(expansions, start, flow)
            start = {"last": flow, "coarser": Resized()}
        coarser = flow
    return node, flow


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
        self, graph: Graph, size: Size, settings: FarnebackSettings, directions: int
    ) -> None:
        self._graph, self._directions, self._is_box = graph, directions, not settings.gaussian
        radius = self._radius = settings.window // 2
        self._damping = float_constant(_TILED, "DAMPING")
        if settings.gaussian:
            self._weights = _bell(radius, 0.3 * radius)
        else:  # cv2 divides by the window as given, though it rounds an even one up
            self._weights = np.ones(2 * radius + 1)
            self._damping *= settings.window**4
        if radius >= constant(_TILED, "TAPS"):
            nbytes = 4 * constant(_WIDE, "TERMS") * size[0] * size[1]
            self._planes = [layered(graph, nbytes, directions) for _ in range(2)]
            padded = np.pad(self._weights, (0, 2 * constant(_WIDE, "RUN")))
            self._table = graph.constant(padded.astype(np.float32))

    def __call__(self, expansions: dict[str, Any], start: dict[str, Any], flow: Plane) -> Node:
        inputs, outputs = {"expansions": expansions, "start": start}, {"flow": flow, "output": None}
        if self._radius >= constant(_TILED, "TAPS"):
            return self._through_memory(inputs, outputs, *flow.size)
        inner = constant(_TILED, "SIDE") - 2 * self._radius
        window = {"weights": self._weights[self._radius :], "damping": self._damping}
        return self._graph.add(
            f"{_TILED}:update_flow",
            (ceil_div(flow.width, inner), ceil_div(flow.height, inner)),
            inputs | {"window": window} | outputs,
            {"RADIUS": self._radius, "IS_BOX": int(self._is_box)},
            self._directions,
        )

    def _through_memory(
        self, inputs: dict[str, Any], outputs: dict[str, Any], width: int, height: int
    ) -> Node:
        def add(kernel: str, columns: int, rows: int, arguments: dict[str, Any]) -> Node:
            blocks = ceil_div(columns, constant(_WIDE, "THREADS")), rows
            return self._graph.add(f"{_WIDE}:{kernel}", blocks, arguments, layers=self._directions)

        planes, turned = self._planes
        add("write_equations", width, height, inputs | {"planes": planes})
        for _ in range(2):
            arguments = {"planes": planes, "weights": self._table, "radius": self._radius}
            arguments |= {"width": width, "height": height, "transposed": turned}
            rows = constant(_WIDE, "TERMS") * ceil_div(height, constant(_WIDE, "RUN"))
            add("sum_columns", width, rows, arguments)
            planes, turned, width, height = turned, planes, height, width
        arguments = {"planes": planes, "damping": self._damping} | outputs
        return add("solve_equations", width, height, arguments)
