"""From an image to spaced corners: launchers of response.cu, candidates.cu and the selections."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from typing import Any

from tracker._contract.settings import MIN_PEAK_SHARE, CornerSettings, Grid, max_spaced_corners
from tracker._cuda.common.geometry import Bordered, Size, tiles
from tracker._cuda.common.plan import zeroed
from tracker._cuda.detect.cells import cell_lists, cell_size, count_step
from tracker._runtime.graph import Buffer, Graph, Node
from tracker._runtime.kernels import constant
from tracker._runtime.sizes import ceil_div, round_up

Allocate = Callable[[int], Buffer]
Fields = dict[str, Buffer]
Survivors = Mapping[str, Buffer | None]

_RESPONSE, _CANDIDATES = "detect/response.cu", "detect/candidates.cu"
_STRIPS = "detect/strip_response.cu"
_STRIP_BLOCKS, _MIN_STRIP_ROWS, _MAX_STRIP_ROWS = 3, 2, 32  # the first for each multiprocessor
_MAX_GRID_SLOTS = 1 << 18  # one block clears them
_FIRST_SHARES = 2  # equal shares that a cell offers at first; it affects only speed
_REBUCKET_BLOCKS = 128
LEG_CANDIDATES = 1 << 24  # that a block goes through in one launch; a plateau's take 0.2 s
_MIN_REBUCKETED = 1 << 16  # pixels; in a smaller image, one block splits any bucket soon enough


def spacing(distance: float, *, whole_pixels: bool = False) -> dict[str, float]:
    """`Spacing` in corners.cuh."""
    if whole_pixels:  # cv2 compares with a double; for integers, its ceiling gives the same answer
        squared = math.ceil(distance * distance)
        return {"distance": distance, "squared": squared if squared > 1 else 0}
    return {"distance": distance, "squared": distance * distance}


def add_response(
    graph: Graph,
    image: Bordered,
    settings: CornerSettings,
    response: dict[str, Any],
    tally: Buffer | None,
    forwarded: Buffer | None = None,
    wanted: Buffer | None = None,
) -> Node:
    """`forwarded` is from `Plan.forward_output`. If `wanted` holds zero, it may do nothing."""
    size = image.width, image.height
    arguments: dict[str, Any] = {"image": image, "response": response, "tally": tally}
    if settings.method == "fast":
        rules = {"threshold": settings.fast_threshold, "rules": {"nonmax": True, "margin": 0}}
        blocks = tiles("detect/fast.cu", size)
        return graph.add("detect/fast.cu:fast_response", blocks, arguments | rules)
    measure = {"harris": settings.method == "harris", "harris_k": settings.harris_k}
    arguments |= measure | {"output": None, "forwarded": forwarded, "wanted": wanted}
    defines = {"BLOCK": settings.block_size}
    if settings.block_size > constant(_STRIPS, "MAX_BLOCK"):
        return graph.add(f"{_RESPONSE}:corner_response", tiles(_RESPONSE, size), arguments, defines)
    # Tall strips repeat the fewest rows, and short ones keep a large GPU busy.
    across = ceil_div(size[0], constant(_STRIPS, "STRIP_WIDTH"))
    warps = constant(_STRIPS, "THREADS") // constant(_STRIPS, "WARP")
    down = max(graph.to_fill(_STRIP_BLOCKS) // across, 1)
    rows = min(max(ceil_div(size[1], warps * down), _MIN_STRIP_ROWS), _MAX_STRIP_ROWS)
    blocks = across, ceil_div(size[1], warps * rows)
    return graph.add(f"{_STRIPS}:strip_response", blocks, arguments | {"rows": rows}, defines)


class CornerStages(ABC):
    """The scratch memory of corner detection at one size, and the stages that use it."""

    def __init__(self, allocate: Allocate, size: Size, settings: CornerSettings) -> None:
        width, height = self._size = size
        self._settings, self._tiles = settings, tiles(_CANDIDATES, size)
        self._spacing = spacing(settings.min_distance, whole_pixels=True)
        pitch = round_up(width, 16)  # as an image's
        values = allocate(4 * pitch * height)
        self._response = {"values": values, "pitch": pitch, "width": width, "height": height}
        self._tally: Buffer | None = None
        self.kept_grid = kept_grids(allocate, settings.max_features, 1)

    def respond(
        self,
        graph: Graph,
        image: Bordered,
        forwarded: Buffer | None = None,
        wanted: Buffer | None = None,
    ) -> Node:
        return add_response(
            graph, image, self._settings, self._response, self._tally, forwarded, wanted
        )

    @abstractmethod
    def select(
        self, graph: Graph, mask: Bordered | None, table: Fields, survivors: Survivors | None = None
    ) -> None:
        """Fill a table of corners; or add to a tracker's, away from `Survivors` in corners.cuh."""

    def _scan(self, graph: Graph, kernel: str, arguments: dict[str, Any]) -> None:
        arguments = arguments | {"response": self._response}
        graph.add(f"{_CANDIDATES}:{kernel}", self._tiles, arguments)

    def _limits(self, mask: Bordered | None, survivors: Survivors | None) -> dict[str, Any]:
        distance = self._settings.min_distance
        return {"mask": mask, "survivors": survivors, "spacing": spacing(distance)}


