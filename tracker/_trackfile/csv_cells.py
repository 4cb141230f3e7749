"""The columns of a CSV track file, and the numbers and text in their cells."""

import math
import re
from typing import NamedTuple

from tracker._trackfile.history import MAX_FRAMES


class Column(NamedTuple):
    low: float
    high: float
    is_whole: bool


# No frame is a million pixels wide: such a coordinate has lost its decimal mark.
REQUIRED = {
    "frame": Column(0, MAX_FRAMES - 1, True),
    "id": Column(0, 2**53 - 1, True),
    "x": Column(-1e6, 1e6, False),
    "y": Column(-1e6, 1e6, False),
    "age": Column(0, 2**31 - 1, True),
}
OPTIONAL: dict[str, Column | None] = {
    "time": Column(-1e308, 1e308, False),
    "score": Column(-1.001, 1.001, False),  # a correlation, in float32
    "returned": Column(0, 1, True),
    "source_frame": Column(0, 2**53 - 1, True),
    "confidence": Column(0, 1, False),
    "visible": Column(0, 1, True),
    "name": None,  # text
}
COLUMNS = {**REQUIRED, **OPTIONAL}

_MAX_NAME = 256  # characters

_NUMBER = re.compile(r"[+-]?(?:\d+(?:[.,]\d*)?|[.,]\d+)(?:[eE][+-]?\d+)?")
_MAYBE_THOUSANDS = re.compile(r"[+-]?[1-9]\d{0,2}[.,]\d{3}")
_WORDS = {("time", ""): math.nan} | {
    (name, word): float(word == "true")
    for name in ("returned", "visible")
    for word in ("false", "true")
}
_FORMULA = re.compile(r"'*[=+\-@]")  # which a spreadsheet would run, and any such text made safe


def inert(text: str) -> str:
    """Return text that a spreadsheet will not run as a formula."""
    return f"'{text}" if _FORMULA.match(text) else text


def as_given(text: str) -> str:
    """Undo `inert`."""
    return text.removeprefix("'") if _FORMULA.match(text) else text


def text_cell(text: str) -> str:
    """Return a cell that stays text in a spreadsheet, and that `Texts` reads back."""
    return '"' + inert(text).replace('"', '""') + '"' if text else ""


class Texts:
    """Reads each cell of text as its index in `known`, since rows repeat a few."""

    def __init__(self) -> None:
        self.known: list[str] = []
        self._indices: dict[str, int] = {}

    def read(self, cell: str) -> int:
        if cell not in self._indices:
            text = " ".join(cell.split())
            if len(text) > _MAX_NAME or "\n" in cell:
                raise ValueError(
                    f"{text[:20]!r} goes on for over a line or {_MAX_NAME} characters; "
                    "is a quotation mark unpaired?"
                )
            if "\ufffd" in text or "\0" in text:
                raise ValueError(f"{text!r} is not Unicode; save the file as CSV UTF-8")
            self._indices[cell] = len(self.known)
            self.known.append(as_given(text))
        return self._indices[cell]


class NumberReader:
    """Reads numbers with a decimal point or comma, and never guesses what "1,234" means."""

    def __init__(self, delimiter: str) -> None:
        self._delimiter = delimiter
        self._mark = ""
        self._mark_is_decimal = False
        self._ambiguous = ""

    def read(self, cell: str, name: str, column: Column, line: int) -> float:
        if not _NUMBER.fullmatch(cell):
            if (meaning := _WORDS.get((name, cell.casefold()))) is not None:
                return meaning
            raise ValueError(f"{name} is {cell!r}, not a plain number like 1234.5")
        if mark := "," if "," in cell else "." if "." in cell else "":
            self._record_mark(mark, cell, name, column, line)
        value = float(cell.replace(",", "."))
        if column.is_whole and not value.is_integer():
            raise ValueError(
                f"{name} is {cell!r}, but must be a whole number without thousands separators"
            )
        if not column.low <= value <= column.high:
            hint = "" if column.is_whole else "; a spreadsheet may have dropped its decimal point"
            raise ValueError(f"{name} is {cell!r}, which is out of range{hint}")
        return value

    def _record_mark(self, mark: str, cell: str, name: str, column: Column, line: int) -> None:
        if self._mark not in ("", mark):
            raise ValueError(
                f"{name} is {cell!r}, but earlier numbers use {self._mark!r}; "
                "save the file with one decimal mark and no thousands separators"
            )
        self._mark = mark
        is_doubtful = (mark, self._delimiter) != (".", ",") and _MAYBE_THOUSANDS.fullmatch(cell)
        if not is_doubtful or not column.low <= int(cell.replace(mark, "")) <= column.high:
            self._mark_is_decimal = True
        elif not self._ambiguous:
            self._ambiguous = f"line {line}: {name} is {cell!r}"

    def check_unambiguous(self, other: "NumberReader") -> None:
        """`other`, which has read other columns of the same file, may settle the doubt."""
        is_settled = any(
            each._mark_is_decimal and each._mark == self._mark for each in (self, other)
        )
        if self._ambiguous and not is_settled:
            raise ValueError(
                f"{self._ambiguous}, where {self._mark!r} could mark decimals or thousands; "
                "save the file with four or more decimals and no thousands separators"
            )
