from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from tests.support import oracle, scenes
from tracker import FeatureTracker, detect_corners, track_points

FIELDS = ("ids", "points", "previous", "ages", "lost_ids")


def assert_same(ours, expected):
    for name in FIELDS:
        np.testing.assert_array_equal(getattr(ours, name), getattr(expected, name), name)


def test_the_first_frame_is_a_detection(rig):
    frame = scenes.photo()
    tracks = FeatureTracker(200, detector="harris", min_distance=7).update(frame)
    expected = oracle.corners(frame, 200, method="harris", min_distance=7)
    np.testing.assert_array_equal(tracks.points, expected)
    np.testing.assert_array_equal(tracks.previous, expected)
    np.testing.assert_array_equal(tracks.ids, np.arange(len(expected)))
    assert not tracks.ages.any() and len(tracks.lost_ids) == 0
    assert [getattr(tracks, name).dtype for name in FIELDS] == ["i8", "f4", "f4", "i4", "i8"]


@pytest.mark.parametrize(("count", "distance"), [(300, 10), (1500, 3.5)])
def test_a_frame_is_opencv_forward_back_and_refill(rig, pair, count, distance):
    klt = FeatureTracker(count, min_distance=distance, min_correlation=-1)
    before, after = klt.update(pair[0]), klt.update(pair[1])
    keep = oracle.survivors(*pair, before.points, min_distance=distance)[1]
    assert (np.isin(before.ids, after.ids) == keep).mean() >= 0.995
    fresh = oracle.refill(pair[1], after.points[after.ages > 0], count, min_distance=distance)
    assert oracle.share_in_common(after.points[after.ages == 0], fresh) >= 0.995


@pytest.mark.parametrize("detector", ["shi-tomasi", "fast"])
def test_a_small_cap_takes_the_strongest_of_the_whole_frame(rig, detector):
    frame = scenes.noise((1080, 1920) if rig.name == "cuda" else (180, 320))
    if detector == "fast":
        points, scores = oracle.fast(frame)
        expected = points[np.argsort(scores, kind="stable")[::-1][:20]]
    else:
        expected = oracle.corners(frame, 20, min_distance=1)
    tracks = FeatureTracker(20, detector=detector, min_distance=1).update(frame)
    np.testing.assert_array_equal(tracks.points, expected)


@pytest.mark.parametrize("pattern", [scenes.checkerboard, scenes.dots])
def test_ties_come_in_opencv_order_on_every_run(rig, pattern):
    frame = pattern((1080, 1920) if rig.name == "cuda" else (160, 256), 8)
    expected, klt = oracle.corners(frame, 60), FeatureTracker(60)
    next_best = oracle.refill(frame, expected, 90)
    assert len(oracle.corners(frame, 0)) > 200
    for _ in range(100 if rig.name == "cuda" else 2):
        klt.reset()
        first = klt.update(frame)
        np.testing.assert_array_equal(first.points, expected)
        klt.drop(first.ids[30:])
        np.testing.assert_array_equal(klt.update(frame).points[30:], next_best)


def test_bookkeeping_over_a_pan(rig):
    klt, last, seen = FeatureTracker(120), None, set()
    for frame in scenes.pan(12, step=(7, 3)):
        tracks = klt.update(frame)
        old = tracks.ages > 0
        assert len(tracks) == 120 and (np.diff(tracks.ids) > 0).all()
        assert oracle.inside(tracks.points, frame).all()
        assert seen.isdisjoint(tracks.ids[~old])
        np.testing.assert_array_equal(tracks.previous[~old], tracks.points[~old])
        apart = oracle.distances(tracks.points, tracks.points) + 99 * np.eye(120)
        assert apart.min() >= 5 and apart[~old].min() >= 10 - 1e-4
        if last is not None:
            stayed = np.isin(last.ids, tracks.ids)
            assert 90 < stayed.sum() < 120
            np.testing.assert_array_equal(tracks.lost_ids, last.ids[~stayed])
            np.testing.assert_array_equal(tracks.previous[old], last.points[stayed])
            np.testing.assert_array_equal(tracks.ages[old], last.ages[stayed] + 1)
            assert np.median(np.abs(tracks.points - tracks.previous + [7, 3])[old]) < 0.01
        last = tracks
        seen.update(tracks.ids)


def test_a_constant_frame_empties_the_tracker_and_it_seeds_again(rig):
    frame, klt = scenes.pan(1)[0], FeatureTracker(40)
    blank = np.full_like(frame, 128)
    results = [klt.update(image) for image in (blank, frame, blank, blank, frame)]
    assert [len(tracks) for tracks in results] == [0, 40, 0, 0, 40]
    assert [len(tracks.lost_ids) for tracks in results] == [0, 0, 40, 0, 0]
    assert results[4].ids[0] == 40


