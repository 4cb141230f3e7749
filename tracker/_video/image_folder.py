"""Read a folder of images as the frames of a video."""

import re
from collections.abc import Generator, Sequence
from decimal import Decimal
from pathlib import Path
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from tracker._video.source import Picture, Source

Frame = NDArray[np.uint8]

IMAGE_SUFFIXES = frozenset(
    {".avif", ".bmp", ".jp2", ".jpeg", ".jpg", ".png", ".tif", ".tiff", ".webp"}
    | {".pbm", ".pgm", ".pnm", ".ppm"}
)

VIDEO_SUFFIXES = frozenset(
    {".3gp", ".asf", ".avi", ".flv", ".h264", ".h265", ".hevc", ".m2ts", ".m4v", ".mjpeg", ".mkv"}
    | {".mov", ".mp4", ".mpeg", ".mpg", ".mts", ".mxf", ".ogv", ".ts", ".webm", ".wmv", ".y4m"}
    | {".264", ".265", ".dv", ".f4v", ".ivf", ".m1v", ".m2t", ".m2v", ".mjpg", ".qt", ".vob"}
)


def list_images(folder: Path) -> list[Path]:
    """Return the folder's visible image files in natural order."""
    images = [
        path
        for path in folder.iterdir()
        if path.suffix.lower() in IMAGE_SUFFIXES
        and not path.name.startswith(".")
        and not path.is_dir()
    ]
    if not images:
        if any(path.suffix.lower() in VIDEO_SUFFIXES for path in folder.iterdir()):
            raise ValueError(
                f"{folder} holds videos and no images; name one, or track them all into a folder"
            )
        raise ValueError(
            f"{folder} holds no images (PNG, JPEG, TIFF, ...) or videos; subfolders are not read"
        )
    # Names that are times in seconds: 7.25 comes before 7.5, though 25 is more than 5.
    if all(re.fullmatch(r"\d+(\.\d+)?", path.stem) for path in images):
        return sorted(images, key=lambda path: (Decimal(path.stem), path.name))
    return sorted(images, key=_natural_key)


class Images(Source):
    def __init__(self, name: str, paths: Sequence[Path]) -> None:
        super().__init__(name)
        self._paths, self.frame_count = paths, len(paths)

    def count(self) -> int:
        return len(self._paths)

    def describe(self, number: int) -> str:
        return str(self._paths[number])

    def read(self, wanted: range) -> Generator[Picture, None, None]:
        for number in range(len(self._paths))[wanted.start : wanted.stop : wanted.step]:
            yield Picture(number, None, _decode(self._paths[number]))


def _natural_key(path: Path) -> tuple[list[str | int], str]:
    parts = re.split(r"(\d+)", path.stem.casefold())
    return [int(part) if index % 2 else part for index, part in enumerate(parts)], path.name


def _decode(path: Path) -> NDArray[Any]:
    # cv2.imread cannot open every name that Python can. Unlike IMREAD_UNCHANGED, these flags
    # apply the EXIF orientation and drop alpha.
    data = path.read_bytes()
    try:
        image = cv2.imdecode(
            np.frombuffer(data, np.uint8), cv2.IMREAD_ANYDEPTH | cv2.IMREAD_ANYCOLOR
        )
    except cv2.error:
        image = None
    if image is None or _is_cut_jpeg(data):
        raise ValueError(f"{path} is damaged, or is not an image that OpenCV can decode")
    return image


def _is_cut_jpeg(data: bytes) -> bool:
    """Spot a JPEG without its end marker, which older cv2 releases complete with filler."""
    if not data.startswith(b"\xff\xd8"):
        return False
    at = 2
    # Step over the headers to the first scan: a thumbnail among them has its own end marker.
    while data[at : at + 1] == b"\xff" and data[at + 1 : at + 2] not in (b"\xda", b"\xff"):
        at += 2 + int.from_bytes(data[at + 2 : at + 4], "big")
    return data.find(b"\xff\xd9", at) < 0
