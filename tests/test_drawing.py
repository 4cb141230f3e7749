"""draw_tracks, and the trails of the overlay."""

from types import SimpleNamespace

import numpy as np
import pytest

from tracker import FeatureTracker, draw_tracks
from tracker._drawing import Trails

BLACK = np.zeros((60, 80), np.uint8)


def tracks(ids, points, previous=None):
    return SimpleNamespace(
        ids=np.array(ids, np.int64),
        points=np.array(points, np.float32).reshape(-1, 2),
        previous=np.array(previous or points, np.float32).reshape(-1, 2),
    )


@pytest.mark.parametrize("channels", [(), (1,), (3,), (4,)])
def test_any_frame_gives_a_new_bgr_picture(channels):
    frame = np.random.default_rng(0).integers(0, 256, (60, 80, *channels), np.uint8)[::-1]
    before = frame.copy()
    picture = draw_tracks(frame, tracks([1], [[20, 10]]))
    assert (picture.shape, picture.dtype) == ((60, 80, 3), np.uint8)
    assert np.all(picture[20:] == np.atleast_3d(frame)[20:, :, :3])
    assert np.any(picture[10, 20] != np.atleast_3d(frame)[10, 20, :3])
    np.testing.assert_array_equal(frame, before)


def test_a_track_is_a_dot_with_a_line_from_its_previous_point():
    drawn = draw_tracks(BLACK, tracks([1], [[50, 20]], [[10, 20]])).max(axis=2) > 128
    assert drawn[20, 10:52].all()
    assert drawn[19:22, 50].all()
    assert not drawn[:16].any()
    assert not drawn[25:].any()


def test_colour_follows_the_id_and_not_the_row():
    first = draw_tracks(BLACK, tracks([3, 4], [[10, 10], [40, 40]]))
    second = draw_tracks(BLACK, tracks([2**40, 3], [[10, 10], [40, 40]]))
    assert first[10, 10].tolist() == second[40, 40].tolist() != first[40, 40].tolist()


def test_empty_results_and_wild_points_draw_nothing():
    nothing = FeatureTracker(backend="cpu").update(BLACK)
    wild = tracks([1, 2, 3, 4], [[np.nan, 1], [np.inf, 1], [1e9, 1], [-50, -50]])
    assert not draw_tracks(BLACK, nothing).any()
    assert not draw_tracks(BLACK, wild).any()


@pytest.mark.parametrize(
    ("frame", "error", "message"),
    [
        (None, TypeError, "frame must be a NumPy array"),
        (BLACK / 255, TypeError, "uint8, not float64"),
        (np.zeros((3, 60, 80), np.uint8), ValueError, r"\(3, 60, 80\)"),
        (BLACK[:0], ValueError, "not empty"),
    ],
)
def test_a_bad_frame_is_refused(frame, error, message):
    with pytest.raises(error, match=message):
        draw_tracks(frame, tracks([], []))


def test_bare_points_are_refused():
    with pytest.raises(TypeError, match="one frame's tracks"):
        draw_tracks(BLACK, np.zeros((4, 2)))


def test_trails_follow_ids_keep_their_length_and_end_with_the_track():
    trails = Trails(2)
    for x in (10, 20, 30):
        trails.add(tracks([1, 2], [[x, 10], [x, 40]]))
    trails.add(tracks([2], [[40, 40]]))
    drawn = trails.draw(BLACK).any(axis=2)
    assert drawn[40, 20:41].all()
    assert not drawn[40, :18].any()
    assert not drawn[:35].any()
