"""In robust mode the caller's points are checked and held by their looks."""

from itertools import permutations

import cv2
import numpy as np
import pytest

from tests.support import bending, patterns, scenes
from tests.support.batches import Beside
from tests.support.robust_cases import BLACK, NOWHERE, SPOTS, Audited, covered, view
from tracker import FeatureTracker, memory_stats

HELD = np.float32(0.85)  # the score of a look's good match
POINTS = np.float32([[x, y] for y in (36, 64) for x in (24, 52, 80)])
LIMB = np.float32([[20, y] for y in (48, 60, 68)])


def following(points, **options):
    klt = Audited(len(points), detector=None, **options)
    klt.add(points)
    return klt


def errors(tracks, truth):
    return np.hypot(*(tracks.points - truth[tracks.ids]).T)


def limb(x):
    """A bright strip, narrower than a template, has gone so far across a still scene."""
    frame = view()
    frame[:, 14 + x : 27 + x] = 120 + view(name="grass")[:, :13] // 2
    return frame


def test_points_last_on_a_surface_that_ripples_and_changes(rig):
    klt = following(POINTS)
    for time in range(16):
        tracks = klt.update(bending.frame(time))
        assert len(tracks) == len(POINTS)
        assert errors(tracks, bending.moved(POINTS, time)).max() < 2.5  # the ripples' height
    assert (tracks.scores == HELD).all()


def test_a_large_frame_has_its_looks_at_half_size(rig):
    klt = FeatureTracker(3, mode="robust", detector=None)
    klt.add(2 * LIMB)
    for x in (0, 6, 12):
        large = cv2.resize(limb(x), None, fx=2, fy=2)
        tracks = klt.update(np.pad(large, ((0, 900 - 192), (0, 900 - 256))))
    np.testing.assert_allclose(tracks.points, 2 * (LIMB + np.array([12, 0])), atol=1)


@pytest.mark.parametrize(("min_score", "count"), [(0.8, 3), (0.86, 0)])
def test_a_point_on_a_limb_follows_it_unless_only_templates_count(rig, min_score, count):
    klt = following(LIMB, min_score=min_score)
    for x in range(0, 36, 7):
        tracks = klt.update(limb(x))
        assert (errors(tracks, LIMB + np.array([x, 0])) < 1).all()
    assert len(tracks) == count


def test_a_repeated_frame_moves_no_held_point(rig):
    klt = following(POINTS)
    for time in range(10):
        tracks = klt.update(bending.frame(time))
    assert (tracks.scores == HELD).any()
    np.testing.assert_array_equal(klt.update(bending.frame(9)).points, tracks.points)


def test_a_lost_point_is_found_far_from_where_it_was_expected(rig):
    klt, card = following([[40, 48]]), view(name="grass")[:64, :64]
    for x, hidden in [(0, False), (0, False), (5, True), (14, False)]:
        frame = view()
        frame[16:80, 8 + x : 72 + x] = 120 if hidden else card
        tracks = klt.update(frame)
        assert len(tracks) != hidden
    np.testing.assert_allclose(tracks.points, [[54, 48]], atol=0.3)
    assert tracks.returned.all()


def test_a_prediction_leads_the_search_beyond_its_reach(rig):
    klt, truth = following(LIMB[:2]), LIMB[:2] + np.array([80, 0])
    klt.update(limb(0))
    tracks = klt.update(limb(80), predicted=truth + 3)
    np.testing.assert_allclose(tracks.points, truth, atol=1)
    assert (tracks.scores == HELD).any()


