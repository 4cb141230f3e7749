"""Track files as CSV: written one way, and read in the ways that spreadsheets save them."""

import codecs
import contextlib
import csv
import itertools
import re
import warnings
from array import array
from pathlib import Path
from typing import BinaryIO, TextIO

import numpy as np
from numpy.typing import NDArray

from tracker._trackfile.history import Observations, TrackHistory

_NAMES = ("frame", "id", "x", "y", "age")
_HEADER = ",".join(_NAMES) + "\n"
_ROW = "%d,%d,%.9g,%.9g,%d\n"  # nine digits identify every float32

# No frame is a million pixels wide: such a coordinate has lost its decimal mark.
_MIN = (0, 0, -1e6, -1e6, 0)
_MAX = (2**31 - 2, 2**53 - 1, 1e6, 1e6, 2**31 - 1)
_WHOLE = (True, True, False, False, True)

_HEADER_SEARCH_LINES = 50
_SPREADSHEET_ROWS = 1_048_576
_NUMBER = re.compile(r"[+-]?(?:\d+(?:[.,]\d*)?|[.,]\d+)(?:[eE][+-]?\d+)?")
_MAYBE_THOUSANDS = re.compile(r"[+-]?[1-9]\d{0,2}[.,]\d{3}")


class CsvWriter:
    """Writes one row for each track in each frame."""

    def __init__(self, file: BinaryIO) -> None:
        self._file = file
        self._frame = 0
        file.write(_HEADER.encode())

    def add(self, tracks: Observations) -> None:
        """Append the next frame."""
        x, y = tracks.points.T.tolist()
        rows = zip(itertools.repeat(self._frame), tracks.ids.tolist(), x, y, tracks.ages.tolist())
        self._file.write("".join([_ROW % row for row in rows]).encode())
        self._frame += 1


def has_track_header(path: Path) -> bool:
    with contextlib.suppress(ValueError), _open(path) as file:
        return bool(_find_header(file))
    return False


def _open(path: Path) -> TextIO:
    with path.open("rb") as raw:
        is_utf16 = raw.read(2) in (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)
    # Bytes of a legacy code page can only be in titles and notes, which are not used.
    return path.open(encoding="utf-16" if is_utf16 else "utf-8-sig", errors="replace")


def read_csv(path: Path) -> TrackHistory:
    """Load and check a CSV track file."""
    with _open(path) as file:
        table = _read_as_written(file)
        if table is None:
            file.seek(0)
            table = _read_as_edited(file)
    if len(table) + 1 == _SPREADSHEET_ROWS:
        warnings.warn(
            f"{path} has exactly {_SPREADSHEET_ROWS:,} lines, a spreadsheet's limit: "
            "if one saved it, the later rows are lost",
            stacklevel=3,
        )

    table = table[np.argsort(table[:, 0], kind="stable")]
    frames, ids = table[:, 0].astype(np.int32), table[:, 1].astype(np.int64)
    order = np.lexsort((ids, frames))
    repeats = order[1:][(np.diff(frames[order]) == 0) & (np.diff(ids[order]) == 0)]
    if len(repeats):
        raise ValueError(f"id {ids[repeats[0]]} has two rows in frame {frames[repeats[0]]}")
    return TrackHistory(
        frames=frames,
        ids=ids,
        points=table[:, 2:4].astype(np.float32),
        ages=table[:, 4].astype(np.int32),
        frame_count=int(frames.max(initial=-1)) + 1,
    )


def _read_as_written(file: TextIO) -> NDArray[np.float64] | None:
    """Read a file in the writer's own layout at NumPy's speed, or return None."""
    if file.readline() != _HEADER or not (first := file.readline()).strip():
        return None
    try:
        table = np.loadtxt(itertools.chain([first], file), delimiter=",", comments=None, ndmin=2)
    except ValueError:
        return None
    if table.shape[1] != len(_NAMES):
        return None
    in_range = np.all((table >= _MIN) & (table <= _MAX))
    return table if in_range and not np.any(table[:, np.array(_WHOLE)] % 1) else None


