"""`done` and `add_done_callback`."""

import gc
import queue
import threading
import time
import tracemalloc
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from tests.support import oracle, scenes
from tests.support.calls import SMALL, in_threads, rehearse
from tests.support.rig import PATIENCE
from tracker import FeatureTracker, detect_corners, memory_stats, track_points


def after_earlier_callbacks(result):
    called = threading.Event()
    result.add_done_callback(lambda _: called.set())
    assert called.wait(PATIENCE)


def test_done_comes_true_by_itself_and_never_waits(gpu):
    frame = scenes.pan(1)[0]
    on_device, called = gpu.to_device(frame), queue.SimpleQueue()
    detect_corners(on_device).wait()
    gpu.spy.calls.clear()
    with gpu.stalled():
        found = detect_corners(on_device)
        found.add_done_callback(called.put)
        assert not any(found.done() for _ in range(100))
        with pytest.raises(queue.Empty):
            called.get(timeout=0.05)
    assert called.get(timeout=PATIENCE) is found and found.done()
    np.testing.assert_array_equal(found.points, oracle.corners(frame))
    assert gpu.spy.waits == 0


def test_a_callback_runs_on_another_thread_and_may_call_the_library(rig):
    (first, second), called = scenes.pan(2, **SMALL), queue.SimpleQueue()

    def follow(corners):
        flow = track_points(first, second, corners)
        flow.add_done_callback(lambda done: called.put((threading.current_thread(), done.points)))

    for corners in (detect_corners(first), detect_corners(first).to_host()):
        assert corners.wait().done()
        corners.add_done_callback(follow)
        thread, points = called.get(timeout=PATIENCE)
        assert thread is not threading.current_thread()
        np.testing.assert_allclose(points, oracle.flow(first, second, corners.points)[0], atol=0.01)


def test_a_trackers_callbacks_come_in_frame_order_whatever_thread_added_them(rig):
    klt, frame, ages = FeatureTracker(3), scenes.pan(1, **SMALL)[0], []

    def step():
        tracks = klt.update(frame)
        tracks.add_done_callback(lambda done: ages.append(done.ages[0]))
        return tracks

    with ThreadPoolExecutor(1) as one, ThreadPoolExecutor(1) as other:
        for pool in [one, other] * 10:
            last = pool.submit(step).result()
    after_earlier_callbacks(last)
    assert ages == list(range(20))


def test_a_stalled_stream_holds_up_no_other_callback(fresh):
    frame, called = scenes.pan(1, **SMALL)[0], []
    rehearse(lambda: detect_corners(frame), 1)
    with fresh.new_stream() as stream, fresh.stalled():
        late = detect_corners(frame, stream=stream)
        late.add_done_callback(called.append)
        after_earlier_callbacks(detect_corners(frame))
        assert not called
    after_earlier_callbacks(late)
    assert called == [late]


@pytest.mark.parametrize("error", [ZeroDivisionError, SystemExit])
def test_a_callbacks_error_is_logged_and_stops_nothing(rig, caplog, error):
    def fail(result):
        raise error("in the callback")

    found = detect_corners(scenes.pan(1, **SMALL)[0])
    found.add_done_callback(fail)
    after_earlier_callbacks(found)
    assert [(each.name, each.exc_info[0]) for each in caplog.records] == [("tracker", error)]
    with pytest.raises(TypeError, match="fn must be callable"):
        found.add_done_callback(None)


def test_a_bad_device_image_is_done_and_raises_in_the_callback(gpu):
    failed, called = (
        detect_corners(gpu.to_device(scenes.refused(scenes.pan(1)[0]))),
        queue.SimpleQueue(),
    )
    failed.add_done_callback(lambda result: called.put(repr(result)))
    assert "varies too little" in called.get(timeout=PATIENCE) and failed.done()


@pytest.mark.parametrize("where", ["unread", "callback", "thread"])
def test_five_hundred_dropped_jobs_leave_nothing_behind(fresh, where):
    frame, alive = scenes.pan(1, shape=(12, 12))[0], weakref.WeakSet()

    def run(count):
        kept = []
        for _ in range(count):
            kept.append(detect_corners(frame, 3))
            alive.add(kept[-1])
            if where == "callback":
                kept.pop().add_done_callback(len)
            elif where == "unread":
                kept.clear()
        in_threads(lambda _: kept.clear(), 1)
        deadline = time.monotonic() + PATIENCE
        while alive and time.monotonic() < deadline:
            time.sleep(0.01)
        fresh.runtime.context()._uploads.release()  # its ring has one to three blocks, by chance
        fresh.settle()
        return memory_stats()

    # Pools of events and slots fill once, and only as far as the jobs ever pile up.
    [detect_corners(frame, 3) for _ in range(200)]
    before = run(20)
    tracemalloc.start()
    try:
        after = run(500)
        gc.collect()
        host_bytes = tracemalloc.get_traced_memory()[0]
    finally:
        tracemalloc.stop()
    assert not alive and after == before
    assert host_bytes < 500 * 400  # a job's objects take several times that
