"""Pixels that are NaN or masked start no track and pull none."""

import numpy as np
import pytest
from scipy.ndimage import distance_transform_edt

from tests.support import scenes
from tests.support.batches import Beside, fields
from tracker import (
    BoxTracker,
    FeatureTracker,
    corner_response,
    describe_orb,
    detect_corners,
    detect_fast,
    detect_orb,
    draw_keypoints,
    track_points,
)

SHAPE, STEP = (101, 139), np.array([3, 2])
FRAMES = scenes.pan(4, shape=SHAPE)
Y, X = np.indices(SHAPE)
BLOCK = (abs(X - 70) < 16) & (abs(Y - 50) < 13)
ABSENT = {
    "block": BLOCK,
    "border": np.hypot(X - 70, Y - 50) > 52,
    "speckle": np.random.default_rng(0).random(SHAPE) < 0.05,
    "lines": (X == 40) | (Y == 61) | (Y == 62),
}
NOTHING = np.full(SHAPE, np.nan, np.float32)


def with_nan(frame, absent):
    return np.where(absent, np.nan, frame / 255)


def distance(points, absent):
    x, y = np.rint(points).astype(int).T
    return distance_transform_edt(~absent)[y, x]


@pytest.mark.parametrize("kind", ABSENT)
def test_the_rest_of_the_frame_is_tracked_and_nothing_pulls_it(rig, mode, kind):
    klt, absent = FeatureTracker(25, mode=mode), ABSENT[kind]
    for frame in FRAMES[:3]:
        tracks = klt.update(rig.to_device(with_nan(frame, absent)))
        assert distance(tracks.points[tracks.ages == 0], absent).min(initial=1) > 0
    errors = np.abs(tracks.points - tracks.previous + STEP)[tracks.ages > 0]
    inner = (tracks.points > 10).all(axis=1)[tracks.ages > 0]  # the frame's edge pulls too
    filled_in = kind in ("speckle", "lines")
    assert len(errors) >= 17 and errors[inner].max() < (0.2 if filled_in else 0.05)


def test_dead_lines_that_cross_leave_no_mark(rig):
    grid = (X % 16 == 8) | (Y % 16 == 8)
    assert not corner_response(np.ma.masked_array(np.full(SHAPE, 20, np.uint8), grid)).any()


def test_every_way_to_mark_no_data_gives_one_result(rig):
    def tracked(mark, **options):
        klt = FeatureTracker(12, **options)
        return [fields(klt.update(mark(frame))) for frame in FRAMES[:2]]

    def one_channel(frame):
        return np.dstack([frame / 255, with_nan(frame, BLOCK), frame / 255])

    expected = tracked(lambda frame: with_nan(frame, BLOCK))
    for mark in (
        lambda frame: np.ma.masked_array(np.where(BLOCK, np.uint8(255), frame), BLOCK),
        lambda frame: np.ma.masked_array(np.uint16(frame) * 257, BLOCK),
        lambda frame: np.ma.masked_invalid(one_channel(frame).transpose(2, 0, 1)),
        lambda frame: np.where(BLOCK, -np.inf, frame / 255),
        lambda frame: np.where(BLOCK, np.finfo("f4").min, frame / 255),
        one_channel,
    ):
        assert tracked(mark) == expected
    assert tracked(lambda frame: with_nan(frame, BLOCK) * 10, value_range=(0, 10)) == expected
    assert tracked(np.ma.masked_array) == tracked(np.asarray)


@pytest.mark.parametrize("detect", [detect_corners, detect_fast, detect_orb])
def test_the_edge_of_the_data_is_no_corner(rig, detect):
    options = {"edge_threshold": 8, "levels": 2} if detect is detect_orb else {}
    flat = np.full(SHAPE, 200, np.uint8)
    for image in np.ma.masked_array(flat * ~BLOCK, BLOCK), NOTHING, NOTHING[:1, :1]:
        assert len(detect(image, **options)) == 0
    image, mask = with_nan(FRAMES[0], BLOCK | ABSENT["speckle"]), Y > 20
    found = detect(rig.to_device(image), mask=mask, **options)
    assert len(found) > 50 and found.points[:, 1].min() > 20
    assert distance(found.points, BLOCK).min() > 2
    expected = detect(image, mask=mask, backend="cpu", **options)
    np.testing.assert_array_equal(found.points, expected.points)


