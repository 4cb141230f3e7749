"""Launchers of pack.cu and search.cu: the nodes that read a matching call's inputs."""

import math
from collections import defaultdict
from collections.abc import Callable, Hashable
from typing import Any, NamedTuple

import numpy as np

from tracker._contract.matching import Pairing
from tracker._cuda.common.geometry import planned_rows
from tracker._cuda.common.plan import Plan
from tracker._cuda.common.points import FAILED_INPUT, NUMBER_TYPES, POINT_SOURCE, point_source
from tracker._runtime import gpus
from tracker._runtime.arrays import DeviceArray
from tracker._runtime.bindings import NodeParameter, Words
from tracker._runtime.gpus import Place
from tracker._runtime.graph import Buffer, Node
from tracker._runtime.kernels import constant
from tracker._runtime.runtime import Runtime
from tracker._runtime.sizes import ceil_div
from tracker._runtime.table import FLAG_WORDS, DeviceTable

_SEARCH = "match/search.cu"
_MIN_CAPACITY = 2048
_CHUNK = 32  # bytes
_ROW_BYTES = (32, 64, 128, 256, 512)  # the widths that the search is compiled for
_ALIGNMENT = 16  # bytes, of rows that it reads in place
_BYTE_MICROSECONDS = 1e-5  # of a multiprocessor with no tensor cores, for one pair
_PASS_PLACES = 4  # of a list, that a pass over a slice settles; it is about ten on average
_MAX_BLOCK_MICROSECONDS = 20_000  # past this, more blocks share the tiles
_FLOAT32 = np.dtype(np.float32)
_LENGTH_ERRORS = {
    "QUERY_POINTS_DIFFER": "query_points must have one row for each descriptor of query",
    "TRAIN_POINTS_DIFFER": "train_points must have one row for each descriptor of train",
    "POSITIONS_DIFFER": "positions must have one row for each descriptor of query",
    "MASK_DIFFERS": "mask must have one row for each descriptor of query, "
    "and one column for each of train",
}

# The fields of `Descriptors`, `Points` and `PairMask` in inputs.cuh, by the parameters' names.
_DESCRIPTORS = ("data", "row_stride", "byte_stride", "rows", "count", "valid", "input_flags")
_FIELDS = {
    **dict.fromkeys(("query", "train"), (*_DESCRIPTORS, "points", "capacity")),
    **dict.fromkeys(("query_points", "train_points", "positions"), (*POINT_SOURCE, "type")),
    "mask": ("data", "rows", "columns", "row_stride", "column_stride", "item_bytes", "sign_bits"),
    "squared_radius": (),
}

Source = DeviceArray | DeviceTable


class SearchSignature(NamedTuple):
    """What a plan must know of its inputs."""

    query_capacity: int  # powers of two, so that a changing number of rows keeps to a few plans
    train_capacity: int
    width: int
    in_place: bool
    has_query_points: bool
    has_train_points: bool
    extras: tuple[str, ...]  # the optional inputs that are given; the others' parameters stay zero
    checked: bool


