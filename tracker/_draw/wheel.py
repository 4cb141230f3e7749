"""Draw a flow field in the colours of the Middlebury benchmark (Baker et al. 2011)."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from tracker._api.flow_field import FlowField
from tracker._contract.checks import choice, number
from tracker._inputs.fields import read_vectors

# Red, yellow, green, cyan, blue, magenta and red again, and how many steps of hue part them.
_HUES = np.array([[1, 0, 0], [1, 1, 0], [0, 1, 0], [0, 1, 1], [0, 0, 1], [1, 0, 1], [1, 0, 0]])
_STEPS = np.cumsum([0, 15, 6, 4, 11, 13, 6])
_TABLE_ROWS = 2048
_DIMMED = 0.75  # the brightness of a flow beyond the scale
_UNKNOWN = 1e9  # pixels; .flo files mark unknown flow by more than this
_SCALE_QUANTILE = 0.99  # so that a few wild vectors do not bleach the rest


def draw_flow(
    field: Any, *, max_flow: float | None = None, channels: str = "bgr"
) -> NDArray[np.uint8]:
    """Colour each pixel by its flow: the hue is the direction, and the saturation the length.

    Rightward is red, downward yellow, leftward cyan and upward violet. A still pixel is white, and
    one with no flow is black.

    Parameters
    ----------
    field : FlowField, or array (H, W, 2)
    max_flow : float, optional
        The length in pixels that has full colour; a longer flow is dimmed. Set it to compare
        frames. By default 99% of this field's flows are no longer, and none is dimmed.
    channels : "bgr" or "rgb"
        The picture's channel order.

    Returns
    -------
    ndarray, uint8 (H, W, 3)

    Examples
    --------
    >>> cv2.imwrite("flow.png", draw_flow(dense_flow(first, second)))
    """
    rgb = choice("channels", channels, ("bgr", "rgb")) == "rgb"
    if max_flow is not None:
        max_flow = number("max_flow", max_flow, 1 / _UNKNOWN, _UNKNOWN)
    vectors = field.flow if isinstance(field, FlowField) else read_vectors("field", field, "cpu")
    if len(vectors.shape) != 3 or vectors.shape[2] != 2:
        raise ValueError(f"field has shape {vectors.shape}; a flow field is (height, width, 2)")
    x, y = np.moveaxis(np.asarray(vectors), 2, 0)
    with np.errstate(over="ignore"):
        lengths = np.hypot(x, y)
    known = lengths < _UNKNOWN
    scale = max_flow or (known.any() and np.quantile(lengths[known], _SCALE_QUANTILE))
    scale = scale or lengths.max(initial=0, where=known) or 1
    # Adding zero turns -0 into 0, which would otherwise lie across the wheel's seam.
    turns = np.where(known, np.arctan2(-(y + 0), -x), 0) / np.float32(2 * np.pi) + np.float32(0.5)
    colours = _wheel(rgb).take(np.rint(turns * (_TABLE_ROWS - 1)).astype(np.intp), axis=0)
    colours = 1 - (1 - colours) * (np.fmin(lengths, scale) / np.float32(scale))[..., None]
    if max_flow is not None:
        colours[lengths > max_flow] *= _DIMMED
    colours[~known] = 0
    return np.asarray(np.rint(255 * colours), np.uint8)


def _wheel(rgb: bool) -> NDArray[np.float32]:
    """The colour of each direction. The benchmark's wheel stops one step short of red."""
    steps = np.linspace(0, _STEPS[-1] - 1, _TABLE_ROWS)
    primaries = _HUES.T if rgb else _HUES.T[::-1]
    return np.stack([np.interp(steps, _STEPS, each) for each in primaries], 1, dtype=np.float32)
