"""Reserving, limiting and releasing memory, and the memory that the host shares with the GPU."""

import cv2
import numpy as np
import pytest

from tests.support import oracle, scenes
from tests.support.calls import (
    EVERY_CALL,
    SMALL,
    digest,
    fields,
    in_threads,
    prepared,
    rehearse,
    repeats,
)
from tracker import (
    FeatureTracker,
    MemoryStats,
    detect_corners,
    detect_fast,
    memory_stats,
    pinned_empty,
    release_memory,
    reserve_memory,
    set_memory_limit,
)
from tracker._runtime import context as context_module
from tracker._runtime.table import MIRROR_BYTES, Layout

MIB = 1 << 20


def test_after_reserving_the_driver_is_not_asked_again(fresh):
    frame = scenes.pan(1, **SMALL)[0]
    reserve_memory(100 * MIB), reserve_memory(50 * MIB)
    assert memory_stats() == MemoryStats(device_reserved=100 * MIB, driver_allocations=1)
    kept = [detect_corners(frame, 1_000_000) for _ in range(5)]  # 12 MB each
    assert memory_stats().device_in_use > 64 * MIB and fresh.spy.calls["allocate"] == 1
    np.testing.assert_array_equal(kept[0].points, oracle.corners(frame))
    with pytest.raises(MemoryError, match="at most"):
        reserve_memory(1 << 50)


def test_release_gives_back_all_that_is_unused_whichever_thread_used_it(fresh):
    frames = scenes.pan(2, **SMALL)
    in_threads(lambda index: detect_corners(frames[index]).wait(), 2)
    detect_fast(frames[0]), FeatureTracker().update(frames[0]), pinned_empty(9 * MIB)
    before = memory_stats()
    assert release_memory() == before.device_reserved > 0
    assert memory_stats() == MemoryStats(driver_allocations=before.driver_allocations)
    calls = fresh.spy.calls
    assert (calls["free"], calls["free_pinned"]) == (calls["allocate"], calls["allocate_pinned"])
    assert calls["destroy_graph"] == calls["build_graph"]
    np.testing.assert_array_equal(detect_corners(frames[1]).points, oracle.corners(frames[1]))


def test_release_spares_what_the_caller_holds(fresh):
    frames, klt, twin = scenes.pan(2, **SMALL), FeatureTracker(10), FeatureTracker(10)
    klt.update(frames[0]), twin.update(frames[0])
    unread, viewed = detect_corners(frames[0]), detect_corners(frames[1], 4).gpu.points
    frame = pinned_empty(frames[1].shape)[:]
    frame[:] = frames[1]
    reserve_memory(memory_stats().device_reserved + 5 * MIB)
    assert release_memory() == 5 * MIB
    np.testing.assert_array_equal(unread.points, oracle.corners(frames[0]))
    np.testing.assert_array_equal(fresh.to_host(viewed), oracle.corners(frames[1], 4))
    assert digest(klt.update(frame)) == digest(twin.update(frames[1]))


@pytest.mark.parametrize("limit_first", [True, False])
def test_kept_results_count_against_the_limit_and_the_tracker_survives_it(fresh, limit_first):
    frames, limit = scenes.pan(2, **SMALL), 2 * MIB
    twin = FeatureTracker(10, backend="cpu")
    set_memory_limit(limit if limit_first else None)
    klt, kept = FeatureTracker(10), []
    klt.update(frames[0]), twin.update(frames[0])
    set_memory_limit(limit)
    message = r"[\d,]+ more bytes are needed, with [\d,]+ of [\d,]+ .* allows 2,097,152"
    with pytest.raises(MemoryError, match=message):
        while len(kept) < 500:
            kept.append(detect_corners(frames[0], 10_000))
    stats = memory_stats()
    assert 0 < len(kept) * 120_000 < stats.device_in_use <= limit
    assert stats.device_reserved == (limit if limit_first else 64 * MIB)
    set_memory_limit(MIB)  # below what is held
    with pytest.raises(MemoryError, match="set_memory_limit"):
        klt.update(frames[1])
    np.testing.assert_array_equal(kept[-1].points, oracle.corners(frames[0]))
    kept.clear()
    tracks, expected = klt.update(frames[1]), twin.update(frames[1])
    np.testing.assert_array_equal(tracks.ids, expected.ids)
    np.testing.assert_allclose(tracks.points, expected.points, atol=0.01)


