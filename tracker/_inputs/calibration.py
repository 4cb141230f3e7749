"""A tracker's `camera`, `right_camera` and `right_rotation`, checked together."""

import contextlib
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from tracker._contract.tracker import TrackerSettings
from tracker._inputs.batch import read_each
from tracker._inputs.camera import (
    Camera,
    check_frame_size,
    lens_of,
    read_camera,
    read_cameras,
    read_rotation,
)


class Calibration(NamedTuple):
    left: Camera | None
    right: Camera | None
    rotation: tuple[float, ...] | None

    def applied(self, settings: TrackerSettings) -> TrackerSettings:
        right = self.right or (self.left if self.rotation else None)
        return settings._replace(
            lens=lens_of(self.left) if self.left else None,
            right_lens=lens_of(right) if right else None,
            right_rotation=self.rotation,
        )

    def check_size(self, size: tuple[int, int]) -> None:
        if self.left:
            check_frame_size(self.left, size)
        if self.right:
            with _naming_right():
                check_frame_size(self.right, size)


def read_calibration(camera: Any, right_camera: Any, rotation: Any) -> Calibration:
    _check_left(camera, right_camera, rotation)
    left = None if camera is None else read_camera(camera)
    with _naming_right():
        right = None if right_camera is None else read_camera(right_camera)
    return Calibration(left, right, None if rotation is None else read_rotation(rotation))


def read_calibrations(
    camera: Any, right_camera: Any, rotation: Any, count: int
) -> list[Calibration]:
    """Each argument is for all of a batch's cameras, or has an item for each."""
    _check_left(camera, right_camera, rotation)
    lefts = [None] * count if camera is None else read_cameras(camera, count)
    with _naming_right():
        rights = [None] * count if right_camera is None else read_cameras(right_camera, count)
    return list(map(Calibration, lefts, rights, _read_rotations(rotation, count)))


def _read_rotations(given: Any, count: int) -> list[Any]:
    if given is None:
        return [None] * count
    given = given.as_matrix() if hasattr(given, "as_matrix") else given
    listed = isinstance(given, (tuple, list))
    if len(getattr(given, "shape", ())) != 3 and not (listed and any(map(_is_rotation, given))):
        return [read_rotation(given)] * count
    rotations = read_each("right_rotation", given, count, lambda _, each: read_rotation(each))
    if None in rotations:
        raise ValueError("right_rotation has None for a camera; give one for each, or one for all")
    return rotations


def _is_rotation(item: Any) -> bool:
    """And not a row of one."""
    return hasattr(item, "as_matrix") or np.ndim(item) == 2


def _check_left(camera: Any, right_camera: Any, rotation: Any) -> None:
    if camera is None and not (right_camera is None and rotation is None):
        name = "right_rotation" if right_camera is None else "right_camera"
        raise ValueError(f"{name} needs camera, the calibration of the left view")


@contextlib.contextmanager
def _naming_right() -> Iterator[None]:
    try:
        yield
    except (TypeError, ValueError) as error:
        raise type(error)(f"right_camera: {error}") from None
