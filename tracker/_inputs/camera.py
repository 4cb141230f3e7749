"""A camera's calibration and a rig's rotation, checked."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tracker._contract.checks import integer
from tracker._contract.lens import project, unproject
from tracker._contract.settings import Lens
from tracker._inputs.batch import read_each
from tracker._inputs.camera_models import check_distortion, make_lens, read_model
from tracker._inputs.camera_size import check_size
from tracker._inputs.images import MAX_SIDE
from tracker._inputs.points import are_opencv_keypoints, host_points
from tracker._results.base import Result
from tracker._runtime.gpus import to_numpy
from tracker._runtime.interop import as_array

_CONVERGED = 1e-12  # the last step of an inverse in float64, as a share of its radius
_MAX_STRETCH = 0.01  # of a rotation that was written down with few digits


class Camera:
    """A calibrated camera, in OpenCV's conventions.

    Parameters
    ----------
    matrix : array (3, 3)
        ``[[fx, 0, cx], [0, fy, cy], [0, 0, 1]]``, in pixels. It may have a skew beside fx.
    distortion : array, optional
        For "pinhole", the first 4, 5, 8, 12 or 14 of k1, k2, p1, p2, k3, k4, k5, k6, s1, s2, s3,
        s4, tx and ty, as ``cv2.calibrateCamera`` gives them. For "fisheye", k1 to k4, as
        ``cv2.fisheye.calibrate`` does. By default they are all zero. "double-sphere" needs
        (xi, alpha), and "extended-unified" needs (alpha, beta).
    model : "pinhole", "fisheye", "double-sphere" or "extended-unified"
        Kalibr calls them "pinhole-radtan", "pinhole-equi", "ds" and "eucm". Basalt calls the last
        three "kb4", "ds" and "eucm".
    size : (width, height), optional
        Of the frames that `matrix` is for. A tracker refuses any other. Without it, the tracker
        judges by the centre (cx, cy), which must be near the frame's middle. State it for a crop.

    Examples
    --------
    >>> camera = Camera([[190, 0, 255], [0, 190, 257], [0, 0, 1]], [0.003, 0, 0, 0], "fisheye")
    >>> rays = FeatureTracker(camera=camera).update(frame).bearings
    >>> pixels = camera.project(rays)
    """

    __slots__ = ("_matrix", "_distortion", "_model", "_size", "_lens")

    def __init__(
        self, matrix: Any, distortion: Any = None, model: str = "pinhole", size: Any = None
    ) -> None:
        self._model = read_model(model)
        self._matrix = _read_matrix(matrix)
        self._distortion = _read_distortion(distortion, model)
        self._size = None if size is None else _read_size(size)
        self._lens = make_lens(self._matrix, self._distortion, self._model)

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
        """The kind of lens."""
        return self._model

    @property
    def size(self) -> tuple[int, int] | None:
        """(width, height), if it was stated."""
        return self._size

    def project(self, rays: Any) -> NDArray[np.float64]:
        """Find the pixel at which each ray is seen.

        Parameters
        ----------
        rays : array (..., 3)
            Directions of any length, or points, in the camera's axes: x right, y down and z
            forward. An array on the GPU is waited for and copied to the host.

        Returns
        -------
        float64 (..., 2), in NumPy
            A pixel may lie outside the frame. It is NaN for a ray that the lens does not show,
            such as one behind a pinhole.
        """
        if isinstance(rays, Result):
            raise TypeError(f"rays is a {type(rays).__name__}; give an array, such as its bearings")
        return _map_rows(partial(project, self._lens), "rays", rays, "xyz")

    def unproject(self, pixels: Any) -> NDArray[np.float64]:
        """Find the unit ray that each pixel sees.

        Parameters
        ----------
        pixels : array (..., 2), or a result
            What is on the GPU is waited for and copied to the host. A tracker's `bearings` need
            no wait.

        Returns
        -------
        float64 (..., 3), in NumPy
            It is NaN for a lost point, or a pixel that no ray reaches.
        """
        if isinstance(pixels, Result) or are_opencv_keypoints(pixels):
            pixels = host_points("pixels", pixels)
        inverse = partial(unproject, self._lens, converged=_CONVERGED)
        return _map_rows(inverse, "pixels", pixels, "xy")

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
    return camera._lens


def read_rotation(value: Any) -> tuple[float, ...]:
    """Check `right_rotation`, and return the nearest exact rotation by rows."""
    name = "right_rotation"
    matrix = _read_numbers(name, value.as_matrix() if hasattr(value, "as_matrix") else value)
    if matrix.shape != (3, 3):
        hint = ""
        if matrix.shape in ((3, 4), (4, 4)):
            hint = "; of a pose, give [:3, :3]"
        elif matrix.size in (3, 4):
            hint = "; for a rotation vector, angles or a quaternion, give a SciPy Rotation"
        raise ValueError(
            f"{name} has shape {matrix.shape}; it must be (3, 3), as the R of "
            f"cv2.stereoCalibrate{hint}"
        )
    left, scales, right = np.linalg.svd(matrix)
    if np.abs(scales - 1).max() > _MAX_STRETCH:
        raise ValueError(
            f"{name} is not a rotation: its rows must be perpendicular and of length 1, "
            f"not {matrix.tolist()}"
        )
    if np.linalg.det(matrix) < 0:
        raise ValueError(f"{name} is a mirror, not a rotation: its determinant is -1")
    return tuple((left @ right).ravel().tolist())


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
    check_distortion(given, model)
    return given.reshape(-1) if given.size else _read_numbers("camera distortion", [0] * 4)


def _map_rows(
    function: Callable[[NDArray[Any]], NDArray[Any]], name: str, values: Any, axes: str
) -> NDArray[np.float64]:
    """Apply a function of float64 rows along the last axis."""
    array = to_numpy(as_array(name, values)).astype(np.float64)
    if array.shape == (0,):
        array = array.reshape(0, len(axes))
    if array.shape[-1:] != (len(axes),):
        raise ValueError(
            f"{name} has shape {array.shape}; its last axis must be ({', '.join(axes)})"
        )
    rows = function(array.reshape(-1, len(axes)))
    return rows.reshape(*array.shape[:-1], rows.shape[1])
