"""Tracks vote by area: a textured foreground or burnt-in text does not become the scene."""

import functools

import cv2
import numpy as np
import pytest

from tests.support import motions, scenes
from tests.support.motions import mapped, scattered
from tracker import BatchTracker, FeatureTracker, estimate_motion

SHAPE = 180, 240
STEP = np.array([-2, -1])
CORNERS = np.array([[0, 0], [239, 0], [0, 179], [239, 179]])
# The scene, and the card's left, top, width, height and step.
CARDS = [
    ("camera", (60, 20, 100, 130), (5, 0)),
    ("coins", (20, 70, 150, 90), (0, -5)),
    ("astronaut", (70, 30, 130, 130), (-6, 3)),
    ("astronaut", (10, 120, 220, 56), (0, 0)),  # as a caption
]


def frames_of(name, card, step, count=2):
    (left, top, width, height), frames = card, []
    scene = cv2.resize(scenes.photo(name), (300, 220), interpolation=cv2.INTER_AREA)
    scene = cv2.GaussianBlur(scene, (0, 0), 1.2)
    for n in range(count):
        frames.append(scene[n:, 2 * n :][: SHAPE[0], : SHAPE[1]].copy())
        x, y = left + n * step[0], top + n * step[1]
        frames[-1][y : y + height, x : x + width] = scenes.photo("gravel")[:height, :width]
    return frames


def moved_by(tracks, step):
    return (tracks.ages > 0) & (np.abs(tracks.points - tracks.previous - step).max(axis=1) < 0.5)


@functools.cache
def last_tracks(index, mode):
    klt = FeatureTracker(250, mode=mode, min_distance=6, window=11, backend="cpu")
    return [klt.update(frame) for frame in frames_of(*CARDS[index])][-1]


@pytest.mark.parametrize("model", ["similarity", "homography"])
@pytest.mark.parametrize("index", range(len(CARDS)))
def test_the_scene_wins_with_fewer_tracks(rig, mode, index, model):
    tracks = last_tracks(index, mode)
    assert moved_by(tracks, CARDS[index][2]).sum() > moved_by(tracks, STEP).sum()
    motion = estimate_motion(tracks, model, max_iterations=512)
    np.testing.assert_allclose(mapped(motion.matrix, CORNERS), CORNERS + STEP, atol=0.5)


def test_a_textured_scene_wins_over_a_plainer_foreground(rig):
    frames = scenes.pan(2, -STEP, SHAPE)
    for n, frame in enumerate(frames):
        frame[30:150, 20 + 5 * n :][:, :120] = scenes.photo("camera")[100:220, 200:320] // 2
    klt = FeatureTracker(250, window=11, backend="cpu")
    motion = estimate_motion([klt.update(frame) for frame in frames][-1], max_iterations=512)
    np.testing.assert_allclose(mapped(motion.matrix, CORNERS), CORNERS + STEP, atol=0.5)


@pytest.mark.parametrize("camera", [None, ([[200, 0, 120], [0, 200, 90], [0, 0, 1]], [0] * 4)])
def test_reject_ends_the_foregrounds_tracks_in_each_camera(rig, camera):
    options = {"min_distance": 6, "window": 11, "reject": "homography", "camera": camera}
    batch = BatchTracker(2, max_features=250, **options)
    for frames in zip(*(frames_of(*card, 3) for card in CARDS[:2]), strict=True):
        results = batch.update(list(frames))
    for tracks, (_, _, step) in zip(results, CARDS, strict=False):
        assert not moved_by(tracks, step).any()
        assert (moved_by(tracks, STEP) & (tracks.ages == 2)).sum() > 15


PATCH = scattered(200, 40, 60, 150, 160), (5, 3)
BESIDE = np.array([[200, 30], [215, 75], [230, 40]])


def fit(*groups, model="homography", threshold=1):
    tracks = motions.tracks(*groups, noise=threshold / 20)
    return estimate_motion(tracks, model, threshold=threshold, max_iterations=512)


def test_a_sparse_scene_is_found_around_a_crowded_patch(rig):
    around = np.vstack([scattered(12, 0, 0, 240, 40), scattered(11, 170, 40, 240, 180)])
    motion = fit((around, STEP), (scattered(400, 20, 45, 165, 180), (5, 3)))
    np.testing.assert_allclose(mapped(motion.matrix, CORNERS), CORNERS + STEP, atol=0.5)


@pytest.mark.parametrize("model", motions.MODELS)
def test_a_patch_is_in_doubt_only_if_the_rest_move_together(rig, model):
    (points, steps), beside, apart = PATCH, BESIDE, [(-5, -7), (5, -11), (15, -7)]
    if model == "fundamental":  # a solid object, and more tracks than the matrix can bend to meet
        steps, beside = scattered(200, 3, 0, 30, 0)[::-1], scattered(8, 190, 20, 235, 80)
        apart = [
            (-9, -9),
            (5, 14),
            (14, -6),
        ]  # it sees only the side of its lines that they miss on
    assert not fit((points, steps), (beside, (-2, -9)), model=model, threshold=0.1).ok
    for rest in (BESIDE[:1], (-2, -9)), (BESIDE, apart):
        assert fit((points, steps), rest, model=model, threshold=0.1).inliers[:200].all()


@pytest.mark.parametrize("model", ["affine", "homography"])
def test_a_mapping_does_not_bend_from_a_patch_to_lone_tracks(rig, model):
    patch, random = scattered(150, 30, 70, 130, 160), np.random.default_rng(0)
    for count in (1, 2, 2, 3, 3, 4):
        lone = random.uniform((160, 10), (235, 70), (count, 2))
        motion = fit((patch, (5, 0)), (lone, random.uniform(-3, 1, 2)), model=model)
        assert motion.ok or count > 1
        assert motion.inliers[:150].all() or not motion.inliers[:150].any()


def test_ground_across_the_frame_is_not_in_doubt_for_what_flies_above(rig):
    motion = fit((scattered(200, 0, 100, 240, 180), STEP), (BESIDE, (9, 4)), model="similarity")
    np.testing.assert_allclose(mapped(motion.matrix, CORNERS), CORNERS + STEP, atol=0.1)


def test_a_poor_fit_is_not_in_doubt_for_its_own_tail(rig):
    points = np.vstack([PATCH[0], BESIDE])
    steps = np.square(points[:, :1] / 60) * (1, 0)  # as under parallax
    motion = fit((points, steps), model="similarity", threshold=2)
    assert motion.inliers[:200].mean() > 0.5 and not motion.inliers[200:].any()


def test_text_along_the_top_and_the_bottom_does_not_outspan_the_scene(rig):
    lines = np.vstack([scattered(30, 20, 14, 220, 17), scattered(40, 20, 162, 220, 166)])
    motion = fit((scattered(150, 0, 90, 240, 150), STEP), (lines, (0, 0)), model="similarity")
    np.testing.assert_allclose(mapped(motion.matrix, CORNERS), CORNERS + STEP, atol=0.1)


def test_reject_ends_none_of_the_few_tracks_that_a_foreground_leaves(rig):
    klt = FeatureTracker(150, min_distance=6, window=11, reject="homography")
    for n in range(2):
        frame = np.full(SHAPE, 128, np.uint8)
        frame[70:160, 30 + 5 * n :][:, :100] = scenes.photo("gravel")[:90, :100]
        for x, y in BESIDE - 10 + n * STEP:
            frame[y : y + 3, x : x + 3] = 255
        tracks = klt.update(frame)
    assert moved_by(tracks, STEP).sum() == 3 and not estimate_motion(tracks, max_iterations=512).ok
