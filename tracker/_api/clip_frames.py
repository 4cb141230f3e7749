"""The frames of a clip, forward and backward: in memory, in a file, or from what is read once."""

import contextlib
import itertools
import math
import numbers
import os
from array import array
from collections.abc import Generator, Iterable, Mapping, Set
from typing import Any

import numpy as np

from tracker._contract.dense import MIN_SIDE
from tracker._contract.inputs import Image
from tracker._contract.ranges import BYTES, ValueRange
from tracker._inputs.batch import is_array
from tracker._inputs.images import describe_size, read_image
from tracker._runtime.arrays import DeviceArray, item_of
from tracker._runtime.gpus import to_numpy
from tracker._runtime.interop import as_array
from tracker._runtime.text import printable
from tracker._video.footage import Footage
from tracker._video.prefetch import Prefetcher
from tracker._video.reader import VideoFrames, describe_frame, read_video
from tracker._video.source import ENDLESS

Frames = Generator[Image, None, None]

_KEPT_BYTES = 2 << 30  # of frames that cannot be read twice
_SHAPES = "a clip is (frames, height, width), with any channels last or second"


class FrameReader:
    """Checks each frame, and that it is like the first."""

    def __init__(self, channels: str, value_range: ValueRange | None, backend: str) -> None:
        self.channels, self._value_range, self._backend = channels, value_range, backend
        self.has_masks = False
        self.size = 0, 0  # once a frame has been read
        self._kind: tuple[Any, ...] | None = None

    def read(self, frame: Any) -> Image:
        image = read_image("frame", frame, self.channels, self._value_range, self._backend)
        if self.has_masks and image.pixels.dtype.kind != "f":  # as a masked frame is read
            floats = to_numpy(image.pixels).astype(np.promote_types(image.pixels.dtype, "f4"))
            image = image._replace(pixels=floats, value_range=image.value_range or BYTES)
        shape = image.pixels.shape
        kind = shape[:2], len(shape), image.pixels.dtype, image.value_range
        if kind != self._kind:
            if self._kind is not None:
                raise ValueError(_difference(kind, self._kind))
            if min(image.size) < MIN_SIDE:
                raise ValueError(
                    f"it is {describe_size(image.size)}, and must be at least {MIN_SIDE} pixels "
                    "a side"
                )
            self._kind, self.size = kind, image.size
        return image


def _difference(kind: tuple[Any, ...], usual: tuple[Any, ...]) -> str:
    def words(shape: tuple[int, int], axes: int, dtype: Any, line: Any) -> tuple[str, ...]:
        colour = "grey" if axes == 2 else "in colour"
        return (
            describe_size(shape[::-1]),
            colour,
            str(dtype),
            f"of the range {line[:2]}" if line else "",
        )

    pairs = zip(words(*kind), words(*usual), strict=True)
    return "it is {}, but the other frames are {}".format(*next(p for p in pairs if p[0] != p[1]))


class Clip(contextlib.ExitStack):
    """Frames count from 0. `forward` is read first, and each direction once."""

    expected: int | None = None  # frames; it may be an estimate
    is_exact = False

    def __init__(self, reader: FrameReader) -> None:
        super().__init__()
        self._reader = reader
        self.times = array("d")  # of a video's frames, once they are read; NaN where unknown

    def count(self) -> int | None:
        """Return the exact number of frames, unless that would use them up."""
        return None

    def may_have(self, number: int) -> bool:
        """Return False only if the clip ends before that frame."""
        return True

    def forward(self, start: int, turn: int) -> Frames:
        """From `start` to the end. `backward` will begin at `turn` or before it."""
        raise NotImplementedError

    def backward(self, start: int) -> Frames:
        raise NotImplementedError

    def describe(self, number: int) -> str:
        return f"frames[{number}]"

    def _note_time(self, number: int, time: float | None) -> None:
        self.times.extend(itertools.repeat(math.nan, number + 1 - len(self.times)))
        self.times[number] = math.nan if time is None else time

    def _read(self, frame: Any, number: int) -> Image:
        try:
            return self._reader.read(frame)
        except (TypeError, ValueError) as error:
            kind = TypeError if isinstance(error, TypeError) else ValueError
            raise kind(f"{self.describe(number)}: {error}") from None


class Stored(Clip):
    """A sequence or an array, which may load each frame as it is asked for."""

    is_exact = True

    def __init__(self, reader: FrameReader, frames: Any) -> None:
        super().__init__(reader)
        self._frames, self._on_gpu = frames, type(frames) is DeviceArray
        self.expected = self._length = frames.shape[0] if self._on_gpu else len(frames)
        parts = frames if isinstance(frames, (list, tuple)) else [frames]
        reader.has_masks = any(
            isinstance(part, np.ma.MaskedArray) and np.ma.is_masked(part) for part in parts
        )

    def count(self) -> int:
        return self._length

    def forward(self, start: int, turn: int) -> Frames:
        return self._taking(range(start, self._length))

    def backward(self, start: int) -> Frames:
        return self._taking(range(start, -1, -1))

    def _taking(self, wanted: range) -> Frames:
        frames = self._frames
        for number in wanted:
            yield self._read(item_of(frames, number) if self._on_gpu else frames[number], number)


