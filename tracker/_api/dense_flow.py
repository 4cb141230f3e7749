"""A flow vector for every pixel."""

from typing import Any

from tracker._api import backends
from tracker._api.fast_path import with_fast_path
from tracker._api.flow_field import FlowField
from tracker._contract.checks import flag
from tracker._contract.dense import MIN_SIDE, Field, dense_settings
from tracker._contract.ranges import explicit_range
from tracker._inputs.fields import read_vectors
from tracker._inputs.images import describe_size, read_pair


@with_fast_path("previous", "current")
def dense_flow(
    previous: Any,
    current: Any,
    *,
    method: str = "dis",
    preset: str = "medium",
    initial: Any = None,
    check: bool = False,
    pyramid_scale: float | None = None,
    levels: int | None = None,
    window: int | None = None,
    iterations: int | None = None,
    poly_n: int | None = None,
    poly_sigma: float | None = None,
    gaussian: bool | None = None,
    channels: str = "bgr",
    value_range: tuple[float, float] | None = None,
    device: Any = None,
    stream: Any = None,
    backend: str | None = None,
) -> FlowField:
    """Find where every pixel of one image is in the next.

    Parameters
    ----------
    previous, current : arrays (H, W) or (H, W, 3 or 4), on the host or the GPU
        At least 16 pixels a side. Colour images are made grey first.
    method : "dis" or "farneback"
        Dense inverse search, as ``cv2.DISOpticalFlow``, or ``cv2.calcOpticalFlowFarneback``.
    preset : "ultrafast", "fast" or "medium"
        For DIS. "medium" works down to half of the frame's size, and the others to a quarter.
        "ultrafast" has no variational refinement.
    initial : FlowField, or array (H, W, 2), optional
        A guess, such as the last step's field. Farnebäck starts from it, and DIS tries it beside
        its own. NaN means no motion. It is not changed.
    check : bool
        Find the backward flow too, for `FlowField.consistent`.
    pyramid_scale : float, 0.01 to 0.99
        The size of each level, as a share of the one below; by default 0.5. This and the next six
        are for Farnebäck alone.
    levels : int, 0 to 100
        Pyramid levels above the image; by default 3. Those under 32 pixels a side are skipped.
    window : int, 2 to 255
        The side of the window that must move as one; by default 15.
    iterations : int, 1 to 100
        On each level; by default 3.
    poly_n : int, 1 to 15
    poly_sigma : float, 0.3 to 100
        The radius of the pixels that a quadratic is fitted to, and the standard deviation of their
        weights; by default 5 and 1.2.
    gaussian : bool
        Weigh the window by a Gaussian, and not evenly.
    channels, value_range, device, stream, backend
        As for `detect_corners`.

    Returns
    -------
    FlowField
        What is at (x, y) in `previous` is at ``(x, y) + flow[y, x]`` in `current`.

    Examples
    --------
    >>> field = dense_flow(first, second, check=True)
    >>> motion = np.median(field.flow[field.consistent], axis=0)
    """
    farneback = pyramid_scale, levels, window, iterations, poly_n, poly_sigma, gaussian
    settings, check = dense_settings(method, preset, *farneback), flag("check", check)
    scaling = explicit_range(value_range)
    backend, run = backends.choose(backend, device, stream)
    first, second = read_pair(previous, current, channels, scaling, backend)
    if min(first.size) < MIN_SIDE:
        raise ValueError(
            f"the frames are {describe_size(first.size)}; "
            f"dense flow needs at least {MIN_SIDE} pixels a side"
        )
    guess = None if initial is None else _read_initial(initial, first.size, backend)
    return FlowField(run.dense_flow(first, second, guess, settings, check), first.size[1])


def _read_initial(initial: Any, size: tuple[int, int], backend: str) -> Field:
    field: Field
    if isinstance(initial, FlowField):
        shape = initial._shape
        field = initial.flow if backend == "cpu" or initial._table is None else initial._table
    else:
        field = read_vectors("initial", initial, backend)
        shape = field.shape
    if shape != (size[1], size[0], 2):
        raise ValueError(
            f"initial has shape {shape}, but must have an x and a y for each pixel: "
            f"shape {(size[1], size[0], 2)}"
        )
    return field
