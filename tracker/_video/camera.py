"""Take frames from a camera through ``cv2.VideoCapture``."""

import math
import os
from collections.abc import Generator
from pathlib import Path
from typing import Any, cast

import cv2

from tracker._video.source import Picture, Source

_ATTEMPTS = 3  # USB cameras drop the odd frame, above all as they start


class CameraSource(Source):
    def __init__(self, device: int | str, name: str) -> None:
        super().__init__(name)
        # In the caller's thread, since macOS asks for permission only from the main one.
        self._capture = cv2.VideoCapture(device)
        if not self._capture.isOpened():
            raise OSError(
                f"cannot open {name}: it is absent, in use, or not permitted to this user"
            )
        fps = self._capture.get(cv2.CAP_PROP_FPS)
        self.fps = fps if 0 < fps < math.inf else None

    def read(self, wanted: range) -> Generator[Picture, None, None]:
        first, last = None, 0.0
        try:
            for number in range(wanted[-1] + 1 if wanted else 0):
                image = self._grab(number)
                # A driver with no clock gives 0, -1 or one value for ever.
                stamp = self._capture.get(cv2.CAP_PROP_POS_MSEC)
                time = None
                if stamp > last:
                    first, last = stamp if number == 0 else first or 0.0, stamp
                    time = (stamp - first) / 1000
                if self.abandoned:
                    return
                if number in wanted:
                    yield Picture(number, time, image)
        finally:
            self._capture.release()

    def _grab(self, number: int) -> Any:
        for _ in range(_ATTEMPTS):
            ok, image = self._capture.read()
            if ok:
                return image
        raise OSError(f"{self.name} stopped sending pictures after {number} frames")


def opencv_path(path: Path) -> str:
    """Spell a path so that cv2's video classes take it literally."""
    # FFmpeg reads a relative "12:30.mp4" as a URL whose scheme is "12".
    name = str(path.absolute())
    try:
        name.encode()
    except UnicodeEncodeError:
        # A name that is not UTF-8 crashes cv2 as a str. Newer releases take it as bytes.
        if not _opencv_takes_bytes():
            raise ValueError(f"{path}: this cv2 opens only UTF-8 paths; rename it") from None
        return cast(str, os.fsencode(name))
    return name


def _opencv_takes_bytes() -> bool:
    try:
        cv2.haveImageWriter(cast(str, b".png"))
    except (cv2.error, TypeError):
        return False
    return True
