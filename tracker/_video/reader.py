"""Read frames from a video file, a stream, a camera, a TIFF stack or a folder of images."""

import contextlib
import operator
import os
from collections.abc import Generator, Iterator
from pathlib import Path
from typing import Any

import numpy as np

from tracker._contract.checks import choice, number
from tracker._inputs.placement import read_device
from tracker._runtime.text import printable
from tracker._video.addresses import SCHEMES, Address, is_address, without_secrets
from tracker._video.camera import CameraSource
from tracker._video.image_folder import IMAGE_SUFFIXES, Images, is_tiff, not_a_video
from tracker._video.prefetch import Prefetcher
from tracker._video.source import ENDLESS, Picture, Source

DECODERS = ("opencv", "nvdec")


class VideoFrames(Prefetcher):
    """The iterator that `read_video` returns, which describes its attributes."""

    fps: float | None
    frame_count: int | None
    _part: slice


def read_video(
    source: str | os.PathLike[str] | int,
    *,
    start: int | None = None,
    stop: int | None = None,
    step: int | None = None,
    decoder: str = "opencv",
    device: Any = None,
    timeout: float = 10.0,
) -> VideoFrames:
    """Iterate over the frames of a video file, a stream, a camera or a set of images.

    A background thread decodes a few frames ahead. It ends when the iterator is exhausted,
    closed or dropped. After Ctrl-C, the iterator goes on with the next frame.

    Parameters
    ----------
    source : str, path-like or int
        A video file, an ``rtsp://`` or ``http(s)://`` address, a camera's index, a TIFF stack or
        a folder of images. A folder is read in natural order (``2.png`` before ``10.png``),
        without its hidden files and files of other kinds.
    start, stop, step : int, optional
        Frame numbers, as in a slice. `step` is positive. A negative `start` or `stop` counts from
        the end of a file or folder.
    decoder : "opencv" or "nvdec"
        "opencv" decodes on the CPU, into arrays laid out as OpenCV's are. "nvdec" decodes a video
        file on the GPU, and needs the extra of that name. Its frames are CuPy arrays ``(H, W)`` of
        the luma as it is stored, which is most often 16 to 235.
    device : optional
        The GPU for "nvdec", as for `detect_corners`. The default is the current one.
    timeout : float
        For an address, the seconds to wait for the connection, and then for each packet.

    Returns
    -------
    iterator of arrays
        Frames as a player shows them: BGR ``(H, W, 3)``, or ``(H, W)`` for grey images and deep
        grey video. They are uint8, but deep images and deep grey or RGB video keep their own type
        and values. Each is a new array that the caller may keep. The iterator is a context
        manager with ``close()``. Its ``index`` is the number of the frame last given, and ``time``
        the seconds from frame 0 to that one, by the source's timestamps. ``fps`` is the source's
        rate, and ``frame_count`` the number of frames in the slice, which some containers only
        estimate. Each is ``None`` where unknown.

    Raises
    ------
    OSError
        If the source is missing or cannot be opened, or a camera or stream stops sending frames.
    ValueError
        If the source holds no frames, or they are over 16,384 pixels a side. For a truncated or
        damaged video or a bad image the iterator raises it, after the frames that come before
        the fault. Also if "nvdec" lacks the file's codec.
    CudaError
        If "nvdec" is not installed, or there is no GPU for it.

    Examples
    --------
    >>> klt = FeatureTracker()
    >>> for frame in read_video("clip.mp4"):
    ...     tracks = klt.update(frame)
    """
    on_gpu = choice("decoder", decoder, DECODERS) == "nvdec"
    if device is not None and not on_gpu:
        raise ValueError("device is for decoder='nvdec'; the opencv decoder runs on the CPU")
    part = slice(_frame_number("start", start), _frame_number("stop", stop), _step(step))
    timeout = number("timeout", timeout, 0, 86_400, open_low=True)
    with printable_errors():
        opened = _open(source, on_gpu, device, timeout)
    frames = VideoFrames(opened, _sliced(opened, part))
    frames.fps, frames._part, count = opened.fps, part, opened.frame_count
    frames.frame_count = None if count is None else len(range(count)[part])
    return frames


