"""Bring large host images into pinned memory on cv2's threads, as grey; and large results back.

The driver copies ordinary memory on one thread, which is most of a call's time. Making a colour
image grey on the way leaves a third as much to upload.
"""

import contextlib
import functools
import math
import threading
from collections.abc import Sequence
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from tracker._contract.inputs import Image
from tracker._contract.ranges import ValueRange
from tracker._cuda.common.geometry import Size
from tracker._opencv import busy_decoders
from tracker._runtime.arrays import Array, DeviceArray, Stack
from tracker._runtime.context import StreamContext
from tracker._runtime.kernels import constant
from tracker._runtime.runtime import Runtime
from tracker._runtime.sizes import round_up
from tracker._runtime.table import DeviceTable
from tracker._runtime.uploads import address_of

# With fewer bytes or threads, the driver is as quick.
_MIN_BYTES, _MIN_PLANE_BYTES, _MIN_THREADS = 900_000, 300_000, 4
_MAX_PIXELS = 64 << 20  # more would pin too much
_PIECE_BYTES = 8 << 20  # of a result, at a time
_LINE = 128  # bytes; the GPU reads host memory twice as fast in whole lines
_GREY_WEIGHTS = [constant("image/ingest.cuh", name) for name in ("BLUE", "GREEN", "RED")]
# cv2's threads serve one call at a time, and run a second one serially, which is slower still.
_pool = threading.Lock()


def staged(
    context: StreamContext, pixels: Array, rgb: bool, value_range: ValueRange | None
) -> Array:
    """Return an image as it is, or as pinned grey bytes if that is quicker. Its GPU is current."""
    if type(pixels) is not np.ndarray or pixels.nbytes < _MIN_BYTES or value_range:
        return pixels
    copies = _copied(context, [pixels], rgb)
    return pixels if copies is None else copies[0]


def staged_colours(context: StreamContext, image: Image) -> Array:
    """As `staged`, but a colour image stays one."""
    pixels = image.pixels
    if len(pixels.shape) == 2:
        return staged(context, pixels, False, image.value_range)
    if not isinstance(pixels, np.ndarray) or not pixels.flags.c_contiguous:
        return pixels
    rows = staged(context, pixels.reshape(len(pixels), -1), False, image.value_range)
    return np.asarray(rows).reshape(pixels.shape)


def staged_pair(context: StreamContext, previous: Image, current: Image) -> tuple[Array, Array]:
    return (
        staged(context, previous.pixels, previous.rgb, previous.value_range),
        staged(context, current.pixels, current.rgb, current.value_range),
    )


def staged_stack(context: StreamContext, stack: Stack, rgb: bool) -> Stack:
    """As `staged`, for every camera's image, which has no `value_range`."""
    if isinstance(stack, np.ndarray) and stack.flags.c_contiguous:
        rows = stack.reshape(-1, *stack.shape[2:])
        copy = staged(context, rows, rgb, None)
        return stack if copy is rows else np.asarray(copy).reshape(stack.shape[:3])
    if not isinstance(stack, list) or stack[0].nbytes < _MIN_PLANE_BYTES:
        return stack
    copies = _copied(context, stack, rgb)
    return stack if copies is None else copies


class Stager:
    """Puts a tracker's steady frames in one pinned grey image, which the GPU reads where it is.

    That spares the call that uploads it. The frames are contiguous uint8, and have one size.
    """

    def __init__(self, runtime: Runtime, size: Size) -> None:
        width, height = size
        with runtime:
            rows = runtime.pinned.allocate_array(round_up(width, _LINE) * height).reshape(
                height, -1
            )
        self._pixels, self._is_pinned = rows[:, :width], runtime.device.driver.is_pinned
        self.image = DeviceArray(address_of(rows), (height, width), rows.strides, rows.dtype)

    @staticmethod
    def suits(runtime: Runtime, frame: NDArray[Any]) -> bool:
        """Whether frames of this signature may gain by it."""
        if runtime.device.driver.is_pinned(address_of(frame)):
            return False
        colour = frame.ndim == 3 and frame.nbytes >= _MIN_BYTES and _has_our_grey()
        return (frame.ndim == 2 or colour) and math.prod(frame.shape[:2]) <= _MAX_PIXELS

    def fill(self, frame: NDArray[Any], rgb: bool) -> bool:
        """Return False if the driver would copy the frame sooner. The last one has been read."""
        # Pinned memory is some other object's, unless it was locked in place, which is rare.
        if frame.base is not None and self._is_pinned(address_of(frame)):
            return False
        if frame.nbytes >= _MIN_BYTES and _has_threads():
            with _pool:
                _copy_as_grey(frame, self._pixels, rgb)
        elif frame.ndim == 2 and frame.nbytes < _MIN_BYTES:
            self._pixels[...] = frame
        else:
            return False
        return True


