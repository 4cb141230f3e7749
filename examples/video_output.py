"""The output of boxes.py and stabilise.py: its arguments, and a video that a browser plays."""

import argparse
import contextlib
import itertools
import tempfile
from collections.abc import Iterable, Iterator
from fractions import Fraction
from pathlib import Path
from typing import Any

import cv2
from numpy.typing import NDArray

import av  # isort: skip (after cv2, whose windows hang in the other order)

Array = NDArray[Any]

FAILURES = OSError, ValueError, av.FFmpegError
BT709, VIDEO_RANGE = 1, 1  # FFmpeg's numbers for them
SAMPLE_RATE = 48_000
# Before version 19, PyAV by default refuses a file with a tag that is not UTF-8.
ANY_TAGS: dict[str, Any] = {"metadata_errors": "ignore"} if av.__version__ < "19" else {}


def parse_with_output(
    parser: argparse.ArgumentParser, arguments: list[str] | None, default: str, comment: str
) -> argparse.Namespace:
    """Add -o, which may not be the `source`, nor by mistake a video without this comment."""
    parser.add_argument("-o", "--output", type=Path, default=default, help="the video to write")
    parser.add_argument("--overwrite", action="store_true", help="replace another kind of file")
    options = parser.parse_args(arguments)
    if options.source and options.output.resolve() == Path(options.source).resolve():
        parser.error("the output would overwrite the source")
    if options.output.exists() and not (options.overwrite or has_comment(options.output, comment)):
        parser.error(f"{str(options.output)!r} is another file; replace it with --overwrite")
    return options


def has_comment(path: Path, comment: str) -> bool:
    with contextlib.suppress(av.FFmpegError), av.open(str(path.absolute())) as video:
        return comment in video.metadata.values()
    return False


def write(
    path: Path,
    frames: Iterable[tuple[Array, float | None]],
    fps: float,
    comment: str,
    sound_from: str | None = None,
) -> int:
    """Write frames at their times as H.264, and return their number."""
    if not path.parent.is_dir():
        raise OSError(f"cannot write {path}: there is no such folder")
    suffix, rate = path.suffix.lower(), Fraction(fps).limit_denominator(1001)
    tick = {".avi": 1 / rate, ".mkv": Fraction(1, 1000)}.get(suffix, Fraction(1, 90_000))
    period, last, count = max(round(1 / rate / tick), 1), -1, 0
    flags = {"movflags": "+faststart"} if suffix in (".mp4", ".m4v", ".mov") else {}
    with tempfile.TemporaryDirectory(prefix=".partial-", dir=path.absolute().parent) as folder:
        draft = Path(folder, f"draft{suffix}")  # so that a failure spoils no earlier file
        with av.open(str(draft), "w", container_options=flags) as video:
            video.metadata["comment"] = comment
            stream = video.add_stream(
                "libx264", rate, {"preset": "veryfast", "crf": "20", "bf": "0"}
            )
            codec = stream.codec_context
            codec.time_base = stream.time_base = tick
            codec.colorspace = codec.color_primaries = codec.color_trc = BT709
            codec.color_range = VIDEO_RANGE
            sound, heard = add_sound(sound_from, video), 0
            for picture, time in frames:
                below, right = (side % 2 for side in picture.shape[:2])  # H.264 needs even sides
                even: Array = cv2.copyMakeBorder(picture, 0, below, 0, right, cv2.BORDER_REPLICATE)
                frame = av.VideoFrame.from_ndarray(even, "bgr24").reformat(
                    format="yuv420p", dst_colorspace=BT709, dst_color_range=VIDEO_RANGE
                )
                if not count:
                    codec.width, codec.height = frame.width, frame.height
                stamp = count * period if time is None else round(time / tick)
                frame.pts = last = max(stamp, last + 1)
                frame.time_base, frame.duration, count = tick, period, count + 1
                video.mux(stream.encode(frame))
                while heard < last * tick and (packet := next(sound, None)) is not None:
                    heard = packet.pts * packet.time_base
                    video.mux(packet)
            video.mux(stream.encode(None))
            video.mux(list(sound))
        draft.replace(path)
    return count


def add_sound(source: str | None, video: Any) -> Iterator[Any]:
    """Give `video` an AAC stream if the source has sound, and return its packets."""
    if not source or not Path(source).is_file() or source.lower().endswith((".tif", ".tiff")):
        return iter(())
    name = str(Path(source).absolute())
    with av.open(name, **ANY_TAGS) as file:
        if not file.streams.audio:
            return iter(())
        layout = "mono" if file.streams.audio[0].codec_context.channels == 1 else "stereo"
        first: Any = next(file.decode(file.streams.best("video")))
    return encode_sound(name, first.time or 0, video.add_stream("aac", SAMPLE_RATE, layout=layout))


def encode_sound(source: str, origin: float, stream: Any) -> Iterator[Any]:
    """Yield packets from the first picture, at `origin`, with silence in any gaps."""
    with av.open(source, **ANY_TAGS) as file:
        graph = av.filter.Graph()
        graph.link_nodes(
            graph.add_abuffer(template=file.streams.audio[0]),
            graph.add("asetpts", f"PTS-({origin})/TB"),
            graph.add("aresample", f"{SAMPLE_RATE}:async=1:min_hard_comp=0.01:first_pts=0"),
            graph.add("abuffersink"),
        ).configure()
        for frame in itertools.chain(file.decode(audio=0), [None]):
            graph.push(frame)
            with contextlib.suppress(BlockingIOError, EOFError):  # it has no more for now
                while True:
                    yield from stream.encode(graph.pull())
    yield from stream.encode(None)
