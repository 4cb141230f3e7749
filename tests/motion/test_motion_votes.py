"""Tracks vote by area: a textured foreground or burnt-in text does not become the scene."""

import functools

import cv2
import numpy as np
import pytest

from tests.support import scenes
from tests.support.motions import mapped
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
