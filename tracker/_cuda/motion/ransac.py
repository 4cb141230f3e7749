"""The plan of `estimate_motion`. Launchers of pairs.cu and ransac.cu."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from tracker._contract.motion import MotionSettings, PointPairs, Provenance, is_wide
from tracker._cuda.common.geometry import planned_rows
from tracker._cuda.common.plan import Plan
from tracker._cuda.common.points import (
    NUMBER_TYPES,
    POINT_SOURCE,
    dtype_of,
    may_be_faulty,
    point_source,
    two_sets_check,
)
from tracker._runtime import gpus
from tracker._runtime.arrays import DeviceArray
from tracker._runtime.bindings import NodeParameter
from tracker._runtime.gpus import Place
from tracker._runtime.graph import Buffer, Graph
from tracker._runtime.kernels import constant, enumerators
from tracker._runtime.runtime import Runtime
from tracker._runtime.sizes import ceil_div
from tracker._runtime.table import Column, DeviceTable, Layout

_MIN_CAPACITY = 1024
_MAX_BLOCKS = 128  # of ingest, so that a capacity far above the count costs nothing
_SEARCH_MICROSECONDS, _PAIR_MICROSECONDS = 50, 0.002  # a block judges its best on every pair
_COUNT_WORD = POINT_SOURCE.index("count")
_PROVENANCES = enumerators("motion/pairs.cuh", "Provenance")
_TRIALS = ("ages", "returned", "lost", "matched", "failed")


@dataclass(frozen=True)
class PairRows:
    """`PairRows` in pairs.cuh, and what else pairs.cu may know of them."""

    source: Buffer
    target: Buffer
    count: Buffer
    provenance: Provenance = "given"
    starts: Buffer | None = None  # the sources as pixels, if they are not
    failed: Buffer | None = None
    origins: Buffer | None = None


def add_motion_fit(
    graph: Graph,
    rows: PairRows,
    capacity: int,
    settings: MotionSettings,
    output: Mapping[str, Buffer],
) -> NodeParameter:
    """Add the nodes that fit `rows`, and write `output`'s "matrix", "inliers" and "ok".

    Returns the node parameter of the seed, which starts as 0.
    """
    defines = {"MODEL": settings.model.upper()}
    usable = {
        "pairs": graph.buffer(16 * capacity),
        "votes": graph.buffer(4 * capacity) if rows.provenance == "tracks" else None,
        "survey": graph.buffer(constant("motion/pairs.cuh", "SURVEY_BYTES")),
        "provenance": _PROVENANCES[rows.provenance.upper()],
    }
    arguments: dict[str, Any] = {"rows": rows, "starts": rows.starts or rows.source}
    graph.add(
        "motion/pairs.cu:list_pairs", (1, 1), arguments | {"failed": rows.failed, "list": usable}
    )

    threads = constant("motion/ransac.cu", "SEARCH_THREADS")
    blocks = ceil_div(settings.iterations, threads)
    candidates = graph.buffer(blocks * constant("motion/ransac.cu", "CANDIDATE_BYTES"))
    common = {"list": usable, "threshold": settings.threshold, "candidates": candidates}
    arguments = common | {"iterations": settings.iterations, "seed": 0}
    kernel, cost = (
        "motion/ransac.cu:search_motion",
        _SEARCH_MICROSECONDS + capacity * _PAIR_MICROSECONDS,
    )
    search = graph.add(kernel, (blocks, 1), arguments, defines, block_microseconds=cost)

    arguments = common | {"rows": rows, "candidate_count": blocks, "origins": rows.origins}
    arguments |= {name: output[name] for name in ("matrix", "inliers", "ok")}
    graph.add("motion/ransac.cu:finish_motion", (1, 1), arguments, defines)
    return graph.parameter(search, "seed")


class PairsInput:
    """The caller's two sides, as `rows`."""

    def __init__(
        self,
        plan: Plan,
        capacity: int,
        dtypes: tuple[np.dtype[Any], np.dtype[Any]],
        checked: bool,
        provenance: Provenance,
        count: Buffer,
    ) -> None:
        graph, threads = plan.graph, constant("motion/pairs.cu", "THREADS")
        origins_bytes = constant("motion/pairs.cuh", "ORIGINS_BYTES")
        self.rows = PairRows(
            graph.buffer(8 * capacity),
            graph.buffer(8 * capacity),
            count,
            provenance,
            failed=graph.buffer(4) if provenance in ("matches", "tracks") else None,
            origins=graph.buffer(origins_bytes) if any(map(is_wide, dtypes)) else None,
        )
        arguments = {
            "source": None,
            "source_type": NUMBER_TYPES[dtypes[0]],
            "target": None,
            "target_type": NUMBER_TYPES[dtypes[1]],
            "trials": None,
            "rows": self.rows,
            "origins": self.rows.origins,
            "failed": self.rows.failed,
            "input_flags": plan.add_check(two_sets_check("source", "target")) if checked else None,
        }
        blocks = (min(ceil_div(capacity, threads), _MAX_BLOCKS), 1)
        node = graph.add("motion/pairs.cu:ingest_pairs", blocks, arguments)
        self._source = graph.parameter(node, "source", POINT_SOURCE)
        self._target = graph.parameter(node, "target", POINT_SOURCE)
        self._trials = graph.parameter(node, "trials", _TRIALS, "source")

    def set(
        self,
        source: DeviceArray | DeviceTable,
        target: DeviceArray | DeviceTable,
        pairs: PointPairs,
    ) -> None:
        first = list(point_source(source, pairs.columns[0]))
        second = list(point_source(target, pairs.columns[1]))
        if pairs.padded:
            first[_COUNT_WORD] = second[_COUNT_WORD] = first[_COUNT_WORD] or second[_COUNT_WORD]
        self._source.set(*first)
        self._target.set(*second)
        if pairs.provenance == "matches" and isinstance(source, DeviceTable):
            self._trials.set(0, 0, 0, source.address("pairs"), 0)
        elif pairs.provenance == "tracks" and isinstance(source, DeviceTable):
            returned = source.address("returned") if "returned" in source.layout.columns else 0
            self._trials.set(source.address("ages"), returned, source.address("lost_count"), 0, 0)
        else:
            self._trials.set(0, 0, 0, 0, pairs.failed or 0)


