"""Run COLMAP's mapper, and leave a project of pinhole images, as splatting tools need."""

import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from tracker._api.progress import Progress
from tracker._colmap.folder import DATABASE, IMAGES, MODELS
from tracker._colmap.geometry import MIN_POINTS
from tracker._colmap.images import write_image
from tracker._colmap.library import pycolmap
from tracker._video.still import read_still

# Degrees of parallax for the first pair, which the mapper halves twice before it gives up, and for
# a point. COLMAP's own 16 and 1.5 suit photographs. The second try is for a distant scene, which
# also leaves the lens in doubt.
_USUAL, _DISTANT = (6.0, 1.5), (1.5, 0.3)
_ENOUGH = 0.6  # of the longest shot in one model, for one try to suffice
_MIN_IMAGES = 3  # of a model beside the first
_WIDE_MODELS = ("OPENCV_FISHEYE", "EUCM")  # a pinhole would lose much of their view


def run_mapper(
    folder: Path, shots: Sequence[int], is_calibrated: bool, shown: bool | None
) -> list[Any]:
    """Return the models, the largest first."""
    options = pycolmap().IncrementalPipelineOptions(random_seed=0, min_model_size=_MIN_IMAGES)
    options.mapper.init_max_forward_motion = 1.0  # or a drive has no first pair
    paths = folder / DATABASE, folder / IMAGES, folder / "unsorted"
    longest = np.bincount([shot for shot in shots if shot >= 0]).max()
    tries: list[list[Any]] = []
    for start, point in _USUAL, _DISTANT:
        refines = not is_calibrated and not tries
        options.ba_refine_focal_length = options.ba_refine_extra_params = refines
        options.mapper.init_min_tri_angle = start
        options.mapper.filter_min_tri_angle = options.triangulation.min_angle = point
        with Progress(len(shots), shown, "mapping") as bar:
            models = pycolmap().incremental_mapping(
                *paths, options, next_image_callback=bar.advance
            )
        tries.append([model for model in models.values() if model.num_points3D() >= MIN_POINTS])
        if _placed(tries[-1]) > _ENOUGH * longest:
            break
    if not any(tries):
        raise RuntimeError(
            "COLMAP's mapper found no pair of keyframes with enough parallax to start from, so "
            "nothing was written; without --map (map=True) you get the database, to try it yourself"
        )
    best = max(tries, key=_placed)
    if best is not tries[0] and not is_calibrated:
        warnings.warn(
            "the lens could not be measured, as it zooms or there is too little parallax, so the "
            "model may be far off; give --intrinsics (camera=) if you know them",
            stacklevel=4,
        )
    return sorted(best, key=lambda model: -model.num_reg_images())


def _placed(models: Sequence[Any]) -> int:
    return max((int(model.num_reg_images()) for model in models), default=0)


def write_models(folder: Path, models: Sequence[Any]) -> None:
    for number, model in enumerate(models):
        (path := folder / MODELS / str(number)).mkdir(parents=True)
        model.write(path)


def needs_undistorting(camera: Any) -> bool:
    return camera.model.name not in ("PINHOLE", *_WIDE_MODELS)


class Undistortion:
    """From a lens to the pinhole whose frames have no blank rim."""

    def __init__(self, lens: Any) -> None:
        colmap = pycolmap()
        self._lens = colmap.Camera(lens.todict())  # a model's own will be replaced
        self.pinhole = colmap.undistort_camera(colmap.UndistortCameraOptions(), lens)
        self.pinhole.has_prior_focal_length = True

    def points(self, points: NDArray[Any]) -> NDArray[np.float64]:
        return _moved(points, self._lens, self.pinhole)

    def replace_images(self, paths: Sequence[Path]) -> None:
        shape = self.pinhole.height, self.pinhole.width
        centres = np.indices(shape)[::-1].reshape(2, -1).T + 0.5
        sources = (_moved(centres, self.pinhole, self._lens) - 0.5).astype(np.float32)
        x, y = np.ascontiguousarray(sources.T).reshape(2, *shape)
        for path in paths:
            pixels = read_still(path)
            write_image(path, cv2.remap(pixels, x, y, cv2.INTER_CUBIC, None, cv2.BORDER_REPLICATE))

    def replace_camera(self, model: Any, keypoints: Sequence[NDArray[np.float64]]) -> None:
        """A model that had estimated the lens otherwise is adjusted to this one."""
        (camera,) = model.cameras.values()
        focal_length = camera.mean_focal_length()
        differs = not np.array_equal(camera.params, self._lens.params)
        for field in "model", "width", "height", "params":
            setattr(camera, field, getattr(self.pinhole, field))
        for image_id in model.reg_image_ids():
            observations = model.images[image_id].points2D
            for observation, point in zip(observations, keypoints[image_id - 1], strict=True):
                observation.xy = point
        if differs:
            camera.params = [focal_length, focal_length, *camera.params[2:]]
            _adjust(model)
        model.update_point_3d_errors()


def _adjust(model: Any) -> None:
    """`pycolmap.bundle_adjustment` would turn COLMAP's log back on."""
    colmap = pycolmap()
    config, options = colmap.BundleAdjustmentConfig(), colmap.BundleAdjustmentOptions()
    for image_id in model.reg_image_ids():
        config.add_image(image_id)
    config.fix_gauge(colmap.BundleAdjustmentGauge.TWO_CAMS_FROM_WORLD)
    colmap.create_default_bundle_adjuster(options, config, model).solve()


def _moved(points: NDArray[Any], source: Any, target: Any) -> NDArray[np.float64]:
    rays = np.column_stack([source.cam_from_img(points), np.ones(len(points))])
    return np.asarray(target.img_from_cam(rays))
