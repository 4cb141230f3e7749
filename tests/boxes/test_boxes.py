"""BoxTracker's rules for ids, inputs and state, on every back end."""

import itertools
import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from scipy.optimize import linear_sum_assignment

from tests.support import scenes
from tests.support.box_scenes import Sprite, iou, misleading_clip, render
from tests.support.calls import digest
from tests.support.interrupts import interrupted
from tracker import Boxes, BoxTracker, draw_boxes, warm_up

FRAMES = scenes.pan(4, step=(2, 1), shape=(36, 70))
STEP = np.array([-2, -1, -2, -1])
LEFT, RIGHT = np.array([[10, 8, 30, 28], [42, 6, 64, 30]])
BLANK = np.zeros((8, 8), np.uint8)  # every box on it is lost, which is quick


def test_boxes_are_carried_and_results_never_change(rig):
    tracker = BoxTracker(3)
    assert len(tracker.update(FRAMES[0])) == 0
    first, second = tracker.update(FRAMES[0], [LEFT, RIGHT]), tracker.update(FRAMES[1])
    np.testing.assert_allclose(second.boxes, [LEFT + STEP, RIGHT + STEP], atol=0.05)
    np.testing.assert_array_equal(first.boxes, [LEFT, RIGHT])
    assert first.confidences.tolist() == [1, 1] and second.confidences.min() > 0.9
    assert second.ids.tolist() == [0, 1] and not second.lost.any()

    assert rig.to_host(second.gpu.ids).tolist() == [0, 1, -1] and rig.to_host(second.gpu.count) == 2
    assert np.isnan(rig.to_host(second.gpu.boxes)[2]).all() and not second.boxes.flags.writeable
    copy = pickle.loads(pickle.dumps(second))
    assert type(copy) is Boxes and digest(copy) == digest(second)
    assert repr(second) == "<Boxes: 2 boxes, 0 lost>" and "confidences" in second._repr_html_()


def test_the_kernels_give_the_cpus_answers(gpu):
    walker = Sprite((30, 40), (24, 50), (2.5, 0.3), 1.02, stride=8)
    hidden = Sprite((100, 40), (30, 30), texture="camera")
    wall = Sprite((140, 40), (50, 70), (-7, 0), texture="grass")
    frames = render([walker, hidden, wall], 6, (170, 180))
    frames[2:] = [np.uint8(frame * 0.7) for frame in frames[2:]]
    boxes = [walker.box(0, 1.4), hidden.box(0), [-5, -5, 185, 170]]
    trackers = BoxTracker(3), BoxTracker(3, backend="cpu")
    for frame, given in itertools.zip_longest(frames, [boxes]):
        found, expected = (tracker.update(frame, given) for tracker in trackers)
        np.testing.assert_allclose(found.boxes, expected.boxes, atol=0.02)
        np.testing.assert_allclose(found.confidences, expected.confidences, atol=0.02)
    assert found.lost.tolist() == [False, True, False]
    assert iou(found.boxes[0], walker.box(5, 1.4)) > 0.85


def test_the_kernels_give_the_cpus_answers_where_corners_mislead(gpu):
    frames, boxes = misleading_clip()
    trackers = BoxTracker(4), BoxTracker(4, backend="cpu")
    for frame, given in itertools.zip_longest(frames, boxes[:1]):
        found, expected = (tracker.update(frame, given) for tracker in trackers)
        np.testing.assert_allclose(found.boxes, expected.boxes, atol=0.1)
        np.testing.assert_allclose(found.confidences, expected.confidences, atol=0.02)
    assert not found.lost.any() and iou(found.boxes, boxes[-1]).min() > 0.7


def test_a_lost_box_keeps_its_id_for_its_own_object_and_not_for_long_once_it_has_left(rig):
    sprites = [Sprite((25, 20), (26, 26)), Sprite((80, 20), (26, 26), (5, 0), texture="camera")]
    frames, empty = render(sprites, 2, (40, 100)), render([], 1, (40, 100))
    others = render([sprites[0]._replace(texture=230), sprites[1]], 2, (40, 100))
    for absence, last, ids in (1, others[1], [2, 1]), (6, frames[1], [0, 2]):
        tracker = BoxTracker(2)
        tracker.update(frames[0], [sprite.box(0) for sprite in sprites])
        results = [tracker.update(frame) for frame in frames[1:] + empty * absence]
        assert not results[0].lost.any() and results[-1].lost.all()
        assert tracker.update(last, results[0].boxes + 1).ids.tolist() == ids


def test_detections_meet_the_boxes_where_they_have_moved_to(rig):
    tracker = BoxTracker(3, min_iou=0.9)
    tracker.update(FRAMES[0], [LEFT])
    given = [RIGHT, LEFT, LEFT + STEP]
    found = tracker.update(FRAMES[1], given)
    assert found.ids.tolist() == [1, 2, 0]
    np.testing.assert_array_equal(found.boxes, given)


