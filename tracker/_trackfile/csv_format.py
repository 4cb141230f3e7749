"""Track files as CSV: written one way, and read in the ways that spreadsheets save them."""

import codecs
import contextlib
import csv
import itertools
import math
import warnings
from array import array
from pathlib import Path
from typing import Any, BinaryIO, TextIO

import numpy as np
from numpy.typing import NDArray

from tracker._runtime.text import printable
from tracker._trackfile.csv_cells import COLUMNS, OPTIONAL, REQUIRED, NumberReader
from tracker._trackfile.history import FIELD_OF_COLUMN, Columns, TrackHistory

_HEADER = ",".join(REQUIRED)
_HEADER_SEARCH_LINES = 50
_HEADER_CHARACTERS = 10_000
_SPREADSHEET_ROWS = 1_048_576
_MAX_EMPTY_FRAMES = 10**7  # where each frame has a time, and so takes memory
_UNKNOWN = {"time": math.nan, "source_frame": -1}  # for a frame without rows

_Table = dict[str, NDArray[np.float64]]


class CsvWriter:
    """Writes one row for each track in each frame."""

    def __init__(self, file: BinaryIO) -> None:
        self._file = file
        self._frame = 0

    def add(self, columns: Columns) -> None:
        """Append the next frame."""
        # Nine digits identify every float32. What a frame's rows share goes into the template.
        cells = {"frame": f"{self._frame}", "id": "%d", "x": "%.9g", "y": "%.9g", "age": "%d"}
        values = [columns["ids"], *columns["points"].T, columns["ages"]]
        if "times" in columns:
            cells["time"] = "" if np.isnan(columns["times"]) else repr(float(columns["times"]))
        for name, form in ("score", "%.9g"), ("returned", "%d"):
            if FIELD_OF_COLUMN[name] in columns:
                cells[name] = form
                values.append(columns[FIELD_OF_COLUMN[name]])
        if "source_frames" in columns:
            cells["source_frame"] = f"{columns['source_frames']}"
        template = ",".join(cells.values()) + "\n"
        lines = [template % row for row in zip(*(each.tolist() for each in values), strict=True)]
        header = "" if self._file.tell() else ",".join(cells) + "\n"
        self._frame += 1
        self._file.write("".join([header, *lines]).encode())

    def finish(self) -> None:
        if not self._file.tell():
            self._file.write(f"{_HEADER}\n".encode())


def has_track_header(path: Path) -> bool:
    with contextlib.suppress(ValueError), _open(path) as file:
        return bool(_find_header(file))
    return False


def read_csv(path: Path) -> TrackHistory:
    """Load and check a CSV track file."""
    # Someone may have added a column of their own with an optional name, so it costs only itself.
    left_out: dict[str, str] = {}
    with _open(path) as file:
        table = _read_as_written(file)
        if table is None:
            file.seek(0)
            table = _read_as_edited(file, left_out)
    history = _history(table, left_out)
    notes = [f"its {name} column is left out: {cause}" for name, cause in left_out.items()]
    if len(history.ids) + 1 == _SPREADSHEET_ROWS:
        notes.append(
            f"it has exactly {_SPREADSHEET_ROWS:,} lines, a spreadsheet's limit: "
            "if one saved it, the later rows are lost"
        )
    for note in notes:
        warnings.warn(f"{printable(path)}: {note}", stacklevel=3)
    return history


def _open(path: Path) -> TextIO:
    with path.open("rb") as raw:
        is_utf16 = raw.read(2) in (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)
    # Bytes of a legacy code page can only be in titles and notes, which are not used.
    return path.open(encoding="utf-16" if is_utf16 else "utf-8-sig", errors="replace")


def _history(table: _Table, left_out: dict[str, str]) -> TrackHistory:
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
    for name, dtype in ("score", np.float32), ("returned", np.bool_):
        if name in table:
            optional[FIELD_OF_COLUMN[name]] = column(name, dtype)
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


def _read_as_written(file: TextIO) -> _Table | None:
    """Read a file in the writer's own layout at NumPy's speed, or return None."""
    names = file.readline(_HEADER_CHARACTERS).rstrip("\n").split(",")
    if names != [name for name in COLUMNS if name in REQUIRED or name in names]:
        return None
    if not (first := file.readline()).strip():
        return None
    try:
        cells = np.loadtxt(itertools.chain([first], file), delimiter=",", comments=None, ndmin=2)
        table = dict(zip(names, cells.T, strict=True))
    except ValueError:
        return None
    for name, values in table.items():
        low, high, is_whole = COLUMNS[name]
        if not np.all((values >= low) & (values <= high)) or (is_whole and np.any(values % 1)):
            return None
    return table


def _read_as_edited(file: TextIO, left_out: dict[str, str]) -> _Table:
    """Read any layout cell by cell, and name the line of whatever cannot be read."""
    header_line, delimiter, header = _find_header(file)
    left_out |= {name: "two have that name" for name in OPTIONAL if header.count(name) > 1}
    places = {name: header.index(name) for name in COLUMNS if name in header}
    last_required = max(places[name] for name in REQUIRED)
    shared = NumberReader(delimiter)
    numbers = {name: shared if name in REQUIRED else NumberReader(delimiter) for name in places}
    values = {name: array("d") for name in places}
    reader = csv.reader(file, delimiter=delimiter, skipinitialspace=True)

    def blame(name: str, problem: str) -> None:
        if name in REQUIRED:
            raise ValueError(problem) from None
        left_out.setdefault(name, problem)

    def rows() -> Any:
        try:
            yield from (row for row in reader if "".join(row).strip())
        except csv.Error as error:
            raise ValueError(f"line {header_line + reader.line_num}: {error}") from None

    for row in rows():
        line = header_line + reader.line_num
        if len(row) <= last_required or "".join(row[len(header) :]).strip():
            raise ValueError(
                f"line {line}: the header has {len(header)} cells, this row {len(row)}"
            )
        for name, at in places.items():
            try:
                values[name].append(numbers[name].read("".join(row[at : at + 1]).strip(), name))
            except ValueError as error:
                blame(name, f"line {line}: {error}")
    for name, each in numbers.items():
        try:
            each.check_unambiguous(shared)
        except ValueError as error:
            blame(name, str(error))
    return {name: np.array(values[name], np.float64) for name in places if name not in left_out}


def _find_header(file: TextIO) -> tuple[int, str, list[str]]:
    """Read past any title rows, and return the header's line number, delimiter and names."""
    closest: list[str] = []
    for number in range(1, _HEADER_SEARCH_LINES + 1):
        line = file.readline(_HEADER_CHARACTERS).replace("\0", "")
        for delimiter in ",;\t|":
            cells = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), [])
            header = [cell.strip().casefold() for cell in cells]
            found = [name for name in REQUIRED if name in header]
            if len(found) == len(REQUIRED):
                if twice := [name for name in REQUIRED if header.count(name) > 1]:
                    raise ValueError(f"line {number}: two columns are named {twice[0]!r}")
                return number, delimiter, header
            closest = max(closest, found, key=len)
    if closest:
        missing = ", ".join(name for name in REQUIRED if name not in closest)
        raise ValueError(f"the header lacks {missing}; it needs {_HEADER}")
    raise ValueError(f"not a track file: it has no header row of {_HEADER}")
