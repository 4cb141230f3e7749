"""Wall-clock time from a call until its result is ready, beside CPU OpenCV. Run by `make bench`."""

import itertools

import numpy as np
import pytest

from tests import oracle
from tests.benchmarks.opencv_tracker import OpenCVTracker
from tests.calls import pinned
from tracker import FeatureTracker, detect_corners, track_points

# Tracks; dropped where a frame loses under a tenth by itself, so that the refill runs.
DROP_EVERY = 20


def placed(array, where, backend):
    if where == "numpy":
        return array
    if where == "numpy-bgr":
        return np.dstack([array] * 3)
    if backend != "cuda":
        pytest.skip("needs a GPU")
    if where == "device":
        import cupy

        return cupy.asarray(array)
    return pinned(array)


def measure(benchmark, group, on_gpu, call, setup=None):
    benchmark.group = group
    rounds = 1000 if on_gpu else 20
    return benchmark.pedantic(call, setup=setup, rounds=rounds, warmup_rounds=rounds // 5)


def time_frames(benchmark, group, scene, backend, where, mode, always_drop):
    name, frames, features = scene
    video = itertools.cycle([placed(frame, where, backend) for frame in frames])
    klt = FeatureTracker(features, mode=mode)
    tracks = klt.update(next(video))

    def update():
        nonlocal tracks
        tracks = klt.update(next(video))
        return tracks.points

    def thin():
        if always_drop or len(tracks.lost_ids) * DROP_EVERY <= 2 * features:
            klt.drop(tracks.ids[::DROP_EVERY])

    measure(benchmark, f"{group}, {name}", backend == "cuda", update, thin)
    assert (tracks.ages > 0).sum() > len(tracks) / 2 and len(tracks.lost_ids) > 0


@pytest.mark.parametrize("where", ["numpy", "numpy-bgr", "pinned", "device"])
def test_frame(benchmark, scene, backend, where):
    time_frames(benchmark, "tracker frame", scene, backend, where, "classic", False)


@pytest.mark.parametrize("where", ["numpy", "pinned", "device"])
@pytest.mark.parametrize("mode", ["classic", "robust"])
def test_mode(benchmark, scene, backend, mode, where):
    """Both drop tracks before every frame, since that edit adds to the frame's time."""
    time_frames(benchmark, f"modes, {where}", scene, backend, where, mode, True)


def test_frame_opencv(benchmark, scene):
    name, frames, features = scene
    video, klt = itertools.cycle(frames), OpenCVTracker(features)

    def thin():
        klt.keep(np.arange(len(klt.ids)) % DROP_EVERY > 0)

    points = measure(
        benchmark, f"tracker frame, {name}", False, lambda: klt.update(next(video)).points, thin
    )
    assert len(points) > features / 4


@pytest.mark.parametrize("where", ["numpy", "device"])
def test_corners(benchmark, scene, backend, where):
    name, (frame, _), features = scene
    image = placed(frame, where, backend)
    found = measure(
        benchmark,
        f"corners, {name}",
        backend == "cuda",
        lambda: detect_corners(image, features).wait(),
    )
    assert oracle.share_in_common(found.points, oracle.corners(frame, features)) >= 0.995


def test_corners_opencv(benchmark, scene):
    name, (frame, _), features = scene
    assert len(
        measure(benchmark, f"corners, {name}", False, lambda: oracle.corners(frame, features))
    )


@pytest.mark.parametrize("where", ["numpy", "device"])
def test_flow(benchmark, scene, backend, where):
    name, frames, features = scene
    points = oracle.corners(frames[0], features)
    inputs = [placed(array, where, backend) for array in (*frames, points)]
    flow = measure(
        benchmark, f"flow, {name}", backend == "cuda", lambda: track_points(*inputs).wait()
    )
    ends, status, _ = oracle.flow(*frames, points)
    assert (np.linalg.norm(flow.points - ends, axis=1)[status] <= 0.01).mean() >= 0.995


def test_flow_opencv(benchmark, scene):
    name, frames, features = scene
    points = oracle.corners(frames[0], features)
    _, status, _ = measure(benchmark, f"flow, {name}", False, lambda: oracle.flow(*frames, points))
    assert status.mean() > 0.5
