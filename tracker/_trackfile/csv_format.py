"""Track files as CSV: written one way, and read in the ways that spreadsheets save them."""

import contextlib
import itertools
import math
import warnings
from collections.abc import Mapping
from pathlib import Path
from typing import Any, BinaryIO, TextIO

import numpy as np
from numpy.typing import NDArray

from tracker._runtime.text import printable
from tracker._trackfile.csv_cells import COLUMNS, REQUIRED, Texts, text_cell
from tracker._trackfile.csv_table import (
    HEADER_CHARACTERS,
    Schema,
    Table,
    find_header,
    open_text,
    read_rows,
)
from tracker._trackfile.history import FIELD_OF_COLUMN, Columns, TrackHistory

_HEADER = ",".join(REQUIRED)
_SCHEMA = Schema("a track file", tuple(REQUIRED), COLUMNS)
_SPREADSHEET_ROWS = 1_048_576
_MAX_EMPTY_FRAMES = 10**7  # where each frame has a time, and so takes memory
_UNKNOWN = {"time": math.nan, "source_frame": -1}  # for a frame without rows
_BY_ROW = {"score": np.float32, "returned": np.bool_, "confidence": np.float32, "visible": np.bool_}


class CsvWriter:
    """Writes one row for each track in each frame."""

    def __init__(self, file: BinaryIO, names: Mapping[int, str] | None = None) -> None:
        self._file = file
        self._names = names and {each: text_cell(name) for each, name in names.items()}
        self._frame = 0

    def add(self, columns: Columns) -> None:
        """Append the next frame."""
        # Nine digits identify every float32. What a frame's rows share goes into the template.
        cells = {"frame": f"{self._frame}", "id": "%d", "x": "%.9g", "y": "%.9g", "age": "%d"}
        values = [columns["ids"], *columns["points"].T, columns["ages"]]
        if "times" in columns:
            cells["time"] = "" if np.isnan(columns["times"]) else repr(float(columns["times"]))
        for name in "score", "returned", "source_frame", "confidence", "visible":
            if (column := columns.get(FIELD_OF_COLUMN[name])) is None:
                continue
            if column.ndim:
                cells[name] = "%d" if column.dtype == bool else "%.9g"
                values.append(column)
            else:
                cells[name] = f"{column}"
        if self._names:
            cells["name"] = "%s"
            values.append(np.array([self._names[each] for each in values[0].tolist()], object))
        template = ",".join(cells.values()) + "\n"
        lines = [template % row for row in zip(*(each.tolist() for each in values), strict=True)]
        header = "" if self._file.tell() else ",".join(cells) + "\n"
        self._frame += 1
        self._file.write("".join([header, *lines]).encode())

    def finish(self) -> None:
        if not self._file.tell():
            self._file.write(f"{_HEADER}\n".encode())


def has_track_header(path: Path) -> bool:
    with contextlib.suppress(ValueError), open_text(path) as file:
        return bool(find_header(file, _SCHEMA))
    return False


def read_csv(path: Path) -> TrackHistory:
    """Load and check a CSV track file."""
    # Someone may have added a column of their own with an optional name, so it costs only itself.
    left_out: dict[str, str] = {}
    with open_text(path) as file:
        table = _read_as_written(file)
        if table is None:
            file.seek(0)
            table, _ = read_rows(file, _SCHEMA, find_header(file, _SCHEMA), left_out)
    history = _history(*table, left_out)
    notes = [f"its {name} column is left out: {cause}" for name, cause in left_out.items()]
    if len(history.ids) + 1 == _SPREADSHEET_ROWS:
        notes.append(
            f"it has exactly {_SPREADSHEET_ROWS:,} lines, a spreadsheet's limit: "
            "if one saved it, the later rows are lost"
        )
    for note in notes:
        warnings.warn(f"{printable(path)}: {note}", stacklevel=3)
    return history


def _history(
    table: dict[str, NDArray[np.float64]], texts: list[str], left_out: dict[str, str]
) -> TrackHistory:
    by_frame = np.argsort(table["frame"], kind="stable")

    def column(name: str, dtype: type) -> NDArray[Any]:
        return table[name][by_frame].astype(dtype)

    frames, ids = column("frame", np.int32), column("id", np.int64)
    order = np.lexsort((ids, frames))
    repeats = order[1:][(np.diff(frames[order]) == 0) & (np.diff(ids[order]) == 0)]
    if len(repeats):
        raise ValueError(f"id {ids[repeats[0]]} has two rows in frame {frames[repeats[0]]}")

    frame_count = int(frames.max(initial=-1)) + 1
    optional: dict[str, Any] = {}
    for name, dtype in _BY_ROW.items():
        if name in table:
            optional[FIELD_OF_COLUMN[name]] = column(name, dtype)
    if "name" in table:
        indices = column("name", np.int64)
        named, first, rows = np.unique(ids, return_index=True, return_inverse=True)
        if len(clashes := ids[indices != indices[first][rows]]):
            left_out["name"] = f"the rows of id {clashes[0]} differ in it"
        else:
            optional["names"] = {
                int(each): texts[n] for each, n in zip(named, indices[first], strict=True)
            }
    for name, unknown in _UNKNOWN.items():
        if name in table:
            if frame_count > len(frames) + _MAX_EMPTY_FRAMES:
                left_out[name] = f"over {_MAX_EMPTY_FRAMES:,} frames have no row"
                continue
            rows, values = column(name, type(unknown)), np.full(frame_count, unknown)
            given = ~np.isnan(rows)
            values[frames[given]] = rows[given]
            if len(clashes := frames[given & (values[frames] != rows)]):
                left_out[name] = f"the rows of frame {clashes[0]} differ in it"
            else:
                optional[FIELD_OF_COLUMN[name]] = values
    return TrackHistory(
        frames=frames,
        ids=ids,
        points=np.column_stack([column("x", np.float32), column("y", np.float32)]),
        ages=column("age", np.int32),
        frame_count=frame_count,
        **optional,
    )


def _read_as_written(file: TextIO) -> Table | None:
    """Read a file in the writer's own layout at NumPy's speed, or return None."""
    names = file.readline(HEADER_CHARACTERS).rstrip("\n").split(",")
    if names != [name for name in COLUMNS if name in REQUIRED or name in names]:
        return None
    if not (first := file.readline()).strip():
        return None
    texts = Texts()
    converters: Any = {len(names) - 1: texts.read} if "name" in names else None
    try:
        cells = np.loadtxt(
            itertools.chain([first], file),
            delimiter=",",
            comments=None,
            quotechar='"',
            converters=converters,
            encoding=None,
            ndmin=2,
        )
        table = dict(zip(names, cells.T, strict=True))
    except ValueError:
        return None
    for name, values in table.items():
        low, high, is_whole = COLUMNS[name] or (0, math.inf, False)
        if not np.all((values >= low) & (values <= high)) or (is_whole and np.any(values % 1)):
            return None
    return Table(table, texts.known)
