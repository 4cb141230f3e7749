"""A `Camera` in COLMAP's terms."""

import warnings
from pathlib import Path
from typing import Any

import numpy as np

from tracker._colmap.geometry import Optics
from tracker._colmap.library import pycolmap
from tracker._inputs.camera import Camera, check_frame_size

_MAX_OFFSET = 0.4  # of a crop's centre from its middle, in sides
_REMEDY = "undistort the frames first, or give no camera and let COLMAP estimate one"


def model_of(camera: Camera) -> tuple[str, list[float]]:
    """Return COLMAP's model and parameters, or raise if it has none for this lens."""
    (fx, skew, cx), (_, fy, cy), _ = camera.matrix.tolist()
    pinhole, terms = [fx, fy, cx + 0.5, cy + 0.5], camera.distortion.tolist()
    if skew:
        raise ValueError(f"COLMAP has no camera with a skew; {_REMEDY}")
    if camera.model == "fisheye":
        return "OPENCV_FISHEYE", pinhole + terms
    if camera.model == "extended-unified" and hasattr(pycolmap().CameraModelId, "EUCM"):
        return "EUCM", pinhole + terms
    if camera.model != "pinhole":
        raise ValueError(f"COLMAP {pycolmap().__version__} has no {camera.model} lens; {_REMEDY}")
    for model, count in ("PINHOLE", 0), ("OPENCV", 4), ("FULL_OPENCV", 8):
        if not any(terms[count:]):
            return model, pinhole + (terms + [0.0] * 4)[:count]
    raise ValueError(f"COLMAP has no pinhole lens with prism or tilt terms; {_REMEDY}")


def check_fit(camera: Camera, size: tuple[int, int]) -> None:
    """A centre that may be a crop's gets only a warning, since --intrinsics states no size."""
    try:
        check_frame_size(camera, size)
    except ValueError:
        centred, (cx, cy) = camera.matrix.copy(), camera.matrix[:2, 2]
        centred[:2, 2] = np.divide(size, 2)
        if camera.size or (np.abs(centred - camera.matrix)[:2, 2] / size).max() > _MAX_OFFSET:
            raise
        check_frame_size(Camera(centred), size)
        warnings.warn(
            f"the lens's centre ({cx:g}, {cy:g}) is far from the middle of frames of "
            f"{size[0]}x{size[1]}; unless they were cropped, it is for frames of another size",
            stacklevel=4,
        )


def colmap_camera(optics: Optics, image: Path) -> Any:
    """Without a calibration, it is COLMAP's own guess from an image's size and EXIF data."""
    if optics.camera is None:
        return pycolmap().infer_camera_from_image(image)
    (model, params), (width, height) = model_of(optics.camera), optics.size
    camera = pycolmap().Camera(model=model, width=width, height=height, params=params)
    camera.has_prior_focal_length = True
    return camera
