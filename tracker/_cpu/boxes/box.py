"""One box from frame to frame, as in fit.cu and finish.cu in kernels/boxes."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tracker._cpu.boxes.consensus import CELLS, CENTRALITY, MIN_CORNERS, BoxModel, fit_box
from tracker._cpu.boxes.corners import find_corners, level_of
from tracker._cpu.boxes.edges import Edges, centre_of, is_valid, reach_of, resized, shifted
from tracker._cpu.boxes.flow import Scene, as_complex
from tracker._cpu.boxes.lean import Leans, measure_leans
from tracker._cpu.boxes.look import Look
from tracker._cpu.boxes.picture import Picture, take_picture
from tracker._cpu.boxes.ring import NO_STEP, StepBack, Surroundings, step_back
from tracker._cpu.boxes.shape import Shape, follow_shape
from tracker._cpu.boxes.verdict import Carrier, Testimony, Verdict
from tracker._cpu.boxes.view import Colours
from tracker._cpu.constants import Constants
from tracker._cpu.image.gaps import Gaps

_K, _SHAPE = Constants("boxes/fit.cu"), Constants("boxes/shape.cu")
STILL = np.zeros(2, np.float32)


class Box(NamedTuple):
    """`Box` in state.cuh, with its cells."""

    id: int
    edges: Edges
    velocity: NDArray[np.float32]  # (2,), pixels a frame
    look: Look | None  # None if its edges are not valid
    confidence: float = 1.0  # zero once lost
    model: BoxModel = BoxModel()
    level: int = 0
    corners: NDArray[np.float32] = np.empty((0, 2), np.float32)  # (CORNERS, 2), at `level`
    picture: Picture | None = None
    frames_away: int = 0
    clear_sides: NDArray[np.bool_] = np.zeros(4, bool)
    turned: bool = False
    led: bool = False
    leans: Leans | None = None
    shape: Shape | None = None
    flexible: bool = False
    misses: int = 0


def rectangles(boxes: list[Box]) -> NDArray[np.float32]:
    return np.array([box.edges for box in boxes], np.float32).reshape(-1, 4)


def moved(
    box: Box,
    moves: NDArray[Any],
    around: Surroundings,
    levels: list[NDArray[Any]],
    gaps: Gaps,
    min_confidence: float,
) -> tuple[Box, bool]:
    """Carry a rigid box into the frame `levels`, given its cells' complex moves.

    Also return whether it may have changed its shape.
    """
    picture = box.picture
    assert picture is not None
    pixels, size = levels[picture.level], levels[0].shape[::-1]
    carried, back = _carried_by_corners(box, moves, around, min_confidence)
    mixed = carried.model.mixed and not picture.plain
    verdict = Verdict(picture, pixels, shifted(box.edges, box.velocity))
    proven = box.model.usual_tolerance > 0
    corners = Testimony(carried.edges, carried.confidence, proven, mixed)
    carrier = verdict.judge(corners, box.led, gaps, around.scene)
    bends = verdict.missed > (_K.WHOLE_FIT if picture.plain else _K.BENT_MISSES)
    bends = bends and _may_bend(box, carried, carrier)
    if carrier is Carrier.CORNERS and carried.model.split.parted > _K.MAX_PARTED:
        return _lost(box, size), bends
    worn = box.turned or verdict.missed >= (_K.WORN if back.centred else _K.WELL_WORN)
    slid = back.step.any() and worn and not mixed and not _is_leaving(carried, size)
    rigid = box.model.usual_tolerance <= _K.RIGID_TOLERANCE
    if carrier is Carrier.PICTURE and 1 - verdict.missed >= min_confidence:
        pace = centre_of(verdict.edges) - centre_of(box.edges)
        if box.led:
            pace = box.velocity + _K.PACE_RATE * (pace - box.velocity)
        carried = box._replace(
            edges=verdict.edges, velocity=pace, confidence=1 - verdict.missed, led=picture.plain
        )
    elif carrier is Carrier.CORNERS and slid:
        edges = shifted(carried.edges, back.step * 2**box.level)
        return carried._replace(edges=edges, turned=True, picture=None), False
    elif carrier is not Carrier.CORNERS or (box.turned and rigid and verdict.missed > _K.WORN_OUT):
        return _lost(box, size), bends
    return carried._replace(picture=picture.relit(pixels, carried.edges)), bends


def reshaped(last: Box, box: Box, frame: Colours, scene: Scene, min_confidence: float) -> Box:
    """Carry a box by its shape, if that can. `box` is what its corners have made of `last`."""
    assert last.shape is not None
    edges, slip, confidence = follow_shape(frame, shifted(last.edges, last.velocity), last.shape)
    takeover = max(_SHAPE.TAKEOVER, _SHAPE.TAKEOVER_SHARE * box.confidence)
    least = max(min_confidence, 0 if last.flexible else takeover)
    if confidence < least or not is_valid(edges) or (frame.is_relit and scene.is_cut):
        return _lost(last, frame.grey.shape[::-1]) if last.flexible else box
    velocity = last.velocity + _SHAPE.VELOCITY_RATE * slip
    return last._replace(edges=edges, velocity=velocity, confidence=confidence, flexible=True)


def with_corners(box: Box, levels: list[NDArray[Any]]) -> Box:
    """Ready a live box for the next frame, or lose it if there is nothing to follow."""
    if is_valid(box.edges):
        level = level_of(box.edges, len(levels) - 1)
        pixels, edges = levels[level], box.edges / 2**level
        corners = find_corners(pixels, edges)
        found = np.isfinite(corners[:CELLS, 0])
        picture = box.picture or take_picture(pixels, level, edges)
        leans = measure_leans(pixels, edges, box.leans)
        if not leans.fallen and picture and (found.sum() >= MIN_CORNERS or picture.stands_out):
            model = box.model._replace(texture=max(box.model.texture, float(CENTRALITY @ found)))
            return box._replace(
                level=level, corners=corners, model=model, picture=picture, leans=leans
            )
    return _lost(box, levels[0].shape[::-1])


def _may_bend(box: Box, carried: Box, carrier: Carrier) -> bool:
    usual, tolerance = box.model.usual_tolerance, carried.model.usual_tolerance
    if box.led:
        return False
    if carrier is Carrier.NONE or not carried.confidence:
        return not 0 < usual <= _K.RIGID_TOLERANCE
    doubtful = not usual and carried.confidence < _K.FIRST_CONFIDENCE
    return bool(tolerance > (_K.FIRST_TOLERANCE if doubtful else _K.RIGID_TOLERANCE))


def _lost(box: Box, size: tuple[int, ...]) -> Box:
    return box._replace(confidence=0.0, velocity=STILL, frames_away=int(_is_leaving(box, size)))


def _carried_by_corners(
    box: Box, moves: NDArray[Any], around: Surroundings, min_confidence: float
) -> tuple[Box, StepBack]:
    """Return the box, with no confidence if they fail, and its step back onto its object."""
    assert box.leans is not None
    scale = 2**box.level
    offsets = as_complex(box.corners[:CELLS] - centre_of(box.edges) / scale)
    fit = fit_box(offsets, moves, around, reach_of(box.edges) / scale, box.model)
    if fit.confidence < min_confidence:
        return box._replace(confidence=0.0), NO_STEP
    velocity = np.array([fit.shift.real, fit.shift.imag], np.float32) * scale
    edges = resized(shifted(box.edges, velocity), 1 if box.turned else fit.scale)
    tolerance = None if box.turned else fit.model.usual_tolerance
    reach = reach_of(edges) / scale
    back, clear = step_back(
        moves, around, fit.shift, tolerance, reach, box.clear_sides, box.leans.sides
    )
    box = box._replace(edges=edges, velocity=velocity, confidence=fit.confidence)
    return box._replace(model=fit.model, clear_sides=clear), back


def _is_leaving(box: Box, size: tuple[int, ...]) -> bool:
    ahead, pace = shifted(box.edges, box.velocity), box.velocity
    leaving = (ahead[:2] < 0) & (pace < -_K.MIN_LEAVING)
    leaving |= (ahead[2:] > size) & (pace > _K.MIN_LEAVING)
    return bool(leaving.any())
