"""Put the names of images in order of time."""

import re
from collections.abc import Sequence
from decimal import Decimal
from itertools import pairwise
from pathlib import Path

# A number as programs print it, but no part of a dotted date or version. A dash is a sign only
# where it cannot be a separator.
_NUMBER = re.compile(r"((?:(?<![^_= ])-)?(?<!\d)(?<!\d\.)\d+(?:\.\d+)?(?:e-\d\d)?(?!\d|\.\d)|\d+)")
_FRACTION = re.compile(r"\d\.(\d+)$")
_CLOCK_DIGITS = 6  # no counter gets this long without padding


def in_order(paths: Sequence[Path]) -> list[Path]:
    """Sort by the numbers in the names.

    `img_0.15` comes before `img_0.2` if those are times, and `take1.15` after `take1.2` if those
    are counters. Where the two orders differ, the names must show which is meant.
    """
    signed = not all(re.search(r"(?<![^_= ])-\d", path.stem) for path in paths)
    times = {path: _as_decimals(path.stem, signed) for path in paths}
    by_counter = sorted(paths, key=lambda path: (_as_counters(path.stem), path.name))
    by_time = sorted(by_counter, key=times.__getitem__)
    if by_time == by_counter:
        return by_time

    numbers = [number for path in paths for number in _NUMBER.findall(path.stem)]
    fractions = {found[1] for number in numbers if (found := _FRACTION.search(number))}
    stems = {path.stem.casefold(): tuple(times[path]) for path in paths}
    if len(set(stems.values())) < len(stems):  # 1.1 and 1.10
        return by_counter
    if (
        all(re.fullmatch(r"\d+(\.\d+)?", stem) for stem in stems)
        or len({len(each) for each in fractions}) <= 1
        or any(len(each) >= _CLOCK_DIGITS or re.match(r"0\d", each) for each in fractions)
    ):
        return by_time
    if any(re.search(r"\d0$", each) for each in fractions):  # a time would have lost that zero
        return by_counter
    even_times = _is_even([times[path] for path in by_time])
    if even_times != _is_even([_as_counters(path.stem) for path in by_counter]):
        return by_time if even_times else by_counter
    first, second = next(pair for pair in zip(by_time, by_counter, strict=True) if len({*pair}) > 1)
    raise ValueError(
        f"{first.parent}: {first.name} comes before {second.name} if the names are decimals, and "
        "after it if they are counters; pad the numbers with zeros to one length"
    )


def _as_counters(stem: str) -> list[str | Decimal]:
    parts = re.split(r"(\d+)", stem.casefold())
    return [Decimal(part) if index % 2 else part for index, part in enumerate(parts)]


def _as_decimals(stem: str, signed: bool) -> list[str | Decimal]:
    parts = _NUMBER.split(stem.casefold())
    return [
        Decimal(part if signed else part.lstrip("-")) if index % 2 else part
        for index, part in enumerate(parts)
    ]


def _is_even(keys: Sequence[list[str | Decimal]]) -> bool:
    """Return whether the names go up by one step throughout, but for a few that are missing."""
    steps = [
        tuple(
            b - a
            for a, b in zip(*pair, strict=False)
            if isinstance(a, Decimal) and isinstance(b, Decimal)
        )
        for pair in pairwise(keys)
    ]
    usual = sorted(steps)[len(steps) // 2]
    return len(steps) > 1 and steps.count(usual) > 0.75 * len(steps)
