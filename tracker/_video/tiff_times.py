"""The times that ImageJ and OME state for the pages of a TIFF stack."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple
from xml.etree import ElementTree

_SECONDS = {"ns": 1e-9, "us": 1e-6, "ms": 1e-3, "s": 1.0, "min": 60.0, "h": 3600.0, "d": 86400.0}
_SPELLINGS = {"µs": "us", "\\u00b5s": "us", "usec": "us", "msec": "ms", "sec": "s", "second": "s"}
_SPELLINGS |= {"millisecond": "ms", "minute": "min", "hr": "h", "hour": "h", "day": "d"}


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
    except (LookupError, TypeError, ValueError, ArithmeticError, ElementTree.ParseError):
        return None  # not stated, or not as the formats have it
    return clock if 0 < clock.interval < math.inf and clock.pages > 0 else None


def _seconds(value: Any, unit: str) -> float:
    unit = str(unit).lower()
    return float(value) * _SECONDS[_SPELLINGS.get(unit, _SPELLINGS.get(unit[:-1], unit))]


def _imagej_clock(stated: dict[str, Any]) -> Clock:
    # A plain stack calls its time points slices.
    slices = stated.get("slices", 1) if stated.get("frames", 1) > 1 else 1
    interval = _seconds(stated["finterval"], stated.get("tunit", "s"))
    return Clock(interval, int(stated.get("channels", 1) * slices))


def _ome_clock(xml: str, pages: int) -> Clock:
    pixels = ElementTree.fromstring(xml).findall(".//{*}Pixels")[0]
    channels = len(pixels.findall("{*}Channel")) or int(pixels.attrib["SizeC"])
    sizes = {"C": channels, "Z": int(pixels.attrib["SizeZ"])}
    order = pixels.attrib["DimensionOrder"]
    if any(sizes[axis] > 1 for axis in order.partition("T")[2]):
        raise ValueError("time starts again for each channel or slice")
    together = math.prod(sizes.values())
    measured: dict[int, float] = {}
    for plane in pixels.iterfind("{*}Plane[@DeltaT]"):
        time = _seconds(plane.attrib["DeltaT"], plane.get("DeltaTUnit", "s"))
        measured.setdefault(int(plane.attrib["TheT"]), time)
    if len(measured) > 1 and len(measured) * together == pages:
        times = [measured[point] for point in sorted(measured)]
        return Clock((times[-1] - times[0]) / (len(times) - 1), together, times)
    interval = _seconds(pixels.attrib["TimeIncrement"], pixels.get("TimeIncrementUnit", "s"))
    return Clock(interval, together)
