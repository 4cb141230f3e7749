"""BatchTracker's results, errors, launches and memory."""

import pickle
import queue
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from tests.support import scenes
from tests.support.batches import SHAPE, Beside, assert_stacked, clips, fields
from tests.track.test_batch import small_groups  # noqa: F401
from tracker import (
    BatchTracker,
    draw_tracks,
    memory_stats,
    pinned_empty,
    set_memory_limit,
    track_points,
)
from tracker._runtime import table as table_module

VIDEO = clips(3, 4)
FRAME, SMALL = VIDEO[0, 0], VIDEO[0, 0, :50]


def contents(result):
    return [None if tracks is None else fields(tracks) for tracks in result]


def serial(count=4):
    batch = BatchTracker(3, 6)
    return [contents(batch.update(frames)) for frames in VIDEO[:count]]


def test_the_result_is_a_sequence_and_a_result(rig):
    result = BatchTracker(3, 6, mode="robust").update([FRAME, None, FRAME])
    assert repr(result) == "<BatchTracks: 3 cameras (1 skipped), 12 tracks, 12 new, 0 lost>"
    assert "<table" in result._repr_html_()
    assert result.wait() is result and result.done()
    assert result[-1] is result[np.int64(2)] is result[1:][1]
    assert result.gpu.points.shape == (3, 6, 2) and result.gpu.lost_ids.shape == (3, 12)
    with pytest.raises(IndexError, match="no camera 3"):
        result[3]
    with pytest.raises(AttributeError, match="describe=True"):
        _ = result.gpu.descriptors
    with pytest.raises(TypeError, match="BatchTracks, which is not one set of points"):
        track_points(FRAME, FRAME, result)
    for copy in result.to_host(), pickle.loads(pickle.dumps(result)):
        assert contents(copy) == contents(result) and type(copy.gpu.scores) is np.ndarray
        assert_stacked(copy)
    called = queue.SimpleQueue()
    result.add_done_callback(called.put)
    assert called.get(timeout=20) is result


REFUSED = [
    ([FRAME] * 2, {}, "frames has 2 items, but must have one item for each of the 3 cameras"),
    (FRAME, {}, r"frames has shape \(72, 96\), but must have one item for each"),
    (FRAME[:3], {}, r"a stack of images is \(cameras, height, width\)"),
    (None, {}, "frames must be a list or a stacked array, not NoneType"),
    ([FRAME, None, SMALL], {}, r"frames\[2\] is 96x50 .* frames\[0\] is 96x72 .* each size"),
    ([SMALL] * 3, {}, r"96x50 .* 96x72 .* reset\(\)"),
    ([FRAME, FRAME, FRAME * 1j], {}, r"frames\[2\] must be an array of real"),
    (VIDEO[1], {"mask": SMALL}, "mask is 96x50 .* but frames are 96x72"),
    (VIDEO[1], {"mask": [np.ones((*SHAPE, 3))] * 3}, r"mask\[0\] .* must have one channel"),
    (VIDEO[1], {"mask": [FRAME, SMALL, None]}, r"mask\[1\] is 96x50 .* they must match"),
    (VIDEO[1], {"right": [SMALL] * 3}, "right is 96x50"),
    (VIDEO[1], {"predicted": [None, None, [[1, 2]]]}, "camera 2: predicted has 1 rows"),
    (VIDEO[1], {"predicted": [None, np.zeros((3, 3)), None]}, "camera 1: .* singular"),
    (VIDEO[1], {"predicted": [np.eye(3), np.ones((6, 2)), None]}, "mixes points and homog"),
    (VIDEO[1], {"predicted": np.eye(3)}, "one homography; give one for each"),
    (np.zeros((3, *SHAPE, 2), np.uint8), {}, r"frames\[0\] has shape"),
]


def test_a_refused_call_moves_no_camera(rig):
    batch = BatchTracker(3, 6)
    batch.update(VIDEO[0])
    for frames, extras, message in REFUSED:
        with pytest.raises((TypeError, ValueError), match=message):
            batch.update(frames, **extras)
    assert contents(batch.update(VIDEO[1])) == serial(2)[1]


def test_bad_settings_are_named():
    lens = np.diag([50.0, 50, 1])
    for call, message in [
        (lambda: BatchTracker(0), "cameras must be .* 1 to 1,?024"),
        (lambda: BatchTracker(2, window=2), "window"),
        (lambda: BatchTracker(2, widow=21), "widow"),
        (lambda: BatchTracker(3, camera=[lens] * 2), "2 calibrations, but there are 3 cameras"),
        (lambda: BatchTracker(2, camera=[lens, -lens]), "camera 1: camera matrix must be"),
        (lambda: BatchTracker(2, camera=(lens, [1, 2])), "camera distortion has shape"),
        (lambda: BatchTracker(2, camera=[lens, None]), "None for a calibration"),
        (lambda: draw_tracks(FRAME, BatchTracker(1).update([FRAME])), "pass one of them"),
        (lambda: BatchTracker(2).reset(2), "camera must be"),
        (lambda: BatchTracker(2).drop(None, [1]), "camera must be"),
    ]:
        with pytest.raises((TypeError, ValueError), match=message):
            call()


def test_reset_takes_a_new_size_and_reuses_no_id(rig):
    batch = BatchTracker(2, 4)
    batch.update([FRAME, FRAME])
    batch.reset(0)
    with pytest.raises(ValueError, match="reset"):
        batch.update([SMALL, None])
    batch.reset()
    assert [tracks.ids.tolist() for tracks in batch.update([SMALL, SMALL])] == [[4, 5, 6, 7]] * 2


