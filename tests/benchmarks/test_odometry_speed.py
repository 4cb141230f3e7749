"""What each odometry option adds to a tracker's frame. Run by `make bench`."""

import itertools

import numpy as np
import pytest

from tests.benchmarks.test_speed import measure, placed
from tracker import FeatureTracker

# Each row's options; the cost of one is its time less that of "plain".
CASES = {
    "plain": (),
    "predicted points": ("points",),
    "predicted homography": ("matrix",),
    "right": ("right",),
    "camera": ("camera",),
    "reject fundamental": ("fundamental",),
    "reject homography": ("homography",),
    "describe": ("describe",),
    "all": ("matrix", "right", "camera", "fundamental", "describe"),
}


@pytest.mark.parametrize("where", ["numpy", "device"])
@pytest.mark.parametrize("case", CASES)
def test_odometry_option(benchmark, scene, backend, case, where):
    (name, frames, features), options = scene, CASES[case]
    height, width = frames[0].shape
    matrix = [[0.6 * width, 0, width / 2], [0, 0.6 * width, height / 2], [0, 0, 1]]
    klt = FeatureTracker(
        features,
        camera=(matrix, [-0.28, 0.07, 0, 0]) if "camera" in options else None,
        reject=next((model for model in ("fundamental", "homography") if model in options), None),
        reject_threshold=3,
        describe="describe" in options,
    )
    views = [(frame, np.roll(frame, -30, axis=1)) for frame in frames]
    video = itertools.cycle([[placed(view, where, backend) for view in pair] for pair in views])
    tracks, still = klt.update(next(video)[0]), np.eye(3)

    def update():
        nonlocal tracks
        (left, right), predicted = next(video), still if "matrix" in options else None
        if "points" in options:
            predicted = tracks.points if where == "numpy" else tracks.gpu.points
        tracks = klt.update(left, predicted=predicted, right=right if "right" in options else None)
        return tracks.points

    measure(benchmark, f"odometry options, {name}, {where}", backend == "cuda", update)
    assert (tracks.ages > 0).mean() > 0.3
    assert "right" not in options or tracks.right_found.mean() > 0.6
