"""Box tracking: detect moving objects now and then, and carry their boxes in between.

    python examples/boxes.py
    python examples/boxes.py street.mp4 --every 5 -o boxes.mp4

The detector is background subtraction, so the camera must be still. Any detector that gives
x1, y1, x2, y2 can take its place.
"""

import argparse
import contextlib
import sys
from collections.abc import Iterable, Iterator
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray
from video_output import FAILURES, parse_with_output, write

from tracker import Boxes, BoxTracker, draw_boxes, draw_keypoints, read_video, sample_video

Array = NDArray[Any]

MAX_BOXES = 100
MIN_AREA = 1 / 1500  # of the frame
COMMENT = "Drawn by boxes.py"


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


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("source", nargs="?", help="a video or a folder; by default a staged scene")
    parser.add_argument("--every", type=int, default=10, help="frames between detections")
    options = parse_with_output(parser, arguments, "boxes.mp4", COMMENT)
    if options.every < 1:
        parser.error("--every must be at least 1")

    frames = read_video(options.source) if options.source else (f for f, _ in staged_scene())
    ids = set[int]()

    def pictures() -> Iterator[tuple[Array, float | None]]:
        for frame, found in follow(frames, options.every):
            ids.update(found.ids[~found.lost].tolist())
            yield draw_boxes(frame, found), getattr(frames, "time", None)

    with contextlib.closing(frames):
        write(options.output, pictures(), getattr(frames, "fps", None) or 25, COMMENT)
    print(f"Followed {len(ids)} objects; wrote {options.output}")


if __name__ == "__main__":
    try:
        main()
    except FAILURES as error:
        sys.exit(f"error: {error}")
