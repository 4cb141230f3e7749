"""Robust mode's live tracks, against known motion: light, drift, jumps, options and sizes."""

import cv2
import numpy as np
import pytest

from tests.support import clips, oracle, scenes
from tests.support.calls import digest
from tests.support.robust_cases import (
    BLACK,
    NOWHERE,
    SHAPE,
    Audited,
    covered,
    misses,
    on_spots,
    view,
)
from tracker import FeatureTracker, describe_orb

MIDDLE = np.pad(np.ones((36, 48), bool), ((30, 30), (40, 40)))


@pytest.mark.parametrize("detector", ["shi-tomasi", "harris"])
def test_the_first_frame_is_a_detection(rig, detector):
    tracks = Audited(20, detector=detector, block_size=5).update(view(), mask=MIDDLE)
    expected = oracle.corners(view(), 20, method=detector, block_size=5, mask=np.uint8(MIDDLE))
    np.testing.assert_array_equal(tracks.points, expected)
    assert (tracks.scores.dtype, tracks.returned.dtype) == (np.float32, bool)
    assert tracks.remembered_ids.dtype == np.int64


def test_classic_tracks_say_what_adds_the_robust_fields(rig):
    tracks = FeatureTracker(3).update(view())
    for name in ("scores", "returned", "remembered_ids"):
        for holder in (tracks, tracks.gpu):
            with pytest.raises(AttributeError, match='mode="robust"'):
                getattr(holder, name)


def test_gain_and_bias_move_no_track(rig):
    klt, first = on_spots()
    for step, (gain, bias) in enumerate([(0.3, 0), (1, 15), (0.25, 180), (0.8, -5)], 1):
        frame = cv2.convertScaleAbs(np.maximum(view(2 * step, step) * float(gain) + bias, 0))
        tracks = klt.update(frame)
        assert tracks.ids.tolist() == first.ids.tolist() and tracks.scores.min() > 0.95
        assert misses(first, tracks, (-2 * step, -step)).max() < 0.1


def turned(degrees, zoom):
    """Return the view turned about its middle, and the matrix that does so."""
    matrix = cv2.getRotationMatrix2D((64, 48), degrees, zoom)
    whole = matrix - np.column_stack([np.zeros((2, 2)), matrix[:, :2] @ (100, 100)])
    photo = cv2.GaussianBlur(scenes.photo("gravel"), (0, 0), 0.8)
    return cv2.warpAffine(photo, whole, SHAPE[::-1], flags=cv2.INTER_CUBIC), matrix


@pytest.mark.parametrize(
    ("degrees", "zoom", "limit"),
    [(3, 1, 0.15), (0, 1.015, 0.15), (0, 1.04, 1)],
    ids=["turn", "zoom", "zoom past one template's range"],
)
def test_tracks_do_not_drift(rig, degrees, zoom, limit):
    klt = Audited(4)
    klt.add([[54, 42], [74, 42], [54, 54], [74, 54]])
    first = klt.update(turned(0, 1)[0])
    for step in range(1, 25):
        frame, matrix = turned(degrees * step, zoom**step)
        tracks = klt.update(frame)
    assert tracks.ids.tolist() == [0, 1, 2, 3]
    assert np.hypot(*(tracks.points - cv2.transform(first.points[None], matrix)[0]).T).max() < limit


def test_scores_are_correlations_and_min_score_ends_tracks(rig):
    noise = np.random.default_rng(0).normal(0, 18, SHAPE)
    noisy = np.uint8((view() + noise).clip(0, 255))
    klt, first = on_spots(min_score=0.5, max_uncertainty=5)
    tracks = klt.update(noisy)
    windows = [
        np.s_[y - 10 : y + 11, x - 10 : x + 11] for x, y in np.rint(first.points).astype(int)
    ]
    expected = [cv2.matchTemplate(view()[w], noisy[w], cv2.TM_CCOEFF_NORMED)[0, 0] for w in windows]
    assert first.scores.min() > 0.999 and tracks.ages.all()
    np.testing.assert_allclose(tracks.scores, expected, atol=0.06)
    for strict in ({"min_score": 0.99, "max_uncertainty": 5}, {"max_uncertainty": 0.03}):
        assert len(on_spots(**strict)[0].update(noisy).lost_ids) == 6


def test_a_covered_track_ends_in_that_frame(rig):
    klt, first = on_spots()
    frame = view()
    x, y = first.points[2].astype(int)
    frame[y - 14 : y + 15, x - 14 : x + 15] = view(shape=(29, 29), name="grass")
    assert klt.update(frame).lost_ids.tolist() == [2]


@pytest.mark.parametrize("other", [view(name="grass"), scenes.noise(SHAPE), BLACK + 200])
def test_a_cut_ends_every_track_and_none_returns_in_the_next_scene(rig, other):
    klt = Audited(20)
    first = klt.update(view())
    for _ in range(3):
        assert not np.isin(klt.update(other).ids, first.ids).any()


