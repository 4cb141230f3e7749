"""Points in every form, good and bad, in the calls that take them.

Those of `track_points` and `estimate_motion` are with their other tests.
"""

import cv2
import numpy as np
import pytest

from tests.flow.test_flow import POINT_FORMS
from tests.support import checks, oracle, scenes
from tests.support.matching_cases import (
    assert_matches,
    assert_neighbours,
    distance_table,
    related,
    within,
)
from tracker import FeatureTracker, describe_orb, estimate_motion, knn_match, track_points

FRAMES = scenes.pan(2, shape=(90, 100))
POINTS = np.float32([[35, 33], [50, 34], [66, 36], [34, 55], [49, 53], [64, 57]])
BAD = [np.nan, np.inf, -np.inf, 1e9, -1e9, 1e300, -3, 120]


@pytest.mark.parametrize("form", POINT_FORMS)
def test_forms(put, form):
    given = POINT_FORMS[form](POINTS, put)
    upright = [cv2.KeyPoint(x, y, 31, 0, 0, 0, row) for row, (x, y) in enumerate(POINTS.tolist())]
    assert checks.check_description(FRAMES[0], np.asarray, upright, given, default_angle=0) == 6

    klt = FeatureTracker(6)
    ids = klt.add(given)
    tracks = klt.update(FRAMES[0])
    np.testing.assert_array_equal(tracks.ids, ids)
    np.testing.assert_array_equal(tracks.points, POINTS)

    query, train = related(6, 6)
    table = distance_table(query, train, within(16, POINTS, POINTS))
    options = {"radius": 16, "train_points": given}
    matches = assert_matches(table, query, train, query_points=given, **options)
    np.testing.assert_array_equal(matches.query_points, POINTS)
    assert_neighbours(table, query, train, 3, positions=given, **options)


@pytest.mark.parametrize("shape", [(0,), (0, 2), (0, 1, 2), (1, 0, 2)], ids=str)
def test_no_points(put, shape):
    nothing, some = put(np.empty(shape, np.float32)), related(3, 3)[0]
    assert track_points(*FRAMES, nothing, initial=nothing).points.shape == (0, 2)
    assert describe_orb(FRAMES[0], nothing).descriptors.shape == (0, 32)
    assert estimate_motion(nothing, nothing).inliers.shape == (0,)
    assert FeatureTracker().add(nothing).shape == (0,)
    found = knn_match(some, put(some[:0]), radius=1, positions=POINTS[:3], train_points=nothing)
    assert found.indices.tolist() == [[-1, -1]] * 3


def spoilt():
    """The good points, then each bad value as an x and as a y."""
    return np.vstack([POINTS, [[bad, 45] for bad in BAD], [[45, bad] for bad in BAD]])


def test_bad_points_are_not_found_or_described_and_harm_no_other(put):
    flow = track_points(*FRAMES, put(spoilt()))
    assert np.flatnonzero(flow.found).tolist() == list(range(6))
    np.testing.assert_allclose(flow.points[:6], oracle.flow(*FRAMES, POINTS)[0], atol=0.01)

    described = describe_orb(FRAMES[0], put(spoilt()), edge_threshold=0, default_angle=0)
    upright = [cv2.KeyPoint(x, y, 31, 0) for x, y in POINTS.tolist()]
    expected = oracle.orb_detector().compute(FRAMES[0], upright)[1]
    assert np.flatnonzero(described.valid).tolist() == list(range(6))
    np.testing.assert_array_equal(described.descriptors, np.pad(expected, ((0, 16), (0, 0))))


@pytest.mark.parametrize("started", [False, True])
def test_a_tracker_refuses_points_that_are_not_finite_and_loses_those_outside(put, started):
    klt, nowhere, points = FeatureTracker(30), np.zeros_like(FRAMES[0]), spoilt()
    if started:
        klt.update(FRAMES[0], mask=nowhere)
    finite = (np.abs(points) < 1e30).all(axis=1)
    for point in points[~finite]:
        with pytest.raises(ValueError, match="row 1 is NaN or infinite"):
            klt.add(put(np.array([POINTS[0], point])))
    ids = klt.add(put(points[finite]))
    tracks = klt.update(FRAMES[started], mask=nowhere)
    np.testing.assert_array_equal(tracks.ids, ids[:6])
    np.testing.assert_array_equal(tracks.lost_ids, ids[6:])
    expected = oracle.flow(*FRAMES, POINTS)[0] if started else POINTS
    np.testing.assert_allclose(tracks.points, expected, atol=0.01)


@pytest.mark.parametrize("turns", range(4))
def test_a_pan_carries_points_out_through_each_edge(put, turns):
    def turned(image):
        return np.rot90(image, turns).copy()

    first, second = map(turned, scenes.pan(2, step=(8, 0), shape=(100, 100)))
    marks = np.zeros((100, 100), np.uint8)
    marks[15:90:12, [1, 7, 40]] = [1, 1, 2]
    y, x = np.nonzero(turned(marks))
    points, staying = np.float32(np.c_[x, y]), turned(marks)[y, x] == 2
    assert oracle.flow(first, second, points)[1][~staying].any()
    np.testing.assert_array_equal(track_points(put(first), put(second), points).found, staying)
    klt = FeatureTracker(21, min_distance=1, min_correlation=-1, max_backward_error=1000)
    ids = klt.add(points)
    klt.update(put(first))
    np.testing.assert_array_equal(klt.update(put(second)).lost_ids, ids[~staying])
