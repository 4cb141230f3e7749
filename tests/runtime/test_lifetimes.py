"""What the host waits for, what the driver is asked for, and how long memory stays untouched."""

import threading

import cv2
import numpy as np
import pytest

from tests.support import oracle, scenes
from tests.support.calls import SMALL, repeats
from tracker import (
    FeatureTracker,
    describe_orb,
    detect_corners,
    detect_fast,
    detect_orb,
    match_descriptors,
    memory_stats,
    pinned_empty,
    track_points,
)
from tracker._runtime import context as context_module
from tracker._runtime import plans
from tracker._runtime.uploads import RING_LENGTH


def test_a_steady_loop_asks_the_driver_for_nothing(fresh, mode):
    frames, klt = scenes.pan(2, **SMALL), FeatureTracker(10, mode=mode)

    def run(count):
        for index in range(count):
            a, b = frames[index % 2], frames[1 - index % 2]
            klt.drop(klt.update(a).ids[:2])
            assert len(track_points(a, b, detect_corners(a, 10).points[: 1 + index % 7])) > 0

    run(4)
    assert fresh.spy.allocations == memory_stats().driver_allocations > 0
    fresh.spy.calls.clear()
    run(60 if mode == "classic" else 12)
    assert fresh.spy.allocations == 0
    assert fresh.spy.calls["build_graph"] == fresh.spy.calls["compile"] == 0


def test_a_chain_on_device_images_waits_for_nothing_until_it_is_read(fresh):
    first, second = scenes.pan(2)
    a, b = fresh.to_device(first), fresh.to_device(second)
    track_points(a, b, detect_corners(a, 50)).wait()
    fresh.spy.calls.clear()
    with fresh.stalled():
        flow = track_points(a, b, detect_corners(a, 50))
        on_gpu = flow.gpu.points
        assert fresh.spy.waits == 0 and not flow._table.fence.is_done()
    expected = oracle.flow(first, second, oracle.corners(first, 50))[0]
    np.testing.assert_allclose(flow.points, expected, atol=0.01)
    assert len(flow.found) == len(flow.errors) == 50 and fresh.spy.waits == 1
    np.testing.assert_array_equal(fresh.to_host(on_gpu), flow.points)


def test_an_update_is_one_launch_and_no_wait(fresh, mode):
    frames, klt = [fresh.to_device(frame) for frame in scenes.pan(8)], FeatureTracker(40, mode=mode)
    klt.update(frames[0]), klt.update(frames[1]).wait()
    fresh.spy.calls.clear()
    with fresh.stalled():
        results = [klt.update(frame) for frame in frames[2:]]
        assert (fresh.spy.calls["launch"], fresh.spy.waits) == (6, 0)
    assert [tracks.ages.max() for tracks in results] == [2, 3, 4, 5, 6, 7]


def test_a_host_frame_waits_for_its_upload_and_not_for_kernels(fresh):
    frame = scenes.pan(1)[0]
    on_device = fresh.to_device(frame)
    detect_corners(frame), detect_corners(on_device).wait()
    with fresh.stalled():
        held_up = detect_corners(on_device)
        results = [detect_corners(frame) for _ in range(RING_LENGTH)]
        assert not held_up._table.fence.is_done()
    for result in results:
        np.testing.assert_array_equal(result.points, oracle.corners(frame))


@pytest.mark.parametrize("kind", ["pageable", "pinned", "device"])
def test_an_input_may_be_overwritten_as_the_call_returns(fresh, kind):
    frames = scenes.pan(7)
    with fresh.new_stream():
        buffer = {
            "pageable": np.empty_like,
            "pinned": lambda frame: pinned_empty(frame.shape),
            "device": fresh.to_device,
        }[kind](frames[0])
        results = []
        for frame in frames:
            buffer.set(frame) if kind == "device" else np.copyto(buffer, frame)
            results.append(detect_corners(buffer))
            buffer.fill(0)
        del buffer
    fresh.synchronize()
    for frame, result in zip(frames, results, strict=True):
        np.testing.assert_array_equal(result.points, oracle.corners(frame))