@pytest.mark.parametrize(
    "names", [("gravel", "grass"), ("brick", "grass"), ("camera", "astronaut"), None]
)
def test_a_cut_ends_almost_every_track(rig, names):
    frames = (
        [scenes.photo(n) for n in names] if names else [scenes.noise((300, 300), i) for i in (0, 1)]
    )
    klt = FeatureTracker(400)
    first, second = map(klt.update, frames)
    assert (second.ages > 0).sum() <= 0.03 * len(first)


def test_a_mask_limits_new_tracks_and_may_change(rig):
    frames, klt = scenes.pan(3), FeatureTracker(300)
    left = np.zeros(frames[0].shape, bool)
    left[:, :80] = True
    first = klt.update(frames[0], mask=left)
    second = klt.update(frames[1], mask=rig.to_device(~left))
    assert len(first) > 20 and first.points[:, 0].max() < 80
    assert second.points[second.ages == 0, 0].min() >= 80
    assert (second.ages == 1).sum() > 0.8 * len(first)
    assert len(klt.update(frames[2])) > 0.8 * len(second)


def test_drop(rig, mode):
    frame, klt = scenes.pan(1)[0], FeatureTracker(30, mode=mode)
    klt.drop([1])
    first = klt.update(frame)
    for ids in (
        [],
        3,
        {5, 999},
        rig.to_device(first.ids[7:9]),
        np.float64([11]),
        range(20, 22),
        [3],
    ):
        klt.drop(ids)
    second = klt.update(frame)
    np.testing.assert_array_equal(second.lost_ids, [3, 5, 7, 8, 11, 20, 21])
    np.testing.assert_array_equal(second.ids[23:], np.arange(30, 37))
    assert len(first) == 30 and len(klt.update(frame).lost_ids) == 0
    with pytest.raises(ValueError, match="ids must be integers"):
        klt.drop([1.5])


def test_drop_takes_strided_ids_and_ignores_wild_ones(rig):
    frame, klt = scenes.pan(1, shape=(60, 80))[0], FeatureTracker(12)
    klt.update(frame)
    klt.drop(rig.to_device(np.arange(6, dtype=np.uint8))[::-2])
    klt.drop(rig.to_device(np.empty(0, np.int64)))
    klt.drop([-1, 2**32 + 2, 10**18])
    with pytest.raises(ValueError, match="ids must be integers"):
        klt.drop([4, np.nan])
    np.testing.assert_array_equal(klt.update(frame).lost_ids, [1, 3, 5])


def test_add_displaces_the_youngest(rig):
    frames, klt = scenes.pan(2), FeatureTracker(20)
    inner = np.pad(np.ones((70, 120), bool), 40)
    first = klt.update(frames[0], mask=inner)
    ids = klt.add([[20, 20], [180.5, 130.5], [-50, 9]])
    np.testing.assert_array_equal(ids, [20, 21, 22])
    second = klt.update(frames[1], mask=inner)
    np.testing.assert_array_equal(second.ids, [*first.ids[:17], 20, 21, 23])
    np.testing.assert_array_equal(second.lost_ids, [17, 18, 19, 22])
    np.testing.assert_allclose(second.points[17:19], [[17, 18], [177.5, 128.5]], atol=0.05)
    np.testing.assert_array_equal(second.ages[17:], [1, 1, 0])


def test_points_added_one_by_one_do_not_displace_each_other(rig):
    frame, klt = scenes.pan(1)[0], FeatureTracker(20)
    klt.update(frame, mask=np.pad(np.ones((70, 120), bool), 40))
    for x in (20, 60, 100):
        klt.add([x, 15])
    tracks = klt.update(frame)
    np.testing.assert_array_equal(tracks.ids, [*range(17), 20, 21, 22])
    np.testing.assert_array_equal(np.sort(tracks.lost_ids), [17, 18, 19])


def test_no_spacing_does_not_start_tracks_on_top_of_live_ones(rig):
    frame, klt = scenes.pan(1)[0], FeatureTracker(min_distance=0, quality=0.3)
    for _ in range(3):
        tracks = klt.update(frame)
    assert len(np.unique(tracks.points, axis=0)) == len(tracks) > 10


def test_replacing_every_track_again_and_again(rig, mode):
    frame, klt = scenes.pan(1)[0], FeatureTracker(10, mode=mode)
    klt.update(frame)
    for _ in range(4):
        ids = klt.add(np.full((10, 2), -5))
    np.testing.assert_array_equal(klt.update(frame).lost_ids, [*range(10), *ids])


def test_add_takes_results(rig):
    first, second = scenes.pan(2, step=(9, 0))
    flow = track_points(first, second, detect_corners(first, 100))
    klt = FeatureTracker(100)
    ids = klt.add(flow)
    np.testing.assert_array_equal(ids >= 0, flow.found)
    tracks = klt.update(second)
    np.testing.assert_array_equal(tracks.points[:5], flow.points[flow.found][:5])
    assert len(klt.add([])) == 0


