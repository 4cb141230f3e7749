"""Calls at the library's limits, on the inputs that take each stage longest.

A kernel that is launched in parts needs only enough rows for a few of them, as more rows add
launches and make none longer.
"""

import functools

import cupy
import numpy as np

import tracker
from tracker._contract.boxes import MAX_BOXES
from tracker._contract.settings import MAX_CORNERS
from tracker._contract.tracker import MAX_TRACKS
from tracker._inputs.images import MAX_SIDE
from tracker._inputs.points import MAX_POINTS
from tracker._inputs.queries import MAX_QUERIES

SLOWEST_FLOW = {"max_level": 30, "max_iterations": 100, "epsilon": 0, "min_eigenvalue": 0}
SLOWEST_SUBPIXEL = {"subpixel_window": 63, "subpixel_iterations": 100, "subpixel_epsilon": 0}
CORNERS = {"max_features": MAX_CORNERS, "quality": 1e-6}


def noise(*shape, seed=0):
    return cupy.random.RandomState(seed).randint(0, 256, shape, cupy.uint8)


def texture(side, shift=0):
    """Squares of four pixels, which can be tracked, under a little noise that never settles."""
    squares = noise(side // 4, side // 4).repeat(4, 0).repeat(4, 1)
    return cupy.roll(squares // 2, shift, 1) + noise(side, side, seed=shift + 1) // 16


def tiled(*tile):
    """Its corners all tie."""
    tile = cupy.array(tile, cupy.uint8) * 255
    return cupy.tile(tile, (MAX_SIDE // tile.shape[0], MAX_SIDE // tile.shape[1]))


IMAGES = {
    "noise": lambda: noise(MAX_SIDE, MAX_SIDE),
    "a plateau": lambda: tiled([0, 0, 1, 1], [0, 0, 1, 1], [1, 1, 0, 0], [1, 1, 0, 0]),
    "dots": lambda: tiled([1, 0, 0, 0], [0, 0, 0, 0], [0, 0, 0, 0], [0, 0, 0, 0]),
}
DETECTIONS = {
    "corners, close": (tracker.detect_corners, CORNERS | {"min_distance": 2}),
    "corners, far": (tracker.detect_corners, CORNERS | {"min_distance": 20}),
    "corners, one cell": (tracker.detect_corners, CORNERS | {"min_distance": 20, "grid": (1, 1)}),
    "corners, grid": (tracker.detect_corners, CORNERS | {"min_distance": 20, "grid": (64, 64)}),
    "FAST": (tracker.detect_fast, {"threshold": 0, "nonmax": False}),
    "FAST, capped": (tracker.detect_fast, {"threshold": 0, "nonmax": False, "max_features": 10**6}),
    "FAST, grid": (tracker.detect_fast, {"max_features": MAX_CORNERS, "grid": (2, 2)}),
    "ORB": (tracker.detect_orb, {"max_features": MAX_CORNERS, "levels": 32, "patch_size": 255}),
    "ORB, grid": (tracker.detect_orb, {"max_features": MAX_CORNERS, "levels": 1, "grid": (2, 2)}),
}


def detect(call, settings, image):
    call(image(), **settings).wait()


def points(count, side):
    return cupy.random.RandomState(0).uniform(0, side - 1, (count, 2), cupy.float32)


def flow(count, side, **settings):
    tracker.track_points(texture(side), texture(side, 1), points(count, side), **settings).wait()


def match(call, queries, trains, width, **settings):
    call(noise(queries, width), noise(trains, width, seed=1), **settings).wait()


def fit(model, inliers):
    source, target = points(MAX_POINTS, 4000), points(MAX_POINTS, 4000)[::-1].copy()
    target[:inliers] = source[:inliers] + target[:inliers] / 2000
    tracker.estimate_motion(source, target, model, max_iterations=1 << 15).wait()


def track(side, count, own=0, stereo=False, **settings):
    """The third frame is a cut, after which every track is looked for."""
    klt = tracker.FeatureTracker(count, **settings)
    if own:
        klt.add(points(own, side).get())
    for frame in texture(side), texture(side, 1), noise(side, side), texture(side, 2):
        klt.update(frame, right=cupy.roll(frame, -9, 1) if stereo else None).wait()


def batch(cameras, side, count, **settings):
    klt = tracker.BatchTracker(cameras, count, **settings)
    for frame in texture(side), noise(side, side), texture(side, 1):
        klt.update(cupy.broadcast_to(frame, (cameras, side, side))).wait()


def boxes(side, share):
    klt, corners = tracker.BoxTracker(MAX_BOXES), points(MAX_BOXES, side * (1 - share)).get()
    for shift in range(3):
        detected = None if shift == 1 else np.hstack([corners, corners + side * share])
        klt.update(texture(side, shift), detected).wait()


def follow(side):
    frames = [texture(side), texture(side, 1), noise(side, side), texture(side, 2)]
    queries = np.insert(points(MAX_QUERIES, side).get(), 0, 0, axis=1)
    tracker.follow_points(frames, queries).wait()


def dense(**settings):
    tracker.dense_flow(texture(MAX_SIDE), texture(MAX_SIDE, 1), **settings).wait()


_, EVERYTHING = functools.partial, {"reject": "fundamental", "describe": True, "covariance": True}
CASES = {
    **{
        f"{name}, on {kind}": _(detect, *detection, image)
        for name, detection in DETECTIONS.items()
        for kind, image in IMAGES.items()
    },
    "response": _(detect, tracker.detect_corners, {"block_size": 31}, IMAGES["noise"]),
    "deep": lambda: tracker.detect_corners(IMAGES["noise"]().astype(np.float64) + 0.5).wait(),
    "sub-pixel": lambda: tracker.detect_corners(
        noise(2048, 2048), 30_000, subpixel=True, min_distance=2, **SLOWEST_SUBPIXEL
    ).wait(),
    "describe": lambda: tracker.describe_orb(
        noise(4096, 4096), points(MAX_POINTS // 8, 4096), patch_size=255
    ).wait(),
    "flow, most points": _(flow, MAX_POINTS, 4096, window=3, max_level=0),
    "flow, usual window": _(flow, 200_000, 4096, **SLOWEST_FLOW),
    "flow, largest window": _(flow, 8000, MAX_SIDE, window=101, **SLOWEST_FLOW),
    "match, both ways": _(match, tracker.match_descriptors, 2**18, 2**18, 32, cross_check=True),
    "match, most trains": _(match, tracker.match_descriptors, 2048, MAX_POINTS, 32),
    "match, most queries": _(match, tracker.match_descriptors, MAX_POINTS, 2048, 32),
    "match, widest": _(match, tracker.knn_match, 2048, 2**19, 512, k=256),
    "match, most neighbours": _(match, tracker.knn_match, 2**20, 2048, 32, k=256),
    "motion, homography": _(fit, "homography", MAX_POINTS // 2),
    "motion, fundamental": _(fit, "fundamental", MAX_POINTS // 2),
    "tracker, classic": _(track, MAX_SIDE, MAX_TRACKS, stereo=True, **EVERYTHING),
    "tracker, robust": _(track, MAX_SIDE, MAX_TRACKS, mode="robust", **EVERYTHING),
    "tracker, held points": _(track, 4096, MAX_TRACKS, MAX_TRACKS, mode="robust", detector=None),
    "tracker, crowded": _(track, 512, MAX_TRACKS, MAX_TRACKS // 2, min_distance=1000),
    "tracker, largest window": _(track, 4096, 4000, mode="robust", window=101, **SLOWEST_FLOW),
    "batch, most cameras": _(batch, 1024, 512, 1000, mode="robust", **EVERYTHING),
    "batch, most tracks": _(batch, 16, 1024, MAX_TRACKS, min_distance=3, mode="robust"),
    "boxes, large": _(boxes, MAX_SIDE, 0.9),
    "boxes, small": _(boxes, MAX_SIDE, 0.01),
    "follow": _(follow, MAX_SIDE // 4),
    "dense, DIS": _(dense, check=True),
    "dense, Farnebäck": _(dense, method="farneback", iterations=1, window=255, poly_n=15),
    "dense, coarse levels": _(
        dense, method="farneback", iterations=1, window=31, pyramid_scale=0.01
    ),
}
