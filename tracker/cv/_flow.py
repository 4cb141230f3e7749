"""The GPU form of `calcOpticalFlowPyrLK`."""

import functools
from typing import Any

import cv2
import numpy as np

from tracker import _opencv
from tracker._contract.settings import flow_settings
from tracker._cuda.flow.points import ERROR_KINDS, track_points
from tracker._cuda.flow.window import geometry
from tracker._inputs.images import read_image
from tracker._inputs.points import read_points
from tracker.cv import _arguments as read
from tracker.cv import _sizes
from tracker.cv._arrays import deliver, first_cupy, target, unmasked
from tracker.cv._routing import require_gpu
from tracker.cv._stand_ins import function_stand_in

_FLAGS = cv2.OPTFLOW_USE_INITIAL_FLOW | cv2.OPTFLOW_LK_GET_MIN_EIGENVALS


def _lucas_kanade(
    prevImg: Any,
    nextImg: Any,
    prevPts: Any,
    nextPts: Any,
    status: Any = None,
    err: Any = None,
    winSize: Any = (21, 21),
    maxLevel: Any = 3,
    criteria: Any = (cv2.TERM_CRITERIA_COUNT | cv2.TERM_CRITERIA_EPS, 30, 0.01),
    flags: Any = 0,
    minEigThreshold: Any = 1e-4,
) -> tuple[Any, ...]:
    inputs = prevImg, nextImg, prevPts, nextPts
    count, first = read.points("prevPts", prevPts), read.image("prevImg", prevImg, read.ANY_COLOUR)
    require_gpu(_sizes.flow_wins(first.size, count), *inputs)
    second = read.image("nextImg", nextImg, read.ANY_COLOUR)
    if second.shape[:2] != first.shape[:2] or second.size != first.size:
        raise ValueError("the images differ in size or channels")
    channels = first.shape[2] if first.ndim == 3 else 1
    flags = read.integer("flags", flags)
    if flags & ~_FLAGS:
        raise ValueError("flags has an unknown bit")
    iterations, epsilon = read.criteria(criteria, 30, 0.01)
    settings = flow_settings(
        read.size("winSize", winSize),
        min(read.integer("maxLevel", maxLevel), 30),
        iterations,
        min(epsilon, 10),
        read.number("minEigThreshold", minEigThreshold),
    )
    if not geometry(settings.window, channels).fits:
        raise ValueError("winSize is too large for a colour image")
    shape, guesses = prevPts.shape, None
    if flags & cv2.OPTFLOW_USE_INITIAL_FLOW:
        if read.points("nextPts", nextPts) != count:
            raise ValueError("nextPts and prevPts differ in length")
        shape, guesses = nextPts.shape, read_points("nextPts", nextPts, "cuda")
    if nextPts is not None and _overlap(prevPts, nextPts):  # cv2 then reads what it has written
        raise ValueError("nextPts and prevPts share their memory")
    outputs = {
        "points": (shape, np.float32, target("nextPts", nextPts, shape, np.float32)),
        "status": ((count, 1), np.uint8, target("status", status, (count, 1), np.uint8)),
        "errors": ((count, 1), np.float32, target("err", err, (count, 1), np.float32)),
    }
    table = track_points(
        read_image("prevImg", unmasked(prevImg), "bgr", None, "cuda"),
        read_image("nextImg", unmasked(nextImg), "bgr", None, "cuda"),
        read_points("prevPts", prevPts, "cuda"),
        guesses,
        count,
        settings,
        ERROR_KINDS["EIGENVALUE" if flags & cv2.OPTFLOW_LK_GET_MIN_EIGENVALS else "WHERE_TRACKED"],
        channels,
    )
    on_gpu = first_cupy(*inputs) is not None  # then the host need not wait
    read_column = (lambda name: table.view(name, count)) if on_gpu else table.copy
    return tuple(
        deliver(read_column(name).view(dtype).reshape(shape), into, None)
        for name, (shape, dtype, into) in outputs.items()
    )


def _overlap(first: Any, second: Any) -> bool:
    on_host = isinstance(first, np.ndarray) and isinstance(second, np.ndarray)
    return np.may_share_memory(first, second) if on_host else first is second


@functools.wraps(_opencv.calcOpticalFlowPyrLK)
def _on_cv2(*arguments: Any, **named: Any) -> Any:
    """Before 5.1, cv2 never returns from tracking a point in an empty image."""
    given = dict(zip(("prevImg", "nextImg", "prevPts"), arguments, strict=False)) | named
    for name in ("prevImg", "nextImg"):
        if name in given and _is_empty(given[name]) and not _is_empty(given.get("prevPts")):
            error = cv2.error(message := f"{name} is empty in function 'calcOpticalFlowPyrLK'")
            error.code, error.msg, error.err = cv2.Error.StsAssert, message, f"{name} is empty"
            error.func, error.file, error.line = "calcOpticalFlowPyrLK", __file__, 0
            raise error
    return _opencv.calcOpticalFlowPyrLK(*arguments, **named)


def _is_empty(value: Any) -> bool:
    if isinstance(value, cv2.UMat):  # which tells no size, and may be costly to download
        try:
            cv2.resize(value, (1, 1), interpolation=cv2.INTER_NEAREST)
        except cv2.error:
            return True
    return value is None or (isinstance(value, np.ndarray) and not value.size)


REPLACEMENTS = function_stand_in(_on_cv2, _lucas_kanade)
