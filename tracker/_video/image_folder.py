"""Read a folder of images, or one TIFF stack, as the frames of a video."""

import bisect
import contextlib
from collections.abc import Generator, Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from tracker._video.name_order import in_order
from tracker._video.source import Picture, Source
from tracker._video.still import read_still

if TYPE_CHECKING:
    from tracker._video.tiff import Stack

IMAGE_SUFFIXES = frozenset(
    {".avif", ".bmp", ".jp2", ".jpeg", ".jpg", ".png", ".tif", ".tiff", ".webp"}
    | {".pbm", ".pgm", ".pnm", ".ppm"}
)

VIDEO_SUFFIXES = frozenset(
    {".3gp", ".asf", ".avi", ".flv", ".h264", ".h265", ".hevc", ".m2ts", ".m4v", ".mjpeg", ".mkv"}
    | {".mov", ".mp4", ".mpeg", ".mpg", ".mts", ".mxf", ".ogv", ".ts", ".webm", ".wmv", ".y4m"}
    | {".264", ".265", ".dv", ".f4v", ".ivf", ".m1v", ".m2t", ".m2v", ".mjpg", ".qt", ".vob"}
)

TIFF_SUFFIXES = (".tif", ".tiff")
_TIFF_SIGNATURES = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
_COUNTED_FILES = 100  # more TIFFs are taken for a page each, if the first and the last are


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
    return in_order(images)


def is_tiff(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(4) in _TIFF_SIGNATURES


def not_a_video(path: Path) -> ValueError:
    return ValueError(f"{path} is an image, not a video; give the folder that holds the frames")


class _File(NamedTuple):
    path: Path
    first: int  # the number of its first frame
    elapsed: float | None  # the time of that frame
    numbers: range  # of its frames that are wanted

    def pictures(self, stack: "Stack | None", numbers: range) -> Iterator[Picture]:
        for number in numbers:
            if stack is None:
                yield Picture(number, None, read_still(self.path))
                continue
            page, clock, elapsed = number - self.first, stack.clock, self.elapsed
            time = elapsed + clock.time(page) if clock and elapsed is not None else None
            yield Picture(number, time, stack.read(page))


class Images(Source):
    can_reread = True

    def __init__(self, place: Path) -> None:
        super().__init__(str(place))
        self._alone = not place.is_dir()
        self._paths = [place] if self._alone else list_images(place)
        self._starts: list[int] = []  # the number of each file's first frame, as far as is read

    def count(self) -> int:
        return sum(map(self._page_count, self._paths))

    def describe(self, number: int) -> str:
        file = bisect.bisect(self._starts, number) - 1
        path, page = self._paths[file], number - self._starts[file]
        return f"page {page + 1} of {path}" if page else str(path)

    def read(self, wanted: range) -> Generator[Picture, None, None]:
        if not self._alone:
            self.frame_count = self._likely_count(self._paths)
        with contextlib.closing(self._files(wanted)) as files:
            for file, stack in files:
                yield from file.pictures(stack, file.numbers)
                if stack is not None and wanted[-1] >= file.first + len(stack):
                    stack.check_end()

    def read_backward(self, wanted: range) -> Generator[Picture, None, None]:
        files = [(file, stack is not None) for file, stack in self._files(wanted) if file.numbers]
        for file, is_stack in reversed(files):
            with _open_stack(file.path) if is_stack else contextlib.nullcontext() as stack:
                yield from file.pictures(stack, file.numbers[::-1])

    def _files(self, wanted: range) -> Generator[tuple[_File, "Stack | None"], None, None]:
        """Yield each file up to the last that is wanted, and a stack while it is open."""
        first, self._starts = 0, []
        elapsed: float | None = 0.0  # until a file states no times
        for path in self._paths:
            if self.abandoned or not wanted or first > wanted[-1]:
                return
            self._starts.append(first)
            if not self._is_stack(path, sniff=first in wanted):
                yield _File(path, first, None, _among(wanted, first, 1)), None
                first, elapsed = first + 1, None
                continue
            with _open_stack(path) as stack:
                stack.check_step(wanted.step)
                clock = stack.clock
                if first == 0:
                    self._adopt(stack)
                yield _File(path, first, elapsed, _among(wanted, first, len(stack))), stack
                first += len(stack)
                elapsed = (
                    elapsed + clock.time(len(stack)) if clock and elapsed is not None else None
                )

    def _adopt(self, stack: "Stack") -> None:
        if stack.clock:
            self.fps = stack.clock.pages / stack.clock.interval
        if self._alone:
            self.frame_count = len(stack)
            if len(stack) == 1:
                stack.check_end()
                raise not_a_video(self._paths[0])

    def _is_stack(self, path: Path, sniff: bool = False) -> bool:
        """A file that is passed over is opened only if its name says that it may have pages."""
        named = self._alone or path.suffix.lower() in TIFF_SUFFIXES
        return (named or (sniff and path.is_file())) and is_tiff(path)  # a pipe is read once

    def _page_count(self, path: Path) -> int:
        with contextlib.suppress(OSError, ValueError):  # raised in its turn, after earlier frames
            if self._is_stack(path):
                with _open_stack(path) as stack:
                    return len(stack)
        return 1

    def _likely_count(self, paths: Sequence[Path]) -> int:
        tiffs = [path for path in paths if path.suffix.lower() in TIFF_SUFFIXES]
        many = len(tiffs) > _COUNTED_FILES
        if many and self._page_count(tiffs[0]) == self._page_count(tiffs[-1]) == 1:
            return len(paths)
        return self.count()


def _among(wanted: range, first: int, count: int) -> range:
    """Those of `wanted` that are among `count` frames from `first`."""
    low, high = (len(range(wanted.start, end, wanted.step)) for end in (first, first + count))
    return wanted[low:high]


def _open_stack(path: Path) -> "Stack":
    from tracker._video.tiff import Stack  # which loads tifffile

    return Stack(path)
