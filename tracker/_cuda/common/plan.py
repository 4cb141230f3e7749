"""What every plan has: a graph, its input flags, and a table that it publishes."""

from typing import NamedTuple

import numpy as np

from tracker._runtime.graph import Buffer, Graph, Node
from tracker._runtime.kernels import constant
from tracker._runtime.runtime import Runtime
from tracker._runtime.sizes import ceil_div
from tracker._runtime.table import FLAG_WORDS, Check, Layout, padding_word

_MAX_BLOCKS = 512  # for one column; enough to fill a large GPU


def zeroed(graph: Graph, words: int) -> Buffer:
    """Return int32 words that a node at this point of the graph clears in every launch."""
    buffer = graph.buffer(4 * words)
    clear(graph, buffer, words)
    return buffer


def clear(graph: Graph, buffer: Buffer, words: int) -> None:
    blocks = ceil_div(words, constant("common/publish.cu", "THREADS")), 1
    graph.add("common/publish.cu:clear", blocks, {"words": buffer, "count": words})


class Table:
    """The buffer that kernels build a result in."""

    def __init__(self, layout: Layout, buffer: Buffer) -> None:
        self.layout, self.buffer = layout, buffer
        self.fields = {name: buffer.at(offset) for name, offset in layout.offsets.items()}


class Scattered(NamedTuple):
    """Makes a plan part of a batch's graph, where an earlier node writes its parameters."""

    graph: Graph
    parts: dict[str, Buffer]  # of each camera's record


class Plan:
    """Subclasses add their stages to `graph`, and end with `publish`."""

    layout: Layout
    last_use = spare_bytes = 0
    mirrored = True

    def __init__(self, runtime: Runtime, batch: Scattered | None = None) -> None:
        self.graph, self.scattered = batch or (Graph(runtime), {})
        self.checks: list[Check] = []
        self.input_flags = self.scattered.get("input_flags")  # or else made for the first check
        self._forwarded = self.scattered.get("output")

    def table(self, layout: Layout) -> Table:
        return Table(layout, self.graph.buffer(layout.nbytes))

    def clear_flags(self) -> Buffer:
        """Return `input_flags`, zeroed by this point. Call it before branches that add checks."""
        if self.input_flags is None:
            self.input_flags = zeroed(self.graph, FLAG_WORDS)
        return self.input_flags

    def add_check(self, check: Check) -> Buffer:
        """Return a zeroed word for the next kernel to report in."""
        self.checks.append(check)
        return self.clear_flags().at(4 * (len(self.checks) - 1))

    def forward_output(self) -> Buffer | None:
        """Let a node that each call updates anyway take the output, which spares publish an update.

        The first caller gets the buffer in which its node must leave its `Output`.
        """
        if self._forwarded is not None:
            return None
        self._forwarded = self.graph.buffer(constant("common/output.cuh", "OUTPUT_BYTES"))
        return self._forwarded

    def publish(self, table: Table, but_last: bool = False) -> Node:
        """Launcher of publish.cu. With `but_last`, another node writes the last column."""
        layout = self.layout = table.layout
        # The input flags and the scalars go as columns of one row, as far as they adjoin.
        runs = [[0, 4 * FLAG_WORDS]]
        for name, scalar in layout.scalars.items():
            if layout.offsets[name] != sum(runs[-1]):
                runs.append([layout.offsets[name], 0])
            runs[-1][1] += scalar.itemsize
        columns = [
            {"offset": at, "mirror_offset": at, "row_bytes": size, "mirror_bytes": size}
            | {"counter": 0, "padding": 0}
            for at, size in runs
        ]
        for name, column in layout.columns.items():
            dtype, counter = np.dtype(column.dtype), column.counter
            columns.append(
                {
                    "offset": layout.offsets[name],
                    "row_bytes": column.row_bytes * (1 if counter else column.shape[0]),
                    "mirror_offset": layout.mirror_offsets[name],
                    "mirror_bytes": layout.mirror_rows[name] * column.row_bytes,
                    "counter": layout.offsets[counter] if counter else 0,
                    "padding": padding_word(dtype),
                }
            )
        ends = [entry["offset"] for entry in columns[1:]] + [layout.nbytes]
        for entry, end in zip(columns, ends, strict=True):
            entry["bytes"] = end - entry["offset"]
            entry["mirror_bytes"] *= self.mirrored
        if but_last:
            columns.pop()
        threads = constant("common/publish.cu", "THREADS")
        block_bytes = constant("common/publish.cu", "CHUNK") * threads
        blocks = min(ceil_div(max(column["bytes"] for column in columns), block_bytes), _MAX_BLOCKS)
        arguments = {
            "table": table.buffer,
            "input_flags": self.input_flags,
            "columns": {"at": columns},
            "table_bytes": layout.nbytes,
            "mirror_bytes": layout.mirror_bytes,
            "output": None,
            "forwarded": self._forwarded,
        }
        node = self.graph.add("common/publish.cu:publish", (blocks, len(columns)), arguments)
        if self._forwarded is None:
            self.graph.add_output(node)
        return node
