"""Robust mode against the truth of rendered clips, and beside the usual loop on OpenCV."""

import functools

import numpy as np
import pytest

from tests.accuracy import epipolar_score
from tests.support import clips, oracle
from tracker import FeatureTracker
from tracker._cli.bench.opencv_loop import OpenCVTracker

FEATURES = 60
# Frames; then at most this error and share wrong, and at least this share kept. A corner that
# begins just beside an occluder's outline and follows it counts as wrong.
BARS = {
    "steady": (30, 0.06, 0.005, 0.92),
    "exposure": (20, 0.08, 0.005, 0.92),
    "shake": (16, 0.2, 0.02, 0.8),
    "jumps": (12, 0.06, 0.01, 0.85),
    "occlusion": (30, 0.06, 0.04, 0.75),
    "creeping": (30, 0.06, 0.04, 0.9),
    "drive": (12, 0.3, 0.05, 0.85),
}


@functools.cache
def clip_of(kind):
    return clips.KINDS[kind]("astronaut", BARS[kind][0], (320, 240), 1)


def run(kind, tracker):
    return list(map(tracker.update, clip_of(kind).frames))


@pytest.mark.parametrize("kind", BARS)
def test_robust_mode_meets_its_bars_and_beats_opencv(rig, kind):
    if rig.name == "emulator":
        pytest.skip("it is held to the CPU's answers below, on shorter clips")
    _, error, wrong, kept = BARS[kind]
    ours = clips.score(clip_of(kind), run(kind, FeatureTracker(FEATURES, mode="robust")))
    theirs = clips.score(clip_of(kind), run(kind, OpenCVTracker(FEATURES)))
    assert ours.error <= min(error, theirs.error / 2) and ours.wrong <= wrong
    assert ours.wrong <= max(theirs.wrong / 2, 0.005)
    assert ours.kept >= kept and ours.right >= 0.9 * theirs.right
    # OpenCV 4's remap renders this clip up to 3 levels apart, and both then keep 97.1%.
    if not (kind == "creeping" and oracle.IS_OPENCV_4):
        assert ours.kept >= theirs.kept


@pytest.mark.parametrize("kind", ["shake", "jumps", "drive"])
def test_the_kernels_give_the_cpus_tracks(gpu, kind):
    ours, reference = (FeatureTracker(25, mode="robust", backend=name) for name in ("cuda", "cpu"))
    for frame in clip_of(kind).frames[2:8]:
        found, expected = ours.update(frame), reference.update(frame)
        ids, rows, others = np.intersect1d(found.ids, expected.ids, return_indices=True)
        apart = np.hypot(*(found.points[rows] - expected.points[others]).T)
        assert (apart < 0.03).sum() >= 0.9 * len(expected) and len(ids) >= 15
        assert np.median(np.abs(found.scores[rows] - expected.scores[others])) < 1e-3


def test_the_epipolar_score_tells_true_tracks_from_drifting_ones():
    ours, theirs = (
        epipolar_score(run("drive", tracker), 8)
        for tracker in (
            FeatureTracker(FEATURES, mode="robust", backend="cpu"),
            OpenCVTracker(FEATURES),
        )
    )
    assert ours[0] >= 0.95 * theirs[0] and ours[2] < 0.75 * theirs[2]
