"""Every motion kernel and its rarer paths, on small inputs."""

import numpy as np

from tests.support import motions, scenes
from tracker import FeatureTracker, detect_corners, estimate_motion, track_points


def tour_motion(put):
    for model in motions.MODELS:
        # More rows than a block lists or searches at once; then a part of a warp.
        for rows in (1100, 20):
            scene = motions.scene(model, rows, share=0.9, noise=0.1)
            scene.source[3] = np.nan
            source, target = put(scene.source), put(np.float64(scene.target))
            assert (
                scene.error(estimate_motion(source, target, model, max_iterations=300).matrix) < 1
            )
        for nothing in ([], np.ones((9, 2))):
            assert not estimate_motion(nothing, nothing, model, max_iterations=1).ok
    line = np.arange(40.0)[:, None] * [9, 4]
    source, target = line.copy(), line.copy()
    source[:3, 1], target[:3, 0] = (90, 300, 500), (400, 70, 200)  # a line, and strays
    assert not estimate_motion(source, target, "affine", max_iterations=128).ok
    square = np.float32([[0, 0], [1, 0], [1, 1], [0, 1]])  # only doubtful samples
    assert estimate_motion(square, square, max_iterations=1).ok

    frames, klt = scenes.pan(2, shape=(131, 203)), FeatureTracker(30)
    assert [estimate_motion(klt.update(f), max_iterations=512).ok for f in frames] == [False, True]
    corners = detect_corners(frames[0], 30)
    flow = track_points(*frames, corners)
    assert estimate_motion(corners.gpu.points, flow, max_iterations=128).ok
    assert "failed" in repr(estimate_motion(square, flow, max_iterations=128))
    still = np.random.default_rng(0).uniform(0, 640, (2, 400, 2)).astype(np.float32)
    still[1, :70] = still[0, :70]  # too few to be taken on trust, so their places are counted
    assert estimate_motion(motions.matches(*still, 400), "similarity", max_iterations=256).ok
    patch = motions.scattered(60, 40, 60, 150, 160), (5, 3)  # so the other tracks are consulted
    tracks = motions.tracks(patch, ([[200, 30], [215, 75]], (-2, -9)))
    assert not estimate_motion(tracks, "similarity", max_iterations=512).ok
    few = motions.scene("similarity", 60, 0.4)  # a minority, so repeated targets are looked for
    assert estimate_motion(few.source, few.target, "similarity", max_iterations=128).ok
