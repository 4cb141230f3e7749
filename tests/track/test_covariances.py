"""A tracker's `covariances`, against ground truth."""

import functools

import numpy as np
import pytest

from tests.support import clips, scenes
from tracker import FeatureTracker
from tracker._cpu.track.covariance import covariances


@functools.cache
def noisy_clips(noise):
    names = "coins", "chelsea"
    return [clips.steady(name, 7, (320, 240), seed, noise) for seed, name in enumerate(names, 20)]


@pytest.mark.parametrize("rig", ["cpu", "cuda"], indirect=True)
@pytest.mark.parametrize("noise", [1, 3, 8])
def test_the_ellipses_hold_the_errors_and_rank_them(rig, mode, noise):
    klt = functools.partial(FeatureTracker, 150, mode=mode, covariance=True)
    found = clips.calibration(klt, noisy_clips(noise))
    assert 0.88 <= found.inside <= 0.98 and found.spread >= 2


def test_an_edge_is_uncertain_along_itself_and_noise_widens_a_new_track(rig):
    y, x = np.mgrid[:80, :80]
    edge, sizes = 128 + 60 * np.tanh((x + y - 80) / 3), []
    for noise in 1, 6:
        klt = FeatureTracker(4, detector=None, covariance=True)
        klt.add([[40, 40]])
        frame = np.uint8(edge + noise * np.random.default_rng(0).standard_normal(edge.shape))
        values, vectors = np.linalg.eigh(klt.update(frame).covariances[0])
        assert values[1] > 10 * values[0] and abs(vectors[:, 1] @ [1, -1]) > 1.4
        sizes.append(values[0])
    assert sizes[1] > 5 * sizes[0]


def test_every_track_has_the_references_covariance_and_it_is_positive_definite(rig, mode):
    frames = np.array(scenes.pan(4, shape=(70, 90)))
    frames[:, :30, 60:], frames[2, 30:60, 20:50] = 90, 0  # flat; and hidden for a frame
    klt = FeatureTracker(30, mode=mode, covariance=True)
    plain = FeatureTracker(30, mode=mode)
    for each in klt, plain:
        each.add([[0, 0], [89, 69], [78, 12]])
    for before, frame in zip(frames[[0, 0, 1, 2]], frames, strict=True):
        tracks = klt.update(frame)
        np.testing.assert_array_equal(tracks.points, plain.update(frame).points)
        steps = tracks.previous, tracks.points, tracks.ages == 0
        expected = covariances(before, frame, *steps, mode == "robust")
        assert tracks.covariances.dtype == np.float32 and len(expected) > 10
        scales = np.trace(expected, axis1=1, axis2=2)[:, None, None]
        np.testing.assert_allclose(tracks.covariances / scales, expected / scales, atol=0.02)
        np.testing.assert_array_equal(tracks.covariances, tracks.covariances.transpose(0, 2, 1))
        np.linalg.cholesky(tracks.covariances)