def test_a_device_input_follows_its_stream_and_is_held_until_read(fresh):
    first, second = scenes.pan(2)
    detect_corners(fresh.to_device(first)).wait()
    with fresh.new_stream():
        image = fresh.to_device(second)
        image.fill(1)
        with fresh.stalled():
            image.fill(0)
            blank = detect_corners(image)
        found = detect_corners(fresh.to_device(first))  # nobody else holds this input
        fresh.to_device(second)
    assert len(blank) == 0
    np.testing.assert_array_equal(found.points, oracle.corners(first))


def test_the_arena_grows_without_harming_live_results(fresh):
    frames, klt, twin = scenes.pan(3), FeatureTracker(40), FeatureTracker(40, backend="cpu")
    klt.update(frames[0]), twin.update(frames[0])
    unread, viewed = detect_corners(frames[0]), detect_corners(frames[1]).gpu.points
    reserved = memory_stats().device_reserved
    large = [detect_corners(frames[2], 1_000_000) for _ in range(8)]  # 12 MB each
    assert memory_stats().device_reserved > reserved
    np.testing.assert_array_equal(unread.points, oracle.corners(frames[0]))
    expected = oracle.corners(frames[1])
    np.testing.assert_array_equal(fresh.to_host(viewed)[: len(expected)], expected)
    np.testing.assert_array_equal(large[0].points, oracle.corners(frames[2]))
    np.testing.assert_allclose(
        klt.update(frames[1]).points, twin.update(frames[1]).points, atol=0.01
    )


def test_dropped_results_give_their_memory_back(fresh):
    frame = fresh.to_device(scenes.pan(1, **SMALL)[0])
    detect_corners(frame)
    fresh.settle()
    start = memory_stats().device_in_use
    for _ in range(2 * context_module.MAX_IN_FLIGHT):
        detect_corners(frame)
    assert memory_stats().device_in_use - start <= (context_module.MAX_IN_FLIGHT + 1) * 12_800
    kept = detect_corners(frame).to_host()
    FeatureTracker(5).update(frame)
    fresh.settle()
    assert memory_stats().device_in_use == start and len(kept) > 0


@pytest.mark.parametrize("declare", [False, True])
def test_a_block_is_not_reused_while_a_known_stream_may_read_it(fresh, declare):
    result = detect_corners(scenes.pan(1)[0]).wait()
    fresh.settle()
    held = memory_stats().device_in_use
    with fresh.new_stream() as stream, fresh.stalled():
        if fresh.name == "emulator":
            stream.enqueue(lambda: None)
        result.record_stream(stream) if declare else result.gpu.points
        del result
        assert memory_stats().device_in_use == held
    fresh.settle()
    assert memory_stats().device_in_use < held


