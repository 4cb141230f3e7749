"""`follow_points` through 32 frames, which cv2 has no twin of."""

import cv2
import numpy as np
import pytest

from tests.benchmarks.recording import megabytes_in_use, megabytes_since, unchecked
from tracker import follow_points, read_video, sample_video
from tracker._cli.bench.scene import placed
from tracker._cli.bench.timing import Trial

FRAMES = 32
# The frames' size, the number of queries, and the latest query's frame.
CLIPS = {
    "854×480, 256 points in frame 0": ((854, 480), 256, 0),
    "854×480, 256 points in any frames": ((854, 480), 256, FRAMES - 1),
    "854×480, 1 point": ((854, 480), 1, 0),
    "854×480, 4,096 points": ((854, 480), 4096, 0),
    "1080p, 256 points": ((1920, 1080), 256, 0),
    "4K, 256 points": ((3840, 2160), 256, 0),
}


@pytest.fixture
def clip(request, record):
    """Return frames and queries."""
    (size, count, latest), video = CLIPS[request.param], request.config.option.video
    record.note(origin=f"the first {FRAMES} of {'`VIDEO`' if video else 'the sample'}, resized")
    frames = [cv2.resize(each, size) for each in read_video(video or sample_video(), stop=FRAMES)]
    random = np.random.default_rng(0)
    starts = random.integers(0, min(latest + 1, len(frames)), count)
    return request.param, np.stack(frames), np.c_[starts, random.uniform(0, size, (count, 2))]


@pytest.mark.gpu
@pytest.mark.parametrize(("place", "column"), [("device", "On the GPU"), ("numpy", "NumPy")])
@pytest.mark.parametrize("clip", CLIPS, indirect=True)
def test_paths(record, clip, place, column):
    name, frames, queries = clip
    frames, idle = placed(frames, place), megabytes_in_use()
    trial = Trial(lambda: follow_points(frames, queries).wait(), unchecked)
    paths = record.time(("paths", name, column), trial, seconds=0.2)
    record.note(frames=len(frames), megabytes=megabytes_since(idle))
    assert paths.visible.any() and np.isfinite(paths.points).all()


@pytest.mark.parametrize("clip", list(CLIPS)[:3], indirect=True)
def test_paths_on_the_cpu(record, clip):
    name, frames, queries = clip
    cell = "paths", name, "CPU back end"
    paths = record.rounds(cell, lambda: follow_points(frames, queries, backend="cpu"), 1)
    record.note(frames=len(frames))
    assert paths.visible.any()