def test_ids_last_for_as_long_as_detections_continue_them(rig):
    tracker = BoxTracker(4)

    def ids(boxes=None, **named):
        return tracker.update(BLANK, boxes, **named).ids.tolist()

    assert ids([LEFT, RIGHT]) == ids() == [0, 1]
    assert ids([RIGHT + 3, RIGHT + 1, LEFT + 2]) == [2, 1, 0]
    assert ids([LEFT, LEFT]) == [0, 3]
    assert ids([]) == ids() == []
    assert ids([LEFT]) == [4]
    assert ids([LEFT, RIGHT], ids=[2**60 + 1, 7]) == [2**60 + 1, 7]
    assert ids([RIGHT, LEFT + 99]) == [7, 2**60 + 2]
    assert ids([LEFT], ids=rig.to_device(np.float32([3]))) == [3]
    tracker.reset()
    assert ids() == [] and ids([LEFT]) == [2**60 + 3]


def test_a_full_tracker_pairs_a_crowd(rig):
    count = 70 if rig.name == "emulator" else 1024
    random = np.random.default_rng(0)
    corners = random.uniform(20, 20 * count**0.5, (count, 2))
    old = np.hstack([corners, corners + 40])
    new = random.permutation(old + random.uniform(-0.3, 0.3, old.shape))
    tracker = BoxTracker(count)
    tracker.update(BLANK, old)
    best = linear_sum_assignment(iou(new[:, None], old), maximize=True)[1]
    np.testing.assert_array_equal(tracker.update(BLANK, new).ids, best)


def test_bad_boxes_are_lost_and_harm_no_other(rig):
    bad = [
        [20, 20, 20, 30],
        [30, 28, 10, 8],
        [200, 8, 230, 28],
        [np.nan, 8, 30, 28],
        [-np.inf, 8, np.inf, 28],
        [-1e30, -1e30, 1e30, 1e30],
        [-9e5, -9e5, 9e5, 9e5],
    ]
    tracker, alone = BoxTracker(8), BoxTracker(1)
    for frame, boxes in zip(FRAMES, [np.array([*bad, LEFT]), None], strict=False):
        found = tracker.update(frame, None if boxes is None else rig.to_device(boxes))
        expected = alone.update(frame, None if boxes is None else LEFT)
        assert found.lost.tolist() == [True] * 7 + [False] and not found.confidences[:7].any()
        np.testing.assert_array_equal(found.boxes, np.float32([*bad, *expected.boxes]))
    again = tracker.update(FRAMES[1], found)
    assert again.ids[7] == 7 and again.lost.tolist() == found.lost.tolist()
    for frame in (BLANK[:1, :1], 0 * FRAMES[0]):
        assert BoxTracker(2).update(frame, [[0, 0, 1, 1], LEFT]).lost.all()


def test_boxes_in_any_form(rig):
    both, tracker = np.array([LEFT, RIGHT]), BoxTracker(2)
    scored = rig.to_device(np.float16(np.hstack([both, both])))
    forms = [both.tolist(), np.uint8(both), both[None], both[:, None], np.asfortranarray(both)]
    for form in [*forms, scored[:, :4], rig.to_device(both[::-1].copy())[::-1]]:
        np.testing.assert_array_equal(tracker.update(BLANK, form).boxes, both)
    assert tracker.update(BLANK, rig.to_device(RIGHT), ids=5).ids.tolist() == [5]
    assert len(tracker.update(BLANK, rig.to_device(np.empty((0, 6))), ids=[])) == 0


def test_a_refused_call_changes_nothing(rig):
    tracker = BoxTracker(2)
    tracker.update(FRAMES[0], [LEFT])
    for frame, named, message in [
        (None, {}, "frame is None"),
        (BLANK, {}, r"8x8 .* 70x36 .* reset\(\)"),
        (FRAMES[3], {"boxes": [LEFT] * 3}, "3 rows, but max_boxes is 2"),
        (FRAMES[3], {"boxes": np.ones((2, 6))}, r"boxes\[:, :4\]"),
        (FRAMES[3], {"boxes": [1, 2, 3]}, r"must be \(N, 4\)"),
        (FRAMES[3], {"ids": [1]}, "without the boxes"),
        (FRAMES[3], {"boxes": [LEFT], "ids": [1, 2]}, "each of 1 boxes"),
        (FRAMES[3], {"boxes": [LEFT], "ids": [-1]}, "each of ids"),
        (FRAMES[3], {"boxes": [LEFT], "ids": [0.5]}, "each of ids"),
        (FRAMES[3], {"boxes": [LEFT, RIGHT], "ids": [4, 4]}, "4 is there more than once"),
        (rig.to_device(scenes.refused(FRAMES[3])), {"boxes": [RIGHT]}, "varies too little"),
    ]:
        with pytest.raises(ValueError, match=message):
            tracker.update(frame, **named).wait()
    found = tracker.update(FRAMES[1])
    np.testing.assert_allclose(found.boxes, [LEFT + STEP], atol=0.05)
    tracker.reset()
    with pytest.raises(ValueError, match="varies too little"):  # a first frame, which fixes no size
        tracker.update(rig.to_device(scenes.refused(FRAMES[3])), [RIGHT]).wait()
    assert tracker.update(BLANK, [LEFT]).ids.tolist() == [1]


