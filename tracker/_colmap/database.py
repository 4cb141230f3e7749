"""Write COLMAP's database."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tracker._colmap.library import pycolmap
from tracker._colmap.pairs import Pair

_SAMPLE = 60  # matches from which COLMAP fits a pair's matrices
_TRIALS = 8  # of its RANSAC, as none of them is an outlier


def write_database(
    path: Path,
    camera: Any,
    names: Sequence[str],
    keypoints: Sequence[NDArray[np.float64]],
    pairs: Sequence[Pair],
) -> None:
    """One camera takes all the images, whose ids count from 1."""
    colmap = pycolmap()
    database = colmap.Database.open(path)
    try:
        with colmap.DatabaseTransaction(database):
            camera.camera_id = database.write_camera(camera)
            rig = colmap.Rig()
            rig.add_ref_sensor(camera.sensor_id)
            rig_id = database.write_rig(rig)
            for name, points in zip(names, keypoints, strict=True):
                image, frame = colmap.Image(name=name, camera_id=camera.camera_id), colmap.Frame()
                image.image_id, frame.rig_id = database.write_image(image), rig_id
                frame.add_data_id(image.data_id)
                database.write_frame(frame)
                database.write_keypoints(image.image_id, points.astype(np.float32))
            for first, second, _, chosen in pairs:
                matches = np.ascontiguousarray(chosen.T, np.uint32)
                geometry = _geometry(camera, keypoints[first], keypoints[second], matches)
                database.write_matches(first + 1, second + 1, matches)
                database.write_two_view_geometry(first + 1, second + 1, geometry)
    finally:
        database.close()


def _geometry(camera: Any, first: NDArray[Any], second: NDArray[Any], matches: NDArray[Any]) -> Any:
    colmap = pycolmap()
    options = colmap.TwoViewGeometryOptions(detect_watermark=False, min_num_inliers=8)
    options.ransac.min_num_trials, options.ransac.max_num_trials = 1, _TRIALS
    options.ransac.random_seed = 0
    sample = matches[:: 1 + len(matches) // _SAMPLE]
    geometry = colmap.estimate_two_view_geometry(camera, first, camera, second, sample, options)
    geometry.inlier_matches = matches
    return geometry
