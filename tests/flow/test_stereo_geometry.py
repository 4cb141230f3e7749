"""Stereo keeps the matches that agree with the rest, on rendered rigs, and drops the others."""

import cv2
import numpy as np
import pytest

from tests.support import scenes
from tracker import BatchTracker, FeatureTracker

WIDTH, HEIGHT = 256, 192
MATRIX = np.array([[190, 0, 128], [0, 190, 96], [0, 0, 1.0]])
PIXELS = np.mgrid[:HEIGHT, :WIDTH][::-1].reshape(2, -1).T
# A card is its depth, and its left, top, right and bottom in the left view's normalised plane.
WALL, SMALL = (8, -9, -9, 9, 9), (2.6, 0.25, -0.35, 0.5, -0.1)
ROOM = [WALL, (5, -9, 0.2, 9, 9), (3.5, -0.6, -0.4, -0.25, 0.1), SMALL]
# The right camera's place, its turn in degrees, and both lenses' k1.
RIGS = {
    "rectified": ((0.15, 0, 0), (0, 0, 0), 0),
    "swapped": ((-0.15, 0, 0), (0.5, 0, -2), 0),
    "distorted": ((0.15, 0, 0), (1.5, 0.3, 0.6), -0.2),
    "upright": ((0, 0.15, 0), (0, 1, 1), -0.1),
    "converged": ((0.15, 0, 0), (0, -2.2, 0), 0),
    "diagonal": ((0.1, 0.1, 0.02), (0, 0, 0), 0),
    "forward": ((0.02, 0, 0.2), (0, 0, 0), 0),
}


class Rendered:
    """Textured cards that face the left camera, listed from far to near."""

    def __init__(self, cards, place, turn, k1):
        self.cards, self.lens = cards, np.array([k1, k1 * k1, 0, 0], float)
        self.place, self.turn = np.array(place), cv2.Rodrigues(np.radians(turn))[0]
        self.left = self._view(np.zeros(3), np.eye(3))
        self.right = self._view(self.place, self.turn)

    def _cast(self, pixels, place, turn):
        flat = cv2.undistortPoints(np.float64(pixels)[:, None], MATRIX, self.lens).reshape(-1, 2)
        rays, seen = np.column_stack([flat, np.ones(len(flat))]) @ turn.T, 0
        for depth, *box in self.cards:
            hits = place + rays * (depth - place[2]) / rays[:, 2:]
            on_card = (hits[:, :2] / depth > box[:2]) & (hits[:, :2] / depth < box[2:])
            seen = np.where(on_card.all(axis=1, keepdims=True), hits, seen)
        return seen

    def _view(self, place, turn):
        seen = self._cast(PIXELS, place, turn).reshape(HEIGHT, WIDTH, 3)
        texels = np.float32(190 * seen[..., :2] / seen[..., 2:] + 60 * seen[..., 2:])
        return cv2.remap(scenes.photo("gravel"), texels, None, cv2.INTER_CUBIC, None, 4)

    def truth(self, points):
        """Return the points in the right view, and whether each has a window on one card."""
        seen = (self._cast(points, np.zeros(3), np.eye(3)) - self.place) @ self.turn
        ends = cv2.projectPoints(seen, np.zeros(3), np.zeros(3), MATRIX, self.lens)[0][:, 0]
        clear = ((ends > 8) & (ends < (WIDTH - 8, HEIGHT - 8))).all(axis=1)
        depths = self._cast(points, np.zeros(3), np.eye(3))[:, 2]
        for corner in [(-9, -9), (-9, 9), (9, -9), (9, 9)]:
            clear &= np.isclose(self._cast(points + corner, np.zeros(3), np.eye(3))[:, 2], depths)
            clear &= np.isclose(self._cast(ends + corner, self.place, self.turn)[:, 2], depths)
        return ends, clear


def within(points, left, top, right, bottom):
    return ((points >= (left, top)) & (points < (right, bottom))).all(axis=1)


@pytest.mark.parametrize("name", RIGS)
def test_right_matches_survive_and_a_patch_off_its_lines_does_not(rig, name):
    pair = Rendered(ROOM, *RIGS[name])
    right, is_upright = pair.right.copy(), name in ("upright", "forward")
    right[10:70, 95:155] = np.roll(right, 4, axis=int(is_upright))[10:70, 95:155]
    tracks = FeatureTracker(150).update(pair.left, right=right)
    ends, clear = pair.truth(tracks.points)
    moved, spared = within(ends, 105, 20, 145, 60), clear & ~within(ends, 85, 0, 165, 80)
    assert moved.sum() > 2 and not tracks.right_found[moved].any()
    errors = np.hypot(*(tracks.right_points - ends)[spared].T)
    assert (errors < 1).mean() > 0.95


