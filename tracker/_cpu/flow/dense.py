"""Dense flow by cv2, and what kernels/flow/dense/field.cu does with a field."""

from collections.abc import Iterator
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from tracker import _opencv
from tracker._contract.dense import DenseSettings, DisSettings, FarnebackSettings, Field
from tracker._contract.inputs import Image, Points
from tracker._cpu.constants import Constants
from tracker._cpu.flow.lucas_kanade import Floats, Pixels, inside
from tracker._cpu.image.grey import Frame
from tracker._cpu.image.squares import square_of

_FIELD, _INPUTS = Constants("flow/dense/field.cu"), Constants("flow/dense/inputs.cu")
_PIECE = 1 << 18  # pixels or points at a time, which bounds NumPy's temporary arrays

Columns = dict[str, NDArray[Any]]


def dense_flow(
    previous: Image, current: Image, initial: Field | None, settings: DenseSettings, check: bool
) -> Columns:
    first, second = Frame(previous, settings.reach), Frame(current, settings.reach)
    images = first.grey(second), second.grey(first)
    guess = None if initial is None else _usable(np.asarray(initial))
    back = (
        flow_between(images[1], images[0], None if guess is None else -guess, settings)
        if check
        else None
    )
    flow = flow_between(*images, guess, settings)
    columns = {"frames": np.vstack(images), "flow": flow}
    if first.gaps.exist or second.gaps.exist:
        for starts, forward in _pieces(flow):
            forward[first.gaps.are_near(starts) | second.gaps.are_near(starts + forward)] = np.nan
    if back is not None:
        marks = [_consistent(starts, forward, back) for starts, forward in _pieces(flow)]
        columns["consistent"] = np.concatenate(marks).reshape(flow.shape[:2])
    return columns


def sample_field(field: Columns, points: Points, capacity: int) -> Columns:
    starts, flow = np.asarray(points), field["flow"]
    height, width = flow.shape[:2]
    ends = starts + interpolated(flow, starts)
    found = inside(starts, (width, height)) & inside(ends, (width, height))
    if "consistent" in field:
        x, y = (starts[found] + np.float32(0.5)).astype(int).T
        found[found] = field["consistent"][y, x]
    errors, rows = np.full(len(starts), np.inf, np.float32), np.flatnonzero(found)
    first, second = field["frames"].reshape(2, height, -1, 1)[:, :, :width]
    window = square_of(_FIELD.ERROR_REACH).T
    for begin in range(0, len(rows), count := _PIECE // len(window)):
        piece = rows[begin : begin + count]
        before = interpolated(first, starts[piece, None] + window)
        after = interpolated(second, ends[piece, None] + window)
        errors[piece] = np.abs(after - before).mean(axis=(1, 2))
    return {"points": ends, "found": found, "errors": errors}


def _usable(initial: NDArray[Any]) -> Floats:
    """Return a copy, which cv2 will overwrite."""
    guess = np.array(initial, order="C")
    guess[~(np.abs(guess) < _INPUTS.MAX_FLOW).all(axis=2)] = 0
    return guess


def flow_between(first: Pixels, second: Pixels, guess: Any, settings: DenseSettings) -> Floats:
    if isinstance(settings, FarnebackSettings):
        flags = cv2.OPTFLOW_FARNEBACK_GAUSSIAN * settings.gaussian
        flags |= cv2.OPTFLOW_USE_INITIAL_FLOW * (guess is not None)
        return _opencv.calcOpticalFlowFarneback(first, second, guess, *settings[:-1], flags)
    flow: Floats = _dis(settings, first.shape[::-1]).calc(first, second, guess)
    return flow


def _dis(settings: DisSettings, size: Any) -> Any:
    """The presets all have cv2's own weights for the refinement."""
    dis = _opencv.DISOpticalFlow.create()
    # Left to choose for a small frame, cv2 goes by its width alone, and can crash on a low one.
    dis.setFinestScale(settings.levels(size).start)
    dis.setPatchStride(settings.stride)
    dis.setGradientDescentIterations(settings.descents)
    dis.setVariationalRefinementIterations(settings.refinements)
    return dis


def _pieces(flow: Floats) -> Iterator[tuple[Floats, Floats]]:
    """Yield pixels' places, and views of their flows."""
    vectors = flow.reshape(-1, 2)
    for begin in range(0, len(vectors), _PIECE):
        forward = vectors[begin : begin + _PIECE]
        rows, across = np.divmod(np.arange(begin, begin + len(forward)), flow.shape[1])
        yield np.stack([across, rows], axis=1, dtype=np.float32), forward


def _consistent(starts: Floats, forward: Floats, back: Floats) -> NDArray[np.bool_]:
    ends, (height, width) = starts + forward, back.shape[:2]
    backward = interpolated(back, ends)
    allowed = _FIELD.SHARE * (_squared(forward) + _squared(backward)) + _FIELD.SLACK
    returns = _squared(forward + backward) <= allowed
    return np.asarray(returns & inside(ends + np.float32(0.5), (width + 1, height + 1)))


def _squared(vectors: Floats) -> Floats:
    return np.asarray(vectors[:, 0] ** 2 + vectors[:, 1] ** 2)


def interpolated(plane: NDArray[Any], points: Floats) -> Floats:
    """`plane` is (H, W, C). Points outside it take its edge; cv2.remap would round their places."""
    last = np.array([plane.shape[1] - 1, plane.shape[0] - 1], np.float32)
    places = np.fmin(np.fmax(points, 0), last)
    low = np.floor(places)
    shares, high = places - low, np.minimum(low + 1, last).astype(np.intp)
    left, top, right, bottom = (
        ends[..., n] for ends in (low.astype(np.intp), high) for n in (0, 1)
    )

    def along(row: NDArray[np.intp]) -> Floats:
        start = plane[row, left].astype(np.float32, copy=False)
        return np.asarray(start + (plane[row, right] - start) * shares[..., :1])

    upper = along(top)
    return np.asarray(upper + (along(bottom) - upper) * shares[..., 1:])
