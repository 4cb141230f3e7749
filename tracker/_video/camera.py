"""Take frames from a camera through ``cv2.VideoCapture``."""

import math
from collections.abc import Generator
from typing import Any

import cv2

from tracker._video.source import Picture, Source

_ATTEMPTS = 3  # USB cameras drop the odd frame, above all as they start


class CameraSource(Source):
    is_endless = True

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
        first = 0.0
        try:
            for number in range(wanted[-1] + 1 if wanted else 0):
                image = self._grab(number)
                stamp = self._capture.get(cv2.CAP_PROP_POS_MSEC)
                first = first if number else stamp
                if self.abandoned:
                    return
                if number in wanted:
                    # A driver with no clock gives 0, -1 or one value for ever.
                    has_clock = stamp > first if number else stamp > 0
                    yield Picture(number, (stamp - first) / 1000 if has_clock else None, image)
        finally:
            self._capture.release()

    def _grab(self, number: int) -> Any:
        for _ in range(_ATTEMPTS):
            ok, image = self._capture.read()
            if ok:
                return image
        raise OSError(f"{self.name} stopped sending pictures after {number} frames")