class Filed(Clip):
    """A video file, a TIFF stack or a folder, which is read anew in each direction."""

    def __init__(self, reader: FrameReader, video: VideoFrames) -> None:
        super().__init__(reader)
        self.footage, self.expected = Footage(video), video.frame_count
        self.numbers = self.footage.numbers

    def count(self) -> int:
        return self.footage.count()

    def may_have(self, number: int) -> bool:
        # A file's own count may be an estimate, but hardly one that is twice too high.
        return not number or 2 * number < (self.expected or 0) or self.footage.has(number)

    def forward(self, start: int, turn: int) -> Frames:
        with self.footage.forward(start) as video:
            yield from self._taking(video, itertools.count(start))

    def backward(self, start: int) -> Frames:
        with self.footage.backward(start) as video:
            yield from self._taking(video, range(start, -1, -1))
            if video.index != self.numbers[0]:
                raise ValueError(f"{self.footage.name} changed while it was being read")

    def describe(self, number: int) -> str:
        return self.footage.describe(number)

    def _taking(self, video: Prefetcher, wanted: Iterable[int]) -> Frames:
        for number, frame in zip(wanted, video, strict=False):
            if video.index != self.numbers[number]:
                raise ValueError(f"{self.footage.name} changed while it was being read")
            self._note_time(number, video.time)
            yield self._read(frame, number)


class Passing(Clip):
    """An iterator, a pipe, a camera or a stream. It keeps the frames that are needed again."""

    def __init__(self, reader: FrameReader, frames: Iterable[Any]) -> None:
        super().__init__(reader)
        self._frames = frames
        self._video = frames if isinstance(frames, VideoFrames) else None
        self._kept: list[Image] = []
        self._seen: int | None = None  # once it has ended
        self.callback(self._kept.clear)  # which a traceback would hold
        self.expected = self._video.frame_count if self._video else None
        self.numbers = range(ENDLESS)[self._video._part if self._video else slice(None)]

    def count(self) -> int | None:
        return self._seen

    def forward(self, start: int, turn: int) -> Frames:
        number = -1
        for number, frame in enumerate(self._frames):
            image = self._read(frame, number)
            if self._video:
                self._note_time(number, self._video.time)
            if number <= turn > 0:
                self._keep(image, turn + 1)
            if number >= start:
                yield image
        self._seen = number + 1

    def backward(self, start: int) -> Frames:
        yield from (self._kept[number] for number in range(start, -1, -1))

    def describe(self, number: int) -> str:
        if self._video and self._video.index is not None:
            return describe_frame(self._video, self._video.index)
        return super().describe(number)

    def _keep(self, image: Image, count: int) -> None:
        pixels = np.array(to_numpy(image.pixels))  # its producer may fill one buffer again
        if count * pixels.nbytes > _KEPT_BYTES:
            raise ValueError(
                f"these frames can be read only once, so the {count:,} up to the latest query "
                f"would be kept, in {count * pixels.nbytes / 2**30:,.1f} GiB; the limit is "
                f"{_KEPT_BYTES / 2**30:g} GiB. Give a file or a list, or choose earlier frames"
            )
        self._kept.append(image._replace(pixels=pixels))


def open_clip(frames: Any, reader: FrameReader) -> Clip:
    if isinstance(frames, VideoFrames):
        return of_video(frames, reader)
    if isinstance(frames, (str, os.PathLike, numbers.Integral)):
        with contextlib.ExitStack() as stack:
            clip = of_video(stack.enter_context(read_video(frames)), reader)  # type: ignore[arg-type]
            if isinstance(clip, Passing):
                clip.push(stack.pop_all())
            return clip
    is_indexed = hasattr(frames, "__getitem__") and hasattr(frames, "__len__")
    if isinstance(frames, (bytes, Mapping, Set)) or not (
        is_indexed or is_array(frames) or isinstance(frames, Iterable)
    ):
        raise TypeError(
            "frames must be a sequence of images, an array of them, a video's path or what "
            f"read_video returns, not {type(frames).__name__}"
        )
    if type(frames) is DeviceArray or is_array(frames):
        return Stored(reader, _stack(frames, is_indexed))
    return Stored(reader, frames) if is_indexed else Passing(reader, frames)


def of_video(video: VideoFrames, reader: FrameReader) -> Filed | Passing:
    source, reader.channels = video._source, "bgr"
    if source.is_endless and video._part.stop is None:
        raise ValueError(
            f"{printable(source.name)} has no end, and points are followed through a whole clip; "
            "give it a stop, as in read_video(source, stop=300) or --stop 300"
        )
    if not source.can_reread:
        return Passing(reader, video)
    if video.index is not None:
        raise ValueError(
            f"frames has been read as far as frame {video.index}, so it is unclear where the clip "
            "begins; pass the path, or a new read_video(path, start=...)"
        )
    return Filed(reader, video)


def _stack(frames: Any, is_indexed: bool) -> Any:
    """HDF5, Zarr and the like are left as they are, since converting one would load all of it."""
    is_shared = hasattr(frames, "__dlpack__") or hasattr(frames, "__cuda_array_interface__")
    is_lazy = is_indexed and not is_shared
    if not (is_lazy or isinstance(frames, np.ndarray)):
        frames = as_array("frames", frames)
    if not hasattr(frames, "shape"):
        return frames
    shape = tuple(frames.shape)
    if len(shape) == 5 and shape[0] == 1 and not is_lazy:  # a batch of one clip
        return frames.squeeze(0)
    if len(shape) == 2 or (len(shape) == 3 and shape[0] and shape[2] in (1, 3, 4)):
        raise ValueError(f"frames has shape {shape}, which is one image; {_SHAPES}")
    if len(shape) not in (3, 4) and shape[:1] != (0,):
        raise ValueError(f"frames has shape {shape}; {_SHAPES}")
    return frames