def fetched(table: DeviceTable, name: str, into: NDArray[Any] | None = None) -> NDArray[Any]:
    """Wait, and return a column that is always full: in a contiguous array, if one is given."""
    table.wait()
    dtype, shape, _ = table.layout.columns[name]
    array = np.empty(shape, dtype) if into is None else into
    rows = np.asarray(array).reshape(len(array), -1).view(np.uint8)
    runtime, start, step = table.runtime, table.address(name), _PIECE_BYTES // rows.shape[1]
    pinned = None
    if rows.nbytes >= _MIN_BYTES and _has_threads():
        with contextlib.suppress(MemoryError), runtime:
            pinned = runtime.pinned.allocate_array(rows[:step].nbytes).reshape(-1, rows.shape[1])
    if pinned is None:
        runtime.download_into(rows, start)
        return array
    for top in range(0, len(rows), step):
        piece = rows[top : top + step]
        runtime.download_into(pinned[: len(piece)], start + top * rows.shape[1])
        with _pool:
            _copy_bytes(pinned[: len(piece)], piece)
    return array


def _copied(
    context: StreamContext, images: Sequence[NDArray[Any]], rgb: bool
) -> NDArray[np.uint8] | None:
    """The images are uint8, and have one shape and one set of strides."""
    first = images[0]
    shape = len(images), *first.shape[:2]
    pixels = shape[0] * shape[1] * shape[2]
    if context.runtime.device.driver.is_pinned(address_of(first)):
        return None
    if pixels > _MAX_PIXELS or not _has_threads() or not _suits_opencv(first):
        return None
    try:
        with _pool:
            copies = context.runtime.pinned.allocate_array(pixels).reshape(shape)
            for image, copy in zip(images, copies, strict=True):
                _copy_as_grey(image, copy, rgb)
    except MemoryError:  # the driver's way needs no pinned memory of ours
        return None
    return copies


def _has_threads() -> bool:
    """A caller that waits for a decoder has time to spare, and the decoder needs the cores."""
    return not (busy_decoders or _pool.locked()) and cv2.getNumThreads() >= _MIN_THREADS


def _copy_bytes(rows: NDArray[np.uint8], copy: NDArray[np.uint8]) -> None:
    """cv2's own copy is serial. This changes no byte, and is parallel."""
    cv2.threshold(rows, 0, 0, cv2.THRESH_TOZERO, copy)


def _copy_as_grey(image: NDArray[Any], copy: NDArray[np.uint8], rgb: bool) -> None:
    if image.ndim == 2:
        _copy_bytes(image, copy)
    else:
        cv2.cvtColor(image, cv2.COLOR_RGB2GRAY if rgb else cv2.COLOR_BGR2GRAY, copy)


def _suits_opencv(image: NDArray[Any]) -> bool:
    """cv2 would first copy, serially, an image whose rows have gaps or run backward."""
    row = image[0]
    plain = row.flags.c_contiguous and image.strides[0] >= row.nbytes
    return plain and (row.ndim == 1 or _has_our_grey())


@functools.cache
def _has_our_grey() -> bool:
    """A build for another processor may round otherwise, and a frame's place must not matter."""
    colours = np.random.default_rng(0).integers(0, 256, (64, 256, 3), np.uint8)
    ours = (colours @ np.array(_GREY_WEIGHTS) + (1 << 14)) >> 15
    return np.array_equal(cv2.cvtColor(colours, cv2.COLOR_BGR2GRAY), ours)