def test_points_beside_a_gap_have_no_flow_descriptor_or_response(rig):
    whole, holed = FRAMES[0] / 255, with_nan(FRAMES[1], BLOCK)
    points = np.float32([[70, 50], [52, 50], [25, 25], [115, 75]])
    for pair, step in ((whole, holed), -STEP), ((holed, whole), STEP):
        flow = track_points(*pair, points)
        assert flow.found.tolist() == [False, False, True, True] and flow.errors[0] == np.inf
        np.testing.assert_allclose(flow.points[2:], points[2:] + step, atol=0.02)
    assert not track_points(whole, NOTHING, points).found.any()
    described = describe_orb(holed, points, edge_threshold=8)
    assert described.valid.tolist() == [False, False, True, True]
    response, far = corner_response(holed), distance_transform_edt(~BLOCK) > 9
    assert not response[BLOCK].any()
    np.testing.assert_allclose(response[far], corner_response(FRAMES[1])[far], atol=1e-7)
    assert not draw_keypoints(holed, np.empty((0, 2)))[BLOCK].any()


def test_a_frame_with_no_data_is_an_empty_result(rig, mode):
    klt = FeatureTracker(10, mode=mode)
    klt.add([[50, 50]])
    assert len(klt.update(NOTHING)) == 0
    first = [klt.update(FRAMES[0]) for _ in range(2)][-1]
    empty = klt.update(np.ma.masked_all(SHAPE, np.uint16))
    assert len(empty) == 0 and empty.lost_ids.tolist() == first.ids.tolist()
    again = klt.update(FRAMES[0])
    assert len(again) == 10 and np.isin(again.ids, first.ids).all() == (mode == "robust")


def test_a_track_whose_patch_reaches_a_gap_is_not_described(rig):
    frame, klt = with_nan(FRAMES[0], BLOCK), FeatureTracker(99, min_distance=4, describe=True)
    tracks = klt.update(frame)
    expected, whole = (describe_orb(each, tracks.points) for each in (frame, FRAMES[0]))
    np.testing.assert_array_equal(tracks.described, expected.valid)
    np.testing.assert_array_equal(tracks.descriptors, expected.descriptors)
    assert (whole.valid & ~tracks.described).any() and tracks.described.any()
    assert distance(tracks.points[tracks.described], BLOCK).min() > 13


def test_a_gap_in_the_right_view_has_no_match(rig):
    klt = FeatureTracker(40)
    tracks = klt.update(FRAMES[0], right=with_nan(FRAMES[1], BLOCK))
    hidden = distance((tracks.points - STEP).clip(0), BLOCK) < 4
    assert hidden.any() and not tracks.right_found[hidden].any()
    found, whole = tracks.right_found, FeatureTracker(40).update(FRAMES[0], right=FRAMES[1])
    assert found.sum() > 20
    np.testing.assert_allclose(tracks.right_points[found], whole.right_points[found], atol=0.05)


def test_a_box_goes_by_the_data_that_it_has(rig):
    follower, boxes = BoxTracker(), np.array([[30, 20, 110, 85], [58, 41, 82, 59]])
    for index, frame in enumerate(FRAMES):
        found = follower.update(with_nan(frame, BLOCK), None if index else boxes)
    assert found.lost.tolist() == [False, True]
    np.testing.assert_allclose(found.boxes[0], boxes[0] - 3 * np.tile(STEP, 2), atol=0.3)
    assert follower.update(NOTHING).lost.all()


def test_a_masked_stack_and_a_skipped_camera_keep_their_gaps(rig):
    both, absent = Beside(2, 8), np.stack([BLOCK, ABSENT["border"]])
    both.update(np.ma.masked_array([FRAMES[0]] * 2, absent))
    both.add(0, [[70, 50]])
    both.update([None, with_nan(FRAMES[1], absent[1])])
    result = both.update([FRAMES[0], FRAMES[2]])
    assert result[0].lost_ids[-1] == 8 and result[1].ages.max() == 2
