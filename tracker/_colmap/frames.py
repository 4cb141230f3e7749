"""Read and track the frames of a video."""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray

from tracker._api.fast import detect_fast
from tracker._api.progress import Progress
from tracker._api.tracker import FeatureTracker
from tracker._colmap.geometry import MIN_POINTS, Optics
from tracker._colmap.lenses import check_fit
from tracker._cpu.flow.lucas_kanade import Floats
from tracker._draw.canvas import Canvas
from tracker._inputs.camera import Camera
from tracker._inputs.images import describe_size
from tracker._jobs.inputs import is_stack
from tracker._runtime.text import printable
from tracker._video.image_folder import Images
from tracker._video.reader import VideoFrames, describe_frame

_HALVED = 900  # pixels on the shorter side, from which a frame is tracked at half size
_MIN_CONTRAST = 5  # grey levels at half size, for a corner to be more than noise


class Frame(NamedTuple):
    number: int  # in the source
    time: float | None
    file: Path | None  # that holds this frame alone
    is_converted: bool  # to bytes, from another type
    pixels: NDArray[Any]  # grey or BGR bytes


class Tracked(NamedTuple):
    frame: Frame
    grey: NDArray[np.uint8]
    small: NDArray[np.uint8]  # the same or half of it, as the tracker had it
    sharpness: float
    ids: NDArray[np.int64]  # none, if the frame has too little texture
    points: Floats


@dataclass
class Census:
    name: str  # of the source
    frames: int = 0
    blank: int = 0
    first_blank: int | None = None


class Tracking:
    """It reads the first frame at once, for the size."""

    def __init__(
        self, video: VideoFrames, camera: Camera | None, value_range: Any, backend: str
    ) -> None:
        self._video, self._value_range, self.backend = video, value_range, backend
        first = next(video, None)
        if first is None:
            raise ValueError("start and stop leave no frame to read")
        name, self.expected = printable(video._source.name), video.frame_count
        if video._source.is_endless and video._part.stop is None:
            raise ValueError(f"{name} has no end; give it a stop, as in --stop 300 or stop=300")
        height, width = first.shape[:2]
        if camera:
            check_fit(camera, (width, height))
        self._frames = itertools.chain([first], video)
        self.optics, self.census = Optics(camera, (width, height)), Census(name)

    def frames(self, bar: Progress) -> Iterator[Tracked]:
        factor = 2 if min(self.optics.tracked_size) >= _HALVED else 1
        # A quick and lenient tracker serves, since it only says where to look for a landmark.
        tracker = FeatureTracker(
            self.optics.corners,
            min_distance=self.optics.spacing / factor,
            quality=0.003,
            block_size=5,
            window=16,
            max_level=5 - factor,
            max_iterations=7,
            epsilon=0.1,
            min_correlation=-1,
            backend=self.backend,
        )
        for frame in map(self._frame, self._frames):
            grey = self.optics.shrunk(frame.pixels)
            # Halving takes out most of the noise, which would pass for detail.
            half = np.asarray(cv2.pyrDown(grey), np.uint8)
            sharpness = float(cv2.meanStdDev(cv2.Laplacian(half, cv2.CV_16S))[1][0, 0]) ** 2
            small = half if factor == 2 else grey
            ids, points = np.empty(0, np.int64), np.empty((0, 2), np.float32)
            if len(detect_fast(half, _MIN_CONTRAST, backend=self.backend)) >= MIN_POINTS:
                tracks = tracker.update(small)
                ids, points = tracks.ids, tracks.points * factor
            else:
                self.census.blank += 1
                if self.census.first_blank is None:
                    self.census.first_blank = frame.number
            self.census.frames += 1
            bar.advance()
            yield Tracked(frame, grey, small, sharpness, ids, points)

    def _frame(self, pixels: NDArray[Any]) -> Frame:
        video, number = self._video, self._video.index
        assert number is not None
        name, size = describe_frame(video, number), (pixels.shape[1], pixels.shape[0])
        if size != self.optics.size:
            raise ValueError(
                f"{name} is {describe_size(size)} but the frames before it are "
                f"{describe_size(self.optics.size)}; a project has one camera"
            )
        is_converted = pixels.dtype != np.uint8 or self._value_range is not None
        if is_converted:
            colours = Canvas.from_image(name, pixels, "bgr", self._value_range).pixels
            pixels = colours if pixels.ndim == 3 else colours[..., 0].copy()
        return Frame(number, video.time, _file_of(video, number), is_converted, pixels)


def _file_of(video: VideoFrames, number: int) -> Path | None:
    """The pages of a stack have none of their own."""
    if not isinstance(source := video._source, Images) or not Path(source.name).is_dir():
        return None
    file = Path(source.describe(number))
    return file if file.is_file() and not is_stack(file) else None
