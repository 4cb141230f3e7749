"""A camera's calibration, checked and brought to the one lens model that the back ends invert."""

import math
from typing import Any

import numpy as np
from numpy.polynomial.polynomial import polyval
from numpy.typing import NDArray

from tracker._contract.checks import choice, integer
from tracker._contract.settings import Lens
from tracker._inputs.batch import read_each
from tracker._inputs.camera_size import check_size
from tracker._inputs.images import MAX_SIDE
from tracker._runtime.gpus import to_numpy
from tracker._runtime.interop import as_array

_LENGTHS = {"pinhole": (4, 5, 8, 12, 14), "fisheye": (4,)}
_ANGLES = np.linspace(0, math.pi / 2, 2048, endpoint=False)
# Of those angles. A fitted rational model may have a pole that a zero all but cancels, and so
# brief a fall is not where the lens ends.
_MIN_FALL = 32


class Camera:
    """A calibrated camera, in OpenCV's conventions.

    Parameters
    ----------
    matrix : array (3, 3)
        ``[[fx, 0, cx], [0, fy, cy], [0, 0, 1]]``, in pixels. It may have a skew beside fx.
    distortion : array, optional
        For "pinhole", the first 4, 5, 8, 12 or 14 of k1, k2, p1, p2, k3, k4, k5, k6, s1, s2, s3,
        s4, tx and ty, as ``cv2.calibrateCamera`` gives them. For "fisheye", k1 to k4, as
        ``cv2.fisheye.calibrate`` does. By default they are all zero.
    model : "pinhole" or "fisheye"
        Kalibr calls their distortions "radtan" and "equidistant".
    size : (width, height), optional
        Of the frames that `matrix` is for. A tracker refuses any other. Without it, the tracker
        judges by the centre (cx, cy), which must be near the frame's middle. State it for a crop.

    Examples
    --------
    >>> camera = Camera([[190, 0, 255], [0, 190, 257], [0, 0, 1]], [0.003, 0, 0, 0], "fisheye")
    >>> rays = FeatureTracker(camera=camera).update(frame).undistorted
    """

    __slots__ = ("_matrix", "_distortion", "_model", "_size")

    def __init__(
        self, matrix: Any, distortion: Any = None, model: str = "pinhole", size: Any = None
    ) -> None:
        self._model = choice("model", model, tuple(_LENGTHS))
        self._matrix = _read_matrix(matrix)
        self._distortion = _read_distortion(distortion, model)
        self._size = None if size is None else _read_size(size)

    @property
    def matrix(self) -> NDArray[np.float64]:
        """float64 (3, 3)."""
        return self._matrix

    @property
    def distortion(self) -> NDArray[np.float64]:
        """float64 (N,): the coefficients; four zeros if none were given."""
        return self._distortion

    @property
    def model(self) -> str:
        """The kind of lens: "pinhole" or "fisheye"."""
        return self._model

    @property
    def size(self) -> tuple[int, int] | None:
        """(width, height), if it was stated."""
        return self._size

    def __reduce__(self) -> tuple[Any, ...]:
        return Camera, arguments_of(self)

    def __repr__(self) -> str:
        lens = f"{self._matrix.tolist()}, {self._distortion.tolist()}, {self._model!r}"
        return f"Camera({lens}, size={self._size})" if self._size else f"Camera({lens})"


def arguments_of(camera: Camera) -> tuple[Any, ...]:
    """What makes an equal camera, and what `read_camera` takes for one."""
    lens = camera.matrix, camera.distortion, camera.model
    return (*lens, camera.size) if camera.size else lens


def read_camera(camera: Any) -> Camera:
    """Check a `Camera`, a matrix or a (matrix, distortion) pair."""
    if isinstance(camera, Camera):
        return camera
    return Camera(*camera) if _is_arguments(camera) else Camera(camera)


def check_frame_size(camera: Camera, size: tuple[int, int]) -> None:
    check_size(camera.matrix, camera.size, size)


def lens_of(camera: Camera) -> Lens:
    (fx, skew, cx), (_, fy, cy), _ = camera.matrix.tolist()
    given, fisheye = camera.distortion.tolist(), camera.model == "fisheye"
    pinhole = [] if fisheye else given
    k1, k2, p1, p2, k3, k4, k5, k6, *prism, tx, ty = pinhole + [0.0] * (14 - len(pinhole))
    numerator, denominator = tuple(given) if fisheye else (k1, k2, k3, 0.0), (k4, k5, k6)
    shear = np.array([[1, skew / fx, 0], [0, 1, 0], [0, 0, 1]])
    return Lens(
        (fx, fy),
        (cx, cy),
        tuple(np.linalg.inv(shear @ _tilt(tx, ty)).ravel().tolist()),
        numerator,
        denominator,
        (p1, p2),
        tuple(prism),
        _reach(numerator, denominator, fisheye),
        fisheye,
    )


