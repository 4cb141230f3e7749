"""Which lost tracks robust mode remembers, and when they get their ids back."""

import cv2
import numpy as np
import pytest

from tests.support import scenes
from tests.support.robust_cases import (
    BLACK,
    NOWHERE,
    SPOTS,
    Audited,
    covered,
    misses,
    on_spots,
    view,
)
from tracker import FeatureTracker, estimate_motion

BETWEEN = np.pad(np.ones((6, 88), bool), ((45, 45), (20, 20)))  # the two rows of SPOTS


def test_a_hidden_track_returns_where_the_global_motion_has_carried_it(rig):
    klt, first = on_spots()
    for step in (1, 2, 3):
        hidden = covered(view(2 * step, step), first.points[1] - (2 * step, step))
        tracks = klt.update(hidden, mask=NOWHERE)
        assert tracks.remembered_ids.tolist() == [1]
    tracks = klt.update(view(8, 4))
    assert tracks.ids[tracks.returned].tolist() == [1] and tracks.ages.tolist() == [5] * 6
    assert misses(first, tracks, (-8, -4)).max() < 0.1 and "1 returned" in repr(tracks)
    np.testing.assert_allclose(tracks.previous, first.points - (6, 3), atol=0.3)

    motion = estimate_motion(tracks, "similarity", max_iterations=32)
    np.testing.assert_array_equal(motion.inliers, ~tracks.returned)
    from_host = estimate_motion(tracks.to_host(), "similarity", max_iterations=32)
    np.testing.assert_array_equal(from_host.inliers, ~tracks.returned)


def test_tracks_that_left_the_frame_return_with_it(rig):
    klt, first = on_spots()
    results = [klt.update(view(x), mask=NOWHERE) for x in (8, 20, 32, 36, 28, 14, 0)]
    assert len(results[3]) == 4 and len(results[-1]) == 6
    assert misses(first, results[-1]).max() < 0.1


