"""Read the named columns of a CSV, in the ways that people and spreadsheets save one."""

import codecs
import csv
import itertools
import re
from array import array
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import NamedTuple, TextIO

import numpy as np
from numpy.typing import NDArray

from tracker._trackfile.csv_cells import Column, NumberReader, Texts

HEADER_CHARACTERS = 10_000
_HEADER_SEARCH_LINES = 50
_TRIMMINGS = re.compile(r"^#\s*|\s*[(\[](?:px|pixels?)[)\]]$")  # NumPy's mark, and the unit


class Schema(NamedTuple):
    """A kind of file."""

    title: str
    required: tuple[str, ...]
    columns: Mapping[str, Column | None]  # those too; None for text


class Table(NamedTuple):
    values: dict[str, NDArray[np.float64]]  # of a column of text, indices into `texts`
    texts: list[str]


class Header(NamedTuple):
    line: int
    delimiter: str
    names: list[str]


def open_text(path: Path) -> TextIO:
    with path.open("rb") as raw:
        is_utf16 = raw.read(2) in (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)
    # Bytes of a legacy code page do no harm in titles and notes. `Texts` refuses them in a name.
    return path.open(encoding="utf-16" if is_utf16 else "utf-8-sig", errors="replace")


def find_header(file: TextIO, schema: Schema) -> Header:
    """Read past any title rows, and the header."""
    closest: list[str] = []
    for number in range(1, _HEADER_SEARCH_LINES + 1):
        line = file.readline(HEADER_CHARACTERS).replace("\0", "")
        for delimiter in ",;\t|":
            cells = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), [])
            names = [_TRIMMINGS.sub("", cell.strip().casefold()) for cell in cells]
            found = [name for name in schema.required if name in names]
            if len(found) == len(schema.required):
                return Header(number, delimiter, names)
            closest = max(closest, found, key=len)
    needed = ",".join(schema.required)
    if closest:
        missing = ", ".join(name for name in schema.required if name not in closest)
        raise ValueError(f"the header lacks {missing}; it needs {needed}")
    raise ValueError(f"not {schema.title}: it has no header row of {needed}")


def read_rows(
    file: TextIO,
    schema: Schema,
    header: Header,
    left_out: dict[str, str] | None = None,
    most: int | None = None,
) -> tuple[Table, "array[int]"]:
    """Read cell by cell, and name the line of whatever cannot be read. Return each row's line too.

    With `left_out`, a fault in an optional column costs only that column, and is noted there.
    """
    places = {name: header.names.index(name) for name in schema.columns if name in header.names}
    vital = list(places) if left_out is None else schema.required
    last_required = max(places[name] for name in schema.required)
    shared, texts = NumberReader(header.delimiter), Texts()
    numbers = {name: shared if name in vital else NumberReader(header.delimiter) for name in places}
    values, lines = {name: array("d") for name in places}, array("q")

    def blame(name: str, problem: str) -> None:
        if left_out is None or name in vital:
            raise ValueError(problem) from None
        left_out.setdefault(name, problem)

    for name in places:
        if header.names.count(name) > 1:
            twice = f"line {header.line}: two columns are named {name!r}"
            blame(name, twice if name in vital else "two have that name")
    for line, row in _rows(file, header):
        if len(row) <= last_required or "".join(row[len(header.names) :]).strip():
            raise ValueError(
                f"line {line}: the header has {len(header.names)} cells, this row {len(row)}"
            )
        if len(lines) == most:
            raise ValueError(f"line {line}: the limit is {most:,} rows")
        lines.append(line)
        for name, at in places.items():
            cell, column = "".join(row[at : at + 1]).strip(), schema.columns[name]
            try:
                value = numbers[name].read(cell, name, column, line) if column else texts.read(cell)
                values[name].append(value)
            except ValueError as error:
                blame(name, f"line {line}: {error}")
    for name, each in numbers.items():
        try:
            each.check_unambiguous(shared)
        except ValueError as error:
            blame(name, str(error))
    kept = [name for name in places if name not in (left_out or ())]
    return Table({name: np.array(values[name], np.float64) for name in kept}, texts.known), lines


def _rows(file: TextIO, header: Header) -> Iterator[tuple[int, list[str]]]:
    """Yield each row that is not blank, with the line on which it begins."""
    # An empty line is added, which comes out as a last row unless a quotation has swallowed it.
    lines = itertools.chain(file, [""])
    reader = csv.reader(lines, delimiter=header.delimiter, skipinitialspace=True)
    line = after = header.line + 1
    try:
        for row in reader:
            line, after = after, header.line + reader.line_num + 1
            if "".join(row).strip():
                yield line, row
    except csv.Error as error:
        raise ValueError(f"line {after}: {error}") from None
    if row:
        raise ValueError(f"line {line}: a quotation mark is never closed")
