"""Write frames, with their times, as a video that a browser plays."""

import contextlib
from collections.abc import Iterator
from fractions import Fraction
from pathlib import Path
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

# suffix: (container, encoder). AVI has no timestamps, and is for players of Motion JPEG.
FORMATS = {
    ".mp4": ("mp4", "libx264"),
    ".mov": ("mov", "libx264"),
    ".mkv": ("matroska", "libx264"),
    ".avi": ("avi", "mjpeg"),
}
_OPTIONS = {
    # Without B-frames, packets come in the order shown, so the last one decides the duration.
    "libx264": {"preset": "veryfast", "crf": "20", "bf": "0"},
    "mjpeg": {"qmin": "3", "qmax": "3"},
}
# FFmpeg's numbers for a colour space, and for a range.
_BT709, _BT601 = 1, 5
_VIDEO_RANGE, _FULL_RANGE = 1, 2

_DEFAULT_FPS = 20.0
_TICKS = 90_000  # in a second
_RESTART = _TICKS // 2  # a time this far behind the last is from a clock that has started again
_LONGEST = 3600 * _TICKS  # of one frame, well within the 32 bits that MP4 has for it


class VideoWriter(contextlib.ExitStack):
    """Encodes BGR frames of one size; an odd side gains a pixel. Any failure is an OSError."""

    def __init__(self, path: Path, size: tuple[int, int], fps: float | None, comment: str) -> None:
        import av

        super().__init__()
        kind, codec = FORMATS[path.suffix.lower()]
        rate = Fraction(min(max(fps or _DEFAULT_FPS, 0.001), _TICKS)).limit_denominator(1001)
        self._is_timed = kind != "avi"
        self._unit = Fraction(1, _TICKS) if self._is_timed else 1 / rate
        self._period = round(1 / rate / self._unit)
        self._shortest = _TICKS // 1000 if kind == "matroska" else 1
        self._origin: float | None = None
        self._last: int | None = None

        with _as_os_error():
            options = {"movflags": "+faststart"} if kind in ("mp4", "mov") else {}
            self._file = av.open(str(path.absolute()), "w", kind, container_options=options)
            self._file.metadata["comment"] = comment
            self._stream: Any = self._file.add_stream(codec, rate, dict(_OPTIONS[codec]))
        self.push(self._finish)
        encoder: Any = self._stream.codec_context
        encoder.width, encoder.height = (side + side % 2 for side in size)
        encoder.time_base = self._stream.time_base = self._unit
        encoder.thread_type = "AUTO"
        encoder.color_primaries = encoder.color_trc = _BT709
        encoder.pix_fmt, encoder.colorspace, encoder.color_range = (
            ("yuvj420p", _BT601, _FULL_RANGE)
            if codec == "mjpeg"
            else ("yuv420p", _BT709, _VIDEO_RANGE)
        )

    def add(self, picture: NDArray[np.uint8], time: float | None) -> None:
        """Append a frame. Without a `time`, in seconds, it follows the last at the stated rate."""
        import av

        below, right = (side % 2 for side in picture.shape[:2])
        even: Any = cv2.copyMakeBorder(picture, 0, below, 0, right, cv2.BORDER_REPLICATE)
        encoder = self._stream.codec_context
        with _as_os_error():
            frame = av.VideoFrame.from_ndarray(even, "bgr24").reformat(
                format=encoder.pix_fmt,
                dst_colorspace=encoder.colorspace,
                dst_color_range=encoder.color_range,
            )
            frame.pts = self._last = self._timestamp(time if self._is_timed else None)
            frame.time_base = self._unit
            self._encode(frame)

    def _timestamp(self, time: float | None) -> int:
        """Follow the source's clock, from 0, but only ever forwards."""
        if self._last is None:
            self._origin = time
            return 0
        if time is not None and self._origin is not None:
            ticks = round((time - self._origin) * _TICKS)
            if ticks > self._last - _RESTART:
                return min(max(ticks, self._last + self._shortest), self._last + _LONGEST)
        return self._last + self._period

    def _encode(self, frame: Any) -> None:
        for packet in self._stream.encode(frame):
            packet.duration = self._period
            self._file.mux(packet)

    def _finish(self, kind: object, *_: object) -> None:
        # After a failure, closing may fail too, and must not hide the cause.
        hidden = (OSError,) if kind else ()
        with contextlib.suppress(*hidden), _as_os_error(), self._file:
            if not kind:
                self._encode(None)


def read_comment(path: Path) -> str | None:
    """Return the comment of a file in one of these containers, if it is one and has any."""
    import av

    from tracker._video.demuxer import ANY_TAGS

    options = {"format_whitelist": ",".join(kind for kind, _ in FORMATS.values())}
    options["codec_whitelist"] = "none"  # so that no frame is decoded
    with (
        contextlib.suppress(av.FFmpegError),
        av.open(str(path.absolute()), container_options=options, **ANY_TAGS) as file,
    ):
        tags: dict[str, str] = file.metadata
        return tags.get("comment") or tags.get("COMMENT")
    return None


@contextlib.contextmanager
def _as_os_error() -> Iterator[None]:
    import av

    try:
        yield
    except av.FFmpegError as error:
        raise OSError(error.errno, error.strerror) from error