def test_tracks_return_after_a_blackout_in_a_steady_pan_under_other_light(rig):
    klt, first = on_spots()
    for frame in (view(2), view(4), view(6), BLACK, BLACK):
        klt.update(frame)
    tracks = klt.update(view(12) // 2 + 60)
    assert tracks.returned.all() and misses(first, tracks, (-12, 0)).max() < 0.1


def test_tracks_return_after_a_blackout_with_sensor_noise(rig):
    """Noise has corners, which start tracks that last for one frame."""
    klt, _ = on_spots()
    for seed in range(3):
        klt.update(scenes.noise(BLACK.shape, seed) // 64)
    assert klt.update(view()).ids.tolist() == [0, 1, 2, 3, 4, 5]


@pytest.mark.parametrize(("max_missing", "gap"), [(0, 1), (1, 1), (2, 2), (2, 3), (1000, 3)])
def test_max_missing_is_the_longest_gap(rig, max_missing, gap):
    klt, _ = on_spots(max_missing=max_missing)
    for _ in range(gap):
        klt.update(BLACK)
    assert klt.update(view()).returned.tolist() == [gap <= max_missing] * 6


def test_a_returning_track_displaces_the_youngest(rig):
    klt, first = on_spots()
    hidden = covered(view(), first.points[:2])
    assert klt.update(hidden, mask=BETWEEN).ids.tolist() == [2, 3, 4, 5, 6, 7]
    tracks = klt.update(covered(view(), first.points[1]), mask=NOWHERE)
    assert tracks.ids.tolist() == [0, 2, 3, 4, 5, 6] and tracks.lost_ids.tolist() == [7]


def test_a_returning_track_does_not_displace_an_added_one(rig):
    klt, first = on_spots()
    klt.update(covered(view(), first.points[0]), mask=NOWHERE)
    (added,) = klt.add([84 if first.points[0, 0] < 64 else 44, 48])
    for _ in range(2):
        assert klt.update(view()).ids.tolist() == [0, 1, 2, 3, 4, added]


def test_a_returning_track_does_not_crowd_out_an_added_one(rig):
    klt, near = Audited(3, min_distance=60), NOWHERE.copy()
    near[44:52, 44:52] = True
    (point,) = klt.update(view(), mask=near).points
    klt.update(view(), mask=NOWHERE), klt.update(covered(view(), point), mask=NOWHERE)
    (added,) = klt.add(np.add(point, (28, 0)))
    assert added in klt.update(view(), mask=NOWHERE).ids


def test_points_added_around_a_bad_first_frame_are_all_spared(rig):
    klt = FeatureTracker(3, mode="robust")
    klt.add(SPOTS[:2])
    with pytest.raises(ValueError, match="varies too little"):
        klt.update(rig.to_device(scenes.refused(view()))).wait()
    klt.add(SPOTS[2])
    klt.update(view()), klt.update(view()), klt.update(covered(view(), SPOTS[0]), mask=NOWHERE)
    klt.add(SPOTS[5])
    assert klt.update(view()).ids.tolist() == [1, 2, 3]


def test_dropped_tracks_never_return_whether_live_or_remembered(rig):
    klt, first = on_spots()
    klt.update(covered(view(), first.points[:2]), mask=NOWHERE)
    klt.drop([0, 3])
    tracks = klt.update(view(), mask=NOWHERE)
    assert tracks.ids.tolist() == [1, 2, 4, 5] and tracks.lost_ids.tolist() == [3]
    assert len(tracks.remembered_ids) == 0


def test_tracks_that_add_displaced_or_that_were_crowded_out_are_not_remembered(rig):
    klt, first = on_spots()
    klt.add(first.points[0] + (2, 0))
    tracks = klt.update(view(), mask=NOWHERE)
    assert tracks.lost_ids.tolist() == [5, 0] and len(tracks.remembered_ids) == 0


def test_rejected_tracks_never_return(rig):
    klt, moved = Audited(30, reject="homography"), view()
    first = klt.update(view())
    moved[:48, :56] = view(0, 4)[:48, :56]
    movers = first.ids[((first.points > (6, 12)) & (first.points < (44, 36))).all(axis=1)]
    tracks = klt.update(moved, mask=NOWHERE)
    assert len(movers) > 1 and np.isin(movers, tracks.lost_ids).all() and len(tracks) > 15
    assert not np.isin(movers, tracks.remembered_ids).any()
    assert not np.isin(movers, klt.update(view()).ids).any()


def test_reset_forgets_and_warm_up_does_not(rig):
    klt, _ = on_spots()
    klt.update(BLACK), klt.warm_up((20, 20))
    assert klt.update(view()).returned.all()
    klt.update(BLACK), klt.reset()
    assert klt.update(view()).ids.min() == 6


def test_a_full_memory_forgets_the_longest_missing(rig):
    klt, _ = on_spots()
    other = view(name="grass")
    klt.update(other, mask=BETWEEN)
    klt.drop(sorted(klt.live)[2:])
    for _ in range(3):
        assert klt.update(other, mask=NOWHERE).ids.tolist() == [6, 7]
    remembered = klt.update(BLACK).remembered_ids.tolist()
    assert len(remembered) == 6 and remembered[-2:] == [6, 7]


def test_few_places_are_kept_free(rig):
    klt = Audited(30, min_distance=6)
    klt.update(view()), klt.update(view())
    tracks = klt.update(covered(view(), (0, 48), 56))
    assert len(tracks.remembered_ids) > 6 and len(tracks) >= 24


def test_over_a_thousand_tracks_are_lost_and_return(rig):
    """Their states fill more than one batch of track/lifecycle.cu."""
    frame, klt = view(shape=(150, 200)), Audited(1100, min_distance=3)
    klt.add(np.mgrid[12:188:4, 12:112:4].reshape(2, -1).T)
    first = klt.update(frame)
    assert len(klt.update(frame * 0).remembered_ids) == len(first) == 1100
    klt.drop(first.ids[5::100])
    tracks = klt.update(frame)
    assert tracks.returned.sum() > 1030 and misses(first, tracks).max() < 0.1


def test_lost_tracks_leave_room_for_a_new_scene(rig):
    klt, after = Audited(300), view(name="astronaut")
    klt.update(view())
    assert len(klt.update(after)) == len(Audited(300).update(after)) > 10


def test_tracks_return_from_behind_a_card_that_has_most_of_the_corners(rig):
    """They are carried by the scene's motion, which is that of most of the frame's area."""
    scene = cv2.resize(scenes.photo("camera"), None, fx=1.6, fy=1.6)
    klt, returns = Audited(150), 0
    for time in range(12):
        frame, left = scene[150:390, 160 + 2 * time :][:, :320].copy(), 20 + 16 * time
        frame[30:180, left : left + 110] = scenes.photo("gravel")[:150, :110]
        tracks = klt.update(frame)
        if time == 0:
            x, y = tracks.points.T
            first, behind = tracks, (x > 145) | (y > 195)
        back = behind & np.isin(first.ids, tracks.ids[tracks.returned])
        returns += back.sum()
        found = tracks.points[np.isin(tracks.ids, first.ids[back])]
        assert np.abs(found - first.points[back] + (2 * time, 0)).max(initial=0) < 1
    assert returns >= 5, returns
