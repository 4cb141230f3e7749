"""Read one image that is no TIFF, with cv2."""

import re
import struct
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from tracker._video.source import check_size

_JPEG = b"\xff\xd8"
_JPEG_FRAMES = frozenset(range(0xC0, 0xD0)) - {0xC4, 0xC8, 0xCC}
_JPEG_SCAN = 0xDA
_JPEG_MARKER = re.compile(rb"\xff[^\x00\x01\xd0-\xd8\xff]")

# What comes before the width and height, and their layout. cv2 has no call that reads them alone.
_SIZE_FIELDS = [
    (re.compile(before, re.DOTALL), layout)
    for before, layout in [
        (rb"\x89PNG.{8}IHDR", ">II"),
        (rb"BM.{12}\x0c\0\0\0", "<HH"),
        (rb"BM.{16}", "<ii"),
        (rb"GIF8.a", "<HH"),
        (rb"(\0\0\0\x0cjP  .{0,65536}?)?\xff\x4f\xff\x51.{4}", ">II"),  # JPEG 2000
        (rb".{4}ftyp.{0,65536}?ispe.{4}", ">II"),  # AVIF
    ]
]
_PNM_SIZE = re.compile(
    rb"P[1-6fF](?:\s|#[^\r\n]*[\r\n])+(\d{1,20})(?:\s|#[^\r\n]*[\r\n])+(\d{1,20})"
)


def read_still(path: Path) -> NDArray[Any]:
    """Return grey or BGR pixels of the file's own type, upright and without alpha."""
    data = path.read_bytes()  # cv2.imread cannot open every name that Python can
    check_size(path, *_stated_size(data))
    try:
        # Unlike IMREAD_UNCHANGED, these flags apply the EXIF orientation and drop alpha.
        image = cv2.imdecode(
            np.frombuffer(data, np.uint8), cv2.IMREAD_ANYDEPTH | cv2.IMREAD_ANYCOLOR
        )
    except cv2.error:
        image = None
    if image is None or _is_cut_jpeg(data):
        raise ValueError(f"{path} is damaged, or is not an image that OpenCV can decode")
    check_size(path, image.shape[1], image.shape[0])
    return image


def _stated_size(data: bytes) -> tuple[int, int]:
    """Return zeros where it is unknown. WebP cannot state a picture over the limit."""
    if found := _PNM_SIZE.match(data):
        return int(found[1]), int(found[2])
    try:
        for marker, at in _jpeg_segments(data):
            if marker in _JPEG_FRAMES:
                height, width = struct.unpack_from(">HH", data, at + 3)
                return width, height
        for before, layout in _SIZE_FIELDS:
            if found := before.match(data):
                width, height = struct.unpack_from(layout, data, found.end())
                return abs(width), abs(height)
    except struct.error:
        pass
    return 0, 0


def _jpeg_segments(data: bytes) -> Iterator[tuple[int, int]]:
    """Yield each marker up to the first scan, and where its segment begins."""
    at, marker = 2, 0
    while data.startswith(_JPEG) and marker != _JPEG_SCAN:
        if not (found := _JPEG_MARKER.search(data, at)):
            return
        marker, at = found[0][1], found.end()
        yield marker, at
        at += int.from_bytes(data[at : at + 2], "big")


def _is_cut_jpeg(data: bytes) -> bool:
    """Spot a JPEG without its end marker, which older cv2 releases complete with filler."""
    # A thumbnail among the headers has its own end marker.
    scans = [at for marker, at in _jpeg_segments(data) if marker == _JPEG_SCAN]
    return bool(scans) and data.find(b"\xff\xd9", scans[0]) < 0
