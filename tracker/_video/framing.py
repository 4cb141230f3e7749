"""Follow the chain of pages, tags or blocks that some containers are made of.

FFmpeg passes over a break in it without a word. Each walk yields how many bytes are sound so far,
and raises at a break. Damage mostly begins inside a unit, so one with no checksum is sound only
once the next is found to begin rightly.
"""

import struct
import zlib
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import BinaryIO

from tracker._video.source import ENDLESS, Broken, Truncated

_MIRRORED = bytes(int(f"{byte:08b}"[::-1], 2) for byte in range(256))
_ASF_PROPERTIES = bytes.fromhex("a1dcab8c47a9cf118ee400c00c205365")
_MAX_ASF_HEADER = 1 << 26  # bytes
_MXF_KEY = b"\x06\x0e\x2b\x34"


class Framing:
    """Does nothing for other containers, or for what is no file. Close it after use."""

    def __init__(self, kind: str, path: Path | None) -> None:
        self._kind, self._sound = kind, 0
        self._file = path.open("rb") if path and kind in _WALKS else None
        self._walk = _WALKS[kind](self._file) if self._file else iter(())

    def close(self) -> None:
        if self._file:
            self._file.close()

    def check_before(self, position: int) -> None:
        """Raise if the packets before the one at `position` may be spoilt, or some are missing."""
        self._reach(position + (self._kind == "asf"))  # where several share a position

    def check_end(self) -> None:
        if self._kind in ("asf", "gif", "ogg"):  # the others may be followed by anything
            self._reach(ENDLESS)

    def _reach(self, end: int) -> None:
        while self._sound < end:
            self._sound = next(self._walk, ENDLESS)


def _take(file: BinaryIO, count: int) -> bytes:
    if len(data := file.read(count)) < count:
        raise Truncated
    return data


def _ogg(file: BinaryIO) -> Iterator[int]:
    """RFC 3533: each stream numbers its pages, and flags its last."""
    due: dict[int, int | None] = {}  # the next page of each stream that is open
    while (head := file.read(27)).startswith(b"OggS") and len(head) == 27:
        flags, granule, stream, number, checksum = struct.unpack_from("<BqIII", head, 5)
        lengths = _take(file, head[26])
        page = head[:22] + bytes(4) + head[26:] + lengths + _take(file, sum(lengths))
        # Its CRC is zlib's, with the bits in the other order and without the inversions.
        mirrored = zlib.crc32(page.translate(_MIRRORED), 0xFFFFFFFF) ^ 0xFFFFFFFF
        if int(f"{mirrored:032b}"[::-1], 2) != checksum:
            raise Broken
        if not flags & 2 and due.get(stream) not in (None, number):
            raise Broken
        due[stream] = number + 1 if granule else None  # a broadcast is joined after its headers
        if flags & 4:
            del due[stream]
        yield file.tell()
    if head and due:
        raise Broken if len(head) == 27 else Truncated


def _asf(file: BinaryIO) -> Iterator[int]:
    """Its packets are of one size and begin alike. A finished file states their number."""
    (length,) = struct.unpack_from("<Q", _take(file, 24), 16)
    properties = file.read(min(length, _MAX_ASF_HEADER)).partition(_ASF_PROPERTIES)[2]
    if len(properties) < 84 or length > _MAX_ASF_HEADER:
        return
    count, flags, least, size = struct.unpack_from("<40xQ24xIII", properties)
    if flags & 1 or not 0 < least == size:  # a broadcast
        return
    file.seek(first := length + 50)
    opening = file.read(1)
    for start in range(first, first + count * size, size):
        file.seek(start)
        if _take(file, 1) != opening and opening == b"\x82":
            raise Broken
        yield start
    file.seek(first + count * size - 1)
    _take(file, 1)


def _flv(file: BinaryIO) -> Iterator[int]:
    start = 0
    while len(head := file.read(11)) == 11:
        if head.startswith(b"FLV"):  # also where files were joined
            size = int.from_bytes(head[5:9], "big")
        elif head[0] & 0x1F in (8, 9, 15, 18) and head[8:].count(0) > 1:  # its kind and stream
            size = 11 + int.from_bytes(head[1:4], "big")
        else:
            raise Broken
        yield start
        start = file.seek(start + size + 4)


def _mxf(file: BinaryIO) -> Iterator[int]:
    """SMPTE 336: a key, a length and a value."""
    start = file.seek(max(file.read(1 << 16).find(_MXF_KEY), 0))
    size = file.seek(0, 2)
    while start + 17 <= size:
        file.seek(start)
        if not (head := file.read(17)).startswith(_MXF_KEY):
            raise Broken
        yield start
        length = head[16] if head[16] < 128 else int.from_bytes(file.read(head[16] - 128), "big")
        start = file.tell() + length


def _gif(file: BinaryIO) -> Iterator[int]:
    """Some lack the semicolon at the end."""

    def skip_palette(flags: int) -> None:
        _take(file, 6 << (flags & 7) if flags & 128 else 0)

    skip_palette(_take(file, 13)[10])
    while (mark := file.read(1)) not in (b"", b";"):
        if mark not in b"!,":
            raise Broken
        yield file.tell() - 1
        if mark == b",":
            skip_palette(_take(file, 9)[8])
        _take(file, 1)
        while length := _take(file, 1)[0]:
            _take(file, length)


_WALKS: dict[str, Callable[[BinaryIO], Iterator[int]]] = {
    "asf": _asf,
    "flv": _flv,
    "gif": _gif,
    "mxf": _mxf,
    "ogg": _ogg,
}
