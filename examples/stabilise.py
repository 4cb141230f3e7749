"""Video stabilisation: take the shake out of a clip, and keep its pans.

    python examples/stabilise.py
    python examples/stabilise.py shaky.mp4 --smoothing 20 -o steady.mp4

One pass measures the camera's motion from frame to frame. A second moves each frame to where its
neighbours are on average. The video keeps its frames' times and its sound.
"""

import argparse
import sys
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray
from video_output import FAILURES, parse_with_output, write

from tracker import FeatureTracker, draw_keypoints, estimate_motion, read_video, sample_video

Array = NDArray[Any]

COMMENT = "Steadied by stabilise.py"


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


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("source", nargs="?", help="a video or a folder; by default a shaken sample")
    parser.add_argument("--smoothing", type=float, default=10, help="frames; more is steadier")
    parser.add_argument("--zoom", type=float, default=1.08, help="hides the moving borders")
    options = parse_with_output(parser, arguments, "steady.mp4", COMMENT)
    if not (0.5 <= options.smoothing <= 1000 and 0.1 <= options.zoom <= 10):
        parser.error("--smoothing must be from 0.5 to 1000, and --zoom from 0.1 to 10")

    times: list[float | None] = []  # a sample has none
    read = (lambda: read_clip(options.source, times)) if options.source else shaken_sample
    with read_video(options.source or sample_video()) as clip:
        fps = clip.fps or 25
    steady = stabilise(read, options.smoothing, options.zoom)
    frames = ((frame, times[-1] if times else None) for frame in steady)
    count = write(options.output, frames, fps, COMMENT, options.source)
    print(f"Steadied {count} frames; wrote {options.output}")


if __name__ == "__main__":
    try:
        main()
    except FAILURES as error:
        sys.exit(f"error: {error}")