def test_a_constant_frame_is_empty_and_the_next_seeds_in_full(rig):
    klt = Audited(10)
    frames = BLACK, view(), BLACK, view(name="grass")
    assert [len(klt.update(frame)) for frame in frames] == [0, 10, 0, 10]


@pytest.mark.parametrize("jump", [(26, 0), (-22, 18)])
@pytest.mark.parametrize("max_level", [0, 3])
def test_the_coarse_shift_catches_a_jump_of_a_fifth_of_the_frame(rig, max_level, jump):
    klt = Audited(8, max_level=max_level)
    first = klt.update(view(), mask=MIDDLE)
    errors = misses(first, klt.update(view(*jump)), np.negative(jump))
    assert len(errors) == 8 and errors.max() < 0.1


def test_a_pan_ends_the_tracks_that_it_carries_out(rig):
    klt = Audited(20)
    first = klt.update(view())
    for step in range(1, 5):
        tracks = klt.update(view(9 * step, 0))
    x = first.points[:, 0] - 36
    assert (x < 0).any() and not np.isin(first.ids[x < 0], tracks.ids).any()
    assert np.isin(first.ids[x > 10], tracks.ids).mean() > 0.8
    assert misses(first, tracks, (-36, 0)).max() < 0.2


@pytest.mark.parametrize("form", ["points", "matrix"])
def test_a_prediction_carries_tracks_beyond_the_coarse_shift(rig, form):
    klt, left = Audited(6), np.pad(np.ones((60, 30), bool), ((18, 18), (18, 80)))
    first = klt.update(view(), mask=left)
    predicted = np.add(first.points, (60, 0)) if form == "points" else clips.shift(60, 0)
    klt.drop([1])
    errors = misses(first, klt.update(view(-60), predicted=rig.to_device(predicted)), (60, 0))
    assert len(errors) == 5 and errors.max() < 0.1


def test_a_wild_prediction_misplaces_no_track(rig):
    klt, first = on_spots()
    predicted = first.points.copy()
    predicted[:3] = [np.inf, 0], [1e9, -1e9], [np.nan, 40]
    tracks = klt.update(view(2, 1), predicted=predicted)
    assert {2, 3, 4, 5} <= set(tracks.ids) and misses(first, tracks, (-2, -1)).max() < 0.1


def test_returned_rows_have_the_odometry_fields_too(rig):
    matrix, distortion = (
        np.array([[150, 0, 64], [0, 150, 48], [0, 0, 1.0]]),
        np.array([-0.1, 0, 0, 0]),
    )
    klt = Audited(6, camera=(matrix, distortion), describe=True)
    first = klt.update(view(), mask=MIDDLE)
    klt.update(view()), klt.update(BLACK)
    tracks = klt.update(view(), right=view(5))
    assert tracks.returned.all() and tracks.right_found.all() and tracks.described.any()
    np.testing.assert_allclose(tracks.right_points, first.points - (5, 0), atol=0.1)
    rays = cv2.undistortPoints(tracks.points[:, None], matrix, distortion)[:, 0]
    np.testing.assert_allclose(tracks.undistorted, rays, atol=1e-4)
    described = describe_orb(view(), tracks.points)
    np.testing.assert_array_equal(tracks.descriptors, described.descriptors)


@pytest.mark.parametrize("detector", ["shi-tomasi", "harris", "fast"])
def test_the_refill_keeps_to_the_mask_and_the_grid(rig, detector):
    klt, left = Audited(8, detector=detector, grid=(2, 2)), NOWHERE.copy()
    left[:, :64] = True
    first = klt.update(view(), mask=left)
    assert len(first) == 8 and first.points[:, 0].max() < 64
    upper = first.points[:, 1] < 48
    klt.drop([*first.ids[upper][2:], *first.ids[~upper][2:]])
    second = klt.update(view())
    assert (second.ages == 1).sum() == 4 and (second.points[4:, 0] >= 64).all()


@pytest.mark.parametrize("shape", [(1, 1), (1, 60), (60, 1), (2, 3), (9, 9), (22, 23)], ids=str)
def test_tiny_frames(rig, shape):
    frame, klt = scenes.noise(shape), Audited(4, min_distance=2)
    klt.add([[0, 0], np.subtract(shape[::-1], 1)])
    first = klt.update(frame)
    klt.update(frame), klt.update(frame * 0)
    assert first.ids[0] == 0 and (misses(first, klt.update(frame)) < 0.1).all()


@pytest.mark.parametrize(("window", "shape"), [(3, (45, 47)), (101, (45, 47)), (101, (205, 209))])
def test_the_smallest_and_largest_windows(rig, window, shape):
    klt = Audited(3, window=window, max_level=0 if window == 3 else 3)
    first = klt.update(view(shape=shape), mask=np.pad(np.ones(np.subtract(shape, 24)), 12))
    errors = misses(first, klt.update(view(1, 0, shape)), (-1, 0))
    assert len(errors) == 3 and errors.max() < 0.1