def describe_frame(frames: VideoFrames, index: int) -> str:
    """Name the frame with that `index` so that the user can find it: by its file, or its number."""
    return printable(frames._source.describe(index))


@contextlib.contextmanager
def printable_errors() -> Iterator[None]:
    """Messages hold the names of files, which may hold a terminal's control sequences."""
    try:
        yield
    except (OSError, ValueError) as error:
        if len(error.args) == 1 and isinstance(error.args[0], str):
            error.args = (printable(error.args[0]),)
        raise


def _frame_number(name: str, value: Any) -> int | None:
    if value is None:
        return None
    if isinstance(value, bool) or not hasattr(value, "__index__"):
        raise TypeError(f"{name} must be a whole number of frames, not {value!r}")
    return operator.index(value)


def _step(value: Any) -> int | None:
    step = _frame_number("step", value)
    if step is not None and step < 1:
        raise ValueError(f"step must be 1 or more, not {step}; frames are read forwards")
    return step


def _sliced(source: Source, part: slice) -> Generator[Picture, None, None]:
    with printable_errors():
        if min(part.start or 0, part.stop or 0) >= 0:
            yield from source.read(range(ENDLESS)[part])
            return
        count = source.count()
        for picture in source.read(range(count)[part]):
            source.frame_count = count
            yield picture
        source.frame_count = count


def _open(source: Any, on_gpu: bool, device: Any, timeout: float) -> Source:
    if isinstance(source, int | np.integer) and not isinstance(source, bool):
        if on_gpu:
            raise _files_only(f"camera {source}")
        if not 0 <= source < 2**31:
            raise ValueError(f"a camera index must be from 0 to 2**31 - 1, not {source}")
        return CameraSource(int(source), f"camera {source}")
    if not isinstance(source, str | os.PathLike):
        raise TypeError(
            f"source must be a path, an address or a camera index, not {type(source).__name__}"
        )
    if not os.fspath(source):
        raise ValueError("source is an empty string; give a video file or a folder of images")
    if is_address(source):
        if on_gpu:
            raise _files_only(without_secrets(str(source)))
        return _open_address(str(source), timeout)

    path = Path(source)
    if not os.path.exists(path):  # noqa: PTH110 (Path.exists raises for a long name, and shows it)
        hint = f" (for a camera, pass the integer {path})" if str(path).isdecimal() else ""
        raise FileNotFoundError(f"{without_secrets(str(path))}: no such file or folder{hint}")
    if on_gpu and not path.is_file():
        raise _files_only(str(path))
    if path.is_dir():
        return Images(path)
    if path.is_char_device():
        return CameraSource(str(path.resolve()), str(path))
    return _open_file(path, on_gpu, device)


def _open_address(address: str, timeout: float) -> Source:
    scheme, colon, rest = address.partition(":")
    if scheme.lower() not in SCHEMES:
        raise ValueError(
            f"cannot read {without_secrets(address)}: an address must begin with "
            "rtsp://, rtsps://, http:// or https://"
        )
    from tracker._video.video_file import VideoFile  # which loads PyAV, after cv2

    return VideoFile(Address(scheme.lower() + colon + rest, timeout))


def _open_file(path: Path, on_gpu: bool, device: Any) -> Source:
    if not os.access(path, os.R_OK):
        raise PermissionError(f"{path}: no permission to read it")
    if path.is_file() and path.stat().st_size == 0:
        raise ValueError(f"{path} is empty")
    if path.is_file() and is_tiff(path):
        if on_gpu:
            raise _files_only(str(path))
        return Images(path)
    if path.suffix.lower() in IMAGE_SUFFIXES:
        raise not_a_video(path)
    if on_gpu:
        from tracker._video.nvdec import GpuVideoFile  # which loads the CUDA back end

        return GpuVideoFile(path, read_device(device))
    from tracker._video.video_file import VideoFile  # which loads PyAV, after cv2

    return VideoFile(path)


def _files_only(name: str) -> ValueError:
    return ValueError(
        f"nvdec reads only video files, and {name} is not one; use the opencv decoder"
    )