class _WholeImage(CornerStages):
    def __init__(self, allocate: Allocate, size: Size, settings: CornerSettings) -> None:
        super().__init__(allocate, size, settings)
        self._tally = allocate(4 * constant(_RESPONSE, "TALLY_WORDS"))
        # On a plateau every pixel is a candidate, and none may be dropped for want of room.
        self._keys, self._spare = allocate(8 * math.prod(size)), allocate(8 * math.prod(size))
        self._candidates = {"keys": self._keys, "spare": self._spare, "tally": self._tally}
        self._rebucketing = None
        if math.prod(size) > _MIN_REBUCKETED:
            buckets = constant("detect/rebucket.cu", "NEW_BUCKETS")
            places = allocate(4 * buckets * _REBUCKET_BLOCKS)
            self._rebucketing = {"bounds": allocate(8 * buckets), "places": places}

    def select(
        self, graph: Graph, mask: Bordered | None, table: Fields, survivors: Survivors | None = None
    ) -> None:
        shared = {"quality": self._settings.quality, "listed": self._spare, "tally": self._tally}
        self._scan(graph, "find_candidates", shared | self._limits(mask, survivors))
        wanted = survivors and survivors["wanted"]
        blocks = min(graph.to_fill(4), math.prod(self._tiles))
        filing = shared | {"keys": self._keys}
        _add_blocks(graph, f"{_CANDIDATES}:bucket_candidates", blocks, filing)
        if self._rebucketing:
            arguments = {"candidates": self._candidates, "rebucketing": self._rebucketing}
            blocks = min(graph.to_fill(1), _REBUCKET_BLOCKS)  # even idle ones take time
            _add_blocks(graph, "detect/rebucket.cu:rebucket_count", blocks, arguments)
            _add_blocks(graph, "detect/rebucket.cu:rebucket_move", blocks, arguments)
        else:
            graph.foresee("detect/rebucket.cu:rebucket_count")
        source = {"candidates": self._candidates, "spacing": self._spacing, "grid": self.kept_grid}
        output: dict[str, Any]
        if survivors:
            kernel, output = "track/tracks.cu:refill_tracks", {"tracks": table, "wanted": wanted}
        else:
            kernel = "detect/selection.cu:select_corners"
            output = {"capacity": self._settings.max_features, **table}
        _add_legs(graph, kernel, 1, math.prod(self._size), source | output)


