"""The kernels that judge a tracker's steps and bar its outliers, on small inputs."""

import numpy as np

from tests.support import scenes
from tracker import BatchTracker, Camera, FeatureTracker, LostReason


def tour_losses(put):
    frames = np.array(scenes.pan(4, shape=(101, 131)))
    frames[1:, 30:70, 40:80] = frames[0, 30:70, 40:80]  # which stands still
    wide = Camera([[300, 0, 65], [0, 300, 50], [0, 0, 1]], model="fisheye")
    for mode, model in ("classic", "homography"), ("robust", "fundamental"):
        klt = FeatureTracker(40, mode=mode, window=11, camera=wide, reject=model, covariance=True)
        klt.add([[0, 0], [130, 100]])
        for index, frame in enumerate(frames):
            tracks = klt.update(put(frame), refill=index != 1)
            assert (np.linalg.eigvalsh(tracks.covariances) > 0).all()
            assert tracks.motion.ok == tracks.motion.inliers.any()
            klt.drop(tracks.ids[1:] if index else [])  # more than there is room to bar
        assert LostReason.DROPPED in tracks.lost_reasons
    batch = BatchTracker(2, 10, covariance=True)
    batch.drop(1, batch.update(put(frames[:2]))[1].ids[:3])
    assert len(batch.update([frames[1], None], refill=False)[0]) <= 10
    assert len(batch.update(put(frames[1:3]))[1].lost_reasons) >= 3
    assert len(FeatureTracker(covariance=True).update(frames[0, :1, :1]).covariances) == 0
