"""Read the caller's images and masks, in whatever form they come."""

from typing import Any

import numpy as np

from tracker._contract import ranges
from tracker._contract.checks import choice, integer
from tracker._contract.inputs import Image
from tracker._contract.ranges import ValueRange
from tracker._runtime.arrays import Array, DeviceArray, rows_of
from tracker._runtime.gpus import to_numpy
from tracker._runtime.interop import as_array

MAX_SIDE = 16_384
CHANNEL_ORDERS = ("bgr", "rgb", "nv12")
_CHANNEL_COUNTS = (1, 3, 4)
_UINT8 = np.dtype(np.uint8)
_PIL_GREY_MODES = ("1", "L", "I", "F", "I;16", "I;16L", "I;16B", "I;16N")


def read_image(
    name: str, image: Any, channels: str, value_range: ValueRange | None, backend: str
) -> Image:
    """Check an image and bring it to (H, W) or (H, W, C), copying only what must be converted."""
    rgb = channels != "bgr" and choice("channels", channels, CHANNEL_ORDERS) == "rgb"
    if hasattr(image, "getbands") and hasattr(image, "mode"):  # PIL
        _check_size(name, image.size)
        if image.mode not in (*_PIL_GREY_MODES, "RGB", "RGBA"):
            image = image.convert("RGB")
        rgb, channels = True, "rgb"
    pixels = _read_pixels(name, image, backend, channels == "nv12")
    if value_range is None and pixels.dtype != _UINT8:
        value_range = ranges.type_range(pixels.dtype)
    if type(image) is not np.ndarray and isinstance(image, np.ndarray) and np.ma.is_masked(image):
        absent = _read_pixels(name, np.ma.getmaskarray(image), backend, channels == "nv12")
        floats = np.array(
            pixels, None if pixels.dtype.kind == "f" else np.promote_types(pixels.dtype, "f4")
        )
        floats[np.asarray(absent)] = np.nan
        pixels, value_range = floats, value_range or ranges.BYTES
    if value_range and isinstance(pixels, np.ndarray) and not _suits_kernels(pixels):
        pixels = pixels.astype(pixels.dtype.newbyteorder("=") if pixels.itemsize <= 8 else float)
    return Image(name, pixels, rgb, value_range)


def read_pair(
    previous: Any, current: Any, channels: str, value_range: ValueRange | None, backend: str
) -> tuple[Image, Image]:
    """As `read_image`, for the two frames of a step."""
    first = read_image("previous", previous, channels, value_range, backend)
    second = read_image("current", current, channels, value_range, backend)
    if first.size != second.size:
        raise ValueError(
            f"previous is {describe_size(first.size)} but current is {describe_size(second.size)}; "
            "they must be the same size"
        )
    return first, second


def _suits_kernels(pixels: np.ndarray[Any, Any]) -> bool:
    return pixels.dtype.isnative and pixels.flags.aligned and pixels.itemsize <= 8


def read_mask(mask: Any, image: Image, backend: str) -> Array | None:
    """Check a mask, whose non-zero pixels allow corners. A host mask comes back as uint8."""
    if mask is None:
        return None
    pixels = _read_pixels("mask", mask, backend)
    if pixels.shape != image.pixels.shape[:2]:
        raise ValueError(
            f"mask has shape {pixels.shape}, but must have one value for each pixel of "
            f"{image.name}: shape {image.pixels.shape[:2]}"
        )
    return _as_mask(pixels)


def read_mask_image(name: str, mask: Any, backend: str) -> Image:
    """As `read_mask`, for one of any size."""
    pixels = _read_pixels(name, mask, backend)
    if len(pixels.shape) != 2:
        raise ValueError(f"{name} has shape {pixels.shape}, but must have one channel")
    return Image(name, _as_mask(pixels), False, None)


def _as_mask(pixels: Array) -> Array:
    """Every type of one byte counts as uint8."""
    if isinstance(pixels, DeviceArray):
        return pixels._replace(dtype=_UINT8) if pixels.dtype.itemsize == 1 else pixels
    allowed: np.ndarray[Any, Any] = pixels if pixels.itemsize == 1 else pixels != 0
    return allowed.view(np.uint8)


def example_frames(frame: Any, channels: str) -> list[Any]:
    """Return the example that a `warm_up` was given, or blank frames of its (width, height)."""
    if not (isinstance(frame, (tuple, list)) and all(np.ndim(side) == 0 for side in frame)):
        return [frame]
    if len(frame) != 2:
        raise ValueError(f"frame must be (width, height) or an example image, not {frame!r}")
    width, height = (integer("each side of frame", side, 1, MAX_SIDE) for side in frame)
    if channels == "nv12":
        return [np.zeros((height + (height + 1) // 2, width), np.uint8)]
    return [np.zeros(shape, np.uint8) for shape in ((height, width), (height, width, 3))]


def size_changed(size: tuple[int, int], before: tuple[int, int]) -> ValueError:
    """The error for a tracker's frame of another size."""
    return ValueError(
        f"frame is {describe_size(size)} but the frames before it were "
        f"{describe_size(before)}; call reset() to change size"
    )


def describe_size(size: tuple[int, int]) -> str:
    return f"{size[0]}x{size[1]} (shape {size[::-1]})"


def _read_pixels(name: str, image: Any, backend: str, nv12: bool = False) -> Array:
    if image is None:
        raise ValueError(
            f"{name} is None: did reading it fail? "
            "(cv2.imread and VideoCapture.read give None for a missing file or an ended video)"
        )
    pixels = as_array(name, image)
    shape = pixels.shape
    if 0 in shape:
        raise ValueError(f"{name} is empty: its shape is {shape}")
    if len(shape) != 2:
        pixels = _channels_last(name, pixels)
        shape = pixels.shape
    if nv12:
        pixels = _luma(name, pixels)
        shape = pixels.shape
    if shape[0] > MAX_SIDE or shape[1] > MAX_SIDE:
        _check_size(name, (shape[1], shape[0]))
    return to_numpy(pixels) if backend == "cpu" else pixels


def _check_size(name: str, size: tuple[int, int]) -> None:
    if max(size) > MAX_SIDE:
        raise ValueError(
            f"{name} is {describe_size(size)}; the limit is {MAX_SIDE:,} pixels a side"
        )


def _luma(name: str, surface: Array) -> Array:
    """H rows of luma come first, then H / 2 of chroma, rounded up."""
    shape = surface.shape
    if len(shape) != 2 or shape[0] % 3 == 1:
        raise ValueError(
            f"{name} has shape {shape}, but with channels='nv12' it must be (height * 3 / 2, width)"
        )
    return rows_of(surface, range(2 * shape[0] // 3))


def _channels_last(name: str, pixels: Array) -> Array:
    shape = pixels.shape
    if len(shape) == 4 and shape[0] == 1:  # a batch of one
        return _channels_last(name, pixels.squeeze(0))
    if len(shape) != 3 or not (shape[0] in _CHANNEL_COUNTS or shape[2] in _CHANNEL_COUNTS):
        raise ValueError(
            f"{name} has shape {shape}; an image is (height, width), or "
            "(height, width, channels) or (channels, height, width) with 1, 3 or 4 channels"
        )
    if shape[2] not in _CHANNEL_COUNTS:
        pixels = pixels.transpose((1, 2, 0))
    return pixels.squeeze(2) if pixels.shape[2] == 1 else pixels
