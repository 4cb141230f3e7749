"""Turn a decoded frame into an upright array."""

import re
import struct
from typing import Any, cast

import numpy as np
from av import CodecContext, VideoFormat, VideoFrame
from av.sidedata.sidedata import SideDataContainer
from av.video.reformatter import VideoReformatter
from numpy.typing import NDArray

from tracker._video.orientation import Orientation

# Converting takes longer than decoding on many cores. More threads than these gain nothing.
_MAX_THREADS, _PIXELS_PER_THREAD = 4, 200_000

# For the colour matrices that FFmpeg does not convert, BT.601 or BT.2020. They keep the luma.
_NEAREST_MATRIX = {8: 6, 16: 6, 17: 6} | dict.fromkeys(range(10, 16), 9)

# How H.264's parameters begin in a profile of over 8 bits, if they go on to state no chroma.
_GREY_H264 = re.compile(rb"[\x27\x47\x67][\x6e\x7a\xf4]..[\xc0-\xff]", re.DOTALL)


def orientation_of(frame: VideoFrame) -> Orientation:
    """Read the display matrix, to the nearest quarter turn."""
    try:
        # In PyAV 17, `frame.side_data` would tie the frame into a cycle.
        matrix = SideDataContainer(frame).get("DISPLAYMATRIX")  # type: ignore[call-arg]
    except ValueError:  # PyAV 17 again, for a frame with side data that it has no name for
        return Orientation.of_tag((1, 8, 3, 6)[round(frame.rotation / 90) % 4])
    if matrix is None:
        return Orientation()
    a, b, _, c, d = struct.unpack_from("=5i", matrix)  # (x, y) goes to (ax + cy, bx + dy)
    if abs(b) + abs(c) > abs(a) + abs(d):
        return Orientation(True, b < 0, c < 0)
    return Orientation(False, d < 0, a < 0)


def own_depth(pixels: VideoFormat) -> int | None:
    """Return the bits of a grey, RGB or raw format of over 8, whose values are kept as they are."""
    if pixels.is_bayer:
        return 16 if pixels.bits_per_pixel > 8 else None
    colours = [each for each in pixels.components if not each.is_alpha]
    deep = colours[0].bits > 8 and (pixels.is_rgb or len(colours) == 1)
    return colours[0].bits if deep else None


def hides_grey(codec: CodecContext) -> bool:
    """FFmpeg decodes grey H.264 as YUV, with blank chroma."""
    return codec.name == "h264" and bool(_GREY_H264.search((codec.extradata or b"")[:16]))


class Converter:
    """Makes arrays of the frames of one video."""

    def __init__(self, first: VideoFrame, grey: bool = False) -> None:
        self._grey = grey
        self._orientation, self._scaler = orientation_of(first), VideoReformatter()

    def __call__(self, frame: VideoFrame) -> NDArray[Any]:
        if self._grey and frame.format.components[0].bits > 8:
            luma = np.frombuffer(cast(Any, frame.planes[0]), np.uint16).reshape(frame.height, -1)
            return self._orientation.apply(luma[:, : frame.width].copy())
        frame.colorspace = _NEAREST_MATRIX.get(frame.colorspace, frame.colorspace)
        bits = own_depth(frame.format)
        target = _deep_format(frame.format, bits) if bits else "bgr24"
        threads = min(frame.width * frame.height // _PIXELS_PER_THREAD, _MAX_THREADS) or 1
        converted = self._scaler.reformat(
            frame, format=target, interpolation="BICUBIC", threads=threads
        )
        image: NDArray[Any] = converted.to_ndarray()
        if target.startswith("gbr"):
            image = image[..., ::-1].copy()
        elif converted is frame:
            image = image.copy()  # the decoder may go on to use its own
        return self._orientation.apply(image)


def _deep_format(pixels: VideoFormat, bits: int) -> str:
    colour = pixels.is_rgb or pixels.is_bayer
    if "f32" in pixels.name or "f16" in pixels.name:
        return "gbrpf32le" if colour else "grayf32le"
    if bits >= 16:
        return "bgr48le" if colour else "gray16le"
    return f"gbrp{bits}le" if colour else f"gray{bits}le"
