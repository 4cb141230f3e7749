"""Detections that miss an object, come late, or come in a detector's own class."""

import itertools
import pickle
from types import SimpleNamespace

import numpy as np
import pytest

from tests.support import scenes
from tests.support.box_scenes import iou, morphing_clip
from tests.support.calls import digest
from tests.support.interrupts import interrupted
from tracker import BoxTracker

FRAMES = scenes.pan(7, step=(2, 1), shape=(40, 100))
STEP = np.array([-2, -1, -2, -1])
BOXES = np.array([[16, 10, 36, 30], [42, 10, 62, 32], [72, 12, 92, 34]])
BLANK = np.zeros((8, 8), np.uint8)  # every box on it is lost, which is quick


def test_a_missed_box_is_carried_on_beside_the_detections_and_keeps_its_id(rig):
    tracker = BoxTracker(3, max_missed=2)
    for time, (given, ids, missed) in enumerate(
        [
            ([0, 1, 2], [0, 1, 2], []),
            ([2], [2], [0, 1]),
            (None, [2], [0, 1]),
            ([1], [1], [2, 0]),
            ([], [], [1, 2]),  # the third miss of box 0
            ([2, 0], [2, 3], [1]),
        ]
    ):
        truth = (BOXES + time * STEP)[[0, 1, 2, 0]]  # by id
        found = tracker.update(FRAMES[time], None if given is None else truth[given])
        assert found.ids.tolist() == ids and found.missed.ids.tolist() == missed
        np.testing.assert_allclose(found.boxes, truth[ids], atol=0.2)
        np.testing.assert_allclose(found.missed.boxes, truth[missed], atol=0.2)
        assert rig.to_host(found.gpu.count) == len(ids) and not found.missed.lost.any()
    assert repr(found) == "<Boxes: 2 boxes, 0 lost, 1 missed>"
    assert digest(pickle.loads(pickle.dumps(found)).missed) == digest(found.missed)
    assert BoxTracker().update(FRAMES[0], BOXES).missed.boxes.shape == (0, 4)


def test_missed_boxes_make_room_and_end_if_they_are_doubles_or_invalid(rig):
    tracker, (first, second, third) = BoxTracker(3, max_missed=9), BOXES

    def ids(boxes, **named):
        found = tracker.update(BLANK, boxes, **named)
        return found.ids.tolist(), found.missed.ids.tolist()

    assert ids([first, first + 1, [np.nan] * 4]) == ([0, 1, 2], [])
    assert ids([first]) == ([0], [])
    assert ids([second]) == ([3], [0])
    assert ids([third, third + 99]) == ([4, 5], [3])
    assert ids([first, second], ids=[3, 9]) == ([3, 9], [4])
    tracker.reset()
    assert ids([]) == ([], [])


def test_a_missed_box_keeps_what_it_has_learnt_when_its_row_changes(rig):
    frames, truth = morphing_clip(5, (1.05, 0.95), shape=(80, 130), start=(30, 40))
    other = [90, 20, 120, 50]
    alone, tracker = BoxTracker(1), BoxTracker(3, max_missed=9)
    for frame, given in zip(frames, [[truth[0], other], [other], None, [], [other]], strict=True):
        expected = alone.update(frame, truth[0] if frame is frames[0] else None)
        found = tracker.update(frame, given)
    assert digest(found.missed) == digest(expected) and iou(expected.boxes, truth[-1]) > 0.8


@pytest.mark.parametrize("deep", [False, True])
def test_late_detections_give_what_they_would_have_in_time(rig, deep):
    frames, truth = morphing_clip(7, (1.04, 0.96), shape=(70, 90), start=(30, 32))
    if deep:
        frames = [np.uint16(frame) * 16 + 40 * time for time, frame in enumerate(frames)]
    prompt, late = BoxTracker(2, max_missed=1), BoxTracker(2, max_missed=1, max_delay=2)
    late.warm_up(frames[0])
    detected = {0: [truth[0], [70, 5, 88, 25]], 1: truth[1:2] + 1, 5: truth[5:6]}
    arrivals = {2: 0, 3: 1, 6: 5}
    for time, frame in enumerate(frames):
        expected, given = prompt.update(frame, detected.get(time)), frame.copy()
        source = arrivals.get(time, time)
        found = late.update(
            given, detected[source] if time in arrivals else None, delay=time - source
        )
        given.fill(0)
        if time > 2 and time != 5:
            assert digest(found, found.missed) == digest(expected, expected.missed)
        assert found.ids.tolist() == [[], [], [0, 1], [0]][min(time, 3)]
    assert iou(found.boxes, truth[-1]) > 0.85


def test_a_delay_that_cannot_be_met_is_refused_and_a_rejected_frame_stays_so(rig):
    tracker = BoxTracker(3, max_delay=2)
    with pytest.raises(ValueError, match="at most 0"):
        tracker.update(FRAMES[0], BOXES, delay=1)
    tracker.update(FRAMES[0], BOXES[:1]), tracker.update(FRAMES[1])
    for boxes, delay, message in [
        (BOXES, 2, "at most 1: .* last detections"),
        (BOXES, 3, "max_delay is 2"),
        (BOXES, -1, "delay"),
        (None, 1, "without the boxes"),
    ]:
        with pytest.raises(ValueError, match=message):
            tracker.update(FRAMES[2], boxes, delay=delay)
    with pytest.raises(ValueError, match="varies too little"):
        tracker.update(rig.to_device(scenes.refused(FRAMES[5]))).wait()
    delay = 1 if rig.name == "cpu" else 2  # on the GPU that call returned
    found = tracker.update(FRAMES[2], rig.to_device(BOXES + STEP), ids=[5, 6, 7], delay=delay)
    np.testing.assert_allclose(found.boxes, BOXES + 2 * STEP, atol=0.1)
    assert found.ids.tolist() == [5, 6, 7]


def test_interrupted_late_detections_happen_wholly_or_not_at_all(fresh):
    """They count exactly if the engine has returned. The steps to there vary with timing."""
    tracker, frame, returned = BoxTracker(1, max_delay=1), fresh.to_device(BLANK), []
    tracker.warm_up(frame)
    update = tracker._engine.update
    tracker._engine.update = lambda *given: returned.append(update(*given)) or returned[-1]
    for step in itertools.count(0, 5):
        tracker.update(frame, BOXES[0], ids=0), tracker.update(frame).wait()
        returned.clear()
        if not interrupted(lambda: tracker.update(frame, BOXES[1], ids=1, delay=1), step):
            break
        expected, found = len(returned), tracker.update(frame)
        assert found.ids.tolist() == [expected]
        np.testing.assert_array_equal(found.boxes, BOXES[found.ids])
    assert step > 100


def test_detections_with_xyxy(rig):
    tracker = BoxTracker(3)
    for rows in BOXES, rig.to_device(BOXES), np.empty((0, 4)):
        found = tracker.update(BLANK, SimpleNamespace(xyxy=rows))
        np.testing.assert_array_equal(found.boxes, BOXES[: rows.shape[0]])