class _ByCell(CornerStages):
    def __init__(
        self, allocate: Allocate, size: Size, settings: CornerSettings, grid: Grid
    ) -> None:
        super().__init__(allocate, size, settings)
        self._grid, capacity = grid, settings.max_features
        cells = self._cells = math.prod(grid)
        self._room = math.prod(cell_size(size, grid))
        self._keys, self._spare = allocate(8 * cells * self._room), allocate(8 * cells * self._room)
        per_cell = min(capacity, max_spaced_corners(cell_size(size, grid), settings.min_distance))
        self._offers = {
            "keys": allocate(8 * cells * per_cell),
            "spare": self._spare,  # the cells have finished with it
            "points": allocate(8 * cells * per_cell),
            "first_turns": allocate(4 * cells),
            "per_cell": per_cell,
        }
        self._cell_grids = kept_grids(allocate, per_cell, cells)
        self._points, self._taken = allocate(8 * capacity), allocate(8 * capacity)
        self._count = allocate(4)

    def select(
        self, graph: Graph, mask: Bordered | None, table: Fields, survivors: Survivors | None = None
    ) -> None:
        output: dict[str, Any] = {**table, "tracks": None}
        if survivors:
            output = {"count": self._count, "points": None, "responses": None, "tracks": table}
        step = count_step(self._cells)
        capacity, counts = self._settings.max_features, zeroed(graph, self._cells * step + 4)
        cut, peak, *offer_counts = (counts.at(4 * (self._cells * step + word)) for word in range(4))
        lists = cell_lists(self._keys, counts, step, self._room, self._grid, self._size)
        binned = {"lists": lists, "peak": peak}
        self._scan(graph, "bin_candidates", self._limits(mask, survivors) | binned)
        attempt = {
            "wanted": survivors and survivors["wanted"],
            "cut": cut,
            "found": output["count"],
            "capacity": capacity,
        }
        ranking = {
            "lists": lists,
            "spare": self._spare,
            "survivors": survivors,
            "quality": {
                "image_peak": peak,
                "min_share": MIN_PEAK_SHARE[self._settings.method],
                "level": self._settings.quality,
            },
            "grids": self._cell_grids,
        }
        turns = {"grid": self.kept_grid, "points": self._points, "taken": self._taken}
        limits = _FIRST_SHARES * ceil_div(capacity, self._cells) + 1, 0
        for max_turns, count in zip(limits, offer_counts, strict=True):
            shared = {
                "attempt": attempt | {"max_turns": max_turns},
                "offers": self._offers | {"count": count},
                "spacing": self._spacing,
            }
            _add_legs(
                graph, "detect/spread.cu:rank_cells", self._cells, self._room, shared | ranking
            )
            _add_blocks(graph, "detect/spread.cu:take_turns", 1, shared | turns)
        ordering = {"taken": self._taken, "spare": self._spare}
        _add_blocks(graph, "detect/spread.cu:order_taken", 1, ordering | output)


def corner_stages(allocate: Allocate, size: Size, settings: CornerSettings) -> CornerStages:
    if settings.grid is None:
        return _WholeImage(allocate, size, settings)
    return _ByCell(allocate, size, settings, settings.grid)


def kept_grids(allocate: Allocate, capacity: int, blocks: int) -> dict[str, Any]:
    """`KeptGrid` in spacing.cuh."""
    slots = min(2 << (capacity - 1).bit_length(), _MAX_GRID_SLOTS)
    heads, following = allocate(4 * slots * blocks), allocate(4 * capacity * blocks)
    return {"heads": heads, "next": following, "slots": slots}


def _add_legs(
    graph: Graph, kernel: str, blocks: int, candidates: int, arguments: dict[str, Any]
) -> None:
    """Select among up to so many candidates in each block. See `Leg` in selection.cuh."""
    before = None
    for end in range(LEG_CANDIDATES, candidates + LEG_CANDIDATES, LEG_CANDIDATES):
        after = graph.buffer(8 * blocks) if end < candidates else None
        leg = {"before": before, "after": after, "end": end}
        _add_blocks(graph, kernel, blocks, arguments | {"leg": leg})
        before = after


def _add_blocks(graph: Graph, kernel: str, blocks: int, arguments: dict[str, Any]) -> None:
    graph.add(kernel, (blocks, 1), arguments)
