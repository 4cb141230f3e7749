"""How well `follow_points` follows, on rendered clips whose truth is known."""

import cv2
import numpy as np
import pytest

from tests.support import scenes
from tests.support.box_scenes import Sprite, render
from tests.support.path_scenes import behind_a_bar, errors, grid_of, with_noise
from tracker import follow_points

# The emulator is too slow for these. test_clip.py shows that it agrees with the CPU.
pytestmark = pytest.mark.parametrize("rig", ["cpu", "cuda"], indirect=True)
SHAPE = 96, 128


def test_a_turning_growing_view_is_followed_to_a_tenth_of_a_pixel(rig):
    photo, queries = scenes.colour_photo(), grid_of((80, 120), (55, 95), 2)
    matrices = [cv2.getRotationMatrix2D((100, 75), 4 * n, 1.03**n) for n in range(8)]
    frames = [cv2.warpAffine(photo, each, (160, 140), flags=cv2.INTER_CUBIC) for each in matrices]
    truth = np.stack([cv2.transform(queries[None], each)[0] for each in matrices], axis=1)
    paths = follow_points(with_noise(frames), np.c_[[0, 2, 5, 7], truth[range(4), [0, 2, 5, 7]]])
    assert paths.visible.all()
    assert np.median(errors(paths, truth)) < 0.1 and errors(paths, truth).max() < 0.6


def test_points_stay_on_a_thing_that_bends(rig):
    photo, (y, x) = scenes.photo("camera")[100:, 180:], np.indices(SHAPE, np.float32)
    queries = grid_of((45, 85), (30, 60), 2)

    def sway(y, time):
        return np.float32(5 * np.sin(y / 14 + 0.4 * time) - 5 * np.sin(y / 14))

    frames = [cv2.remap(photo, x + 12 - sway(y, n), y, cv2.INTER_CUBIC) for n in range(9)]
    truth = queries[:, None] + sway(queries[:, 1:], np.arange(9))[..., None] * (1, 0)
    paths = follow_points(with_noise(frames), queries)
    assert paths.visible.all() and errors(paths, truth).max() < 1.5


def test_points_at_an_outline_keep_to_their_own_side(rig):
    sprite = Sprite((45, 48), (50, 50), (3, 0), texture="grass")
    queries = np.float32([[23, 60], [60, 26], [40, 77], [16, 40]])  # two on it, two beside it
    paths = follow_points(render([sprite], 7, SHAPE), queries)
    truth = queries[:, None] + np.c_[[3, 3, 0, 0]][..., None] * np.c_[range(7), [0] * 7]
    assert paths.visible.all() and errors(paths, truth).max() < 1


@pytest.mark.parametrize(("speed", "texture"), [(2, 40), (2, "brick"), (5, "camera")])
def test_a_bar_hides_points_and_takes_none_along(rig, speed, texture):
    queries = grid_of((58, 64), (12, 84), 7)
    frames, truth, depths = behind_a_bar(queries, speed, texture)
    paths = follow_points(frames, queries)
    assert paths.visible[depths > 4].mean() < 0.12  # a bar of the point's own grey can be missed
    assert paths.visible[depths < -8].mean() > 0.98
    assert (errors(paths, truth)[paths.visible] < 2).mean() > 0.9
    assert (paths.visible & (errors(paths, truth) < 0.5))[:, -1].mean() > 0.85
    assert np.median(errors(paths, truth)[depths > 0]) < 1


def test_a_point_that_leaves_the_frame_is_found_when_it_returns(rig):
    shifts = np.array([0, 6, 11, 15, 18, 20, 21, 21, 20, 18, 15, 11, 6])
    frames = [scenes.photo("camera")[120:216, 200 + shift : 328 + shift] for shift in shifts]
    queries = np.float32([[13, 30], [16.5, 64]])
    truth = queries[:, None] - np.c_[shifts, 0 * shifts]
    paths = follow_points(with_noise(frames), queries)
    np.testing.assert_array_equal(paths.visible, truth[..., 0] > 0)
    assert errors(paths, truth)[paths.visible].max() < 0.5 and errors(paths, truth).max() < 6


@pytest.mark.parametrize("other", ["grass", 0, 128, np.nan])
def test_a_cut_hides_points_until_the_view_is_back(rig, other):
    photo, queries = scenes.photo("gravel"), grid_of((55, 110), (40, 80), 6)
    away = scenes.photo(other)[:96, :128] if isinstance(other, str) else np.full(SHAPE, other)
    frames = np.float32([*[photo[120:216, 180:308]] * 3, away, away, photo[145:241, 220:348]])
    paths = follow_points(frames, queries, value_range=(0, 255))
    assert paths.visible[:, :3].all() and np.isfinite(paths.points).all()
    assert paths.visible[:, 3:5].mean() <= (0.06 if other == "grass" else 0)  # matches by chance
    is_back = np.abs(paths.points[:, 5] - queries + (40, 25)).max(axis=1) < 0.3
    assert (is_back & paths.visible[:, 5]).mean() > 0.9


def test_a_hidden_point_does_not_leap_to_its_twin(rig):
    frame = scenes.photo("gravel")[:96, :160] // 4 + 100
    frame[24:72, 16:64] = frame[24:72, 96:144] = scenes.photo("grass")[:48, :48]
    frames = np.stack([frame] * 4)
    frames[1:3, 10:86, :78] = 60
    paths = follow_points(with_noise(frames), [[40, 48]])
    assert paths.visible.tolist() == [[True, False, False, True]]
    np.testing.assert_allclose(paths.points[0, 3], (40, 48), atol=0.3)


@pytest.mark.parametrize("form", ["hue", "exposure", "twelve bits"])
def test_what_grey_bytes_would_not_show_is_followed(rig, form):
    frames, queries = np.stack(scenes.pan(4, shape=SHAPE)), grid_of((50, 90), (40, 70), 2)
    if form == "hue":  # red against green, at one grey level
        frames = np.uint8(np.stack([0 * frames + 99, 200 - 0.5094 * frames, frames], -1).round())
    elif form == "exposure":
        frames = np.uint8((frames.T * [0.8, 0.3, 1, 0.5]).T)
    else:
        frames = frames * np.uint16(3) + np.uint16(3000)
    paths = follow_points(frames, queries)
    truth = queries[:, None] - np.arange(4)[:, None] * (3, 2)
    assert paths.visible.all() and errors(paths, truth).max() < 0.5


def test_a_path_does_not_depend_on_other_queries_or_clips(rig):
    frames, queries = scenes.pan(3, shape=(48, 64)), [[1, 30, 24], [0, 40, 30], [2, 20, 20]]
    alone = follow_points(frames, queries[:1])

    def interrupted():  # and of unknown length, so that the result must grow
        for frame in frames:
            follow_points([frame[::-1]] * 2, [[9, 9]])
            yield frame

    together = follow_points(interrupted(), queries)
    np.testing.assert_allclose(together.points[:1], alone.points, atol=1e-3)
    np.testing.assert_allclose(together.confidences[:1], alone.confidences, atol=1e-3)