@pytest.mark.parametrize("name", ["rectified", "distorted", "converged", "diagonal"])
def test_a_small_object_before_a_plane_keeps_its_match(rig, name):
    pair = Rendered([WALL, SMALL], *RIGS[name])
    klt = FeatureTracker(60, min_distance=20)
    klt.add([[198, 54]])
    tracks = klt.update(pair.left, right=pair.right)
    ends, clear = pair.truth(tracks.points)
    errors = np.hypot(*(tracks.right_points - ends).T)
    assert errors[0] < 1 and (errors[clear] < 1).mean() > 0.95


@pytest.mark.parametrize("count", [1, 4, 9])
def test_a_few_tracks_at_any_depths_keep_their_matches(rig, count):
    pair = Rendered(ROOM, *RIGS["distorted"])
    points = [[198, 54], [50, 70], [128, 40], [128, 160], [30, 160], [225, 160], [215, 105]]
    klt = FeatureTracker(count)
    klt.add([*points, [120, 100], [55, 45]][:count])
    tracks = klt.update(pair.left, right=pair.right)
    np.testing.assert_allclose(tracks.right_points, pair.truth(tracks.points)[0], atol=1)


def two_layers(card, far, near):
    """Rectified views of gravel, with a card at (100, 50). The numbers are disparities."""
    left = scenes.photo("gravel")[:HEIGHT, :WIDTH].copy()
    right = cv2.warpAffine(left, np.float32([[1, 0, -far], [0, 1, 0]]), None, None, 2, 4)
    height, width = card.shape
    left[50 : 50 + height, 100 : 100 + width] = card
    right[50 : 50 + height, 100 - near : 100 - near + width] = card
    return left, right


def tiles(shape, period):
    tile = cv2.resize(scenes.noise((period // 4,) * 2), (period, period))
    return np.tile(tile, (shape[0] // period + 1, shape[1] // period + 1))[: shape[0], : shape[1]]


@pytest.mark.parametrize(("period", "far", "near"), [(16, 6, 17), (24, 3, 21), (20, -4, -19)])
def test_the_wrong_copy_of_a_pattern_is_dropped(rig, mode, period, far, near):
    left, right = two_layers(tiles((70, 90), period), far, near)
    tracks = FeatureTracker(150, mode=mode).update(left, right=right)
    disparities = (tracks.points - tracks.right_points)[:, 0]
    on_card = within(tracks.points, 108, 58, 182, 112)
    assert on_card.sum() > 5 and not (np.abs(disparities[on_card] - near) > 1).any()
    away = within(tracks.points, 15, 0, 245, 192) & ~within(tracks.points, 70, 40, 220, 130)
    assert (np.abs(disparities[away] - far) < 0.5).mean() > 0.95


def test_a_pattern_keeps_its_matches_only_if_its_surroundings_tell_the_copies_apart(rig):
    (left, right), fence = two_layers(tiles((70, 90), 16), 6, 6), tiles((HEIGHT, WIDTH + 13), 16)
    facade, alone = BatchTracker(2, 100).update(
        [left, fence[:, :WIDTH]], right=[right, fence[:, 13:]]
    )
    on_card = within(facade.points, 108, 58, 182, 112)
    assert on_card.sum() > 5
    np.testing.assert_allclose(
        facade.right_points[on_card], facade.points[on_card] - (6, 0), 0, 0.5
    )
    assert not (np.abs(alone.points - alone.right_points - (13, 0)) > 1).any()


def test_a_match_just_past_infinity_is_dropped_unless_the_views_converge(rig):
    near, far = (scenes.photo(name)[:HEIGHT, :WIDTH] for name in ("gravel", "grass"))
    for disparity, rows, is_kept in [(-0.4, 20, False), (0.4, 20, True), (-0.4, 110, True)]:
        left, right = np.vstack([far[:rows], near[rows:]]), np.roll(near, -6, axis=1)
        shift = np.float32([[1, 0, -disparity], [0, 1, 0]])
        right[:rows] = cv2.warpAffine(far, shift, None, None, cv2.INTER_CUBIC, 4)[:rows]
        tracks = FeatureTracker(100).update(left, right=right)
        distant = tracks.right_found[within(tracks.points, 8, 0, WIDTH - 8, rows - 8)]
        assert len(distant) > 2 and (distant == is_kept).mean() > 0.95
        assert tracks.right_found[within(tracks.points, 15, rows + 8, WIDTH, HEIGHT)].mean() > 0.95