def test_a_first_frame_that_does_not_fit_leaves_a_tracker_for_one_that_does(fresh):
    set_memory_limit(MIB)
    klt, frame = FeatureTracker(10), scenes.pan(1, **SMALL)[0]
    klt.add([[30, 20]])
    with pytest.raises(MemoryError):
        klt.update(np.zeros((1000, 1000), np.uint8))
    tracks = klt.update(frame)
    assert tracks.ids.tolist() == list(range(10)) and tracks.points[0].tolist() == [30, 20]


def test_caches_queued_work_and_empty_slabs_give_way_at_the_limit(fresh):
    frame = scenes.pan(1, **SMALL)[0]
    for size in range(1, 9):
        reserve_memory(size * MIB // 2)  # in slabs too small for the last call
    set_memory_limit(4 * MIB)
    on_device = fresh.to_device(frame)
    for capacity in range(10_000, 10_040):
        detect_corners(on_device, capacity)
    np.testing.assert_array_equal(detect_corners(frame, 60_000).points, oracle.corners(frame))
    assert memory_stats().device_reserved <= 4 * MIB


@pytest.mark.parametrize("nbytes", [-1, 0.5, "1 GB", True])
def test_a_wrong_amount_is_refused(rig, nbytes):
    for call in (reserve_memory, set_memory_limit):
        with pytest.raises(ValueError, match="nbytes"):
            call(nbytes)


def test_the_cpu_back_end_has_nothing_to_control(fresh):
    reserve_memory(1e9, backend="cpu"), set_memory_limit(1, backend="cpu")
    assert pinned_empty((3, 2), backend="cpu").flags.owndata and memory_stats() == MemoryStats()


def test_a_thousand_kept_results_are_intact_and_pinned_memory_stays_fixed(fresh):
    frames = scenes.pan(7, shape=(12, 12), step=(5, 5))
    results = [detect_corners(frames[i % 7], 3) for i in range(context_module.SLOT_COUNT)]
    before = memory_stats()
    results += [detect_corners(frames[i % 7], 3) for i in range(context_module.SLOT_COUNT, 1000)]
    for index, result in enumerate(results):
        np.testing.assert_array_equal(result.points, oracle.corners(frames[index % 7], 3))
    assert memory_stats().pinned_in_use == before.pinned_in_use
    assert memory_stats().device_in_use >= before.device_in_use + 900 * 3 * 12


def test_a_loop_pins_memory_for_the_results_that_it_holds_and_no_more(fresh):
    frame, first = np.zeros((8, 8), np.uint8), detect_corners(scenes.pan(1, **SMALL)[0])
    one = memory_stats().pinned_in_use
    for _ in range(2 * context_module.SLOT_COUNT):
        last = detect_corners(frame)
    assert len(last) == 0 < len(first) and fresh.spy.calls["download"] == 0
    assert memory_stats().pinned_in_use == 3 * one


def test_queued_work_keeps_its_staged_frame_and_its_slot_when_the_caches_go(fresh):
    frame = scenes.pan(1, **SMALL)[0]
    rehearse(lambda: detect_corners(frame, 5), 1)
    with fresh.new_stream() as stream, fresh.stalled():
        detect_corners(frame, 5, stream=stream)
        before = memory_stats()
        for context in fresh.runtime._local.loan.guests:  # as another thread does when it is short
            context.shed(), context.shed(pinned=True)
        assert memory_stats() == before
    fresh.settle()
    assert memory_stats().pinned_in_use < before.pinned_in_use


def test_a_slot_that_is_taken_during_a_read_is_not_believed(gpu, monkeypatch):
    frames, unpack = scenes.pan(2, **SMALL), Layout.unpack
    found = detect_corners(frames[0], 5).wait()

    def overtaken(*arguments):
        monkeypatch.setattr(Layout, "unpack", unpack)
        assert [detect_corners(frames[1], 5).wait() for _ in range(context_module.SLOT_COUNT)]
        return unpack(*arguments)

    monkeypatch.setattr(Layout, "unpack", overtaken)
    np.testing.assert_array_equal(found.points, oracle.corners(frames[0], 5))


def test_empty_frames_keep_memory_flat(fresh):
    klt, blank, seen = FeatureTracker(5), np.zeros((8, 8), np.uint8), set()
    for index in range(repeats(fresh, 10_000, 200)):
        assert len(klt.update(blank)) == len(detect_fast(blank)) == 0
        if index >= 2 * context_module.SLOT_COUNT:
            seen.add(memory_stats())
    assert len(seen) == 1


def test_a_capture_fills_a_pinned_frame_in_place(rig, tmp_path):
    path, frames = str(tmp_path / "clip.avi"), scenes.pan(4, **SMALL)
    writer = cv2.VideoWriter(path, cv2.VideoWriter_fourcc(*"MJPG"), 30, (64, 48))
    [writer.write(np.dstack([frame] * 3)) for frame in frames]
    writer.release()
    pinned, capture, plain = pinned_empty((48, 64, 3)), *map(cv2.VideoCapture, [path] * 2)
    results = []
    for _ in frames:
        assert capture.read(pinned)[1] is pinned
        results.append(detect_corners(pinned))
    for result in results:
        grey = cv2.cvtColor(plain.read()[1], cv2.COLOR_BGR2GRAY)
        np.testing.assert_array_equal(result.points, oracle.corners(grey))


def test_pinned_arrays_of_any_shape_and_type_and_none_too_large(fresh):
    for shape, dtype in [(5, np.uint8), ((0, 3), np.float32), ((), bool), ([2, 3], np.uint16)]:
        array = pinned_empty(shape, dtype)
        assert (array.shape, array.dtype) == (np.empty(shape).shape, dtype) and array.flags.carray
    del array
    assert memory_stats().pinned_in_use == 0
    fresh.spy.calls.clear()
    with pytest.raises(MemoryError, match="out of pinned memory"):
        pinned_empty((1 << 25, 1 << 25))
    assert fresh.spy.allocations == 0


@pytest.mark.parametrize("name", sorted(EVERY_CALL.keys() - {"response", "dense"}))
def test_a_read_is_one_wait_and_no_download(gpu, name):
    call = prepared(name, [gpu.to_device(array) for array in EVERY_CALL[name][1:]])
    with gpu.stalled():
        result = call()
        gpu.spy.calls.clear()
    assert len(result) > 0 and fields(result)
    assert gpu.spy.calls["wait"] <= 1 and gpu.spy.calls["download"] == 0


@pytest.mark.parametrize(
    ("image", "downloads"), [(scenes.photo(), 0), (scenes.noise((640, 640)), 2)]
)
def test_a_large_result_is_downloaded_only_if_its_used_rows_are_many(gpu, image, downloads):
    points, _ = oracle.fast(image, 10, nonmax=False)
    assert (12 * len(points) > MIRROR_BYTES) == bool(downloads)
    found, late = (detect_fast(image, 10, nonmax=False) for _ in range(2))
    gpu.spy.calls.clear()
    np.testing.assert_array_equal(found.points, points)
    assert found.responses.min() == 10 and gpu.spy.calls["download"] == downloads
    [detect_fast(image[:9, :9]) for _ in range(context_module.SLOT_COUNT)]  # which take its slot
    assert digest(late) == digest(found)
