"""Every box kernel and its rarer paths, on small inputs."""

import numpy as np

from tests.support import scenes
from tests.support.box_scenes import misleading_clip, morphing_clip, occluder_clip, slipping_clip
from tracker import BoxTracker


def tour_boxes(put):
    frames, tracker = scenes.pan(3, shape=(163, 171)), BoxTracker(40)
    # More rows than are tracked at once: lost ones, then a small one and one a level up.
    boxes = np.array([[np.nan, 0, 9, 9]] * 33 + [[-4, 140, 19, 170], [0, 0, 171, 163]])
    tracker.update(put(frames[0]), put(boxes))
    assert "failed" in repr(tracker.update(put(scenes.refused(frames[1])), boxes[:2]))
    darker = tracker.update(np.uint8(frames[1] * 0.7))
    np.testing.assert_allclose(darker.boxes[33:], boxes[33:] - [3, 2, 3, 2], atol=0.5)

    blank, chain = 0 * frames[0], np.arange(3)[:, None] * [6, 0, 6, 0] + [0, 0, 40, 40]
    assert tracker.update(blank, chain, ids=[50, 51, 52]).lost.all()
    # The first detection is refused its first choice, which takes a second round.
    assert tracker.update(blank, [[4, 0, 44, 40], chain[1], boxes[0]]).ids.tolist() == [50, 51, 53]
    assert len(tracker.update(blank, [])) == 0

    (frames, boxes), tracker = misleading_clip(2), BoxTracker(4)
    tracker.update(frames[0], boxes[0])
    np.testing.assert_allclose(tracker.update(put(frames[1])).boxes, boxes[1], atol=3.5)

    (frames, boxes), tracker = slipping_clip(5), BoxTracker(2)
    tracker.update(frames[0], boxes)
    found = [tracker.update(frame) for frame in frames[1:]][-1]
    assert found.lost.tolist() == [False, True]
    np.testing.assert_allclose(found.boxes[0], boxes[0], atol=12)

    (frames, boxes), tracker = occluder_clip(4), BoxTracker(2)
    tracker.update(frames[0], boxes)
    found = [tracker.update(frame) for frame in frames[1:]][-1]
    assert found.lost.tolist() == [True, False]
    np.testing.assert_allclose(found.boxes, boxes, atol=7)

    # A flexible box that is detected late, missed, relit, and then cut away.
    frames, boxes = morphing_clip(4, (1.05, 0.95), shape=(71, 91), start=(30, 35))
    tracker = BoxTracker(2, max_missed=1, max_delay=1)
    tracker.update(put(np.float32(frames[0])))
    tracker.update(put(frames[1]), put(boxes[:1]), delay=1)
    assert "failed" in repr(tracker.update(put(scenes.refused(frames[2]))))
    tracker.update(frames[2], [[70, 5, 85, 20]])
    np.testing.assert_allclose(
        tracker.update(np.uint8(frames[3] * 0.7)).missed.boxes, boxes[3:], atol=4
    )
    assert tracker.update(scenes.photo("camera")[:71, :91]).missed.lost.all()
