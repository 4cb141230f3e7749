"""Bring large host images into pinned memory on cv2's threads, as grey.

The driver copies ordinary memory on one thread, which is most of a call's time. Making a colour
image grey on the way leaves a third as much to upload.
"""

import functools
import threading
from collections.abc import Sequence
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from tracker._contract.ranges import ValueRange
from tracker._runtime.arrays import Array, Stack
from tracker._runtime.context import StreamContext
from tracker._runtime.fences import Fence
from tracker._runtime.kernels import constant
from tracker._runtime.uploads import address_of

# With fewer bytes or threads, the driver is as quick.
_MIN_BYTES, _MIN_PLANE_BYTES, _MIN_THREADS = 900_000, 300_000, 4
_MAX_PIXELS = 64 << 20  # more would pin too much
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
    """Stages a tracker's steady frames through one buffer, with the checks made once."""

    def __init__(self) -> None:
        self._copy: NDArray[np.uint8] | None = None
        self._address = 0

    def upload(
        self, context: StreamContext, last: Fence | None, frame: NDArray[Any], rgb: bool
    ) -> int:
        """Return the grey image's address on the device, or 0 if it is left for `staged`.

        An earlier frame of this signature was staged. `last` is the tracker's latest work.
        """
        if (
            last is None
            or not (last.passed or last.is_done())
            or context.callers_stream is not None
        ):
            return 0
        if context.last_work is not last and not context.is_idle():
            return 0
        # Pinned memory is some other object's, unless it was locked in place, which is rare.
        if frame.base is not None and context.runtime.device.driver.is_pinned(address_of(frame)):
            return 0
        if _pool.locked() or cv2.getNumThreads() < _MIN_THREADS:
            return 0
        if (copy := self._copy) is None:
            height, width = frame.shape[:2]
            try:
                copy = context.runtime.pinned.allocate_array(height * width).reshape(height, width)
            except MemoryError:
                return 0
            self._copy, self._address = copy, address_of(copy)
        with _pool:
            _copy_as_grey(frame, copy, rgb)
        return context.known_pinned_input(self._address, copy.size, copy)


def _copied(
    context: StreamContext, images: Sequence[NDArray[Any]], rgb: bool
) -> NDArray[np.uint8] | None:
    """The images are uint8, and have one shape and one set of strides."""
    first = images[0]
    shape = len(images), *first.shape[:2]
    pixels = shape[0] * shape[1] * shape[2]
    if context.runtime.device.driver.is_pinned(address_of(first)):
        return None
    if pixels > _MAX_PIXELS or not _suits_opencv(first) or _pool.locked():
        return None
    try:
        with _pool:
            copies = context.runtime.pinned.allocate_array(pixels).reshape(shape)
            for image, copy in zip(images, copies, strict=True):
                _copy_as_grey(image, copy, rgb)
    except MemoryError:  # the driver's way needs no pinned memory of ours
        return None
    return copies


def _copy_as_grey(image: NDArray[Any], copy: NDArray[np.uint8], rgb: bool) -> None:
    if image.ndim == 2:  # cv2's own copy is serial. This changes no byte, and is parallel
        cv2.threshold(image, 0, 0, cv2.THRESH_TOZERO, copy)
    else:
        cv2.cvtColor(image, cv2.COLOR_RGB2GRAY if rgb else cv2.COLOR_BGR2GRAY, copy)


def _suits_opencv(image: NDArray[Any]) -> bool:
    """cv2 would first copy, serially, an image whose rows have gaps or run backward."""
    row = image[0]
    plain = row.flags.c_contiguous and image.strides[0] >= row.nbytes
    return plain and cv2.getNumThreads() >= _MIN_THREADS and (row.ndim == 1 or _has_our_grey())


@functools.cache
def _has_our_grey() -> bool:
    """A build for another processor may round otherwise, and a frame's place must not matter."""
    colours = np.random.default_rng(0).integers(0, 256, (64, 256, 3), np.uint8)
    ours = (colours @ np.array(_GREY_WEIGHTS) + (1 << 14)) >> 15
    return np.array_equal(cv2.cvtColor(colours, cv2.COLOR_BGR2GRAY), ours)