def read_cameras(given: Any, cameras: int) -> list[Camera]:
    """Check one calibration for every camera, or a list with one for each."""
    # Of two cameras, [matrix, None] could also be a matrix and its distortion.
    is_list = isinstance(given, (tuple, list)) and len(given) == cameras
    if is_list and any(item is None for item in given):
        raise ValueError(
            "camera has None for a calibration; give one for each, or a Camera for all"
        )
    try:
        return [read_camera(given)] * cameras
    except (TypeError, ValueError):
        listed = isinstance(given, (tuple, list, np.ndarray)) and np.iterable(given)
        if not (listed and all(map(_is_one, given))):
            raise
    if len(given) != cameras:
        raise ValueError(f"camera has {len(given)} calibrations, but there are {cameras} cameras")
    return read_each("camera", given, cameras, lambda _, each: read_camera(each))


def _is_one(item: Any) -> bool:
    return isinstance(item, Camera) or _is_arguments(item) or np.shape(item) == (3, 3)


def _is_arguments(camera: Any) -> bool:
    """Whether it is a matrix and what follows that, and not the rows of a matrix."""
    if not (isinstance(camera, (tuple, list)) and 1 <= len(camera) <= 4):
        return False
    return len(as_array("camera", camera[0]).shape) == 2


def _read_numbers(name: str, values: Any) -> NDArray[np.float64]:
    array = np.array(to_numpy(as_array(name, values)), np.float64)
    if not (np.abs(array) < np.finfo(np.float32).max).all():
        raise ValueError(f"{name} must be finite, not {array.tolist()}")
    array.flags.writeable = False
    return array


def _read_matrix(values: Any) -> NDArray[np.float64]:
    name, form = "camera matrix", "[[fx, 0, cx], [0, fy, cy], [0, 0, 1]]"
    matrix = _read_numbers(name, values)
    if matrix.shape != (3, 3):
        raise ValueError(f"{name} has shape {matrix.shape}; it must be {form}")
    lower = np.allclose([matrix[1, 0], *matrix[2]], [0, 0, 0, 1], atol=1e-6)
    if not (lower and matrix[0, 0] > 0 and matrix[1, 1] > 0):
        hint = "; is it transposed?" if matrix[2, :2].any() else ""
        raise ValueError(
            f"{name} must be {form} with fx and fy above 0, not {matrix.tolist()}{hint}"
        )
    return matrix


def _read_size(size: Any) -> tuple[int, int]:
    if not (isinstance(size, (tuple, list)) or np.ndim(size) == 1) or len(size) != 2:
        raise ValueError(f"camera size must be (width, height), not {size!r}")
    width, height = (integer("each side of camera size", side, 1, MAX_SIDE) for side in size)
    return width, height


def _read_distortion(values: Any, model: str) -> NDArray[np.float64]:
    given = _read_numbers("camera distortion", () if values is None else values)
    if not given.size:
        return _read_numbers("camera distortion", [0] * 4)
    if given.size not in _LENGTHS[model] or given.size not in given.shape:
        lengths = " or ".join(map(str, _LENGTHS[model]))
        raise ValueError(
            f"camera distortion has shape {given.shape}, but a {model} camera has a row of "
            f"{lengths} coefficients"
        )
    return given.reshape(-1)


def _tilt(tx: float, ty: float) -> NDArray[np.float64]:
    """The projection onto a sensor that is turned about its x and y axes."""
    cos_x, sin_x, cos_y, sin_y = math.cos(tx), math.sin(tx), math.cos(ty), math.sin(ty)
    return np.array(
        [[cos_x, 0, 0], [-sin_x * sin_y, cos_y, 0], [sin_y, -cos_y * sin_x, cos_y * cos_x]]
    )


def _reach(numerator: tuple[float, ...], denominator: tuple[float, ...], fisheye: bool) -> float:
    """The radius at which the image folds back, or else that of a right angle."""
    radii = _ANGLES if fisheye else np.tan(_ANGLES)
    with np.errstate(all="ignore"):
        images = radii * polyval(radii**2, (1, *numerator)) / polyval(radii**2, (1, *denominator))
    later = images[np.minimum(np.arange(len(radii) - 1) + _MIN_FALL, len(radii) - 1)]
    folds = np.flatnonzero((images[1:] < images[:-1]) & (later < images[:-1]))
    return float(radii[folds[0] + 1 if len(folds) else -1])