def test_many_sizes_keep_memory_bounded_and_compile_nothing(fresh):
    image = scenes.photo("gravel")
    detect_corners(image[:30, :30]).wait()
    fresh.spy.calls.clear()
    for index in range(repeats(fresh, 1000, 100)):
        assert len(detect_corners(image[: 31 + index % 100, : 40 + index // 100])) > 0
    assert fresh.spy.calls["compile"] == fresh.spy.allocations == 0
    assert fresh.spy.calls["build_graph"] - fresh.spy.calls["destroy_graph"] <= 33


def test_no_size_of_image_makes_any_call_compile(fresh):
    def run(shape):
        image = cv2.resize(scenes.photo("gravel")[:80, :80], shape[::-1])
        described = describe_orb(image, detect_fast(image, grid=(2, 2), max_features=9))
        match_descriptors(detect_orb(image, 9), described), track_points(image, image, described)
        detect_corners(image, 9, subpixel=True), FeatureTracker(9).update(image).wait()

    run((15, 15))  # the least that is refined
    fresh.spy.calls.clear()
    for shape in [(1, 1), (7, 300), (190, 180), *repeats(fresh, [(3000, 4000), (4320, 7680)], [])]:
        run(shape)
    assert fresh.spy.calls["compile"] == 0 < fresh.spy.calls["build_graph"]


def test_heavy_plans_of_one_kind_give_way_but_a_frames_chain_stays(fresh, monkeypatch):
    monkeypatch.setattr(plans, "_PLAN_BYTES", 0)
    image = scenes.photo("gravel")[:90, :90]
    for side in range(40, 50):
        detect_corners(image[:side, :40]).wait()
    assert fresh.spy.calls["build_graph"] - fresh.spy.calls["destroy_graph"] <= 4
    for _ in range(2):
        fresh.spy.calls.clear()
        found = describe_orb(image, detect_fast(image))
        track_points(image, image, found), match_descriptors(found, found).wait()
    assert fresh.spy.calls["build_graph"] == 0


def test_a_changing_threshold_or_radius_keeps_to_one_plan(fresh):
    image = scenes.pan(1)[0]
    for value in range(10, 60, 10):
        np.testing.assert_array_equal(
            detect_fast(image, value).points, oracle.fast(image, value)[0]
        )
        spread = {"threshold": 3 * value, "grid": (3, 3)}
        expected = detect_fast(image, **spread, backend="cpu").points
        np.testing.assert_array_equal(detect_fast(image, **spread).points, expected)
        found = detect_orb(image, 9999, levels=1, fast_threshold=value)
        expected = oracle.orb(image, 9999, levels=1, fast_threshold=value)["points"]
        np.testing.assert_array_equal(found.points, expected)
        shifted = found.points + np.float32([35, 0])
        matches = match_descriptors(found, found, radius=value, positions=shifted, max_distance=0)
        assert len(matches) == (len(found) if value > 35 else 0)
    assert fresh.spy.calls["build_graph"] == 4


def test_a_plan_that_is_no_longer_used_is_evicted(fresh):
    detect_corners(scenes.photo()).wait()
    for _ in range(300):
        detect_corners(np.zeros((1, 1), np.uint8), 1).wait()
    assert memory_stats().device_in_use < 1 << 20


def test_threads_borrow_streams_and_hand_them_back(fresh):
    frames, results = scenes.pan(4, **SMALL), {}

    def work(index, together):
        together.wait()
        results[index] = [detect_corners(frames[index]) for _ in range(5)]
        together.wait()

    for _ in range(5):
        together = threading.Barrier(4)
        threads = [threading.Thread(target=work, args=(i, together)) for i in range(4)]
        [thread.start() for thread in threads]
        [thread.join() for thread in threads]
        for index, frame in enumerate(frames):
            for result in results.pop(index):
                np.testing.assert_array_equal(result.points, oracle.corners(frame))
    assert fresh.spy.calls["create_stream"] == 2 * 4


def test_running_out_of_memory_leaves_the_tracker_intact(fresh, monkeypatch, mode):
    frames, klt, twin = scenes.pan(2), FeatureTracker(40, mode=mode), FeatureTracker(40, mode=mode)
    klt.update(frames[0]), twin.update(frames[0])
    expected = twin.update(frames[1]).to_host()

    def refuse(nbytes):
        raise MemoryError

    monkeypatch.setattr(fresh.spy.real, "allocate", refuse)
    hoard = []
    with fresh.runtime.context():
        for nbytes in (1 << 20, 256):
            with pytest.raises(MemoryError):
                while True:
                    hoard.append(fresh.runtime.arena.allocate(nbytes))
    with pytest.raises(MemoryError, match=r"out of GPU memory: [\d,]+ more bytes are needed"):
        klt.update(frames[1])
    hoard.clear()
    np.testing.assert_array_equal(klt.update(frames[1]).points, expected.points)


def test_a_1080p_tracker_fits_the_first_slab(fresh, mode):
    frame, klt = np.zeros((1080, 1920, 3), np.uint8), FeatureTracker(1000, mode=mode)
    assert len(klt.update(frame)) == 0
    assert memory_stats().device_reserved <= 64 << 20
