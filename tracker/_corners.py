"""Corner detection."""

from typing import Any

from tracker import _backends, _settings
from tracker._images import CHANNEL_ORDERS, read_image, read_mask
from tracker._ranges import explicit_range
from tracker._results import Keypoints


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
    channels: str = "bgr",
    value_range: tuple[float, float] | None = None,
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
    channels : "bgr" or "rgb"
        Channel order of a colour array.
    value_range : (low, high), optional
        The values that mean black and white, where the type's usual range does not apply.
    backend : "auto", "cuda" or "cpu", optional
        By default the environment variable ``TRACKER_BACKEND``, or else "auto".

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
    settings = _settings.corner_settings(
        max_features, method, quality, min_distance, block_size, harris_k
    )
    _settings.choice("channels", channels, CHANNEL_ORDERS)
    backend = _backends.resolve(backend)
    checked = read_image("image", image, channels, explicit_range(value_range), backend)
    allowed = read_mask(mask, checked, backend)
    output = _backends.load(backend).detect_corners(checked, allowed, settings)
    return Keypoints(output, settings.max_features)
