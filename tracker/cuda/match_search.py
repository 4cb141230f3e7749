"""Launchers of match_pack.cu and match_search.cu: the nodes that read a matching call's inputs."""

from collections import defaultdict
from collections.abc import Callable, Hashable
from typing import Any, NamedTuple

import numpy as np

from tracker._descriptors import Pairing
from tracker.cuda.ingest import NUMBER_TYPES, point_source
from tracker.cuda.plan import Plan
from tracker.runtime import core
from tracker.runtime.arrays import DeviceArray
from tracker.runtime.graphs import Buffer, Port
from tracker.runtime.kernels import constant
from tracker.runtime.tables import FINDINGS, DeviceTable

_SEARCH = "match_search.cu"
_LEAST_CAPACITY = 2048
_CHUNK = 32  # bytes; the search reads rows of a power of two of these
_ALIGNMENT = 16  # bytes, of rows that it reads in place
_FLOAT32 = NUMBER_TYPES[np.dtype(np.float32)]
_MISFITS = {
    "QUERY_POINTS_DIFFER": "query_points must have one row for each descriptor of query",
    "TRAIN_POINTS_DIFFER": "train_points must have one row for each descriptor of train",
    "POSITIONS_DIFFER": "positions must have one row for each descriptor of query",
    "MASK_DIFFERS": "mask must have one row for each descriptor of query, "
    "and one column for each of train",
}

Source = DeviceArray | DeviceTable
Words = tuple[int, ...]


class Form(NamedTuple):
    """What a plan must know of its inputs."""

    query_capacity: int  # powers of two, so that a changing number of rows keeps to a few plans
    train_capacity: int
    width: int
    in_place: bool
    has_query_points: bool
    has_train_points: bool
    has_mask: bool
    checked: bool