def test_a_rigid_scene_keeps_the_precision_of_templates(rig):
    klt, photo = following(POINTS), scenes.photo("gravel")
    for time in range(8):
        warp = cv2.getRotationMatrix2D((164, 148), 1.5 * time, 1.01**time)
        warp[:, 2] += 0.7 * time - 100
        frame = cv2.warpAffine(photo, warp, (128, 96), flags=cv2.INTER_CUBIC)
        tracks = klt.update(frame // (1 + time // 5))  # the exposure halves
    np.testing.assert_allclose(tracks.points, cv2.transform(POINTS[None] + 100, warp)[0], atol=0.1)
    assert (tracks.scores > 0.95).all()


@pytest.mark.parametrize("min_score", [0.8, 0.86])
def test_points_are_lost_at_a_cut_and_return_with_their_scene(rig, min_score):
    photos = [
        cv2.resize(scenes.photo(name), (200, 200)) for name in ("camera", "astronaut", "chelsea")
    ]
    for before, after in permutations(photos, 2):
        points = cv2.goodFeaturesToTrack(before, 12, 0.01, 15)[:, 0]
        klt = following(points, min_score=min_score)
        klt.update(before), klt.update(before)
        assert len(klt.update(after)) == 0
        tracks = klt.update(before)
        assert len(tracks) >= 10 and errors(tracks, points).max() < 0.1


@pytest.mark.parametrize(
    "blank", [BLACK, 100 + scenes.noise(BLACK.shape) // 32], ids=["0", "noise"]
)
def test_nothing_is_held_on_a_blank_frame(rig, blank):
    klt = following(POINTS)
    counts = [len(klt.update(frame)) for frame in (view(), view(1), blank, blank, view(1))]
    assert counts == [6, 6, 0, 0, 6]


@pytest.mark.parametrize("speed", [4, 9])
@pytest.mark.parametrize("plain", [True, False])
def test_an_occluder_takes_no_point_along(rig, speed, plain):
    points, scene = np.float32([[100, y] for y in (24, 48, 72)]), view(shape=(96, 200))
    klt, card = following(points), (BLACK + 90 if plain else view(name="grass"))[:, :40]
    for edge in [70, 70, *range(76, 120, speed)]:
        frame = scene.copy()
        frame[:, edge - 40 : edge] = card
        tracks = klt.update(frame)
        assert (errors(tracks, points) < 2).all()
        assert len(tracks) == 3 or edge > 90
        assert len(tracks) == 0 or edge < 106
    klt.update(scene)
    np.testing.assert_allclose(klt.update(scene - 1).points, points, atol=0.1)


def test_an_edge_does_not_push_a_point_over_a_plain_surface(rig):
    klt = following([[70, 48]])
    for edge in range(46, 90, 6):
        frame = covered(view(), (70, 48), 30)
        frame[:, :edge] = view(name="grass")[:, -edge:]
        tracks = klt.update(frame)
        assert (errors(tracks, np.array([[70, 48]])) < 1).all()
    assert len(tracks) == 0


def test_a_point_that_leaves_the_frame_is_lost_until_it_is_back(rig):
    klt = following([[14, 48]])
    for x in (0, 5, 10, 15, 20, 25, 18, 11):
        tracks = klt.update(view(x))
        np.testing.assert_allclose(tracks.points, np.array([[14 - x, 48]])[: int(x < 14)], atol=0.2)


def test_a_look_does_not_choose_among_exact_copies(rig):
    frames = patterns.Scene.of(patterns.dots, 12, (128, 96), 40).film((11, 0), 3, noise=2).frames
    klt = following(SPOTS)
    assert [len(klt.update(frame)) for frame in (frames[0], BLACK, frames[2])] == [6, 0, 0]


def test_no_point_is_held_where_there_is_no_data(rig):
    klt = following(LIMB[::2])
    for x in (0, 7, 14):
        frame = np.float32(limb(x)) + 1000
        if x == 14:
            frame[64:73, 30:39] = np.nan
        tracks = klt.update(frame)
    np.testing.assert_allclose(tracks.points, LIMB[:1] + np.array([14, 0]), atol=1)


def test_edits_and_refused_frames_leave_each_point_its_own_look(rig):
    """The first points come to a tracker that has run without looks."""
    plain, edited = (FeatureTracker(8, mode="robust") for _ in range(2))
    for klt in plain, edited:
        klt.update(limb(0), mask=NOWHERE), klt.update(limb(0), mask=NOWHERE)
        klt.add(LIMB)
    for x in (7, 14, 21):
        with pytest.raises(ValueError, match="varies too little"):
            edited.update(rig.to_device(scenes.refused(limb(x)))).wait()
        whole, rest = (klt.update(limb(x), mask=NOWHERE) for klt in (plain, edited))
        plain.drop([0]), edited.drop([0])
    assert rest.ids.tolist() == [1, 2] and (rest.scores == HELD).all()
    np.testing.assert_allclose(rest.points, whole.points, atol=0.01)
    np.testing.assert_allclose(rest.points, LIMB[1:] + np.array([21, 0]), atol=1)

    edited.reset()  # and another size
    edited.add(LIMB[:2])
    for x in (0, 7):
        tracks = edited.update(limb(x)[:72, :100], mask=NOWHERE[:72, :100])
    np.testing.assert_allclose(tracks.points, LIMB[:2] + np.array([7, 0]), atol=1)


def test_each_camera_of_a_batch_has_its_own_looks(rig):
    both = Beside(2, 6, mode="robust")
    both.update([view(), limb(0)])
    both.add(1, LIMB)
    both.update([view(1), limb(7)])
    both.add(0, SPOTS[:2])
    both.update([view(2), None])
    _, tracks = both.update([view(3), limb(14)])
    np.testing.assert_allclose(tracks.points[tracks.ages == 2][-3:] - (14, 0), LIMB, atol=1)


def test_the_back_ends_agree(gpu):
    ours, reference = following(POINTS), following(POINTS, backend="cpu")
    for time in range(10):
        tracks, expected = (klt.update(bending.frame(time)) for klt in (ours, reference))
    assert tracks.ids.tolist() == expected.ids.tolist() and (tracks.scores == HELD).any()
    np.testing.assert_allclose(tracks.points, expected.points, atol=0.1)


def test_looks_take_memory_only_from_the_first_point_on_and_compile_nothing(fresh):
    klt = FeatureTracker(200, mode="robust")
    klt.warm_up((128, 96))
    klt.update(limb(0)).wait()
    before = memory_stats().device_in_use
    fresh.spy.calls.clear()
    klt.add(LIMB)
    klt.update(limb(7)).wait()
    assert fresh.spy.calls["compile"] == 0
    assert 2000 < (memory_stats().device_in_use - before) / 200 < 3000