class SearchPlan(Plan):
    """pack, if need be -> search. Subclasses make a table of the lists `forward` and `reverse`."""

    def __init__(
        self, runtime: Runtime, signature: SearchSignature, depth: int, both_ways: bool
    ) -> None:
        super().__init__(runtime)
        graph = self.graph
        self.parameters: dict[str, list[NodeParameter]] = defaultdict(list)  # of each input
        capacities = signature.query_capacity, signature.train_capacity
        row_bytes = min(size for size in _ROW_BYTES if size >= signature.width)
        packed: list[Buffer | None] = [None, None]
        points: list[Buffer | None] = [None, None]
        if not signature.in_place:
            shape = {"width": signature.width, "words": row_bytes // 4}
            packed = self._pack("pack_descriptors", capacities, row_bytes, (), shape)
        has_radius = "squared_radius" in signature.extras
        if has_radius:
            points = self._pack("pack_points", capacities, 8, ("positions", "train_points"), {})

        self.summary = graph.buffer(constant(_SEARCH, "SUMMARY_BYTES"))
        forward_lists = _max_lists(*capacities)
        reverse_lists = _max_lists(*capacities[::-1]) if both_ways else 0
        self.forward = graph.buffer(4 * depth * forward_lists)
        self.reverse = graph.buffer(4 * reverse_lists) if both_ways else None
        if signature.checked:  # the search writes every word, which saves the node that clears them
            self.input_flags = graph.buffer(4 * FLAG_WORDS)
            self.checks.append(_problem)
        arguments = {
            "output": None,
            "forwarded": self.forward_output(),
            "for_query": _scratch(packed[0], points[0], self.forward, depth),
            "for_train": _scratch(packed[1], points[1], self.reverse, 1),
            "summary": self.summary,
            "input_flags": self.input_flags,
        }
        lists = max(forward_lists, reverse_lists)
        restricted = "mask" in signature.extras or has_radius
        tasks = lists // constant(_SEARCH, "TILE_ROWS")
        passes = ceil_div(depth, _PASS_PLACES)
        cost = (
            passes * math.prod(capacities) * (row_bytes + _CHUNK * restricted) * _BYTE_MICROSECONDS
        )
        filling = constant(_SEARCH, "MAX_BLOCKS")
        blocks = min(tasks, max(filling, int(cost / _MAX_BLOCK_MICROSECONDS)))
        node = self._add_reader(
            f"{_SEARCH}:find_nearest",
            (blocks, 1 + both_ways),
            ("query_points", "train_points", "positions", "mask", "squared_radius"),
            arguments,
            {"CHUNKS": row_bytes // _CHUNK, "RESTRICTED": int(restricted)},
            cost / blocks,
        )
        graph.add_output(node)

    def _pack(
        self,
        kernel: str,
        capacities: tuple[int, int],
        row_bytes: int,
        inputs: tuple[str, ...],
        arguments: dict[str, Any],
    ) -> list[Buffer | None]:
        query, train = (self.graph.buffer(capacity * row_bytes) for capacity in capacities)
        blocks = max(capacities) * row_bytes // 8 // constant("match/pack.cu", "THREADS")
        grid = (min(blocks, constant(_SEARCH, "MAX_BLOCKS")), 2)
        outputs = {"packed_query": query, "packed_train": train}
        self._add_reader(f"match/pack.cu:{kernel}", grid, inputs, arguments | outputs, {})
        return [query, train]

    def _add_reader(
        self,
        kernel: str,
        blocks: tuple[int, int],
        inputs: tuple[str, ...],
        arguments: dict[str, Any],
        defines: dict[str, int],
        block_microseconds: float = 0,
    ) -> Node:
        """Add a node with node parameters for both sides' descriptors, and for `inputs`."""
        inputs = ("query", "train", *inputs)
        threads = constant(kernel.split(":")[0], "THREADS")
        arguments = dict.fromkeys(inputs) | arguments
        node = self.graph.add(kernel, blocks, arguments, defines, 1, threads, block_microseconds)
        for name in inputs:
            self.parameters[name].append(self.graph.parameter(node, name, _FIELDS[name]))
        return node


def launch(
    kind: Callable[..., SearchPlan],
    pairing: Pairing,
    settings: Hashable,
    place: Place | None = None,
) -> DeviceTable:
    """Queue the plan `kind(runtime, signature, settings)` on these inputs."""
    query, train, positions, squared_radius, mask, checked = pairing
    queries, query_valid, query_points, query_width, query_capacity = query
    trains, train_valid, train_points, train_width, train_capacity = train
    width = query_width or train_width or _CHUNK
    optional = query_valid, train_valid, query_points, train_points, positions, mask
    with gpus.context(place, (queries, trains, *optional)) as context:
        extras: dict[str, Words] = {}
        if query_valid is train_valid is query_points is train_points is positions is mask is None:
            given: list[Any] = [*context.inputs(queries, trains), None, None]
        else:
            given = context.inputs(queries, trains, *optional)
            extras = _extra_words(*given[4:])
        if squared_radius is not None:
            extras["squared_radius"] = (squared_radius,)
        query_words, query_aligned, query_checked = _describe(given[0], given[2], query_capacity)
        train_words, train_aligned, train_checked = _describe(given[1], given[3], train_capacity)
        signature = (
            planned_rows(query_capacity, _MIN_CAPACITY),
            planned_rows(train_capacity, _MIN_CAPACITY),
            width,
            query_aligned and train_aligned and width in _ROW_BYTES,
            query_points is not None or type(queries) is DeviceTable,
            train_points is not None or type(trains) is DeviceTable,
            tuple(extras),
            checked or query_checked or train_checked,
        )
        plan = context.plans.get(_build, kind, signature, settings)
        for parameter in plan.parameters["query"]:
            parameter.set(*query_words)
        for parameter in plan.parameters["train"]:
            parameter.set(*train_words)
        for name, words in extras.items():
            for parameter in plan.parameters[name]:
                parameter.set(*words)
        return context.launch(plan)


def _build(
    runtime: Runtime,
    kind: Callable[..., SearchPlan],
    signature: tuple[Any, ...],
    settings: Hashable,
) -> SearchPlan:
    """A plain tuple is the quicker key."""
    return kind(runtime, SearchSignature(*signature), settings)


def _max_lists(own_capacity: int, other_capacity: int) -> int:
    """A bound on own rows times slices, for any counts: see `Lists` in lists.cuh."""
    needed = ceil_div(other_capacity, 1 << constant(_SEARCH, "ROW_BITS"))
    useful = ceil_div(other_capacity, constant(_SEARCH, "SLICE_ROWS"))
    room = constant(_SEARCH, "MAX_BLOCKS") * constant(_SEARCH, "TILE_ROWS")
    return max(own_capacity * needed, min(own_capacity * useful, room))


def _scratch(
    packed: Buffer | None, points: Buffer | None, lists: Buffer | None, depth: int
) -> dict[str, Any]:
    return {"packed": packed, "points": points, "lists": lists, "depth": depth}


def _describe(source: Source, valid: DeviceArray | None, capacity: int) -> tuple[Words, bool, bool]:
    """Return the words of `Descriptors` in inputs.cuh, whether rows of a suitable width can
    be read in place, and whether they come from a call that may have failed."""
    if isinstance(source, DeviceArray):
        address, (row_stride, byte_stride) = source.address, source.strides
        flags = 0 if valid is None else valid.address
        words = address, row_stride, byte_stride, source.shape[0], 0, flags, 0, 0, capacity
        return words, byte_stride == 1 and not (address | row_stride) % _ALIGNMENT, False
    layout, start = source.layout, source.start
    offsets = layout.offsets
    kept = offsets.get("valid") or offsets.get("described")
    words = (
        start + offsets["descriptors"],
        layout.columns["descriptors"].shape[1],
        1,
        0,
        start + offsets["count"],
        start + kept if kept else 0,
        start,
        start + offsets["points"],
        capacity,
    )
    return words, True, bool(source.checks)


def _extra_words(
    query_points: Source | None,
    train_points: Source | None,
    positions: Source | None,
    mask: DeviceArray | None,
) -> dict[str, Words]:
    """`Points` and `PairMask` in inputs.cuh, for those that are given."""
    points = {"query_points": query_points, "train_points": train_points, "positions": positions}
    extras: dict[str, Words] = {
        name: (*point_source(source), NUMBER_TYPES[getattr(source, "dtype", _FLOAT32)])
        for name, source in points.items()
        if source is not None
    }
    if mask is not None:
        item = mask.dtype.itemsize, mask.dtype.kind == "f"
        extras["mask"] = mask.address, *mask.shape, *mask.strides, *item
    return extras


def _problem(input_flags: int) -> str | None:
    if not input_flags:
        return None
    for name, message in _LENGTH_ERRORS.items():
        if input_flags & constant(_SEARCH, name):
            return message
    return FAILED_INPUT.format("query, train or one of their sets of points")
