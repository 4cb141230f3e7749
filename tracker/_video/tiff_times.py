"""The times that ImageJ and OME state for the pages of a TIFF stack."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple
from xml.etree import ElementTree

_SECONDS = {"ns": 1e-9, "us": 1e-6, "ms": 1e-3, "s": 1.0, "min": 60.0, "h": 3600.0, "d": 86400.0}
_SPELLINGS = {"µs": "us", "\\u00b5s": "us", "usec": "us", "msec": "ms", "sec": "s", "second": "s"}
_SPELLINGS |= {"millisecond": "ms", "minute": "min", "hr": "h", "hour": "h", "day": "d"}
# Not stated, or not as the formats have it.
_UNSTATED = LookupError, TypeError, ValueError, ArithmeticError, ElementTree.ParseError


class Clock(NamedTuple):
    interval: float  # seconds
    pages: int = 1  # that share a time: channels and slices
    measured: Sequence[float] = ()  # for each time point, where the file has them

    def time(self, page: int) -> float:
        """Return the seconds from the first page. The page after the last has a time too."""
        point = page // self.pages
        if not self.measured:
            return point * self.interval
        last = min(point, len(self.measured) - 1)
        return self.measured[last] - self.measured[0] + (point - last) * self.interval


def read_clock(tiff: Any, pages: int) -> Clock | None:
    try:
        description = tiff.pages[0].description
        if description.rstrip().endswith("OME>"):
            clock = _ome_clock(description, pages)
        else:
            clock = _imagej_clock(tiff.imagej_metadata or {})
    except _UNSTATED:
        return None
    return clock if 0 < clock.interval < math.inf and clock.pages > 0 else None


def interleaved_pages(tiff: Any) -> int:
    """How many channels and slices of a hyperstack come in turn before its next time point."""
    try:
        description = tiff.pages[0].description
        if description.rstrip().endswith("OME>"):
            sizes = _ome_sizes(ElementTree.fromstring(description).findall(".//{*}Pixels")[0])
        else:
            stated, names = tiff.imagej_metadata or {}, ("channels", "slices", "frames")
            sizes = {
                axis: int(stated.get(name, 1)) for axis, name in zip("CZT", names, strict=True)
            }
    except _UNSTATED:
        return 1
    axes = [axis for axis, size in sizes.items() if size > 1]
    # With one time point, the slowest axis stands for time.
    return math.prod(sizes[axis] for axis in axes[: axes.index("T") if "T" in axes else -1])


def _seconds(value: Any, unit: str) -> float:
    unit = str(unit).lower()
    return float(value) * _SECONDS[_SPELLINGS.get(unit, _SPELLINGS.get(unit[:-1], unit))]


def _imagej_clock(stated: dict[str, Any]) -> Clock:
    # A plain stack calls its time points slices.
    slices = stated.get("slices", 1) if stated.get("frames", 1) > 1 else 1
    interval = _seconds(stated["finterval"], stated.get("tunit", "s"))
    return Clock(interval, int(stated.get("channels", 1) * slices))


def _ome_sizes(pixels: ElementTree.Element) -> dict[str, int]:
    """The pages along each axis, the fastest first. The colours of a channel share a page."""
    sizes = {
        axis: int(pixels.attrib[f"Size{axis}"]) for axis in pixels.attrib["DimensionOrder"][2:]
    }
    return sizes | {"C": len(pixels.findall("{*}Channel")) or sizes["C"]}


def _ome_clock(xml: str, pages: int) -> Clock:
    pixels = ElementTree.fromstring(xml).findall(".//{*}Pixels")[0]
    sizes, order = _ome_sizes(pixels), pixels.attrib["DimensionOrder"]
    if any(sizes[axis] > 1 for axis in order.partition("T")[2]):
        raise ValueError("time starts again for each channel or slice")
    together = sizes["C"] * sizes["Z"]
    measured: dict[int, float] = {}
    for plane in pixels.iterfind("{*}Plane[@DeltaT]"):
        time = _seconds(plane.attrib["DeltaT"], plane.get("DeltaTUnit", "s"))
        measured.setdefault(int(plane.attrib["TheT"]), time)
    if len(measured) > 1 and len(measured) * together == pages:
        times = [measured[point] for point in sorted(measured)]
        return Clock((times[-1] - times[0]) / (len(times) - 1), together, times)
    interval = _seconds(pixels.attrib["TimeIncrement"], pixels.get("TimeIncrementUnit", "s"))
    return Clock(interval, together)
