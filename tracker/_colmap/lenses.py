"""A `Camera` in COLMAP's terms."""

from pathlib import Path
from typing import Any

from tracker._colmap.geometry import Optics
from tracker._colmap.library import pycolmap
from tracker._inputs.camera import Camera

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


def colmap_camera(optics: Optics, image: Path) -> Any:
    """Without a calibration, it is COLMAP's own guess from an image's size and EXIF data."""
    if optics.camera is None:
        return pycolmap().infer_camera_from_image(image)
    (model, params), (width, height) = model_of(optics.camera), optics.size
    camera = pycolmap().Camera(model=model, width=width, height=height, params=params)
    camera.has_prior_focal_length = True
    return camera
