"""Monocular odometry: the path of one camera, up to scale.

    python examples/odometry.py
    python examples/odometry.py drive.mp4 --intrinsics 718.9 718.9 607.2 185.2 -o poses.txt

Each frame is posed against the last keyframe, and becomes one once the camera has moved enough to
show depth. The points that two steps share carry the scale on; the first step is 1 long.
"""

import argparse
import itertools
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray
from scipy.spatial.transform import Rotation

from tracker import Camera, FeatureTracker, read_video, sample_video

Array = NDArray[Any]

MIN_TRACKS = 15
MIN_PARALLAX = 2.0  # pixels, at the median; less says little about the direction of travel
THRESHOLD = 1.0  # pixels from the epipolar line


def odometry(frames: Iterable[Array], camera: Camera, max_features: int = 1000) -> Iterator[Array]:
    """Yield each frame's pose (4, 4), from its camera's coordinates to the first one's."""
    klt = FeatureTracker(max_features, camera=camera, reject="fundamental", grid=(8, 4))
    pixel = 1 / camera.matrix[0, 0]
    pose = key_pose = np.eye(4)
    key_points: dict[int, Array] = {}  # by track id, as the depths are
    depths: dict[int, float] = {}
    step = 1.0
    for frame in frames:
        tracks = klt.update(frame)
        usable = np.isfinite(tracks.undistorted[:, 0])
        points = dict(zip(tracks.ids[usable].tolist(), tracks.undistorted[usable], strict=True))
        ids = [i for i in points if i in key_points]
        if len(ids) < MIN_TRACKS:  # the start, or a cut: go on from here
            key_pose, key_points, depths = pose, points, {}
            yield pose
            continue
        before, now = (np.array([side[i] for i in ids], float) for side in (key_points, points))
        motion, parallax = pure_turn(before, now)
        moved = parallax > MIN_PARALLAX * pixel and two_views(before, now, THRESHOLD * pixel)
        if moved:
            motion, seen = moved
            ratios = [depths[ids[row]] / seen[row][0] for row in seen if ids[row] in depths]
            step = np.median(ratios) if len(ratios) >= MIN_TRACKS else step
            motion[:3, 3] *= step
            depths = {ids[row]: step * seen[row][1] for row in seen}
        pose = key_pose @ np.linalg.inv(motion)
        if moved or 2 * len(ids) < len(key_points):  # a turn on the spot uses tracks up too
            key_pose, key_points = pose, points
        yield pose


def pure_turn(before: Array, now: Array) -> tuple[Array, float]:
    """Return the rotation (4, 4) that best explains the points, and the median angle left over."""
    rays = [np.column_stack([side, np.ones(len(side))]) for side in (now, before)]
    now, before = (side / np.linalg.norm(side, axis=1, keepdims=True) for side in rays)
    motion = np.eye(4)
    motion[:3, :3] = Rotation.align_vectors(now, before)[0].as_matrix()
    return motion, np.median(np.linalg.norm(now - before @ motion[:3, :3].T, axis=1))


def two_views(before: Array, now: Array, threshold: float) -> tuple[Array, dict[int, Array]] | None:
    """Return a motion (4, 4) of unit length, and each inlier's distances from the two cameras."""
    essential, inliers = cv2.findEssentialMat(
        before, now, np.eye(3), cv2.USAC_ACCURATE, 0.999, threshold
    )
    if essential is None:
        return None
    count, rotation, shift, inliers, places = cv2.recoverPose(
        essential[:3], before, now, np.eye(3), distanceThresh=200, mask=inliers
    )
    if count < MIN_TRACKS:
        return None
    motion, rows = np.eye(4), np.flatnonzero(inliers)
    motion[:3] = np.hstack([rotation, shift])
    places = places[:3, rows] / places[3, rows]
    distances = np.linalg.norm([places, rotation @ places + shift], axis=1).T
    return motion, dict(zip(rows.tolist(), distances, strict=True))


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("source", nargs="?", help="a video or a folder; by default the sample clip")
    parser.add_argument("--intrinsics", nargs=4, type=float, metavar=("FX", "FY", "CX", "CY"))
    parser.add_argument(
        "--size", nargs=2, type=int, metavar=("W", "H"), help="that the intrinsics are for"
    )
    parser.add_argument("--distortion", nargs="+", type=float, help="in cv2's order")
    parser.add_argument("--model", choices=["pinhole", "fisheye"], default="pinhole")
    parser.add_argument("--frames", type=int, help="stop after so many")
    parser.add_argument(
        "-o", "--output", type=Path, help="a file for the poses, as KITTI's: 3x4 a line"
    )
    options = parser.parse_args(arguments)
    if options.frames is not None and options.frames < 1:
        parser.error("--frames must be at least 1")
    if options.output and not options.output.resolve().parent.is_dir():
        parser.error(f"there is no folder for {options.output}")
    if options.output and options.output.resolve() == Path(options.source or "").resolve():
        parser.error("the output would overwrite the source")

    with read_video(options.source or sample_video()) as frames:
        first = next(frames)
        height, width = first.shape[:2]
        fx, fy, cx, cy = options.intrinsics or (width, width, (width - 1) / 2, (height - 1) / 2)
        if not options.intrinsics:
            print(f"No --intrinsics: guessing a focal length of {fx} pixels", file=sys.stderr)
        matrix = [[fx, 0, cx], [0, fy, cy], [0, 0, 1]]
        camera = Camera(matrix, options.distortion, options.model, options.size)
        rest = itertools.islice(frames, options.frames and options.frames - 1)
        poses = np.array(list(odometry(itertools.chain([first], rest), camera)))
    if options.output:
        np.savetxt(options.output, poses[:, :3].reshape(-1, 12))
    x, y, z = poses[-1, :3, 3]
    turn = np.degrees(Rotation.from_matrix(poses[-1, :3, :3]).magnitude())
    print(f"{len(poses)} frames: right {x:.2f}, down {y:.2f}, forward {z:.2f}", end=", ")
    print(f"turned {turn:.1f} degrees")


if __name__ == "__main__":
    try:
        main()
    except (OSError, ValueError) as error:
        sys.exit(f"error: {error}")
