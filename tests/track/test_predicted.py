"""A tracker's `predicted`: points or a homography, against known motion."""

import cv2
import numpy as np
import pytest

from tests.support import scenes
from tests.support.calls import digest
from tracker import FeatureTracker, estimate_motion, track_points

STEP = (40, 12)  # far beyond what one level can find
FRAMES = scenes.pan(3, step=STEP, shape=(100, 160))
SHIFT = -np.float32(STEP)
PAN = np.array([[1, 0, SHIFT[0]], [0, 1, SHIFT[1]], [0, 0, 1]])


def started(count=30):
    klt = FeatureTracker(count, max_level=0)
    return klt, klt.update(FRAMES[0])


def tracked(tracks):
    """The ids that moved as the scene did."""
    exact = np.abs(tracks.points - tracks.previous - SHIFT).max(axis=1) < 0.1
    return set(tracks.ids[exact].tolist())


def in_view(tracks):
    """The ids whose whole window is in both frames."""
    points = tracks.points
    return set(tracks.ids[((points + SHIFT > 11) & (points < (148, 88))).all(axis=1)].tolist())


FORMS = {
    "points": lambda put, last: last.points + SHIFT,
    "rough list": lambda put, last: (last.points + SHIFT + 1).tolist(),
    "keypoints": lambda put, last: cv2.KeyPoint_convert(last.points + SHIFT),
    "device": lambda put, last: put(np.float64(last.points + SHIFT)[:, None]),
    "flow": lambda put, last: track_points(*FRAMES[:2], last, initial=last.points + SHIFT),
    "matrix": lambda put, last: PAN,
    "scaled matrix": lambda put, last: np.asfortranarray(PAN * -1e-3, np.float32),
    "device matrix": lambda put, last: put(PAN.astype(np.int32)),
    "motion": lambda put, last: estimate_motion(
        last, last.points + SHIFT, "similarity", max_iterations=1
    ),
}


@pytest.mark.parametrize("form", FORMS)
def test_a_prediction_carries_tracks_through_a_jump(rig, form):
    klt, first = started()
    tracks = klt.update(FRAMES[1], predicted=FORMS[form](rig.to_device, first))
    assert tracked(tracks) >= in_view(first) and len(in_view(first)) > 8


def test_no_prediction_changes_nothing(rig):
    frame = scenes.pan(2, step=(1, 1), shape=(100, 160))[1]
    plain = started()[0].update(frame)
    no_fit = estimate_motion([], [], "similarity", max_iterations=1)
    half = np.tile([np.nan, 5], (30, 1))
    for nothing in (half, np.full((3, 3), np.nan), no_fit, np.eye(3)):
        assert digest(started()[0].update(frame, predicted=nothing)) == digest(plain)
    assert not tracked(started()[0].update(FRAMES[1]))


def test_a_turn_is_predicted_by_its_homography(rig):
    image, camera = (
        scenes.photo("gravel")[:150, :200],
        np.array([[400, 0, 99], [0, 400, 75], [0, 0, 1]]),
    )
    turn = camera @ cv2.Rodrigues(np.array([0.03, -0.1, 0.02]))[0] @ np.linalg.inv(camera)
    klt = FeatureTracker(40, max_level=0)
    klt.update(image, predicted=turn)  # there is nothing to predict yet
    tracks = klt.update(cv2.warpPerspective(image, turn, (200, 150)), predicted=turn)
    old = tracks.ages > 0
    errors = tracks.points[old] - cv2.perspectiveTransform(tracks.previous[None, old], turn)[0]
    assert old.sum() > 20 and np.median(np.abs(errors)) < 0.1


@pytest.mark.parametrize("padded", [False, True])
def test_rows_are_the_last_results_after_add_and_drop(rig, padded):
    klt = FeatureTracker(40, max_level=0, min_distance=20)
    first = klt.update(FRAMES[0])
    assert len(first) < 40
    dropped = sorted(in_view(first))[:2]
    klt.drop(dropped)
    (added,) = klt.add([[100.5, 50.5]])
    points = rig.to_host(first.gpu.points) if padded else first.points
    second = klt.update(FRAMES[1], predicted=rig.to_device(points + SHIFT))
    assert tracked(second) >= in_view(first) - set(dropped)
    assert added not in tracked(second) and set(dropped) <= set(second.lost_ids.tolist())
    assert tracked(klt.update(FRAMES[2], predicted=second.points + SHIFT)) >= in_view(second)


def test_a_wild_prediction_loses_only_its_track(rig):
    klt, first = started()
    predicted = first.points.copy()
    predicted[:3] = [np.inf, 0], [1e9, -1e9], [-500, 40]
    assert klt.update(FRAMES[0], predicted=predicted).lost_ids.tolist() == [0, 1, 2]
    behind = np.diag([-1.0, 1, -1])  # half a turn about the y axis
    behind[1, 2] = -99  # which would keep each point in the frame
    assert not klt.update(FRAMES[0][::-1], predicted=behind).ages.any()


BAD = {
    "short": (lambda put, last: last.points[1:], "29 rows, but the last result has 30"),
    "long": (lambda put, last: put(np.zeros((31, 2))), "31 rows, but the last result has 30"),
    "other result": (lambda put, last: track_points(*FRAMES[:2], [[9, 9]]), "the last result"),
    "singular": (lambda put, last: np.arange(1, 10).reshape(3, 3) / 7, "singular"),
    "device singular": (lambda put, last: put(np.zeros((3, 3), np.float32)), "singular"),
    "infinite": (lambda put, last: np.diag([1, np.inf, 1]), "not finite"),
    "device NaN": (lambda put, last: put(np.diag([1, np.nan, 1])), "not finite"),
    "affine": (lambda put, last: PAN[:2], r"shape \(2, 3\).*homography"),
    "failed": (
        lambda put, last: track_points(put(scenes.refused(FRAMES[0])), FRAMES[0], last),
        "a call that failed|varies too little",
    ),
}


@pytest.mark.parametrize("fault", BAD)
def test_a_bad_prediction_is_an_error_and_harms_nothing(rig, fault):
    (klt, first), (make, message) = started(), BAD[fault]
    with pytest.raises(ValueError, match=message):
        klt.update(FRAMES[2], predicted=make(rig.to_device, first)).wait()
    expected = started()[0].update(FRAMES[1], predicted=PAN)
    assert digest(klt.update(FRAMES[1], predicted=first.points + SHIFT)) == digest(expected)
