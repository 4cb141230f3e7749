"""Several GPUs: which one a call runs on."""

import numpy as np
import pytest

from tests.emulator import EmulatedDriver
from tests.support import oracle, scenes
from tests.support.calls import EVERY_CALL, SMALL, digest, in_threads
from tracker import (
    CudaError,
    FeatureTracker,
    detect_corners,
    memory_stats,
    pinned_empty,
    release_memory,
    reserve_memory,
    set_memory_limit,
    track_points,
)
from tracker._runtime import gpus
from tracker._runtime.probe import Problem

FRAMES = scenes.pan(3, **SMALL)


def launches(rig):
    return [rig.gpus.runtime(index).device.calls["launch"] for index in (0, 1)]


def on_second(rig, *arrays):
    with rig.on_gpu(1):
        return [rig.to_device(array) for array in arrays]


@pytest.mark.parametrize("name", EVERY_CALL)
def test_inputs_device_stream_or_the_current_gpu_decide(two_gpus, name):
    call, *arrays = EVERY_CALL[name]
    with two_gpus.on_gpu(1):
        stream = two_gpus.new_stream()
        results = [call(*arrays)]
    results += [call(*arrays, device=1), call(*arrays, stream=stream)]
    results.append(call(*on_second(two_gpus, *arrays)))
    assert launches(two_gpus)[0] == memory_stats(device=0).device_reserved == 0
    assert set(map(digest, results)) == {digest(call(*arrays))}
    assert launches(two_gpus)[1] == 4 * launches(two_gpus)[0]


def test_a_result_decides_too_and_is_read_from_any_thread(two_gpus):
    corners = detect_corners(FRAMES[0], device="cuda:1")
    flow = track_points(*FRAMES[:2], corners)
    assert launches(two_gpus) == [0, 2]
    points = two_gpus.to_host(flow.gpu.points)[: len(flow)]
    np.testing.assert_array_equal(in_threads(lambda _: flow.points, 1)[0], points)
    np.testing.assert_allclose(points, oracle.flow(*FRAMES[:2], corners.points)[0], atol=0.01)
    assert digest(track_points(*FRAMES[:2], corners.to_host(), device=0)) == digest(flow)
    found = detect_corners(*on_second(two_gpus, FRAMES[0]), backend="cpu")
    np.testing.assert_array_equal(found.points, corners.points)


def test_a_result_is_ready_for_export_when_another_gpu_is_current(two_gpus):
    (image,) = on_second(two_gpus, FRAMES[0])
    detect_corners(image).wait()
    with two_gpus.on_gpu(1), two_gpus.stalled():
        found = detect_corners(image)
        assert found.gpu.points.shape == (1000, 2) and not found.done()
    found = detect_corners(image)
    assert found.gpu.points.shape == (1000, 2) and found.done()


def test_a_call_on_two_gpus_is_refused(two_gpus):
    (image,), stream = on_second(two_gpus, FRAMES[0]), two_gpus.new_stream()
    corners = detect_corners(image)
    for call, cause in [
        (lambda: detect_corners(image, device=0), "device is GPU 0 and an input is on GPU 1"),
        (lambda: detect_corners(image, stream=stream), "stream is on GPU 0 and an input is on"),
        (lambda: detect_corners(FRAMES[0], device=1, stream=stream), "GPU 0 and device is GPU 1"),
        (lambda: track_points(two_gpus.to_device(FRAMES[0]), FRAMES[1], corners), "GPU 0 and an"),
        (lambda: corners.record_stream(stream), "stream is on GPU 0, but the result is on GPU 1"),
    ]:
        with pytest.raises(ValueError, match=cause):
            call()
    assert launches(two_gpus) == [0, 1]


def test_a_tracker_stays_on_the_gpu_of_its_first_frame_until_reset(two_gpus):
    klt, twin = FeatureTracker(10), FeatureTracker(10, device=1)
    klt.add([[30, 20]]), twin.add([[30, 20]])
    klt.warm_up(FRAMES[0])
    warming = launches(two_gpus)[0]
    klt.update(*on_second(two_gpus, FRAMES[0])), twin.update(FRAMES[0])
    with pytest.raises(ValueError, match=r"on GPU 0 but .* on GPU 1; call reset\(\)"):
        klt.update(two_gpus.to_device(FRAMES[2]))
    assert digest(klt.update(FRAMES[1])) == digest(twin.update(FRAMES[1]))
    klt.warm_up(FRAMES[0])
    assert launches(two_gpus) == [warming, 4 + warming]
    klt.reset()
    assert klt.update(two_gpus.to_device(FRAMES[2])).ids.min() >= 10


def test_memory_is_counted_and_controlled_for_each_gpu(two_gpus):
    set_memory_limit(8 << 20)
    assert memory_stats(device=1).device_limit == 8 << 20
    reserve_memory(3 << 20, device=1), reserve_memory(2 << 20)
    assert [memory_stats(device=i).device_reserved >> 20 for i in (0, 1, None)] == [2, 3, 5]
    assert [memory_stats(device=i).device_limit >> 20 for i in (0, 1, None)] == [8, 8, 16]
    set_memory_limit(None, device="cuda")
    assert [memory_stats(device=i).device_limit for i in (0, 1, None)] == [None, 8 << 20, None]
    assert (release_memory(device=1), release_memory()) == (3 << 20, 2 << 20)


def test_a_gpu_that_is_not_used_is_not_started(monkeypatch):
    process = gpus.Gpus(EmulatedDriver(count=3))
    monkeypatch.setattr(gpus, "_state", process)
    frame = pinned_empty(FRAMES[0].shape, device=2, backend="cuda")
    frame[:] = FRAMES[0]
    set_memory_limit(1 << 30, backend="cuda")
    assert len(FeatureTracker(5, device=2, backend="cuda").update(frame)) == 5
    assert memory_stats().device_limit == 1 << 30 and list(process.runtimes) == [2]


def test_the_way_for_several_gpus_works_on_one(fresh, monkeypatch):
    monkeypatch.setattr(fresh.gpus, "only", None)
    image, expected = fresh.to_device(FRAMES[0]), oracle.corners(FRAMES[0])
    for given, place in [(FRAMES[0], {}), (image, {}), (FRAMES[0], {"stream": fresh.new_stream()})]:
        found = in_threads(lambda _, g=given, p=place: detect_corners(g, **p).points, 1)[0]
        np.testing.assert_array_equal(found, expected)


@pytest.mark.parametrize("device", [0, np.int32(0), "cuda", "cuda:0"])
def test_names_of_a_device(gpu, device):
    found = detect_corners(FRAMES[0], device=device)
    np.testing.assert_array_equal(found.points, oracle.corners(FRAMES[0]))


@pytest.mark.parametrize("device", [-1, 99, "cuda:99", "cpu", "gpu", True, 0.0])
def test_what_is_no_gpu_is_refused(gpu, device):
    for use in (FeatureTracker, memory_stats, lambda **place: detect_corners(FRAMES[0], **place)):
        with pytest.raises(ValueError, match="device"):
            use(device=device)


@pytest.mark.parametrize("place", [{"device": 0}, {"stream": 0}])
def test_naming_a_gpu_or_stream_never_runs_on_the_cpu(monkeypatch, place):
    monkeypatch.setattr(gpus, "_state", Problem("no NVIDIA driver", has_gpu=False))
    with pytest.raises(CudaError, match="no NVIDIA driver"):
        detect_corners(FRAMES[0], backend="auto", **place)
    with pytest.raises(ValueError, match=f"{next(iter(place))} is for a GPU, but backend is 'cpu'"):
        detect_corners(FRAMES[0], backend="cpu", **place)
