"""The frames that a benchmark works on, and the places where a caller may hold them."""

import dataclasses
import itertools
from collections.abc import Iterator, Sequence
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from tracker import _opencv
from tracker._api.memory import pinned_empty
from tracker._draw.drawing import draw_keypoints
from tracker._runtime import gpus
from tracker._video.reader import describe_frame, read_video

PLACES = {"numpy": "NumPy", "bgr": "NumPy, BGR", "pinned": "Pinned", "device": "On the GPU"}
GPU_PLACES = ("pinned", "device")

_MAX_PIXELS = 120_000_000  # of a clip, which is held in memory
_MAX_SKIPPED = 300  # frames without features, as a film may open with
_MIN_KEYPOINTS = 10


@dataclasses.dataclass(frozen=True, eq=False)
class Scene:
    """Two or more grey frames of one size, and how many features to find in them."""

    frames: Sequence[NDArray[Any]]
    features: int

    @property
    def size(self) -> tuple[int, int]:
        height, width = self.frames[0].shape
        return width, height


def back_and_forth(count: int) -> Iterator[int]:
    """Yield 0, 1, ..., count - 1, count - 2, ... for ever, so that a clip has no cut."""
    return itertools.cycle([*range(count), *range(count - 2, 0, -1)])


def placed(array: NDArray[Any], place: str) -> Any:
    """Return an array as a caller holds it in one of `PLACES`."""
    if place == "bgr":
        return np.dstack([array] * 3)
    if place == "pinned":
        copy = pinned_empty(array.shape, array.dtype, backend="cuda")
        copy[...] = array
        return copy
    if place == "device":
        return gpus.get().runtime().device.asarray(array)
    return array


def read_scene(source: str, max_frames: int, features: int | None = None) -> Scene:
    """Read the first run of frames that have features, from a video or a folder of images."""
    frames: list[NDArray[Any]] = []
    with read_video(source) as video:
        for index, frame in enumerate(itertools.islice(video, _MAX_SKIPPED + max_frames)):
            if frame.dtype != np.uint8:  # which is all that cv2's side takes
                frame = draw_keypoints(frame, np.empty((0, 2)))
            grey = cv2.cvtColor(frame, cv2.COLOR_BGR2GRAY) if frame.ndim == 3 else frame
            if frames and grey.shape != frames[0].shape:
                raise ValueError(f"{describe_frame(video, index)} differs in size from the others")
            if len(frames) >= 2 or _has_features(grey):
                frames.append(grey)
            else:
                frames.clear()
            if len(frames) >= max(2, min(max_frames, _MAX_PIXELS // grey.size)):
                break
    if index == 0:
        raise ValueError(f"{source} has only one frame, and tracking needs two")
    if len(frames) < 2:
        raise ValueError(f"{source} has too few features to time in its first {index + 1} frames")
    return Scene(frames, features or (1000 if frames[0].size >= 1280 * 720 else 300))


def _has_features(grey: NDArray[Any]) -> bool:
    """ORB asks the most of a frame: contrast, and room inside a border of 31 pixels."""
    return min(grey.shape) > 62 and len(_opencv.ORB.create().detect(grey)) >= _MIN_KEYPOINTS
