"""Video stabilisation: take the shake out of a clip, and keep its pans.

    python examples/stabilise.py
    python examples/stabilise.py shaky.mp4 --smoothing 20 -o steady.mp4

One pass measures the camera's motion from frame to frame. A second moves each frame to where its
neighbours are on average. The video keeps its frames' times and its sound.
"""

import argparse
import contextlib
import itertools
import sys
import tempfile
from collections.abc import Callable, Iterable, Iterator
from fractions import Fraction
from pathlib import Path
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from tracker import FeatureTracker, draw_keypoints, estimate_motion, read_video, sample_video

import av  # isort: skip (after cv2, whose windows hang in the other order)

Array = NDArray[Any]

COMMENT = "Steadied by stabilise.py"
BT709, VIDEO_RANGE = 1, 1  # FFmpeg's numbers for them
SAMPLE_RATE = 48_000
# Before version 19, PyAV by default refuses a file with a tag that is not UTF-8.
ANY_TAGS: dict[str, Any] = {"metadata_errors": "ignore"} if av.__version__ < "19" else {}


def measure(frames: Iterable[Array]) -> Array:
    """Return (N, 3, 3): the motion into each frame from the one before. A cut counts as none."""
    klt = FeatureTracker(400, grid=(8, 5))
    motions = (estimate_motion(klt.update(frame), "similarity", threshold=1) for frame in frames)
    return np.array([motion.matrix if motion.ok else np.eye(3) for motion in motions])


def corrections(steps: Array, smoothing: float) -> Iterator[Array]:
    """Yield each frame's warp (3, 3): where a line through its neighbours' views puts it."""
    views = [np.eye(3)]  # from the first frame to each
    for step in steps[1:]:
        views.append(step @ views[-1])
    reach = max(round(3 * smoothing), 1)
    for index, view in enumerate(views):
        near = np.arange(max(index - reach, 0), min(index + reach + 1, len(views)))
        seen = np.array([views[other] for other in near]) @ np.linalg.inv(view)
        # A plain mean would hold a pan back at the ends of the clip.
        weights = np.exp(-(((near - index) / smoothing) ** 2) / 4)
        line = np.polyfit(near - index, seen.reshape(-1, 9), min(len(near) - 1, 1), w=weights)
        yield line[-1].reshape(3, 3)


def stabilise(
    read: Callable[[], Iterable[Array]], smoothing: float = 10.0, zoom: float = 1.08
) -> Iterator[Array]:
    """Yield steady frames. `read()` gives the clip's frames, and is called twice."""
    for warp, frame in zip(corrections(measure(read()), smoothing), read(), strict=True):
        height, width = frame.shape[:2]
        matrix = cv2.getRotationMatrix2D((width / 2, height / 2), 0, zoom) @ warp
        yield cv2.warpAffine(frame, matrix, (width, height), borderMode=cv2.BORDER_REPLICATE)


def read_clip(source: str | Path, times: list[float | None]) -> Iterator[Array]:
    """Yield a clip's frames as 8-bit BGR, and note their times."""
    times.clear()
    with read_video(source) as frames:
        for frame in frames:
            times.append(frames.time)
            yield draw_keypoints(frame, np.empty((0, 2)))


def shaken_sample() -> Iterator[Array]:
    """Yield the sample clip as an unsteady hand would have filmed it."""
    random = np.random.default_rng(0)
    for frame in read_clip(sample_video(), []):
        height, width = frame.shape[:2]
        turn = random.normal(0, 0.4)
        matrix: Array = cv2.getRotationMatrix2D((width / 2, height / 2), turn, 1.05)
        matrix[:, 2] += random.normal(0, 3, 2)
        yield cv2.warpAffine(frame, matrix, (width, height), borderMode=cv2.BORDER_REFLECT)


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


def write(
    path: Path, frames: Iterable[tuple[Array, float | None]], fps: float, source: str | None
) -> int:
    """Write frames at their times as H.264 that a browser plays, and return their number."""
    if not path.parent.is_dir():
        raise OSError(f"cannot write {path}: there is no such folder")
    suffix, rate = path.suffix.lower(), Fraction(fps).limit_denominator(1001)
    tick = {".avi": 1 / rate, ".mkv": Fraction(1, 1000)}.get(suffix, Fraction(1, 90_000))
    period, last, count = max(round(1 / rate / tick), 1), -1, 0
    flags = {"movflags": "+faststart"} if suffix in (".mp4", ".m4v", ".mov") else {}
    with tempfile.TemporaryDirectory(prefix=".partial-", dir=path.absolute().parent) as folder:
        draft = Path(folder, f"draft{suffix}")  # so that a failure spoils no earlier file
        with av.open(str(draft), "w", container_options=flags) as video:
            video.metadata["comment"] = COMMENT
            stream = video.add_stream(
                "libx264", rate, {"preset": "veryfast", "crf": "20", "bf": "0"}
            )
            codec = stream.codec_context
            codec.time_base = stream.time_base = tick
            codec.colorspace = codec.color_primaries = codec.color_trc = BT709
            codec.color_range = VIDEO_RANGE
            sound, heard = add_sound(source, video), 0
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


def is_ours(path: Path) -> bool:
    """Whether this script wrote the file, which is then not someone's footage."""
    with contextlib.suppress(av.FFmpegError), av.open(str(path.absolute())) as video:
        return COMMENT in video.metadata.values()
    return False


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("source", nargs="?", help="a video or a folder; by default a shaken sample")
    parser.add_argument("--smoothing", type=float, default=10, help="frames; more is steadier")
    parser.add_argument("--zoom", type=float, default=1.08, help="hides the moving borders")
    parser.add_argument("-o", "--output", type=Path, default="steady.mp4", help="a video to write")
    parser.add_argument("--overwrite", action="store_true", help="replace another kind of file")
    options = parser.parse_args(arguments)
    if not (0.5 <= options.smoothing <= 1000 and 0.1 <= options.zoom <= 10):
        parser.error("--smoothing must be from 0.5 to 1000, and --zoom from 0.1 to 10")
    if options.source and options.output.resolve() == Path(options.source).resolve():
        parser.error("the output would overwrite the source")
    if options.output.exists() and not (options.overwrite or is_ours(options.output)):
        parser.error(f"{str(options.output)!r} is another file; replace it with --overwrite")

    times: list[float | None] = []  # a sample has none
    read = (lambda: read_clip(options.source, times)) if options.source else shaken_sample
    with read_video(options.source or sample_video()) as clip:
        fps = clip.fps or 25
    steady = stabilise(read, options.smoothing, options.zoom)
    frames = ((frame, times[-1] if times else None) for frame in steady)
    count = write(options.output, frames, fps, options.source)
    print(f"Steadied {count} frames; wrote {options.output}")


if __name__ == "__main__":
    try:
        main()
    except (OSError, ValueError, av.FFmpegError) as error:
        sys.exit(f"error: {error}")
