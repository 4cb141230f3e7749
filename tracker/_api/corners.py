"""Shi-Tomasi and Harris corners."""

from typing import Any

from tracker._api import backends
from tracker._api.fast_path import with_fast_path
from tracker._contract.ranges import explicit_range
from tracker._contract.settings import corner_settings, subpixel_settings
from tracker._inputs.images import read_image, read_mask
from tracker._results.base import Keypoints


@with_fast_path("image")
def detect_corners(
    image: Any,
    max_features: int = 1000,
    *,
    method: str = "shi-tomasi",
    quality: float = 0.01,
    min_distance: float = 10,
    block_size: int = 3,
    harris_k: float = 0.04,
    mask: Any = None,
    grid: tuple[int, int] | None = None,
    subpixel: bool = False,
    subpixel_window: int = 11,
    subpixel_iterations: int = 40,
    subpixel_epsilon: float = 0.001,
    channels: str = "bgr",
    value_range: tuple[float, float] | None = None,
    device: Any = None,
    stream: Any = None,
    backend: str | None = None,
) -> Keypoints:
    """Find the strongest well-spaced corners, as ``cv2.goodFeaturesToTrack`` does.

    Parameters
    ----------
    image : array (H, W) or (H, W, 3 or 4), on the host or the GPU
    max_features : int, 1 to 1,000,000
    method : "shi-tomasi" or "harris"
        With M the sum of the gradient's outer product over a block, the response is M's smaller
        eigenvalue, or ``det(M) - harris_k * trace(M)**2``.
    quality : float in (0, 1]
        A corner's response must exceed this share of the highest response inside the mask.
    min_distance : float
        No corner is nearer than this many pixels to a stronger one.
    block_size : int, 2 to 31
        Side of the block, in pixels.
    harris_k : float, 0 to 0.25
    mask : array (H, W), optional
        Corners are found only where it is not zero.
    grid : (columns, rows), optional
        Spread the corners over these cells, 4,096 at most. The cells take turns to give their
        strongest corner left. `quality` is relative to each cell's own strongest, but to no less
        than the image's strongest would be at a third of its contrast.
    subpixel : bool
        Then refine each corner as ``cv2.cornerSubPix`` does, which can bring two nearer than
        `min_distance`. An image under ``subpixel_window + 4`` pixels a side is not refined.
    subpixel_window : odd int, 3 to 63
        The window's whole side: 11 is cv2's ``winSize=(5, 5)``.
    subpixel_iterations : int, 1 to 100
    subpixel_epsilon : float
        Refinement ends after this many steps, or at one no longer than this many pixels.
    channels : "bgr", "rgb" or "nv12"
        Channel order of a colour array. With "nv12" the array is a whole video surface
        (H * 3 / 2, W), of which the luma plane is read; NV21, I420 and P010 serve too.
    value_range : (low, high), optional
        The values that mean black and white, in place of a range chosen from the image.
    device : int, "cuda:1", or a CuPy, PyTorch or JAX device, optional
        The GPU to run on. By default that of the inputs or of `stream`, or else the current one.
    stream : CuPy stream, PyTorch stream, object with ``__cuda_stream__``, or int handle, optional
        Queue the work on this stream, in place of one that the library keeps for the thread.
    backend : "auto", "cuda" or "cpu", optional
        By default the environment variable ``TRACKER_BACKEND``, or else "auto". With `device` or
        `stream`, "auto" means "cuda".

    Returns
    -------
    Keypoints
        Strongest first; among equals, the later pixel first.

    Examples
    --------
    >>> image = np.zeros((40, 40), np.uint8)
    >>> image[10:30, 10:30] = 255
    >>> len(detect_corners(image))
    4
    """
    refinement = subpixel_settings(subpixel, subpixel_window, subpixel_iterations, subpixel_epsilon)
    settings = corner_settings(
        max_features, method, quality, min_distance, block_size, harris_k, grid, refinement
    )
    backend, run = backends.choose(backend, device, stream)
    checked = read_image("image", image, channels, explicit_range(value_range), backend)
    allowed = read_mask(mask, checked, backend)
    if refinement and not refinement.fits(checked.size):
        settings = settings._replace(subpixel=None)
    output = run.detect_corners(checked, allowed, settings)
    return Keypoints(output, settings.max_features)


def corner_response(
    image: Any,
    *,
    method: str = "shi-tomasi",
    block_size: int = 3,
    harris_k: float = 0.04,
    channels: str = "bgr",
    value_range: tuple[float, float] | None = None,
    device: Any = None,
    stream: Any = None,
    backend: str | None = None,
) -> Any:
    """Return every pixel's response, as ``cv2.cornerMinEigenVal`` or ``cv2.cornerHarris`` does.

    Parameters
    ----------
    image, method, block_size, harris_k, channels, value_range, device, stream, backend
        As for `detect_corners`.

    Returns
    -------
    float32 array (H, W), the caller's own
        CuPy if the image is on the GPU and the back end is CUDA, and otherwise NumPy. A CuPy array
        is ready in the order of CuPy's current stream. The host waits for it only if the image's
        values need checking, as uint8's do not.

    Examples
    --------
    >>> response = corner_response(image, method="harris")
    >>> strong = response > 0.01 * response.max()
    """
    settings = corner_settings(1, method, 1, 0, block_size, harris_k)
    backend, run = backends.choose(backend, device, stream)
    checked = read_image("image", image, channels, explicit_range(value_range), backend)
    return run.corner_response(checked, settings)