def test_a_bad_frame_on_the_device_fails_its_own_camera(gpu):
    both = Beside(3, 6)
    both.update(VIDEO[0])
    frames = VIDEO[1] / 255
    frames[2] = scenes.refused(VIDEO[1, 2])
    result = both.batch.update(gpu.to_device(frames))
    for read in result.wait, result[2].wait:
        with pytest.raises(ValueError, match="camera 2: frames varies too little"):
            read()
    assert "failed: camera 2" in repr(result) and result.gpu.count.get().tolist() == [6, 6, 0]
    for camera in 0, 1:
        assert fields(result[camera]) == fields(both.lone[camera].update(VIDEO[1, camera]))
    guesses = [result[0], result[1], None]
    both.update(VIDEO[2], predicted=guesses, given={"predicted": result.gpu.points})
    with pytest.raises(ValueError, match=r"mask\[1\] and mask\[0\] cannot share a launch"):
        both.batch.update(VIDEO[3], mask=[FRAME, gpu.to_device(FRAME / 255), None])


def test_a_warm_frame_is_one_launch_and_allocates_nothing(fresh):
    batch = BatchTracker(3, 6)
    batch.add(1, [[40, 40]])
    batch.warm_up(SHAPE[::-1], right=True)
    before = fresh.spy.calls.copy()
    batch.update([None] * 3).wait()  # as a loop may, before any camera is ready
    results = [contents(batch.update(each)) for each in (VIDEO[0], [None, *VIDEO[1, 1:]])]
    calls = fresh.spy.calls - before
    assert calls["launch"] == 3
    assert not calls.keys() & {"build_graph", "compile", "allocate", "allocate_pinned", "download"}
    both = Beside(3, 6)
    both.add(1, [[40, 40]])
    assert results[0] == contents(both.update(VIDEO[0]))


def test_warming_up_midway_changes_nothing(rig):
    both = Beside(3, 6)
    both.update(VIDEO[0])
    both.batch.warm_up(iter(VIDEO[3]), mask=FRAME, predicted=np.ones((3, 2, 2)))
    both.update(VIDEO[1])


def test_frames_may_be_overwritten_as_the_call_returns(gpu):
    expected = serial()
    pinned, on_device = pinned_empty(VIDEO.shape[1:]), gpu.to_device(VIDEO[0])
    for given in pinned, on_device, [pinned[0], on_device[1], pinned[2]]:
        batch, results = BatchTracker(3, 6), []
        for frames in VIDEO:
            pinned[:] = frames
            on_device.set(frames)
            results.append(batch.update(given))
            pinned.fill(0), on_device.fill(0)
        assert list(map(contents, results)) == expected


def test_the_host_waits_for_no_kernel(gpu):
    expected, batch, stream = serial(2), BatchTracker(3, 6), gpu.new_stream()
    batch.warm_up(VIDEO[0])
    with stream:
        BatchTracker(3, 6).update(VIDEO[0], stream=stream).wait()
        with gpu.stalled():
            results = [batch.update(frames, stream=stream) for frames in VIDEO[:2]]
            assert results[1].gpu.points.shape == (3, 6, 2) and not results[1].done()
    assert list(map(contents, results)) == expected


def test_one_cameras_tracks_outlive_the_result_and_its_slot(gpu):
    expected, batch = serial(1)[0][2], BatchTracker(3, 6)
    tracks = batch.update(VIDEO[0])[2]
    later = [batch.update([None] * 3) for _ in range(17)]
    later[-1].wait()
    assert fields(tracks) == expected


@pytest.mark.parametrize("library", ["torch", "jax"])
def test_other_libraries_give_stacks_and_take_them(gpu, library, monkeypatch):
    if gpu.name == "emulator":
        pytest.skip("needs a GPU")
    monkeypatch.setenv("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    module = pytest.importorskip("torch" if library == "torch" else "jax.numpy")
    both = Beside(3, 6)
    for frames in VIDEO[:2]:
        result = both.update(frames, given={"frames": module.from_dlpack(gpu.to_device(frames))})
    assert module.from_dlpack(result.gpu.count).tolist() == [6, 6, 6]
    assert module.from_dlpack(result.gpu.points)[2].tolist() == result[2].points.tolist()


def test_columns_too_long_for_the_mirror_are_downloaded(gpu, monkeypatch):
    monkeypatch.setattr("tracker._runtime.table.MIRROR_BYTES", 1200)
    monkeypatch.setattr(table_module, "MIRROR_BYTES", 1200)
    both, before = Beside(3, 40, min_distance=5), gpu.spy.calls["download"]
    result = both.update([np.zeros_like(FRAME), FRAME, FRAME[::-1]])
    assert list(map(len, result)) == [0, 40, 40] and gpu.spy.calls["download"] > before


def test_it_may_move_between_threads(rig):
    batch, results = BatchTracker(3, 6), []
    for frames in VIDEO:
        with ThreadPoolExecutor(1) as pool:
            results.append(pool.submit(batch.update, frames).result())
    assert list(map(contents, results)) == serial()


def test_memory_that_runs_out_loses_nothing_and_all_comes_back(fresh):
    both = Beside(3, 6)
    both.add(2, [[30, 30]])
    set_memory_limit(200_000)
    with pytest.raises(MemoryError, match="set_memory_limit"):
        both.batch.update(VIDEO[0])
    set_memory_limit(None)
    both.update(VIDEO[0])
    del both
    fresh.runtime.context().shed()
    fresh.settle()
    assert memory_stats().device_in_use == 0