def test_a_single_track_lasts_and_returns(rig):
    klt = Audited(1)
    first = klt.update(view(), mask=MIDDLE)
    klt.update(view(2)), klt.update(view(4)), klt.update(BLACK)
    tracks = klt.update(view(8))
    assert tracks.returned.all() and misses(first, tracks, (-8, 0)) < 0.1


@pytest.mark.parametrize("started", [False, True])
def test_added_points_outside_the_frame_are_lost_for_good(rig, started):
    klt = Audited(6)
    if started:
        klt.update(view(), mask=NOWHERE)
    klt.add([[-3, 40], [64.3, 47.6], [1e30, -1e30], [128, 95], [30, 30]])
    tracks = klt.update(view(), mask=NOWHERE)
    assert tracks.lost_ids.tolist() == [0, 2, 3] and len(tracks.remembered_ids) == 0
    np.testing.assert_allclose(klt.update(view(-6)).points[:2], [[70.3, 47.6], [36, 30]], atol=0.1)


def eventful(klt, put=np.asarray, before_each=lambda: None):
    """Tracks are lost, return, jump and are replaced."""
    hidden = covered(view(2), (30, 48), 30)
    results = []
    for frame in (view(), view(1), hidden, view(3), view(25, 9)):
        before_each()
        results.append(klt.update(put(frame)))
    assert results[3].returned.any() and (results[4].ages > 2).any()
    return results


def test_the_same_input_gives_the_same_bytes(rig):
    runs = [eventful(Audited(12), rig.to_device) for _ in range(30 if rig.name == "cuda" else 2)]
    assert len({digest(*results) for results in runs}) == 1


def test_the_back_ends_agree(gpu):
    for ours, twin in zip(eventful(Audited(12)), eventful(Audited(12, backend="cpu")), strict=True):
        for name in ("ids", "ages", "lost_ids", "returned", "remembered_ids"):
            np.testing.assert_array_equal(getattr(ours, name), getattr(twin, name), name)
        for name in ("points", "previous", "scores"):
            np.testing.assert_allclose(getattr(ours, name), getattr(twin, name), atol=0.05)


@pytest.mark.parametrize("fault", ["pixels", "homography", "size"])
def test_a_bad_frame_at_any_moment_leaves_no_trace(rig, fault):
    klt = FeatureTracker(12, mode="robust")
    klt.update(BLACK)

    def fail():
        with pytest.raises(ValueError, match=r"too little|singular|reset"):
            if fault == "homography":
                klt.update(view(9), predicted=rig.to_device(np.zeros((3, 3)))).wait()
            klt.update(
                rig.to_device(scenes.refused(view(9))) if fault == "pixels" else view()[1:]
            ).wait()

    undisturbed = FeatureTracker(12, mode="robust")
    undisturbed.update(BLACK)
    assert digest(*eventful(klt, before_each=fail)) == digest(*eventful(undisturbed))


@pytest.mark.parametrize("seed", range(3))
def test_the_bookkeeping_holds_for_calls_in_any_order(rig, seed):
    rng, x, returns = np.random.default_rng(seed), 0, 0
    klt = Audited(6, max_missing=3, min_score=0.8)
    for _ in range(25 if rig.name == "emulator" else 60):
        chance, x = rng.random(5), x + int(rng.integers(-1, 2))
        if chance[0] < 0.2:
            klt.add(rng.uniform(-5, 80, (rng.integers(1, 4), 2)))
        if chance[1] < 0.2:
            klt.drop(rng.permutation(sorted(klt.live | klt.remembered))[:2])
        if chance[2] < 0.05:
            klt.reset()
        if chance[3] < 0.05:
            klt.warm_up((30, 20))
        frame = view(x, shape=(60, 80))
        hidden = covered(frame, rng.uniform(0, 60, 2), int(rng.choice([20, 99])))
        returns += klt.update(hidden if chance[4] < 0.4 else frame).returned.sum()
    assert returns > 0


def test_a_prediction_carries_a_small_object_against_the_scene(rig):
    def frame(x, y):
        image = view(shape=(180, 240))
        image[y - 12 : y + 13, x - 12 : x + 13] = view(shape=(25, 25), name="grass")
        return image

    klt, path = Audited(12), [(60, 60), (74, 60), (74, 76), (62, 70), (70, 84)]
    klt.update(frame(*path[0]))
    (mine,) = klt.add([path[0]])
    tracks = klt.update(frame(*path[0]))
    for place in path[1:]:
        predicted = np.where(tracks.ids[:, None] == mine, place, np.nan)
        tracks = klt.update(frame(*place), predicted=predicted)
        np.testing.assert_allclose(tracks.points[tracks.ids == mine], [place], atol=0.3)
