"""Pyramidal Lucas-Kanade between two images."""

from typing import Any

from tracker._api import backends
from tracker._api.fast_path import with_fast_path
from tracker._contract.inputs import Points
from tracker._contract.ranges import explicit_range
from tracker._contract.settings import flow_settings
from tracker._inputs.images import read_pair
from tracker._inputs.points import capacity_of, read_points, row_count
from tracker._results.base import Flow, Result
from tracker._runtime.table import DeviceTable


@with_fast_path("previous", "current", "points")
def track_points(
    previous: Any,
    current: Any,
    points: Any,
    *,
    window: int | tuple[int, int] = 21,
    max_level: int = 3,
    initial: Any = None,
    max_iterations: int = 30,
    epsilon: float = 0.01,
    min_eigenvalue: float = 1e-4,
    channels: str = "bgr",
    value_range: tuple[float, float] | None = None,
    device: Any = None,
    stream: Any = None,
    backend: str | None = None,
) -> Flow:
    """Follow points from one image to the next, as ``cv2.calcOpticalFlowPyrLK`` does.

    Parameters
    ----------
    previous, current : arrays (H, W) or (H, W, 3 or 4), on the host or the GPU
        Colour images are made grey first.
    points : array (N, 2) or (N, 1, 2), or a result
        x and y in `previous`. A result on the GPU is read there, without a wait. A point that is
        not finite, lies outside the image or was lost by an earlier `Flow` is not found.
    window : int or (width, height), 3 to 101
    max_level : int
        Pyramid levels above the image. Levels no larger than the window are skipped.
    initial : like `points`, optional
        A guess at where each point is in `current`.
    max_iterations : int, 1 to 100
        Steps on each level, at most.
    epsilon : float
        A level ends at a step no longer than this many pixels.
    min_eigenvalue : float
        A window with less texture than this is not found; cv2's ``minEigThreshold``.
    channels, value_range, device, stream, backend
        As for `detect_corners`.

    Returns
    -------
    Flow
        One row for each input point.

    Examples
    --------
    >>> flow = track_points(first, second, detect_corners(first))
    >>> moved = flow.points[flow.found]
    """
    settings = flow_settings(window, max_level, max_iterations, epsilon, min_eigenvalue)
    scaling = explicit_range(value_range)
    backend, run = backends.choose(backend, device, stream)
    first, second = read_pair(previous, current, channels, scaling, backend)
    starts = read_points("points", points, backend)
    capacity = capacity_of(points, starts)
    guesses = None
    if initial is not None:
        guesses = read_points("initial", initial, backend)
        # An array may also be padded as `points.gpu.points` is.
        if isinstance(initial, Result) or row_count(guesses) != capacity:
            _check_lengths(starts, guesses)
    output = run.track_points(first, second, starts, guesses, capacity, settings)
    return Flow(output, capacity)


def _check_lengths(points: Points, initial: Points) -> None:
    if isinstance(points, DeviceTable) and isinstance(initial, DeviceTable):
        return  # compared on the device, and reported at the first read
    if row_count(initial) != row_count(points):
        raise ValueError(
            f"initial has {row_count(initial)} rows but points has {row_count(points)}"
        )
