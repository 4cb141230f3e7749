"""ORB (Rublee et al. 2011) by cv2: in one call where that can serve, and otherwise step by step."""

import functools
from collections.abc import Iterator
from typing import Any

import cv2
import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from tracker import _opencv
from tracker._contract import orb_tables as tables
from tracker._contract.inputs import NO_ANGLE, GivenKeypoints, Image
from tracker._contract.settings import OrbSettings, PatchSettings, lowest_threshold
from tracker._cpu.constants import Constants
from tracker._cpu.detect.fast import find_fast, points_of
from tracker._cpu.detect.spread import cells_of, share_top_k
from tracker._cpu.image.grey import Frame
from tracker._cpu.pieces import is_brief, pieces
from tracker._opencv.objects import KEYPOINTS
from tracker._runtime.arrays import Array

Columns = dict[str, NDArray[Any]]

_TOP_K = Constants("detect/top_k.cu")
_WINDOW_PIXELS = 1 << 22  # gathered at once
_DESCRIPTOR_NS = 3000


def detect_orb(image: Image, mask: Array | None, settings: OrbSettings) -> Columns:
    frame = Frame(image, settings.patch.reach)
    pixels, mask, patch = frame.grey(), frame.gaps.allowed(mask), settings.patch
    # Older builds of cv2 lose a mask's upper levels unless it is 255.
    allowed = None if mask is None else (np.ascontiguousarray(mask) != 0) * np.uint8(255)
    per_level = tables.level_top_k(settings.max_features, patch.scale_factor, settings.levels)
    top_scale = tables.level_scales(patch.scale_factor, settings.levels)[-1]
    most = min(settings.max_features, pixels.size // 4)
    is_long = not is_brief(most, _DESCRIPTOR_NS + patch.patch_size**2 // 2)  # with the angle
    if settings.grid or is_long or 0 in tables.level_size(image.size, top_scale):
        found = _describe(pixels, _choose(pixels, allowed, settings), patch)
    else:
        found = _detect_in_one_call(pixels, allowed, settings)
    octaves = found["octaves"]
    order = np.lexsort((*found["points"].T, -found["responses"], octaves))
    places = np.arange(len(order)) - np.searchsorted(octaves[order], octaves[order])
    order = order[places < np.take(per_level, octaves[order])][: settings.max_features]
    columns = {name: column.take(order, axis=0) for name, column in found.items()}
    return columns | {"valid": np.ones(len(order), bool)}


def describe_orb(
    image: Image,
    keypoints: GivenKeypoints,
    capacity: int,
    settings: PatchSettings,
    default_angle: float | None,
) -> Columns:
    given = {"points": np.array(keypoints.points), **keypoints.attributes}
    frame = Frame(image, settings.reach)
    blind = frame.gaps.are_near(given["points"])
    return _describe(frame.grey(), given, settings, default_angle, blind)


def describe_tracks(
    frame: Frame, pixels: NDArray[Any], points: NDArray[np.float32], settings: PatchSettings
) -> Columns:
    blind = frame.gaps_within(settings.reach).are_near(points)
    found = _describe(pixels, {"points": points}, settings, blind=blind)
    return {"descriptors": found["descriptors"], "described": found["valid"]}


def _detect_in_one_call(pixels: NDArray[Any], mask: Any, settings: OrbSettings) -> Columns:
    patch = settings.patch
    found, descriptors = _opencv.ORB.create(
        settings.max_features,
        patch.scale_factor if settings.levels > 1 else 2,
        settings.levels,
        patch.edge_threshold,
        scoreType=cv2.ORB_HARRIS_SCORE if settings.harris else cv2.ORB_FAST_SCORE,
        patchSize=patch.patch_size,
        fastThreshold=settings.fast_threshold,
    ).detectAndCompute(pixels, mask)
    records = KEYPOINTS.read_own(found)
    return {
        "points": points_of(found),
        "responses": records["response"],
        "angles": records["angle"],
        "sizes": records["size"],
        "octaves": records["octave"],
        "descriptors": descriptors if found else np.empty((0, tables.DESCRIPTOR_BYTES), np.uint8),
    }


def _pyramid(
    pixels: NDArray[Any], scales: tuple[np.float32, ...], is_mask: bool = False
) -> Iterator[NDArray[Any]]:
    """Ends before a level with no pixels."""
    size = pixels.shape[1], pixels.shape[0]
    yield pixels
    for scale in scales[1:]:
        if 0 in (smaller := tables.level_size(size, scale)):
            return
        pixels = cv2.resize(pixels, smaller, interpolation=cv2.INTER_LINEAR_EXACT)
        if is_mask:
            pixels[pixels < 255] = 0
        yield pixels


def _choose(pixels: NDArray[Any], mask: NDArray[Any] | None, settings: OrbSettings) -> Columns:
    """cv2's choice of keypoints, made in each cell of each level."""
    factor = settings.patch.scale_factor
    scales = tables.level_scales(factor, settings.levels)
    per_level = tables.level_top_k(settings.max_features, factor, settings.levels)
    masks = None if mask is None else _pyramid(mask, scales, is_mask=True)
    threshold = lowest_threshold(settings.fast_threshold, settings.grid)
    edge, chosen = settings.patch.edge_threshold, []
    for octave, level in enumerate(_pyramid(pixels, scales)):
        size = level.shape[1], level.shape[0]
        points, scores = find_fast(level, next(masks) if masks else None, threshold, nonmax=True)
        inside = ((points >= edge) & (points < np.subtract(size, edge))).all(axis=1)
        points, scores = points[inside], scores[inside]
        shares = share_top_k(per_level[octave], cells_of(points, size, settings.grid), scores)
        if settings.harris and shares:
            shares = [(rows[scores[rows] >= scores[rows[: 2 * k][-1]]], k) for rows, k in shares]
            shortlist = np.concatenate([rows for rows, _ in shares])
            scores[shortlist] = _harris(level, points[shortlist])
        for rows, k in shares:
            best = rows[np.lexsort((rows, -scores[rows]))[:k]]
            octaves = np.full(k, octave, np.float32)
            chosen.append(np.column_stack([points[best] * scales[octave], scores[best], octaves]))
    table = np.concatenate([np.empty((0, 4), np.float32), *chosen])
    return {"points": table[:, :2], "responses": table[:, 2], "octaves": table[:, 3].astype("i4")}


def _windows(level: NDArray[Any], centres: NDArray[Any], reach: int) -> Iterator[NDArray[Any]]:
    """The squares around whole-numbered points, some at a time, reflected at the edges."""
    side, (x, y) = 2 * reach + 1, centres.astype(np.intp).T
    # A point at the image's edge can round to one past a level's.
    padded = cv2.copyMakeBorder(level, reach, reach + 1, reach, reach + 1, cv2.BORDER_REFLECT_101)
    squares, step = sliding_window_view(padded, (side, side)), _WINDOW_PIXELS // side**2
    for start in range(0, len(x), step):
        yield squares[y[start : start + step], x[start : start + step]]


def _harris(level: NDArray[Any], points: NDArray[np.float32]) -> NDArray[np.float32]:
    """ORB's own measure, from Sobel gradients in a 7x7 block."""
    scale, responses = np.float32(1) / np.float32(4 * 7 * 255), []
    for windows in _windows(level, points, _TOP_K.HARRIS_REACH):
        squares = windows.astype(np.int32)
        across, down = squares[:, :, 2:] - squares[:, :, :-2], squares[:, 2:] - squares[:, :-2]
        dx = across[:, :-2] + 2 * across[:, 1:-1] + across[:, 2:]
        dy = down[:, :, :-2] + 2 * down[:, :, 1:-1] + down[:, :, 2:]
        a, b, c = (terms.sum(axis=(1, 2)).astype(np.float32) for terms in (dx**2, dy**2, dx * dy))
        responses.append(a * b - c * c - np.float32(_TOP_K.HARRIS_K) * (a + b) * (a + b))
    unscaled: NDArray[np.float32] = np.concatenate(responses)
    return unscaled * (scale * scale * scale * scale)


@functools.lru_cache(maxsize=8)
def _moment_weights(patch_size: int) -> NDArray[Any]:
    """(pixels, 2): y and x within the disc, as the smallest floats that keep the sums exact."""
    half = patch_size // 2
    offsets = np.mgrid[-half : half + 1, -half : half + 1]
    weights = (offsets * tables.disc(patch_size)).reshape(2, -1)
    is_small = 255 * np.abs(weights).sum(axis=1).max() < 1 << 24
    return np.ascontiguousarray(weights.T, np.float32 if is_small else np.float64)


def _angles(level: NDArray[Any], centres: NDArray[Any], patch_size: int) -> Iterator[float]:
    weights = _moment_weights(patch_size)
    for squares in _windows(level, centres, patch_size // 2):
        moments = squares.reshape(len(squares), -1).astype(weights.dtype) @ weights
        yield from map(cv2.fastAtan2, *moments.T.tolist())


def _describe(
    pixels: NDArray[Any],
    given: Columns,
    patch: PatchSettings,
    default_angle: float | None = None,
    blind: Any = False,
) -> Columns:
    """`given` has "points", and perhaps "responses", "angles" and "octaves".

    `blind` points lack the data for a descriptor.
    """
    points, zeros = given["points"], np.zeros(len(given["points"]), np.float32)
    keypoints = {"responses": zeros, "angles": zeros + NO_ANGLE, "octaves": zeros.astype("i4")}
    keypoints |= given
    octaves, angles = keypoints["octaves"], keypoints["angles"].copy()
    scales = tables.level_scales(patch.scale_factor, int(octaves.max(initial=0)) + 1)
    (height, width), edge, (x, y) = pixels.shape, patch.edge_threshold, np.rint(points).T
    valid = (x >= edge) & (x < width - edge) & (y >= edge) & (y < height - edge)
    valid[blind] = False
    if 0 in tables.level_size((width, height), scales[-1]):
        valid &= octaves < sum(0 not in tables.level_size((width, height), s) for s in scales)
    bare = valid & (angles == NO_ANGLE)
    if default_angle is not None:
        angles[bare] = default_angle
    elif bare.any():
        for octave, level in enumerate(_pyramid(pixels, scales[: octaves[bare].max() + 1])):
            if len(rows := np.flatnonzero(bare & (octaves == octave))):
                centres = np.rint(points[rows] * (np.float32(1) / scales[octave]))
                angles[rows] = list(_angles(level, centres, patch.patch_size))
    descriptors = np.zeros((len(points), tables.DESCRIPTOR_BYTES), np.uint8)
    if len(rows := valid.nonzero()[0]):
        rows = rows[octaves[rows].argsort(kind="stable")]  # or cv2 would regroup them
        records = np.zeros(len(points), KEYPOINTS.dtype)
        records["x"], records["y"] = points.T
        records["angle"], records["octave"] = angles, octaves
        for piece in pieces(len(rows), _DESCRIPTOR_NS, 10 * pixels.size):
            descriptors[rows[piece]] = _descriptors(pixels, records.take(rows[piece]), patch)
    sizes = np.float32(patch.patch_size) * np.array(scales).take(octaves)
    columns = {"angles": angles, "sizes": sizes, "descriptors": descriptors, "valid": valid}
    return keypoints | columns


def _descriptors(pixels: NDArray[Any], records: NDArray[Any], patch: PatchSettings) -> NDArray[Any]:
    """cv2's descriptors. With no edge threshold, it drops no point."""
    scale_factor = patch.scale_factor
    if scale_factor == 1:  # which cv2 refuses; every level is then the image
        scale_factor, records["octave"] = 2, 0
    orb = _opencv.ORB.create(scaleFactor=scale_factor, edgeThreshold=0, patchSize=patch.patch_size)
    return orb.compute(pixels, KEYPOINTS.build(records))[1]
