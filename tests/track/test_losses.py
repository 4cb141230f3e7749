"""Why tracks end, the places of outliers, and frames that start no tracks."""

import pickle

import numpy as np
import pytest

from tests.support import scenes
from tests.support.calls import digest
from tracker import BatchTracker, FeatureTracker, LostReason

SHAPE, STEP = (120, 160), np.array([3, 2])
FRAMES = scenes.pan(13, shape=SHAPE)


def lost_points(before, tracks, reason):
    return before.points[np.isin(before.ids, tracks.lost_ids[tracks.lost_reasons == reason])]


def nearest(points, others):
    return np.hypot(*(points[:, None] - others).T).min(axis=0, initial=np.inf)


def test_tracks_that_leave_or_are_hidden_say_so(rig, mode):
    first, second = (scenes.photo("gravel")[:120, x : x + 160].copy() for x in (0, 8))
    second[35:85, 60:120] = scenes.photo("grass")[:50, :60]
    klt = FeatureTracker(120, mode=mode)
    before, tracks = klt.update(first), klt.update(second)
    assert before.lost_reasons.shape == (0,) and tracks.lost_reasons.dtype == np.int8
    reasons = dict(zip(tracks.lost_ids.tolist(), tracks.lost_reasons.tolist(), strict=True))
    x, y = (before.points - (8, 0)).T
    left = [reasons[each] for each in before.ids[x < 0]]
    hidden = [reasons.get(each) for each in before.ids[(abs(x - 90) < 20) & (abs(y - 60) < 15)]]
    assert len(left) > 2 and set(left) == {LostReason.LEFT_FRAME}
    assert hidden.count(LostReason.NO_MATCH) > 0.7 * len(hidden) > 3
    assert set(reasons.values()) <= {LostReason(code) for code in range(3)}
    padded = rig.to_host(tracks.gpu.lost_reasons).tolist()
    assert padded == [*reasons.values()] + [-1] * (240 - len(reasons))


@pytest.mark.parametrize(
    "strict", [{"max_backward_error": 1e-6}, {"mode": "robust", "max_uncertainty": 1e-3}]
)
def test_a_match_that_is_not_trusted_is_uncertain(rig, strict):
    klt = FeatureTracker(20, **strict)
    klt.update(FRAMES[0], mask=np.pad(np.ones((60, 100)), 30))
    reasons = klt.update(scenes.warped(FRAMES[0])).lost_reasons
    assert (reasons == LostReason.UNCERTAIN).sum() > 15


@pytest.mark.parametrize("count", [20, 3000])  # many tracks are thinned in other kernels
def test_edits_and_crowding_have_their_reasons(rig, mode, count):
    klt = FeatureTracker(count, mode=mode, min_distance=16)
    first = klt.update(FRAMES[0], mask=np.pad(np.ones((90, 130)), 15))
    klt.drop(first.ids[[2]])
    klt.add(first.points[:2] + 1)
    expected = {2: LostReason.DROPPED, 0: LostReason.CROWDED, 1: LostReason.CROWDED}
    if count == 20:
        expected[19] = LostReason.REPLACED
    tracks = klt.update(FRAMES[0], predicted=first.points)  # which reads the state back
    assert dict(zip(tracks.lost_ids, tracks.lost_reasons, strict=True)) == expected
    assert digest(pickle.loads(pickle.dumps(tracks))) == digest(tracks)


def test_a_returning_track_replaces_the_youngest(rig):
    klt, hidden = FeatureTracker(8, mode="robust", min_distance=25), FRAMES[0].copy()
    first = klt.update(FRAMES[0], mask=np.pad(np.ones((80, 120)), 20))
    x, y = first.points[0].astype(int)
    hidden[y - 11 : y + 12, x - 11 : x + 12] = 0
    rows, columns = np.indices(SHAPE)
    away = np.pad(np.ones((80, 120)), 20) * (np.hypot(columns - x, rows - y) > 30)
    *_, second, third = (klt.update(each, mask=away) for each in (FRAMES[0], hidden, FRAMES[0]))
    assert third.returned[0] and third.lost_ids.tolist() == [second.ids[-1]]
    assert third.lost_reasons.tolist() == [LostReason.REPLACED]


@pytest.mark.parametrize("options", [{}, {"mode": "robust"}, {"grid": (2, 2), "detector": "fast"}])
def test_no_track_starts_on_a_dropped_one_for_ten_frames(rig, options):
    klt, inner = FeatureTracker(30, **options), np.pad(np.ones((60, 80)), ((45, 15), (65, 15)))
    first = klt.update(FRAMES[0], mask=inner)
    klt.drop(first.ids[:6])
    for index, frame in enumerate(FRAMES[1:12], 1):
        if index == 5:
            klt._engine.set_state(klt._engine.get_state())  # as Ctrl-C does
        x, y = (first.points[:6] - index * STEP).astype(int).T
        on_dropped = np.zeros(SHAPE, bool)
        on_dropped[y, x] = True
        born = (klt.update(frame, mask=on_dropped).ages == 0).sum()
        assert born == 0 if index <= 10 else born > 3


