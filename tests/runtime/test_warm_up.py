"""After `warm_up`, frames compile and allocate nothing."""

import numpy as np
import pytest

import tracker
from tests.support import scenes
from tests.support.calls import SMALL, digest, in_threads
from tracker import FeatureTracker, detect_fast, track_points, warm_up

FRAMES = scenes.pan(4, **SMALL)
SIZE = (64, 48)


def one_time_work(rig):
    return rig.spy.calls["compile"] + rig.spy.calls["build_graph"] + rig.spy.allocations


def test_a_warm_tracker_has_no_one_time_work_left(fresh, mode):
    klt, mask = FeatureTracker(10, mode=mode), FRAMES[0] > 9
    klt.warm_up(SIZE, mask=mask)
    fresh.spy.calls.clear()
    for frame in FRAMES:
        klt.update(frame), klt.update(np.dstack([frame] * 3), mask=mask), klt.update(frame)
    assert one_time_work(fresh) == 0
    assert len(klt.update(fresh.to_device(FRAMES[3]))) == 10 and fresh.spy.calls["compile"] == 0


def test_an_example_frame_stands_for_its_type_and_place(fresh):
    klt, frames = FeatureTracker(10), [fresh.to_device(frame / 255) for frame in FRAMES]
    klt.warm_up(frames[3])
    fresh.spy.calls.clear()
    assert [klt.update(frame).ages.max() for frame in frames] == [0, 1, 2, 3]
    assert one_time_work(fresh) == 0


@pytest.mark.parametrize("example", [SIZE, (30, 20), FRAMES[3]])
def test_warming_changes_no_track_and_no_id(rig, example, mode):
    klt, twin = FeatureTracker(10, mode=mode), FeatureTracker(10, mode=mode)
    klt.add([[30, 20]]), twin.add([[30, 20]])
    for frame in FRAMES[:2]:
        klt.warm_up(example)
        assert digest(klt.update(frame)) == digest(twin.update(frame))


def test_every_call_is_compiled_for_every_thread_and_size(fresh):
    warm_up((20, 16))
    fresh.spy.calls.clear()

    def use_all(_):
        first, second = scenes.pan(2, shape=(90, 100))
        found = tracker.detect_orb(fresh.to_device(first))
        described = tracker.describe_orb(second, tracker.detect_corners(second))
        tracker.knn_match(found, described), tracker.corner_response(first)
        tracker.estimate_motion(tracker.match_descriptors(found, described, ratio=0.9)).wait()
        track_points(first, second, detect_fast(first, max_features=9))
        tracker.dense_flow(*scenes.pan(2, shape=(128, 400))).wait()
        return len(FeatureTracker(9).update(first))

    assert in_threads(use_all, 1) == [9] and fresh.spy.calls["compile"] == 0


def test_one_call_with_its_settings(fresh):
    warm_up(SIZE, track_points, window=3)
    warm_up(SIZE, FeatureTracker, max_features=5, window=3, mask=FRAMES[0] > 9)
    fresh.spy.calls.clear()
    assert len(track_points(*FRAMES[:2], [[30, 20]], window=3)) == 1 and one_time_work(fresh) == 0
    FeatureTracker(window=3).update(FRAMES[0], mask=FRAMES[0] > 9)
    assert fresh.spy.calls["compile"] == 0


def test_dense_flow_takes_its_memory_if_it_is_named(fresh):
    settings = {"method": "farneback", "initial": np.zeros((48, 64, 2))}
    warm_up(SIZE, tracker.dense_flow, **settings)
    fresh.spy.calls.clear()
    tracker.dense_flow(*FRAMES[:2], **settings).sample([[9, 9]]).wait()
    assert one_time_work(fresh) == 0
    tracker.dense_flow(*scenes.pan(2, shape=(400, 420)), method="farneback", iterations=1)
    assert fresh.spy.calls["compile"] == 0


def test_settings_with_a_row_for_each_point_need_not_fit_anything(fresh):
    rows, points = scenes.noise((9, 32)), np.zeros((9, 2))
    warm_up(SIZE, tracker.match_descriptors, radius=20, mask=np.ones((9, 9)))
    warm_up(SIZE, tracker.knn_match, radius=20)
    warm_up(SIZE, track_points, initial=points)
    fresh.spy.calls.clear()
    matches = tracker.match_descriptors(rows, rows, radius=5, positions=points, train_points=points)
    assert len(matches) == 9 and fresh.spy.calls["compile"] == 0


def test_a_loop_over_large_results_takes_no_more_pinned_memory(fresh):
    image = np.zeros((300, 300), np.uint8)
    warm_up(image, detect_fast, nonmax=False)
    fresh.spy.calls.clear()
    for _ in range(8):
        last = detect_fast(image, nonmax=False).wait()
    assert len(last) == one_time_work(fresh) == 0


@pytest.mark.parametrize(
    ("arguments", "settings", "error", "message"),
    [
        ([(48, 64, 3)], {}, ValueError, r"\(width, height\)"),
        ([(0, 48)], {}, ValueError, "each side of frame"),
        ([(20_000, 48)], {}, ValueError, "16,384"),
        ([None], {}, ValueError, "is None"),
        ([SIZE, "detect_fast"], {}, ValueError, "call must be one of"),
        ([SIZE], {"window": 31}, TypeError, "which call window is a setting of"),
        ([SIZE, track_points], {"window": 2}, ValueError, "window"),
    ],
)
def test_bad_arguments(rig, arguments, settings, error, message):
    with pytest.raises(error, match=message):
        warm_up(*arguments, **settings)
