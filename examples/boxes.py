"""Box tracking: detect moving objects now and then, and carry their boxes in between.

    python examples/boxes.py
    python examples/boxes.py street.mp4 --every 5 -o boxes.mp4

The detector is background subtraction, so the camera must be still. Any detector that gives
x1, y1, x2, y2 can take its place.
"""

import argparse
import contextlib
import sys
import tempfile
from collections.abc import Iterable, Iterator
from fractions import Fraction
from pathlib import Path
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from tracker import Boxes, BoxTracker, draw_boxes, draw_keypoints, read_video, sample_video

import av  # isort: skip (after cv2, whose windows hang in the other order)

Array = NDArray[Any]

MAX_BOXES = 100
MIN_AREA = 1 / 1500  # of the frame
COMMENT = "Drawn by boxes.py"
BT709, VIDEO_RANGE = 1, 1  # FFmpeg's numbers for them


def blobs(foreground: Array) -> Array:
    """Return the boxes (N, 4) of a mask's largest patches."""
    mask = cv2.morphologyEx(foreground, cv2.MORPH_OPEN, np.ones((5, 5), np.uint8))
    mask = cv2.morphologyEx(mask, cv2.MORPH_CLOSE, np.ones((11, 11), np.uint8))
    patches = cv2.connectedComponentsWithStats(mask)[2][1:]  # x, y, width, height, area
    patches = patches[np.argsort(-patches[:, 4])[:MAX_BOXES]]
    x, y, width, height, _ = patches[patches[:, 4] >= MIN_AREA * mask.size].T
    return np.column_stack([x, y, x + width, y + height])


def follow(frames: Iterable[Array], every: int = 10) -> Iterator[tuple[Array, Boxes]]:
    """Yield each frame with its `Boxes`."""
    background = cv2.createBackgroundSubtractorMOG2(varThreshold=40, detectShadows=False)
    background.setBackgroundRatio(0.6)  # or a slow object soon counts as background
    box_tracker = BoxTracker(MAX_BOXES)
    for index, frame in enumerate(frames):
        foreground = background.apply(draw_keypoints(frame, np.empty((0, 2))))  # as 8 bits
        is_due = index > 0 and index % every == 0  # the first frames only teach the background
        yield frame, box_tracker.update(frame, blobs(foreground) if is_due else None)


def staged_scene(count: int = 80) -> Iterator[tuple[Array, list[list[int]]]]:
    """Yield frames in which two cut-outs cross a still from the sample clip, and their boxes."""
    with read_video(sample_video()) as frames:
        still = next(frames)
    for time in range(count):
        frame, boxes = still // 2, []
        for x, y, side in (20 + 7 * time, 40 + time, 50), (640 - 6 * time, 250, 50 + time // 2):
            cut_out = cv2.resize(still[200:260, 300:360], (side, side))
            frame[y : y + side, x : x + side] = 255 - cut_out // 2
            boxes.append([x, y, x + side, y + side])
        yield frame, boxes


def write(path: Path, frames: Iterable[tuple[Array, float | None]], fps: float) -> int:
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
            video.mux(stream.encode(None))
        draft.replace(path)
    return count


def is_ours(path: Path) -> bool:
    """Whether this script wrote the file, which is then not someone's footage."""
    with contextlib.suppress(av.FFmpegError), av.open(str(path.absolute())) as video:
        return COMMENT in video.metadata.values()
    return False


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("source", nargs="?", help="a video or a folder; by default a staged scene")
    parser.add_argument("--every", type=int, default=10, help="frames between detections")
    parser.add_argument("-o", "--output", type=Path, default="boxes.mp4", help="the video to write")
    parser.add_argument("--overwrite", action="store_true", help="replace another kind of file")
    options = parser.parse_args(arguments)
    if options.every < 1:
        parser.error("--every must be at least 1")
    if options.source and options.output.resolve() == Path(options.source).resolve():
        parser.error("the output would overwrite the source")
    if options.output.exists() and not (options.overwrite or is_ours(options.output)):
        parser.error(f"{str(options.output)!r} is another file; replace it with --overwrite")

    frames = read_video(options.source) if options.source else (f for f, _ in staged_scene())
    ids = set[int]()

    def pictures() -> Iterator[tuple[Array, float | None]]:
        for frame, found in follow(frames, options.every):
            ids.update(found.ids[~found.lost].tolist())
            yield draw_boxes(frame, found), getattr(frames, "time", None)

    with contextlib.closing(frames):
        write(options.output, pictures(), getattr(frames, "fps", None) or 25)
    print(f"Followed {len(ids)} objects; wrote {options.output}")


if __name__ == "__main__":
    try:
        main()
    except (OSError, ValueError, av.FFmpegError) as error:
        sys.exit(f"error: {error}")
