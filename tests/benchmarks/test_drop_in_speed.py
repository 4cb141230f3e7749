"""The same line of a program on cv2 and on `tracker.cv`, with NumPy in and out."""

import functools

import cv2
import numpy as np
import pytest

import tracker.cv
from tests.benchmarks.footage import SIZES
from tests.support.dropin import places, plain
from tracker._cli.bench import opencv_loop
from tracker._cli.bench.agreement import Agreement, same_fields, same_places, same_rows
from tracker._cli.bench.dense import FARNEBACK
from tracker._cli.bench.timing import Trial

pytestmark = pytest.mark.gpu

KEYPOINTS = {"1080p": 2000, "VGA": 500}
STOP = (3, 40, 0.001)
MODULES = {"cv2": cv2, "drop-in": tracker.cv}


def same_corners(ours, theirs):
    return same_rows(ours[:, 0], theirs[:, 0])


def same_maps(ours, theirs):
    return Agreement(int((np.abs(ours - theirs) <= 1e-5 * theirs.max()).sum()), theirs.size, 1)


def near(within):
    """Points that do not converge are among these, so the bar is lower than elsewhere."""
    return lambda ours, theirs: same_places(ours[:, 0], theirs[:, 0], within, 0.98)


def same_matches(ours, theirs):
    return same_rows(*([plain(m) for m in np.ravel(side)] for side in (ours, theirs)), bar=1)


CHECKS = {
    "goodFeaturesToTrack": same_corners,
    "calcOpticalFlowPyrLK": near(0.01),
    "calcOpticalFlowPyrLK, BGR": near(0.01),
    "calcOpticalFlowFarneback": functools.partial(same_fields, method="farneback"),
    "DISOpticalFlow.calc": functools.partial(same_fields, method="dis"),
    "ORB.detectAndCompute": same_rows,
    "ORB.compute": same_rows,
    "FastFeatureDetector.detect": lambda *sides: same_rows(*map(cv2.KeyPoint.convert, sides), 1),
    "BFMatcher.match": same_matches,
    "BFMatcher.knnMatch": same_matches,
    "cornerHarris": same_maps,
    "cornerMinEigenVal": same_maps,
    "cornerSubPix": near(0.07),
}


@functools.cache
def lines(cv, scene, count):
    """Each call by name. Its inputs are cv2's results, so both sides get the same."""
    first, second = scene.frames
    points = opencv_loop.corners(first, scene.features)[:, None]
    (keypoints, query), (_, train) = (
        cv2.ORB_create(count).detectAndCompute(frame, None) for frame in scene.frames
    )
    orb, fast = cv.ORB_create(count), cv.FastFeatureDetector_create(20)
    matcher = cv.BFMatcher(cv.NORM_HAMMING)
    dis = cv.DISOpticalFlow_create(cv.DISOPTICAL_FLOW_PRESET_MEDIUM)
    colour = [np.dstack([frame] * 3) for frame in scene.frames]
    return {
        "goodFeaturesToTrack": lambda: cv.goodFeaturesToTrack(first, scene.features, 0.01, 10),
        "calcOpticalFlowPyrLK": lambda: cv.calcOpticalFlowPyrLK(first, second, points, None)[0],
        "calcOpticalFlowPyrLK, BGR": lambda: cv.calcOpticalFlowPyrLK(*colour, points, None)[0],
        "calcOpticalFlowFarneback": lambda: cv.calcOpticalFlowFarneback(
            first, second, None, *FARNEBACK
        ),
        "DISOpticalFlow.calc": lambda: dis.calc(first, second, None),
        "ORB.detectAndCompute": lambda: orb.detectAndCompute(first, None)[1],
        "ORB.compute": lambda: orb.compute(first, keypoints)[1],
        "FastFeatureDetector.detect": lambda: fast.detect(first),
        "BFMatcher.match": lambda: matcher.match(query, train),
        "BFMatcher.knnMatch": lambda: matcher.knnMatch(query, train, k=2),
        "cornerHarris": lambda: cv.cornerHarris(first, 2, 3, 0.04),
        "cornerMinEigenVal": lambda: cv.cornerMinEigenVal(first, 3),
        "cornerSubPix": lambda: cv.cornerSubPix(first, points.copy(), (5, 5), (-1, -1), STOP),
    }


@pytest.mark.parametrize("side", MODULES)
@pytest.mark.parametrize("size", KEYPOINTS)
@pytest.mark.parametrize("name", CHECKS)
def test_drop_in(record, scene_at, name, size, side):
    scene = scene_at(size)
    ours, theirs = (lines(cv, scene, KEYPOINTS[size])[name] for cv in (tracker.cv, cv2))
    if side == "cv2":
        trial = Trial(theirs, lambda result: CHECKS[name](ours(), result), warm_rounds=1)
    else:
        trial = Trial(ours, lambda result: CHECKS[name](result, theirs()))
    places()
    function, *kind = name.partition(",")
    record.check(("drop-in", f"`{function}`{''.join(kind)}", f"{SIZES[size].label}: {side}"), trial)
    record.note(left_to_cv2=side != "cv2" and places() != {"cuda"})