def test_bad_calls_leave_the_state_intact(rig):
    frames = scenes.pan(2)
    klt, undisturbed = FeatureTracker(30), FeatureTracker(30)
    klt.update(frames[0]), undisturbed.update(frames[0])
    for call, message in [
        (lambda: klt.update(None), "frame is None"),
        (lambda: klt.update(frames[1][:0]), "frame is empty"),
        (lambda: klt.update(frames[1][:140]), r"200x140.*200x150.*reset\(\)"),
        (lambda: klt.update(frames[1], mask=frames[1].T), "mask has shape"),
        (lambda: klt.add([[1, 2], [np.nan, 3]]), "row 1 is NaN"),
        (lambda: klt.add(np.zeros((31, 2))), "max_features is 30"),
    ]:
        with pytest.raises(ValueError, match=message):
            call()
    assert_same(klt.update(frames[1]), undisturbed.update(frames[1]))


@pytest.mark.parametrize("interruption", [KeyboardInterrupt, TimeoutError])
def test_an_interrupted_update_did_not_happen(gpu, monkeypatch, interruption):
    frames = scenes.pan(3)
    klt, undisturbed = FeatureTracker(30), FeatureTracker(30)
    klt.update(frames[0]), undisturbed.update(frames[0])
    launch = gpu.spy.real.launch

    def interrupted(*arguments):
        launch(*arguments)
        raise interruption

    with monkeypatch.context() as patch, pytest.raises(interruption):
        patch.setattr(gpu.spy.real, "launch", interrupted)
        klt.update(frames[1])
    assert_same(klt.update(frames[2]), undisturbed.update(frames[2]))


def test_reset_takes_a_new_size_and_reuses_no_id(rig):
    frame, klt = scenes.pan(1)[0], FeatureTracker(30)
    first = klt.update(frame)
    klt.reset()
    second = klt.update(frame[:99, :131])
    np.testing.assert_array_equal(second.points, oracle.corners(frame[:99, :131].copy(), 30))
    np.testing.assert_array_equal(second.ids, first.ids + 30)
    assert len(second.lost_ids) == 0 and len(first) == 30


@pytest.mark.parametrize("shape", [(60, 81), (80, 60)], ids=["wider", "turned"])
def test_a_device_frame_of_another_size_is_refused_until_a_reset(rig, shape):
    frames, other = scenes.pan(2, shape=(60, 80)), scenes.pan(1, shape=shape)[0]
    klt, inner = FeatureTracker(4), np.pad(np.ones((30, 50), bool), 15)
    first = klt.update(rig.to_device(frames[0]), mask=inner)
    with pytest.raises(ValueError, match=f"{shape[1]}x{shape[0]}.*80x60"):
        klt.update(rig.to_device(other))
    second = klt.update(rig.to_device(frames[1]))
    np.testing.assert_allclose(second.points, first.points - [3, 2], atol=0.05)
    added = klt.add([[9, 9]])
    klt.reset()
    third = klt.update(rig.to_device(other))
    np.testing.assert_array_equal(third.points, oracle.corners(other, 4))
    assert third.ids.min() > added[0] > second.ids.max()


@pytest.mark.parametrize("shape", [(1, 1), (1, 100), (22, 23)])
def test_tiny_frames(rig, shape):
    frame, klt = scenes.noise(shape), FeatureTracker()
    for _ in range(2):
        np.testing.assert_array_equal(klt.update(frame).points, oracle.corners(frame))


def test_frames_may_change_form(rig):
    frames = scenes.pan(4)
    forms = [frames[0], np.dstack([frames[1]] * 3), rig.to_device(frames[2]), frames[3] / 255]
    klt, plain = FeatureTracker(40), FeatureTracker(40)
    for frame, form in zip(frames, forms, strict=True):
        assert_same(klt.update(form), plain.update(frame))


def test_one_buffer_can_hold_each_frame_in_turn(rig):
    frames, klt, plain = scenes.pan(3), FeatureTracker(40), FeatureTracker(40)
    buffer = np.empty_like(frames[0])
    for frame in frames:
        buffer[:] = frame
        assert_same(klt.update(buffer), plain.update(frame))


def test_a_different_thread_for_each_frame(rig):
    frames, klt, serial = scenes.pan(6), FeatureTracker(40), FeatureTracker(40)
    pools = [ThreadPoolExecutor(1) for _ in range(3)]
    results = [pools[i % 3].submit(klt.update, f).result() for i, f in enumerate(frames)]
    for ours, expected in reversed(list(zip(results, map(serial.update, frames), strict=True))):
        assert_same(pools[0].submit(ours.to_host).result(), expected)
    for pool in pools:
        pool.shutdown()


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("max_features", -5),
        ("max_features", 100_001),
        ("mode", "fastest"),
        ("detector", "sift"),
        ("window", 2),
        ("max_backward_error", 0),
        ("min_correlation", 2),
    ],
)
def test_wrong_parameters(name, value):
    with pytest.raises(ValueError, match=name):
        FeatureTracker(**{name: value})