class MotionPlan(Plan):
    """ingest -> list the usable pairs -> search -> finish -> publish"""

    def __init__(
        self,
        runtime: Runtime,
        capacity: int,
        dtypes: tuple[np.dtype[Any], np.dtype[Any]],
        checked: bool,
        provenance: Provenance,
        settings: MotionSettings,
    ) -> None:
        super().__init__(runtime)
        layout = Layout(
            {"count": np.int32, "ok": np.bool_},
            {"matrix": Column(np.float64, (3, 3), None), "inliers": Column(np.bool_, (capacity,))},
        )
        table = self.table(layout)
        self.pairs = PairsInput(self, capacity, dtypes, checked, provenance, table.fields["count"])
        self.seed = add_motion_fit(self.graph, self.pairs.rows, capacity, settings, table.fields)
        self.publish(table)


def estimate_motion(
    pairs: PointPairs,
    capacity: int,
    settings: MotionSettings,
    seed: int,
    place: Place | None = None,
) -> DeviceTable:
    given = pairs.source, pairs.target
    with gpus.context(place, given) as context:
        source, target = context.inputs(*given)
        plan = context.plans.get(
            MotionPlan,
            planned_rows(capacity, _MIN_CAPACITY),
            (dtype_of(source), dtype_of(target)),
            # Beside another side, a table has a length that only the device can compare.
            may_be_faulty(source) if source is target else DeviceTable in map(type, given),
            pairs.provenance,
            settings,
        )
        plan.pairs.set(source, target, pairs)
        plan.seed.set(seed)
        return context.launch(plan)
