"""A tracker with `detector=None` follows only the caller's points."""

import numpy as np
import pytest

from tests.support import oracle, scenes
from tests.support.batches import Beside, clips
from tests.support.robust_cases import NOWHERE, SPOTS, Audited, covered, view
from tracker import FeatureTracker, memory_stats, sample_video, track_videos


def test_it_has_only_the_points_that_it_was_given(rig, mode):
    klt = FeatureTracker(8, mode=mode, detector=None, grid=(2, 2))
    empty = klt.update(view())
    assert empty.points.shape == (0, 2) and len(empty.lost_ids) == 0
    points = np.float32([*SPOTS[:3], SPOTS[0], [1, 50]])
    assert klt.add(points).tolist() == [0, 1, 2, 3, 4]
    tracks = klt.update(view(3, 1), mask=NOWHERE)
    assert tracks.ids.tolist() == [0, 1, 2, 3] and tracks.lost_ids.tolist() == [4]
    np.testing.assert_allclose(tracks.points, points[:4] - (3, 1), atol=0.05)
    with pytest.raises(ValueError, match="mask has shape"):
        klt.update(view(), mask=NOWHERE.T)
    klt.reset()
    assert len(klt.update(view())) == 0


def test_classic_mode_is_opencv_forward_and_back(rig, pair):
    points, klt = oracle.corners(pair[0], 60), FeatureTracker(detector=None, min_correlation=-1)
    ids = klt.add(points)
    klt.update(pair[0])
    ends, keep = oracle.survivors(*pair, points, min_distance=0)
    tracks = klt.update(pair[1])
    np.testing.assert_array_equal(tracks.ids, ids[keep])
    assert np.median(np.abs(tracks.points - ends[keep])) < 0.01


def test_every_option_in_a_batch(rig, mode):
    camera = np.array([[90, 0, 48], [0, 90, 36], [0, 0, 1]])
    both = Beside(2, 6, camera, mode=mode, detector=None, reject="homography", describe=True)
    video, masks = np.float32(clips(2, 3)) * 7, np.zeros((2, 72, 96), bool)
    both.batch.warm_up(video[0], mask=masks)
    both.add(0, [[48, 36], [48, 36], [70, 20]])
    both.update(video[0], mask=masks), both.update([video[1, 0], None])
    some, none = both.update(video[2], right=np.roll(video[2], -4, 2), predicted=[np.eye(3)] * 2)
    np.testing.assert_allclose(some.points, [[46, 36], [46, 36], [68, 20]], atol=0.1)
    np.testing.assert_allclose(some.right_points, some.points - (4, 0), atol=0.1)
    np.testing.assert_allclose(some.undistorted, (some.points - (48, 36)) / 90, atol=1e-4)
    assert some.described.tolist() == [True, True, False] and none.descriptors.shape == (0, 32)


def test_it_holds_no_memory_for_detection(fresh):
    frame, trackers, held = scenes.pan(1, shape=(240, 320))[0], [], []
    for detector in (None, None, "shi-tomasi"):  # the first also sets up the thread
        trackers.append(FeatureTracker(10, detector=detector))
        trackers[-1].update(fresh.to_device(frame)).wait()
        held.append(memory_stats().device_in_use)
    without, with_one = np.diff(held)
    assert without < 6.5 * frame.size  # the two pyramids, with their borders
    assert with_one > without + 21 * frame.size  # responses, candidates and a mask


def test_a_lone_point_is_found_again_wherever_the_camera_has_gone(rig):
    klt, point = Audited(1, detector=None), np.float32([[80, 60]])
    klt.add(point)
    klt.update(view())
    for x, y in [(4, 0), (12, -5), (40, 9), (31, 14)]:
        assert len(klt.update(covered(view(x, y), point - (x, y)))) == 0
    tracks = klt.update(view(26, 16))
    assert tracks.returned.tolist() == [True]
    np.testing.assert_allclose(tracks.points, point - (26, 16), atol=0.1)


def test_files_cannot_be_tracked_without_a_detector(tmp_path):
    with pytest.raises(ValueError, match="detector=None follows only points from add"):
        track_videos([sample_video()], tmp_path, detector=None)
