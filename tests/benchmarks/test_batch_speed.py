"""A BatchTracker's call, until every camera's points are read."""

import itertools

import numpy as np
import pytest

from tests.benchmarks.conftest import SIZES, note_rate, two_frames
from tests.benchmarks.test_speed import DROP_EVERY, placed
from tests.calls import pinned
from tracker import BatchTracker

SHAPE, FEATURES = SIZES["480p"]
CASES = [(cameras, "pinned", "classic") for cameras in (4, 16, 64, 256)] + [
    (64, "pinned-list", "classic"),
    (64, "numpy", "classic"),
    (64, "device", "classic"),
    (64, "pinned", "robust"),
]


@pytest.mark.parametrize(("cameras", "where", "mode"), CASES)
def test_batch(benchmark, request, backend, cameras, where, mode):
    if backend != "cuda":
        pytest.skip("on the CPU, a batch is a loop over lone trackers")
    frames = two_frames(SHAPE, request.config.option.images)
    # Each camera has its own flip and shift of the scene.
    views = [
        [np.roll(frame[:: 1 - i % 2 * 2], 2 * i, axis=1) for i in range(cameras)]
        for frame in frames
    ]
    if where == "pinned-list":
        video = itertools.cycle([list(map(pinned, each)) for each in views])
    else:
        video = itertools.cycle([placed(np.array(each), where, backend) for each in views])
    batch = BatchTracker(cameras, FEATURES, mode=mode)
    result = batch.update(next(video))

    def update():
        nonlocal result
        result = batch.update(next(video))
        return [tracks.points for tracks in result]

    def thin():
        for camera, tracks in enumerate(result):
            batch.drop(camera, tracks.ids[::DROP_EVERY])

    benchmark.group = "batch, 480p"
    benchmark.pedantic(update, setup=thin, rounds=100, warmup_rounds=10)
    note_rate(benchmark, cameras)
    assert all((tracks.ages > 0).mean() > 0.5 and len(tracks.lost_ids) for tracks in result)
