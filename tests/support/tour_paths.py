"""Every kernel of `follow_points` and its rarer paths, on small inputs."""

import numpy as np

from tests.support import scenes
from tracker import follow_points


def tour_paths(put):
    photo = np.float32(scenes.colour_photo())
    # A gap without data, and then a leap that only a search of the whole frame finds.
    frames = [photo[20:87, 30:131], photo[21:88, 32:133], np.nan * photo[:67, :101]]
    frames.append(photo[35:102, 70:171])
    queries = np.float32([[0, 70, 45], [1, 78, 39], [0, 101, -0.5]])
    paths = follow_points(map(put, frames), queries, value_range=(0, 255))
    assert paths.visible[:2].tolist() == [[True, True, False, True]] * 2
    np.testing.assert_allclose(paths.points[:2, 3], [[30, 30], [40, 25]], atol=0.3)
    assert follow_points(put(np.uint8(frames[:2])[:, :16, :16]), [[8, 8]]).visible.all()
