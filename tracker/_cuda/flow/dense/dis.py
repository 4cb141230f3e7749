"""Launcher of halving.cu, search.cu, densify.cu and refinement.cu."""

from typing import Any

from tracker._contract.dense import PATCH, DisSettings
from tracker._cuda.common.geometry import Size, tiles
from tracker._cuda.flow.dense.planes import Frames, InitialInput, Plane, Resized
from tracker._runtime.graph import Graph, Node
from tracker._runtime.kernels import constant
from tracker._runtime.sizes import ceil_div

_HALVING, _SEARCH = "flow/dense/halving.cu", "flow/dense/search.cu"
_DENSIFY, _REFINEMENT = "flow/dense/densify.cu", "flow/dense/refinement.cu"
# A level of few pixels takes as long as one tile does, so a coarse one has small tiles. They smooth
# less far, which the finest level cannot afford. As the result changes, no GPU has its own choice.
_SMALL_TILE, _TILE, _FEW_PIXELS = 16, 32, 20_000
# How many patches away each pass of the search looks. The top level has the whole motion to find.
# A long jump mends a region that a coarser level got wrong, but is too dear on the finest.
_TOP_PASSES, _PASSES, _FINEST_PASSES = (1, 1, 1, 1), (2, 4, 1), (2, 1)
_JOINERS = 256  # threads of a block


def add_dis(
    graph: Graph,
    frames: Frames,
    settings: DisSettings,
    initial: InitialInput | None,
    field: Plane,
    directions: int,
) -> Node:
    """Return the node that writes `field`."""
    finest = add_levels(graph, frames, settings, initial, directions)
    blocks = (
        ceil_div(frames.width, constant(_DENSIFY, "THREADS")),
        ceil_div(frames.height, constant(_DENSIFY, "ROWS")),
    )
    arguments = {"finest": finest, "flow": field, "output": None}
    defines = {"STRIDE": settings.stride}
    return graph.add(f"{_DENSIFY}:enlarge_flow", blocks, arguments, defines, directions)


def add_levels(
    graph: Graph,
    frames: Frames,
    settings: DisSettings,
    initial: InitialInput | None,
    directions: int,
) -> Resized:
    """Return the finest level's flow, as seen from the frame."""
    levels = settings.levels(frames.size)
    pyramid = _add_pyramid(graph, frames, levels)
    finest, scale = pyramid[levels.start].size, 1 << levels.start
    guess = initial.shrink(finest, (scale, scale), 1 / scale, directions) if initial else None
    search = _Search(graph, finest, settings, directions)
    merged, refined = (Plane.new(graph, finest, 8, directions) for _ in range(2))
    coarser, defines = Resized(), {"STRIDE": settings.stride}
    for index in reversed(levels):
        level, ratio = pyramid[index], 1 << (index - levels.start)
        is_finest = index == levels.start
        patches = search(level, coarser, Resized(guess, ratio, ratio, 1 / ratio), is_finest)
        flow = merged.cut(level.size)
        arguments: dict[str, Any] = {"level": level, "patches": patches, "flow": flow}
        blocks = tiles(_DENSIFY, level.size)
        graph.add(f"{_DENSIFY}:densify_patches", blocks, arguments, defines, directions)
        if settings.refinements:
            start, flow = flow, refined.cut(level.size)
            _add_refinement(graph, level, (start, flow), settings, is_finest, directions)
        coarser = Resized(flow, 0.5, 0.5, 2)
    return Resized(flow, 1 / scale, 1 / scale, scale)