class SearchPlan(Plan):
    """pack, if need be -> search. Subclasses turn the lists `forward` and `reverse` into a table.

    No event marks the inputs as read, since the last stage still reads their points.
    """

    def __init__(
        self, form: Form, depth: int, both_ways: bool, squared_radius: float | None, cameras: int
    ) -> None:
        super().__init__(core.runtime(), cameras)
        graph = self.graph
        self._ports: dict[str, list[Port]] = defaultdict(list)
        capacities = form.query_capacity, form.train_capacity
        row_bytes = _row_bytes(form.width)
        packed: list[Buffer | None] = [None, None]
        points: list[Buffer | None] = [None, None]
        if not form.in_place:
            shape = {"width": form.width, "words": row_bytes // 4}
            packed = self._pack("pack_descriptors", capacities, row_bytes, (), shape)
        if squared_radius is not None:
            points = self._pack("pack_points", capacities, 8, ("positions", "train_points"), {})

        self.summary = graph.buffer(constant(_SEARCH, "SUMMARY_BYTES"))
        forward_lists = _most_lists(*capacities)
        reverse_lists = _most_lists(*capacities[::-1]) if both_ways else 0
        self.forward = graph.buffer(4 * depth * forward_lists)
        self.reverse = graph.buffer(4 * reverse_lists) if both_ways else None
        if form.checked:  # the search writes every word, which saves the node that clears them
            self.findings = graph.buffer(4 * FINDINGS)
            self.checks.append(_problem)
        arguments = {
            "squared_radius": squared_radius,
            "for_query": _scratch(packed[0], points[0], self.forward, depth),
            "for_train": _scratch(packed[1], points[1], self.reverse, 1),
            "summary": self.summary,
            "findings": self.findings,
        }
        lists = max(forward_lists, reverse_lists)
        blocks = min(lists // constant(_SEARCH, "TILE_ROWS"), constant(_SEARCH, "MOST_BLOCKS"))
        restricted = form.has_mask or squared_radius is not None
        self._add_reader(
            f"{_SEARCH}:find_nearest",
            (blocks, 1 + both_ways),
            ("query_points", "train_points", "positions", "mask"),
            arguments,
            {"CHUNKS": row_bytes // _CHUNK, "RESTRICTED": int(restricted)},
        )

    def set(self, name: str, words: Words) -> None:
        """Name an input to every node that reads it."""
        for port in self._ports[name]:
            port.set(*words)

    def _pack(
        self,
        kernel: str,
        capacities: tuple[int, int],
        row_bytes: int,
        inputs: tuple[str, ...],
        arguments: dict[str, Any],
    ) -> list[Buffer | None]:
        query, train = (self.graph.buffer(capacity * row_bytes) for capacity in capacities)
        blocks = max(capacities) * row_bytes // 8 // constant("match_pack.cu", "THREADS")
        grid = (min(blocks, constant(_SEARCH, "MOST_BLOCKS")), 2)
        outputs = {"packed_query": query, "packed_train": train}
        self._add_reader(f"match_pack.cu:{kernel}", grid, inputs, arguments | outputs, {})
        return [query, train]

    def _add_reader(
        self,
        kernel: str,
        blocks: tuple[int, int],
        inputs: tuple[str, ...],
        arguments: dict[str, Any],
        defines: dict[str, int],
    ) -> None:
        """Add a node with ports for both sides' descriptors, and for `inputs`."""
        inputs = ("query", "train", *inputs)
        threads = constant(kernel.split(":")[0], "THREADS")
        node = self.graph.add(kernel, blocks, threads, dict.fromkeys(inputs) | arguments, defines)
        for name in inputs:
            self._ports[name].append(self.graph.port(node, name))


def launch(kind: Callable[..., SearchPlan], pairing: Pairing, settings: Hashable) -> DeviceTable:
    """Queue the plan `kind(form, settings)` on these inputs."""
    query, train = pairing.query, pairing.train
    width = query.width or train.width or _CHUNK
    with core.runtime().lane() as lane:
        # A side starts with its descriptors, valid and points. One call makes one upload of all.
        given = lane.inputs(*query[:3], *train[:3], pairing.positions, pairing.mask)
        queries, query_valid, query_points, trains, train_valid, train_points = given[:6]
        positions, mask = given[6:]
        query_words = _descriptor_words(queries, query_valid, query.capacity)
        train_words = _descriptor_words(trains, train_valid, train.capacity)
        form = Form(
            max(_LEAST_CAPACITY, 1 << (query.capacity - 1).bit_length()),
            max(_LEAST_CAPACITY, 1 << (train.capacity - 1).bit_length()),
            width,
            width == _row_bytes(width) and _is_aligned(query_words) and _is_aligned(train_words),
            query_points is not None,
            train_points is not None,
            mask is not None,
            pairing.unchecked or _may_have_failed(queries) or _may_have_failed(trains),
        )
        plan = lane.plan(kind, form, settings)
        plan.set("query", query_words)
        plan.set("train", train_words)
        if query_points is not None:
            plan.set("query_points", _point_words(query_points))
        if train_points is not None:
            plan.set("train_points", _point_words(train_points))
        if positions is not None:
            plan.set("positions", _point_words(positions))
        if mask is not None:
            plan.set("mask", _mask_words(mask))
        return lane.launch(plan)


def _row_bytes(width: int) -> int:
    return _CHUNK if width <= _CHUNK else 1 << (width - 1).bit_length()


def _most_lists(own_capacity: int, other_capacity: int) -> int:
    """A bound on own rows times slices, for any counts: see `Lists` in match_lists.cuh."""
    needed = -(-other_capacity >> constant(_SEARCH, "ROW_BITS"))
    useful = -(-other_capacity // constant(_SEARCH, "SLICE_ROWS"))
    room = constant(_SEARCH, "MOST_BLOCKS") * constant(_SEARCH, "TILE_ROWS")
    return max(own_capacity * needed, min(own_capacity * useful, room))


def _scratch(
    packed: Buffer | None, points: Buffer | None, lists: Buffer | None, depth: int
) -> dict[str, Any]:
    return {"packed": packed, "points": points, "lists": lists, "depth": depth}


def _descriptor_words(source: Source, valid: DeviceArray | None, capacity: int) -> Words:
    """`Descriptors` in match_inputs.cuh."""
    if isinstance(source, DeviceArray):
        flags = 0 if valid is None else valid.address
        return source.address, *source.strides, source.shape[0], 0, flags, 0, capacity
    layout, start = source.layout, source.block.address
    offsets, width = layout.offsets, layout.columns["descriptors"].shape[1]
    flags = start + offsets["valid"] if "valid" in offsets else 0
    count = start + offsets["count"]
    return start + offsets["descriptors"], width, 1, 0, count, flags, start, capacity


def _is_aligned(descriptors: Words) -> bool:
    address, row_stride, byte_stride = descriptors[:3]
    return byte_stride == 1 and not (address | row_stride) % _ALIGNMENT


def _point_words(source: Source) -> Words:
    """`Points` in match_inputs.cuh."""
    kind = NUMBER_TYPES[source.dtype] if isinstance(source, DeviceArray) else _FLOAT32
    return *point_source(source), kind


def _mask_words(mask: DeviceArray) -> Words:
    """`PairMask` in match_inputs.cuh."""
    return mask.address, *mask.shape, *mask.strides, mask.dtype.itemsize, mask.dtype.kind == "f"


def _may_have_failed(source: Source) -> bool:
    return isinstance(source, DeviceTable) and bool(source.checks)


def _problem(findings: int) -> str | None:
    if not findings:
        return None
    for name, message in _MISFITS.items():
        if findings & constant(_SEARCH, name):
            return message
    return (
        "query, train or their points are the result of a call that failed, as one does if its "
        "image needs a value_range; read that result to see the cause"
    )
