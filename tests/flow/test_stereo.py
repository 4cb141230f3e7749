"""A tracker's `right`, against known disparities."""

import cv2
import numpy as np
import pytest
from skimage import data

from tests.support import scenes
from tests.support.calls import digest
from tracker import FeatureTracker

LEFT, RIGHT = scenes.pan(2, step=(9, 3), shape=(100, 160))


def test_the_motorcycle(rig, mode):
    left, right, disparities = data.stereo_motorcycle()
    count = 300 if rig.name == "emulator" else 1000
    tracks = FeatureTracker(count, mode=mode, channels="rgb").update(left, right=right)
    x, y = np.rint(tracks.points).astype(int).T
    truth = tracks.points - np.column_stack([disparities[y, x], 0 * x])
    judged = tracks.right_found & np.isfinite(disparities[y, x])
    share_right = (np.hypot(*(tracks.right_points - truth)[judged].T) <= 1).mean()
    assert share_right >= 0.88 and share_right * tracks.right_found.mean() >= 0.53
    shifts = (tracks.points - tracks.right_points)[tracks.right_found]
    assert (shifts[:, 0] > 0).all() and (np.abs(shifts[:, 1]) <= 1).mean() > 0.98
    np.testing.assert_array_equal(np.isnan(tracks.right_points).T, [~tracks.right_found] * 2)


def test_the_views_need_not_be_rectified(rig):
    left = scenes.photo("camera")[60:260, 130:400]
    matrix = cv2.getRotationMatrix2D((135, 100), 2, 1.01) + np.array([[0, 0, -22], [0, 0, 9]])
    right = cv2.warpAffine(left, matrix, (270, 200), borderMode=cv2.BORDER_REPLICATE)
    tracks = FeatureTracker(60).update(left, right=right)
    errors = np.hypot(*(tracks.right_points - cv2.transform(tracks.points[None], matrix)[0]).T)
    assert tracks.right_found.mean() > 0.7 and (errors[tracks.right_found] < 0.5).mean() > 0.95


def test_another_exposure_and_a_large_disparity(rig):
    scene = scenes.mosaic((280, 700))
    left, right = scene[:, :600], np.uint8(150 * (scene[:, 90:690] / 255) ** 0.7 + 20)
    tracks = FeatureTracker(60).update(left, right=right)
    errors = np.abs(tracks.points - tracks.right_points - (90, 0)).max(axis=1)
    assert tracks.right_found[tracks.points[:, 0] > 120].mean() > 0.8
    assert errors[tracks.right_found].max() < 0.5


def test_an_unrelated_or_blank_view_matches_nothing(rig):
    klt = FeatureTracker(300, min_distance=5)
    for top in (0, 100, 200):
        other = scenes.photo("grass")[top : top + 100, :160]
        assert not klt.update(LEFT, right=other).right_found.any()
    assert not klt.update(LEFT, right=np.zeros_like(LEFT)).right_found.any()
    assert len(FeatureTracker().update(LEFT[:1, :1], right=LEFT[:1, :1]).right_points) == 0


def test_right_may_come_on_some_frames_in_any_form_and_changes_no_track(rig):
    klt, mono = FeatureTracker(20), FeatureTracker(20)
    colour = np.dstack([RIGHT] * 3)
    for right in (None, RIGHT, None, rig.to_device(RIGHT / 255), rig.to_device(colour)):
        tracks, expected = klt.update(LEFT, right=right), mono.update(LEFT)
        np.testing.assert_array_equal(tracks.points, expected.points)
        np.testing.assert_array_equal(tracks.ids, expected.ids)
        if right is None:
            with pytest.raises(AttributeError, match="right="):
                _ = tracks.right_points
        else:
            shifts = (tracks.points - tracks.right_points)[tracks.right_found]
            assert len(shifts) > 12 and np.abs(np.median(shifts, axis=0) - (9, 3)).max() < 0.05


@pytest.mark.parametrize(
    ("right", "message"),
    [(RIGHT[1:], "right is 160x99 .* frame is 160x100"), (scenes.refused(RIGHT), "right varies")],
)
def test_a_bad_right_image_is_an_error_and_harms_nothing(rig, right, message):
    klt, control = FeatureTracker(20), FeatureTracker(20)
    klt.update(LEFT), control.update(LEFT)
    with pytest.raises(ValueError, match=message):
        klt.update(LEFT[::-1], right=rig.to_device(right)).wait()
    assert digest(klt.update(RIGHT, right=LEFT)) == digest(control.update(RIGHT, right=LEFT))