def _add_pyramid(graph: Graph, frames: Frames, levels: range) -> dict[int, Plane]:
    for pixel_type in "uchar", "float":
        graph.foresee(f"{_HALVING}:halve_levels", {"PIXEL": pixel_type})
    pyramid = {}
    for index in range(min(levels.start, 1), levels.stop):
        size = ceil_div(frames.width, 1 << index), ceil_div(frames.height, 1 << index)
        pyramid[index] = Plane.new(graph, size, 4, 2)
    if 0 in pyramid:
        blocks = ceil_div(frames.width, constant(_HALVING, "THREADS")), frames.height
        arguments: dict[str, Any] = {"frames": frames, "level": pyramid[0]}
        graph.add(f"{_HALVING}:copy_level", blocks, arguments, frames.defines, layers=2)
    per_node = constant(_HALVING, "MAX_LEVELS")
    for first in range(1, levels.stop, per_node):
        made = [pyramid[index] for index in range(first, min(first + per_node, levels.stop))]
        arguments = {"frames": frames, "levels": {"at": made}}
        blocks = tiles(_HALVING, made[0].size)
        graph.add(f"{_HALVING}:halve_levels", blocks, arguments, frames.defines, layers=2)
        last = made[-1]
        assert last.values is not None
        frames = Frames(last.values, last.width, *last.size, "float")
    return pyramid


class _Search:
    """Adds a level's passes."""

    def __init__(self, graph: Graph, finest: Size, settings: DisSettings, directions: int) -> None:
        self._graph, self._directions, self._stride = graph, directions, settings.stride
        # cv2 gives each pass half of the descents, and takes much shorter steps.
        self._steps = ceil_div(settings.descents, 4)
        self._planes = [Plane.new(graph, self._grid(finest), 16, directions) for _ in range(2)]

    def __call__(self, level: Plane, coarser: Resized, initial: Resized, is_finest: bool) -> Plane:
        grid = self._grid(level.size)
        blocks = ceil_div(grid[0] * PATCH, constant(_SEARCH, "THREADS")), grid[1]
        offers: dict[str, Any] = {"earlier": None, "coarser": coarser, "initial": initial}
        passes = _FINEST_PASSES if is_finest else _PASSES
        for turn, reach in enumerate(passes if coarser.plane else _TOP_PASSES):
            patches = self._planes[turn % 2].cut(grid)
            arguments = {"level": level, "stride": self._stride, "steps": self._steps}
            arguments |= offers | {"reach": reach, "patches": patches}
            self._graph.add(f"{_SEARCH}:search_patches", blocks, arguments, layers=self._directions)
            offers = {"earlier": patches, "coarser": None, "initial": None}
        return patches

    def _grid(self, size: Size) -> Size:
        width, height = (ceil_div(side - PATCH, self._stride) + 1 for side in size)
        return width, height


def _add_refinement(
    graph: Graph,
    level: Plane,
    flows: tuple[Plane, Plane],
    settings: DisSettings,
    is_finest: bool,
    directions: int,
) -> None:
    """From the first of `flows` to the second. Only on the finest level would a seam show."""
    graph.foresee(f"{_REFINEMENT}:refine_flow", {"SIDE": _SMALL_TILE})
    side = _TILE if is_finest or level.width * level.height > _FEW_PIXELS else _SMALL_TILE
    inner = side - 2 * constant(_REFINEMENT, "MARGIN")
    across, down = ceil_div(level.width, inner), ceil_div(level.height, inner)
    target = (
        Plane.new(graph, (across * side, down * side), 8, directions) if is_finest else flows[1]
    )
    penalties = {
        "smoothness": settings.smoothness / 2,
        "gradient": settings.gradient_constancy / 2,
        # Half of cv2's: this refinement goes further, and a change of light would lead it astray.
        "brightness": settings.colour_constancy / 4,
        "softness": settings.epsilon**2,
    }
    arguments: dict[str, Any] = {
        "level": level,
        "start": flows[0],
        "penalties": penalties,
        "iterations": settings.refinements,
        "keeps_margins": is_finest,
        "refined": target,
    }
    kernel, defines = f"{_REFINEMENT}:refine_flow", {"SIDE": side}
    graph.add(kernel, (across, down), arguments, defines, directions, side * side // 2)
    if is_finest:
        arguments = {"tiles": target, "refined": flows[1]}
        blocks = ceil_div(level.width, _JOINERS), level.height
        graph.add(f"{_REFINEMENT}:join_tiles", blocks, arguments, defines, directions, _JOINERS)