def _read_as_edited(file: TextIO) -> NDArray[np.float64]:
    """Read any layout cell by cell, and name the line of whatever cannot be read."""
    header_line, delimiter, header = _find_header(file)
    columns = [header.index(name) for name in _NAMES]
    numbers = _NumberReader(delimiter)
    values = array("d")
    reader = csv.reader(file, delimiter=delimiter, skipinitialspace=True)
    try:
        for row in reader:
            if not "".join(row).strip():
                continue
            if len(row) <= max(columns) or "".join(row[len(header) :]).strip():
                raise ValueError(f"the header has {len(header)} cells, this row {len(row)}")
            values.extend(numbers.read(row[at].strip(), which) for which, at in enumerate(columns))
    except (ValueError, csv.Error) as error:
        raise ValueError(f"line {header_line + reader.line_num}: {error}") from None
    numbers.check_unambiguous()
    return np.array(values, np.float64).reshape(-1, len(_NAMES))


def _find_header(file: TextIO) -> tuple[int, str, list[str]]:
    """Read past any title rows, and return the header's line number, delimiter and names."""
    closest: list[str] = []
    for number in range(1, _HEADER_SEARCH_LINES + 1):
        line = file.readline(10_000).replace("\0", "")
        for delimiter in ",;\t|":
            cells = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), [])
            header = [cell.strip().casefold() for cell in cells]
            found = [name for name in _NAMES if name in header]
            if len(found) == len(_NAMES):
                if twice := [name for name in _NAMES if header.count(name) > 1]:
                    raise ValueError(f"line {number}: two columns are named {twice[0]!r}")
                return number, delimiter, header
            closest = max(closest, found, key=len)
    if closest:
        missing = ", ".join(name for name in _NAMES if name not in closest)
        raise ValueError(f"the header lacks {missing}; it needs {_HEADER.strip()}")
    raise ValueError(f"not a track file: it has no header row of {_HEADER.strip()}")


class _NumberReader:
    """Reads numbers with a decimal point or comma, and never guesses what "1,234" means."""

    def __init__(self, delimiter: str) -> None:
        self._delimiter = delimiter
        self._mark = ""
        self._mark_is_decimal = False
        self._ambiguous = ""

    def read(self, cell: str, column: int) -> float:
        name = _NAMES[column]
        if not _NUMBER.fullmatch(cell):
            raise ValueError(f"{name} is {cell!r}, not a plain number like 1234.5")
        if mark := "," if "," in cell else "." if "." in cell else "":
            self._record_mark(mark, cell, name)
        value = float(cell.replace(",", "."))
        if _WHOLE[column] and not value.is_integer():
            raise ValueError(
                f"{name} is {cell!r}, but must be a whole number without thousands separators"
            )
        if not _MIN[column] <= value <= _MAX[column]:
            hint = "" if _WHOLE[column] else "; a spreadsheet may have dropped its decimal point"
            raise ValueError(f"{name} is {cell!r}, which is out of range{hint}")
        return value

    def _record_mark(self, mark: str, cell: str, name: str) -> None:
        if self._mark not in ("", mark):
            raise ValueError(
                f"{name} is {cell!r}, but earlier numbers use {self._mark!r}; "
                "save the file with one decimal mark and no thousands separators"
            )
        self._mark = mark
        if (mark, self._delimiter) == (".", ",") or not _MAYBE_THOUSANDS.fullmatch(cell):
            self._mark_is_decimal = True
        elif not self._ambiguous:
            self._ambiguous = f"{name} is {cell!r}"

    def check_unambiguous(self) -> None:
        if self._ambiguous and not self._mark_is_decimal:
            raise ValueError(
                f"{self._ambiguous}, where {self._mark!r} could mark decimals or thousands; "
                "save the file with four or more decimals and no thousands separators"
            )
