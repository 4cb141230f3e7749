"""The kernels of the tracker's odometry options and their rarer paths, on small inputs."""

import numpy as np
from scipy.spatial.transform import Rotation

from tests.support import scenes
from tracker import BatchTracker, Camera, FeatureTracker, estimate_motion, match_descriptors


def tour_odometry(put):
    frames = scenes.pan(4, shape=(101, 131))
    matrix, pan = (
        [[40, 0, 65], [0, 40, 50], [0, 0, 1]],
        np.array([[1, 0, -3], [0, 1, -2], [0, 0, 1]]),
    )
    # Both lenses have pixels that no ray reaches.
    fisheye, folded = Camera(matrix, model="fisheye"), Camera(matrix, [-0.1, 0, 1e-3, 0])
    for camera, model in [(fisheye, "fundamental"), (folded, "homography"), (None, "homography")]:
        klt = FeatureTracker(30, camera=camera, reject=model, reject_threshold=5, describe=True)
        klt.add([[0, 0], [130, 100]])
        first = klt.update(frames[0], predicted=pan, right=put(frames[1] / 255))
        klt.drop(first.ids[2:4])
        klt.add([[60, 60]])
        predicted = first.points - (3, 2)
        predicted[:2] = [np.nan, 1], [np.inf, 1e9]
        second = klt.update(put(frames[1]), predicted=put(predicted), right=frames[2])
        assert (second.ages == 1).sum() > 15 and second.right_found.sum() > 15
        assert len(match_descriptors(first, second)) == first.described.sum()
        assert camera is None or np.isnan(first.undistorted[:2]).all()
    assert "singular" in repr(klt.update(frames[2], predicted=put(np.ones((3, 3), np.float32))))
    third = klt.update(frames[2], predicted=estimate_motion(second, max_iterations=128))
    assert (klt.update(frames[3], predicted=third).ages == 3).sum() > 10
    assert (
        len(FeatureTracker(describe=True).update(frames[0][:1, :1], right=frames[0][:1, :1])) == 0
    )
    _tour_rigs(put, frames, fisheye, folded)


def _tour_rigs(put, frames, fisheye, folded):
    sphere = Camera(fisheye.matrix, [-0.2, 0.6], "double-sphere")
    tracks = FeatureTracker(30, camera=sphere, right_camera=fisheye).update(
        frames[0], right=frames[1]
    )
    assert np.isfinite(tracks.right_bearings[:, 0]).sum() > 15
    # The second rig shares a strip, and the third nothing.
    turns = Rotation.from_rotvec([[0, 0, np.pi], [0, 1.5, 0], [0, np.pi, 0]])
    pinhole = Camera(fisheye.matrix)
    batch = BatchTracker(3, 30, camera=[sphere, folded, pinhole], right_rotation=turns)
    batch.add(1, [[0, 0], [130, 100]])
    rolled, _, opposed = batch.update([frames[0]] * 3, right=[put(frames[1][::-1, ::-1] / 255)] * 3)
    assert rolled.right_found.sum() > 15 and not opposed.right_found.any()
    dot = FeatureTracker(camera=np.eye(3), right_rotation=np.eye(3))
    dot.add([[0, 0]])
    assert not dot.update(frames[0][:1, :1], right=frames[0][:1, :1]).right_found.any()
