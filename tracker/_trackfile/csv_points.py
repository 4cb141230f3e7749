"""A CSV of the points that someone chose in a video."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tracker._inputs.images import MAX_SIDE
from tracker._inputs.queries import MAX_QUERIES
from tracker._runtime.text import printable
from tracker._trackfile.csv_cells import REQUIRED, Column
from tracker._trackfile.csv_table import Header, Schema, find_header, open_text, read_rows

_PLACE = Column(-MAX_SIDE, MAX_SIDE, False)
_SCHEMA = Schema(
    "a points file",
    ("x", "y"),
    {"frame": REQUIRED["frame"], "x": _PLACE, "y": _PLACE, "id": None, "name": None, "label": None},
)
_WHOLE = re.compile(r"([0-9]{1,15})(?:[.,]00?)?")
# Without a frame column, one of these would be passed over, and every point put in one frame.
_LIKE_A_FRAME = re.compile(r"frame|slice|^(?:t|f|time.*|seconds?|axis-0)\b")
_SUMMARIES = ("total", "totals", "grand total", "sum", "mean", "average")


class ChosenPoints(NamedTuple):
    frames: NDArray[np.int64] | None  # (N,), or None if the file has no such column
    points: NDArray[np.float64]  # (N, 2)
    ids: NDArray[np.int64]  # (N,): the file's own, or else counted from 0
    names: dict[int, str] | None  # by id
    lines: Sequence[int]


def read_points_file(path: Path) -> ChosenPoints:
    try:
        return _read(path)
    except ValueError as error:
        raise ValueError(printable(f"{path}: {error}")) from None


def _read(path: Path) -> ChosenPoints:
    with open_text(path) as file:
        header = find_header(file, _SCHEMA)
        _check_frames(header)
        # ImageJ's "Label" is the image's name, so it yields to a column of names.
        skipped = "label" if "name" in header.names else ""
        header = header._replace(names=["" if name == skipped else name for name in header.names])
        (values, known), lines = read_rows(file, _SCHEMA, header, most=MAX_QUERIES)
    if not lines:
        raise ValueError("it has a header and no points")

    def texts(name: str) -> list[str] | None:
        return [known[int(index)] for index in values[name]] if name in values else None

    keys, names = texts("id"), texts("name") or texts("label")
    for column in filter(None, (keys, names)):
        for text, line in zip(column[1:], lines[1:], strict=True):
            if text.casefold().rstrip(":") in _SUMMARIES:
                raise ValueError(
                    f"line {line}: {text!r} looks like a summary of the rows above; "
                    "remove the row, or if it is a point, rename it"
                )
    ids = list(range(len(lines)))
    if keys and any(keys):
        wholes = [int(match[1]) for key in keys if (match := _WHOLE.fullmatch(key))]
        are_numbers = len(wholes) == len(keys)
        _check_distinct(wholes if are_numbers else keys, lines)
        if are_numbers:
            ids = wholes
        else:
            names = [
                " ".join(filter(None, pair))
                for pair in zip(keys, names or [""] * len(keys), strict=True)
            ]
    return ChosenPoints(
        values["frame"].astype(np.int64) if "frame" in values else None,
        np.column_stack([values["x"], values["y"]]),
        np.array(ids, np.int64),
        dict(zip(ids, names, strict=True)) if names and any(names) else None,
        lines,
    )


def _check_frames(header: Header) -> None:
    if "frame" not in header.names and (like := list(filter(_LIKE_A_FRAME.search, header.names))):
        raise ValueError(
            f"line {header.line}: there is a column {like[0]!r}, and none named 'frame'. If it has "
            "frame numbers, name it so and count them from 0; otherwise remove it"
        )


def _check_distinct(ids: Sequence[int | str], lines: Sequence[int]) -> None:
    first: dict[int | str, int] = {}
    for each, line in zip(ids, lines, strict=True):
        if each == "":
            raise ValueError(f"line {line}: id is empty, but other points have one")
        if first.setdefault(each, line) != line:
            raise ValueError(
                f"line {line}: id {each!r} is on line {first[each]} too; give each point once, "
                "in a frame where it is seen"
            )
