"""Draw tracks over a frame."""

from __future__ import annotations

import colorsys
from typing import Protocol

import cv2
import numpy as np
from numpy.typing import NDArray

_HUES = 24
# A stride that shares no factor with the count gives consecutive ids distant hues.
_PALETTE = [
    tuple(255 * level for level in colorsys.hsv_to_rgb(7 * n % _HUES / _HUES, 0.8, 1.0))
    for n in range(_HUES)
]
_SHIFT = 4  # cv2 draws at sub-pixel positions given in fixed point
_REACH_PX = 1e6  # farther points would overflow that fixed point
_PX_PER_STROKE = 900  # strokes thicken with the frame, to stay visible when it is shown small


class Drawable(Protocol):
    """One frame's tracks, from a tracker or from a file."""

    @property
    def ids(self) -> NDArray[np.int64]: ...
    @property
    def points(self) -> NDArray[np.float32]: ...
    @property
    def previous(self) -> NDArray[np.float32]: ...


def draw_tracks(frame: NDArray[np.uint8], tracks: Drawable) -> NDArray[np.uint8]:
    """Draw each track as a dot, with a line from where it was in the frame before.

    Parameters
    ----------
    frame : ndarray, uint8 (H, W), (H, W, 1), (H, W, 3) or (H, W, 4)
        A grey, BGR or BGRA frame on the host. It is not changed.
    tracks : Tracks
        A result of `FeatureTracker.update`, or one frame of `load_tracks`. The colour of a track
        depends on its id alone.

    Returns
    -------
    ndarray, uint8 (H, W, 3)
        A new BGR picture.

    Examples
    --------
    >>> cv2.imwrite("tracks.png", draw_tracks(frame, klt.update(frame)))
    """
    picture = _bgr_copy(frame)
    if not all(hasattr(tracks, name) for name in ("ids", "points", "previous")):
        raise TypeError(
            "tracks must be one frame's tracks, from FeatureTracker.update(frame) or "
            f"load_tracks(path)[n], not {type(tracks).__name__}"
        )
    _draw_paths(picture, tracks.ids, np.stack([tracks.previous, tracks.points], axis=1))
    return picture


class Trails:
    """Remembers the last `length` steps of every live track."""

    def __init__(self, length: int) -> None:
        self._ids: NDArray[np.int64] = np.empty(0, np.int64)
        self._paths: NDArray[np.float32] = np.empty((0, length + 1, 2), np.float32)

    def add(self, tracks: Drawable) -> None:
        """Take in the next frame's tracks, and forget those that have ended."""
        paths = np.repeat(tracks.points[:, np.newaxis], self._paths.shape[1], axis=1)
        _, rows, rows_before = np.intersect1d(tracks.ids, self._ids, return_indices=True)
        paths[rows, :-1] = self._paths[rows_before, 1:]
        self._ids, self._paths = tracks.ids.copy(), paths

    def draw(self, frame: NDArray[np.uint8]) -> NDArray[np.uint8]:
        """Return a BGR copy of the frame with the trails on it."""
        picture = _bgr_copy(frame)
        _draw_paths(picture, self._ids, self._paths)
        return picture


def _bgr_copy(frame: NDArray[np.uint8]) -> NDArray[np.uint8]:
    if not isinstance(frame, np.ndarray):
        raise TypeError(f"frame must be a NumPy array on the host, not {type(frame).__name__}")
    if frame.dtype != np.uint8:
        raise TypeError(
            f"frame must be uint8, not {frame.dtype}; scale it to 0..255 and convert it"
        )
    planes = frame[..., np.newaxis] if frame.ndim == 2 else frame
    if planes.ndim != 3 or planes.shape[2] not in (1, 3, 4) or planes.size == 0:
        raise ValueError(
            f"frame must be (H, W) or (H, W, 1, 3 or 4), not empty; it is {frame.shape}"
        )
    picture = np.empty((*planes.shape[:2], 3), np.uint8)
    picture[...] = planes[..., :3]
    return picture


def _draw_paths(
    picture: NDArray[np.uint8], ids: NDArray[np.int64], paths: NDArray[np.float32]
) -> None:
    """Draw (N, steps, 2) paths, each with a dot at its last point."""
    drawable = np.all(np.abs(paths) < _REACH_PX, axis=(1, 2))  # false for NaN too
    fixed = np.rint(paths[drawable] * (1 << _SHIFT)).astype(np.int32)
    hues = ids[drawable] % _HUES
    stroke = max(1, round(min(picture.shape[:2]) / _PX_PER_STROKE))
    for hue, colour in enumerate(_PALETTE):
        cv2.polylines(picture, list(fixed[hues == hue]), False, colour, stroke, cv2.LINE_AA, _SHIFT)
    radius = 2 * stroke << _SHIFT
    for centre, hue in zip(fixed[:, -1].tolist(), hues.tolist(), strict=True):
        cv2.circle(picture, centre, radius, _PALETTE[hue], cv2.FILLED, cv2.LINE_AA, _SHIFT)