def test_the_latest_places_are_barred_and_none_if_every_track_is_dropped(rig):
    klt = FeatureTracker(6)
    tracks = [klt.update(FRAMES[0])]
    for _ in range(3):
        klt.drop(tracks[-1].ids[1:])
        tracks.append(klt.update(FRAMES[0]))
        assert nearest(tracks[-2].points[1:], tracks[-1].points).min() >= 10
    assert nearest(tracks[0].points[1:], tracks[-1].points).min() == 0  # there was room for six
    klt.reset()
    klt.drop(klt.update(FRAMES[0]))
    np.testing.assert_array_equal(klt.update(FRAMES[0]).points, tracks[0].points)


def test_no_track_starts_on_an_outlier(rig, mode):
    klt, barred, before = FeatureTracker(90, mode=mode, window=11, reject="homography"), [], None
    for index, frame in enumerate(FRAMES[:5]):
        frame = frame.copy()
        frame[40 + 2 * index : 80 + 2 * index, 60:100] = scenes.photo("gravel")[:40, :40]
        tracks = klt.update(frame)
        if before is not None:
            points = lost_points(before, tracks, LostReason.OUTLIER) - (0, 2 * index - 2)
            barred.extend(points[(np.abs(points - (80, 60)) < 14).all(axis=1)])
            born = tracks.points[tracks.ages == 0] - (0, 2 * index)
            assert len(barred) > 2 and nearest(np.array(barred), born).min() > 9
        before = tracks


def test_without_a_refill_the_same_tracks_live_on_and_none_starts(rig, mode):
    klt, usual = FeatureTracker(60, mode=mode), FeatureTracker(60, mode=mode)
    assert len(klt.update(FRAMES[0], refill=False)) == 0
    for each in klt, usual:
        each.update(FRAMES[0])
    tracks, expected = klt.update(FRAMES[4], refill=False), usual.update(FRAMES[4])
    assert len(tracks) < len(expected) and digest(tracks.lost_ids) == digest(expected.lost_ids)
    np.testing.assert_array_equal(tracks.points, expected.points[expected.ages > 0])
    refilled = klt.update(FRAMES[4])
    assert refilled.ids[refilled.ages == 0][0] == 60
    with pytest.raises(ValueError, match="refill must be"):
        klt.update(FRAMES[4], refill="no")


def test_quick_frames_keep_to_their_refill_and_to_the_barred_places(gpu):
    def run(**checked):
        klt, results = FeatureTracker(25, window=11), []
        for index, frame in enumerate(FRAMES + FRAMES[::-1]):
            tracks = klt.update(frame, refill=index % 3 == 0, **checked)
            results.append(digest(tracks))
            klt.drop(tracks.ids[:4] if index in (11, 20) else [])
        return results

    assert run() == run(mask=np.ones(SHAPE, bool))


def test_after_a_warm_up_no_drop_or_refill_builds_or_waits(gpu, mode):
    frames = [gpu.to_device(frame) for frame in FRAMES[:4]]
    klt = FeatureTracker(12, mode=mode)
    klt.warm_up(frames[0], refill=False)
    before = gpu.spy.calls.copy()
    with gpu.stalled():
        for index, frame in enumerate(frames):
            tracks = klt.update(frame, refill=index != 2)
            klt.drop(tracks.gpu.ids[:1])
    calls = gpu.spy.calls - before
    assert (calls["launch"], calls["build_graph"], calls["wait"], calls["download"]) == (8, 0, 0, 0)
    assert tracks.lost_reasons[0] == LostReason.DROPPED


def test_a_batch_gives_each_camera_what_a_lone_tracker_does(rig, mode):
    options = {"mode": mode, "window": 11, "covariance": True, "reject": "homography"}
    lenses = [[[f, 0, 80], [0, f, 60], [0, 0, 1]] for f in (200, 300)]
    batch = BatchTracker(2, 25, camera=lenses, **options)
    lone = [FeatureTracker(25, camera=lens, **options) for lens in lenses]
    for index in range(4):
        frames, refill = [FRAMES[index], None if index == 1 else FRAMES[index + 5]], index != 2
        result = batch.update(frames, refill=refill)
        for camera, (klt, frame) in enumerate(zip(lone, frames, strict=True)):
            if frame is not None:
                expected = klt.update(frame, refill=refill)
                for tracks in result[camera], pickle.loads(pickle.dumps(result))[camera]:
                    assert digest(tracks) == digest(expected)
                    assert digest(tracks.motion) == digest(expected.motion)
                klt.drop(expected.ids[:2]), batch.drop(camera, expected.ids[:2])
    assert result.gpu.covariances.shape == (2, 25, 2, 2)
    assert result.gpu.lost_reasons.shape == (2, 50)
