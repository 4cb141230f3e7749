"""The caller's points outrank detected tracks."""

import numpy as np
import pytest

from tests.support import oracle, scenes
from tests.support.robust_cases import BLACK, NOWHERE, SPOTS, Audited, covered, on_spots, view
from tracker import BatchTracker, FeatureTracker

INNER = np.pad(np.ones((56, 88), bool), 20)


def where(tracks, ids):
    """The points of these tracks, which must all be live."""
    assert np.isin(ids, tracks.ids).all()
    return tracks.points[np.isin(tracks.ids, ids)]


@pytest.mark.parametrize("grid", [None, (2, 2)])
def test_points_beside_corners_and_each_other_last_and_the_corners_yield(rig, mode, grid):
    klt = FeatureTracker(16, mode=mode, grid=grid)
    first = klt.update(view(), mask=INNER)
    offsets = [[1, 1], [1, 1], [0, 0], [2, 0], [0, 3], [1, 3]]
    clicks = np.repeat(first.points[:3], 2, axis=0) + offsets
    mine = klt.add(clicks)
    for step in (1, 2, 3):
        tracks = klt.update(view(2 * step, step), mask=INNER)
        np.testing.assert_allclose(where(tracks, mine), clicks - (2 * step, step), atol=0.1)
        assert (np.diff(tracks.ids) > 0).all() and not np.isin(first.ids[:3], tracks.ids).any()
        assert step > 1 or np.isin(first.ids[:3], tracks.lost_ids).all()


def test_an_older_track_that_comes_near_later_yields(rig, mode):
    klt, near = FeatureTracker(2, mode=mode, min_distance=80), NOWHERE.copy()
    near[44:52, 24:32] = True
    klt.update(view(), mask=near)
    (mine,) = klt.add([96, 48])
    for step in range(12):
        frame = view()
        frame[:, 44:] = view(3 * step)[:, 44:]
        tracks = klt.update(frame, mask=NOWHERE)
        assert step > 6 or tracks.ids.tolist() == [0, mine]
    assert tracks.ids.tolist() == [mine]


@pytest.mark.parametrize("share", [0, 0.2])
def test_crowding_holds_across_thousands_of_tracks(rig, mode, share):
    rng = np.random.default_rng(0)
    points, own = rng.uniform(0, 149, (2500, 2)).astype(np.float32), rng.random(2500) < share
    klt = FeatureTracker(2500, min_distance=4, mode=mode)
    ids = klt.add(points)
    klt._engine.set_state(klt._engine.get_state()._replace(added=own))  # the rest pass as detected
    keep, near = own.copy(), oracle.distances(points, points) < 2
    for row in np.flatnonzero(~own):
        keep[row] = not (near[row] & keep).any()
    tracks = klt.update(np.zeros((150, 150), np.uint8))
    np.testing.assert_array_equal(tracks.ids, ids[keep])
    np.testing.assert_array_equal(tracks.points, points[keep])
    np.testing.assert_array_equal(tracks.lost_ids, ids[~keep])
    np.testing.assert_array_equal(klt._engine.get_state().added, own[keep])


def test_a_full_tracker_gives_up_detected_tracks_first_however_old(rig, mode):
    klt = FeatureTracker(4, mode=mode)
    klt.update(view(), mask=INNER)
    assert klt.add(SPOTS[[0, 2]]).tolist() == [4, 5]
    klt.update(view()), klt.warm_up((40, 40))
    with pytest.raises(ValueError, match="varies too little"):
        klt.update(rig.to_device(scenes.refused(view()))).wait()
    klt.drop([0])
    assert klt.update(view(), mask=INNER).ids.tolist() == [1, 4, 5, 6]
    klt.add(SPOTS[3]), klt.add(SPOTS[5])
    tracks = klt.update(view())
    assert tracks.ids.tolist() == [4, 5, 7, 8] and tracks.lost_ids.tolist() == [6, 1]
    klt.add(SPOTS[1]), klt.add(SPOTS[4])
    assert klt.update(view()).ids.tolist() == [4, 5, 9, 10]

    klt.reset()  # the same rows now hold detected tracks
    (mine,) = klt.add(SPOTS[0])
    klt.update(view(), mask=INNER)
    later = klt.add(SPOTS[3:])
    assert klt.update(view()).ids.tolist() == [mine, *later]


def test_a_lost_point_is_the_last_to_be_forgotten(rig):
    klt, other = Audited(4), view(name="grass")
    klt.update(view(), mask=INNER)
    (mine,) = klt.add(SPOTS[0])
    klt.update(view())
    for frame in (other, other, BLACK):
        tracks = klt.update(frame)
    assert len(tracks.remembered_ids) == 4 and mine in tracks.remembered_ids
    np.testing.assert_allclose(where(klt.update(view()), mine), SPOTS[:1], atol=0.1)


def test_a_returning_point_displaces_an_older_detected_track(rig):
    klt, _ = on_spots()
    (mine,) = klt.add([44, 48])
    klt.update(view(), mask=NOWHERE), klt.update(covered(view(), (44, 48), 8), mask=NOWHERE)
    (later,) = klt.add([84, 48])
    tracks = klt.update(view(), mask=NOWHERE)
    assert tracks.ids.tolist() == [0, 1, 2, 3, mine, later] and tracks.lost_ids.tolist() == [4]


@pytest.mark.parametrize("detected", [True, False])
def test_a_point_returns_to_a_place_that_another_track_is_near(rig, detected):
    klt, near = Audited(3, min_distance=60), NOWHERE.copy()
    near[44:52, 34:42] = True
    if not detected:
        klt.add([40, 48])
    (other,) = klt.update(view(), mask=near).ids
    (mine,) = klt.add([64, 48])
    hidden = covered(view(), (64, 48), 10)
    assert klt.update(hidden, mask=NOWHERE).remembered_ids.tolist() == [mine]
    tracks = klt.update(view(), mask=NOWHERE)
    assert tracks.ids[tracks.returned].tolist() == [mine] and (other in tracks.ids) != detected


def on_a_card(x):
    """A card that has gone so far across a still scene."""
    frame = view(shape=(200, 240))
    frame[20:90, 10 + x : 80 + x] = view(shape=(70, 70), name="grass")
    return frame


@pytest.mark.parametrize(
    ("count", "steps"), [(1, [5] * 9), (2, [4, 4, 4, 3, 1, 0, -1, -3, -3])], ids=["1", "2"]
)
def test_a_point_on_an_object_goes_on_as_before_or_as_its_companion_does(rig, count, steps):
    klt = BatchTracker(1, 2, mode="robust", detector=None)
    points = np.float32([[30, 40], [60, 72]])[:count]
    klt.add(0, points)
    for index, x in enumerate(np.cumsum([0, *steps])):
        hidden = 3 <= index < len(steps)
        (tracks,) = klt.update([covered(on_a_card(x), points[0] + (x, 0), 12 * hidden)])
        assert (0 in tracks.ids) != hidden
        if index == 5:
            klt.update([None])  # which must not move it
    np.testing.assert_allclose(tracks.points, np.add(points, (x, 0)), atol=0.2)


def test_a_point_too_uncertain_for_a_detected_track_is_kept_and_returns(rig):
    strict = FeatureTracker(1, mode="robust", max_uncertainty=0.008)
    (point,) = strict.update(view(), mask=INNER).points
    strict.update(BLACK)
    assert 0 not in strict.update(view()).ids
    klt = Audited(1, detector=None, max_uncertainty=0.008)
    klt.add(point)
    assert [len(klt.update(frame)) for frame in (view(), view(), BLACK, view())] == [1, 1, 0, 1]
