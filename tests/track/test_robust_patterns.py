"""On a repeated pattern every corner has lookalikes, and an id must not pass to one of them."""

import cv2
import numpy as np
import pytest

from tests.support import clips, scenes
from tests.support.robust_cases import Audited

SIZE = (240, 180)  # large enough for the whole pyramid


def printed(pattern):
    return 30 + 0.7 * cv2.GaussianBlur(np.float32(pattern), (0, 0), 0.8)


def board(square, shape=(300, 400)):
    return printed(scenes.checkerboard(shape, square))


def bricks():
    y, x = np.indices((300, 400))
    return printed(255 * ((y % 14 > 2) & ((x + y // 14 % 2 * 14) % 28 > 2)))


def moving(texture, x, y=0):
    """A plane whose left edge is at `x(time)`."""
    return texture, lambda t: clips.shift(x(t), y)


def screen(width, x, times):
    """A blank strip that is there only at these times."""
    return moving(np.full((200, width), 120, np.float32), lambda t: x if t in times else -999, -9)


def run(planes, length, mask=None, dark=()):
    """Return how many tracks came back, and the ids that were ever seen on another corner."""
    clip, klt = clips.film(planes, length, SIZE, 0), Audited(12)
    results = [
        klt.update(frame * (t not in dark), mask=mask) for t, frame in enumerate(clip.frames)
    ]
    first = results[0]
    paths, _ = clip.truth(np.zeros(len(first), int), first.points)
    strays = set()
    for path, tracks in zip(paths, results, strict=True):
        ids, before, now = np.intersect1d(first.ids, tracks.ids, return_indices=True)
        strays |= set(ids[np.hypot(*(tracks.points[now] - path[before]).T) > 5].tolist())
    assert len(first) >= 6
    return sum(tracks.returned.sum() for tracks in results), sorted(strays)


PATTERNS = {
    "board of 8": lambda: board(8),
    "board of 12": lambda: board(12),
    "board of 20": lambda: board(20),
    "dots": lambda: printed(cv2.dilate(scenes.dots((300, 400), 14), np.ones((4, 4)))),
    "bricks": bricks,
}


@pytest.mark.parametrize("pattern", PATTERNS)
def test_a_slow_pan_moves_no_track_to_a_lookalike(rig, pattern):
    assert run([moving(PATTERNS[pattern](), lambda t: -50 - t, -50)], 5)[1] == []


def test_a_still_camera_moves_no_track_to_a_lookalike(rig):
    assert run([moving(board(8), lambda t: -50, -50)], 5)[1] == []


def test_tracks_on_a_board_return_to_their_own_corners(rig):
    planes = [moving(board(20), lambda t: -50 - t, -50), screen(60, 70, range(3, 6))]
    returns, strays = run(planes, 8)
    assert returns > 0 and strays == []


def test_covering_most_of_a_board_moves_no_track_to_a_lookalike(rig):
    planes = [moving(board(20), lambda t: -50 - t / 2, -50), screen(150, 0, range(3, 5))]
    assert run(planes, 6)[1] == []


def test_a_board_that_moved_during_a_blackout_gets_new_ids(rig):
    planes = [moving(board(20), lambda t: -50 - 7 * np.clip(t - 2, 0, 6), -50)]
    assert run(planes, 9, dark=range(3, 8))[1] == []


def test_a_foreground_that_gives_the_global_motion_carries_no_track_to_a_lookalike(rig):
    card = moving(clips.texture("gravel", (512, 512))[:170, :130], lambda t: 10 + 8 * t, 5)
    clip, klt = (
        clips.film([moving(board(8), lambda t: -50 - t, -50), card], 4, SIZE, 0),
        Audited(120),
    )
    births = {}
    for time, frame in enumerate(clip.frames):
        tracks = klt.update(frame)
        for number, point, age, returned in zip(
            tracks.ids, tracks.points, tracks.ages, tracks.returned, strict=True
        ):
            born = births.setdefault(number, point)
            if returned:
                path = clip.truth(np.array([time - age]), born[None])[0]
                assert np.hypot(*(point - path[time, 0])) < 3
    assert len(tracks.remembered_ids) > 10


def on_gravel(x):
    """A small board before a still scene, and a mask that allows corners on both."""
    backdrop = moving(clips.texture("gravel", (512, 512)), lambda t: -100, -100)
    mask = np.zeros(SIZE[::-1], bool)
    mask[60:90, 75:105] = True
    mask[15:140:115, 15:190:55] = True
    return [backdrop, moving(board(12, (90, 110)), x, 30)], cv2.dilate(
        np.uint8(mask), np.ones((5, 5))
    )


def test_a_board_that_starts_to_move_behind_a_post_gets_new_ids(rig):
    planes, mask = on_gravel(lambda t: 40 + 3 * np.clip(t - 3, 0, 8))
    assert run([*planes, screen(60, 60, range(3, 11))], 13, mask)[1] == []
