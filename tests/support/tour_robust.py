"""The kernels of robust mode and their rarer paths, on small inputs."""

import cv2
import numpy as np

from tests.support import bending, patterns, scenes
from tests.support.robust_cases import BLACK, NOWHERE, covered, misses, view
from tracker import FeatureTracker, estimate_motion


def tour_robust(put):
    _losses_and_returns(put)
    _renewal(put)
    _patterns(put)
    _wide_window(put)
    _no_detector(put)
    _looks(put)
    _several_batches(put)


def _losses_and_returns(put):
    klt = FeatureTracker(24, mode="robust", reject="homography", grid=(2, 2))
    klt.add([[0, 0], [127, 95], [-5, 1e30]])
    assert "failed" in repr(klt.update(put(scenes.refused(view()))))
    first = klt.update(put(view()))
    klt.update(put(view(1)), predicted=np.eye(3))
    hidden = klt.update(put(covered(view(2), (0, 48), 50)))
    klt.drop(hidden.remembered_ids[:1])
    klt.add([[90, 50]])
    assert "failed" in repr(klt.update(put(scenes.refused(view()))))
    back = klt.update(put(view(3)))
    assert back.returned.any() and len(back.lost_ids) > 0  # the youngest gave way
    assert estimate_motion(back, "similarity", max_iterations=32).ok
    assert np.median(misses(first, klt.update(put(view(27, 12))), (-27, -12))) < 0.1  # a jump
    for frame in (view(name="grass"), view(1, name="grass"), BLACK):  # more losses than room
        tracks = klt.update(put(frame))
    assert len(tracks.remembered_ids) == 24


def _renewal(put):
    """One photograph fades into another, so the first templates cannot last."""
    klt = FeatureTracker(3, mode="robust", max_level=0, max_uncertainty=1)
    klt.add([[40, 40], [64, 60], [90, 40]])
    for share in np.linspace(0, 1, 9):
        frame = cv2.addWeighted(view(), 1 - share, view(name="grass"), share, 0)
        tracks = klt.update(put(frame), mask=NOWHERE)
    assert (tracks.ages == 8).any()


def _patterns(put):
    """Blocks that decide, and ones that tie and reach beyond a small frame."""
    for kind, size, step in (patterns.net, (144, 128), (6, 0)), (patterns.grid, (70, 50), (1, 0)):
        klt = FeatureTracker(12, mode="robust")
        frames = patterns.Scene.of(kind, 8, size, 20, 2).film(step, 3).frames
        for frame in frames:
            tracks = klt.update(put(frame))
        steps = (tracks.points - tracks.previous)[tracks.ages > 0]
        assert len(steps) > 0 and np.abs(steps - step).max() < 0.5
        assert len(klt.update(put(frames[-1]))) > 0


def _wide_window(put):
    klt = FeatureTracker(4, mode="robust", window=101)
    first = klt.update(put(view()))
    assert np.median(misses(first, klt.update(put(view(2, 1))), (-2, -1))) < 0.1
    assert len(klt.update(put(BLACK)).remembered_ids) > 0
    klt.reset()
    klt.add([[0, 0]])
    assert [len(klt.update(put(BLACK[:1, :1]))) for _ in range(3)] == [1, 0, 0]


def _no_detector(put):
    klt = FeatureTracker(2, mode="robust", detector=None)
    klt.add([[64, 48], [64, 48]])
    klt.update(put(view()))
    assert len(klt.update(put(BLACK))) == 0
    assert klt.update(put(view())).returned.tolist() == [True, True]


def _looks(put):
    """Searches that hold points, one that reaches beyond the frame, and a cut."""
    klt, points = FeatureTracker(4, mode="robust", detector=None), [[24, 36], [80, 64], [100, 8]]
    klt.add(points)
    for time in range(11):
        tracks = klt.update(put(bending.frame(time)), predicted=np.eye(3) if time == 9 else None)
    assert np.abs(tracks.points[:2] - bending.moved(points[:2], 10)).max() < 2
    assert (tracks.scores == np.float32(0.85)).any()
    assert len(klt.update(put(view(name="camera")))) == 0


def _several_batches(put):
    klt = FeatureTracker(1100, mode="robust", min_distance=3)
    klt.add(np.mgrid[10:120:2, 30:70:2].reshape(2, -1).T)
    assert len(klt.update(put(view()))) == 1100