@pytest.mark.parametrize(
    "settings",
    [
        {"max_boxes": 0},
        {"max_boxes": 1025},
        {"min_confidence": 0},
        {"min_iou": 1.5},
        {"max_missed": -1},
        {"max_delay": 65},
    ],
)
def test_bad_settings_are_named(settings):
    with pytest.raises(ValueError, match=next(iter(settings))):
        BoxTracker(**settings, backend="cpu")


def test_a_higher_min_confidence_loses_a_box_sooner(rig):
    spoilt = FRAMES[1].copy()
    spoilt[:, :16] = 0
    trackers = BoxTracker(1), BoxTracker(1, min_confidence=0.9)
    [tracker.update(FRAMES[0], LEFT) for tracker in trackers]
    assert [tracker.update(spoilt).lost[0] for tracker in trackers] == [False, True]


def test_any_thread_stream_and_warming_give_the_same_bytes(rig):
    serial, tracker = BoxTracker(1), BoxTracker(1)
    for frame, boxes in zip(FRAMES[:3], [LEFT, None, None], strict=True):
        tracker.warm_up((12, 9))
        stream, given = None if rig.name == "cpu" else rig.new_stream(), frame.copy()
        with ThreadPoolExecutor(1) as pool:
            found = pool.submit(tracker.update, given, boxes, stream=stream).result()
        given.fill(0)
        assert digest(found) == digest(serial.update(frame, boxes))


def test_a_warm_frame_is_one_launch_and_no_wait(fresh):
    warm_up((20, 16), BoxTracker, max_boxes=1)
    fresh.spy.calls.clear()
    tracker = BoxTracker(2)
    frames, boxes = [fresh.to_device(frame) for frame in FRAMES], fresh.to_device(LEFT)
    tracker.warm_up(frames[3])
    assert fresh.spy.calls["compile"] == 0
    fresh.spy.calls.clear()
    with fresh.stalled():
        tracker.update(frames[0], boxes)
        found = tracker.update(frames[1])
        assert fresh.spy.calls["launch"] == 2 and not found.done()
        assert fresh.spy.waits == fresh.spy.allocations == fresh.spy.calls["build_graph"] == 0
    del tracker
    np.testing.assert_allclose(found.boxes, [LEFT + STEP], atol=0.05)


def test_a_tracker_keeps_to_its_gpu_until_reset(two_gpus):
    tracker = BoxTracker(1)
    tracker.update(BLANK, LEFT)
    with two_gpus.on_gpu(1):
        elsewhere = two_gpus.to_device(BLANK)
    with pytest.raises(ValueError, match=r"on GPU 1 but .* on GPU 0; call reset"):
        tracker.update(elsewhere)
    tracker.reset()
    assert tracker.update(elsewhere, LEFT).ids.tolist() == [1]


def test_an_interrupted_update_happens_wholly_or_not_at_all(fresh):
    tracker, frame, seen = BoxTracker(1), fresh.to_device(BLANK), []
    tracker.warm_up(frame)
    stream = fresh.new_stream()
    tracker.update(frame, stream=stream).wait()
    for step in itertools.count():
        tracker.update(frame, LEFT, ids=0).wait()
        if not interrupted(lambda: tracker.update(frame, RIGHT, ids=1), step):
            break
        found = tracker.update(frame, stream=stream)
        np.testing.assert_array_equal(found.boxes, [RIGHT if found.ids[0] else LEFT])
        seen.append(found.ids[0])
    # Only while the finished result is being wrapped is it too late to take the frame back.
    assert len(seen) > 50 and not any(seen[:-4])


def test_drawing():
    frame = np.zeros((70, 70), np.uint8)
    plain = draw_boxes(frame, [[10, 30, 40, 60], [np.nan] * 4], color=(0, 255, 0))
    assert plain[[30, 45, 60, 45], [25, 40, 25, 10], 1].min() > 200 and not frame.any()
    assert not plain[33:58, 13:38].any() and not plain[:28].any() and not plain[..., 0].any()
    boxes = [[10, 30, 40, 60], [50, 50, 50, 65]]
    found = BoxTracker(backend="cpu").update(scenes.noise((70, 70)), boxes)
    labelled = draw_boxes(frame, found)
    assert labelled[20:28, 10:20].any() and labelled[45, 40].any() and not labelled[:, 44:].any()
    assert not draw_boxes(frame, []).any()
