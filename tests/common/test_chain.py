"""Detect, describe, match and fit, from two images to their homography."""

import cv2
import numpy as np
import pytest

from tests.support import motions, oracle, scenes
from tracker import describe_orb, detect_fast, detect_orb, estimate_motion, match_descriptors

TRUTH = np.array([[0.8, 0.25, -10], [-0.2, 0.85, 70], [2e-4, -1e-4, 1]])
CORNERS = [[0, 0], [511, 0], [511, 511], [0, 511]]


def corner_error(matrix, truth=TRUTH):
    ours, true = motions.mapped(matrix, CORNERS), motions.mapped(truth, CORNERS)
    return np.linalg.norm(ours - true, axis=1).mean()


def opencv_errors(first, second):
    """Of cv2's own chain, over shuffles of its matches."""
    query, train = oracle.orb(first), oracle.orb(second)
    rows = cv2.BFMatcher(cv2.NORM_HAMMING).knnMatch(query["descriptors"], train["descriptors"], 2)
    pairs = [(a.queryIdx, a.trainIdx) for a, b in rows if a.distance < 0.8 * b.distance]
    for seed in range(15):
        i, j = np.random.default_rng(seed).permutation(pairs).T
        yield corner_error(motions.opencv_fit("homography", query["points"][i], train["points"][j]))


@pytest.mark.parametrize("name", ["astronaut", "camera", "gravel"])
def test_the_chain_is_as_accurate_as_opencvs(rig, name):
    first = scenes.photo(name)
    second = cv2.warpPerspective(first, TRUTH, (512, 512))
    motion = estimate_motion(match_descriptors(detect_orb(first), detect_orb(second), ratio=0.8))
    median = np.median(list(opencv_errors(first, second)))
    assert corner_error(motion.matrix) <= max(1.1 * median, median + 0.3)


@pytest.mark.parametrize("describe", [detect_orb, lambda i: describe_orb(i, detect_fast(i, 40))])
def test_the_chain_never_waits(gpu, describe):
    frames = [gpu.to_device(frame) for frame in scenes.pan(2, step=(7, 4))]

    def chain():
        matches = match_descriptors(*map(describe, frames), ratio=0.8, cross_check=True)
        return estimate_motion(matches, "similarity")

    chain().wait()
    with gpu.stalled():
        waits = gpu.spy.waits
        motion = chain()
        assert motion.gpu.matrix.shape == (3, 3) and gpu.spy.waits == waits
    np.testing.assert_allclose(motion.matrix, [[1, 0, -7], [0, 1, -4], [0, 0, 1]], atol=0.3)


@pytest.mark.parametrize("model", ["similarity", "homography"])
@pytest.mark.parametrize(
    "names", [("astronaut", "camera"), ("camera", "coins"), ("coffee", "gravel")]
)
def test_unrelated_photographs_give_no_fit(rig, model, names):
    matches = match_descriptors(*(detect_orb(scenes.photo(name)) for name in names))
    assert len(matches) == 500 and not estimate_motion(matches, model, max_iterations=4096).ok


def test_nothing_found_goes_down_the_chain(rig):
    blank, textured = np.zeros((150, 200), np.uint8), scenes.pan(1)[0]
    for first, second in [(blank, textured), (textured, blank), (blank, blank)]:
        matches = match_descriptors(detect_orb(first), describe_orb(second, detect_fast(second)))
        motion = estimate_motion(matches)
        assert matches.query_points.shape == (0, 2) and len(motion) == 0 and not motion.ok


def test_a_bad_image_is_reported_at_the_chains_end(gpu):
    image = scenes.pan(1)[0]
    failed = detect_orb(gpu.to_device(scenes.refused(image)))
    motion = estimate_motion(match_descriptors(detect_orb(image), failed))
    with pytest.raises(ValueError, match="a call that failed"):
        motion.wait()
