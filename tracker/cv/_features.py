"""The GPU forms of ORB's and FAST's methods. Each reads its settings from the cv2 object."""

from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from tracker import Keypoints, _cuda, _opencv, describe_orb, detect_fast
from tracker._contract import checks, orb_tables
from tracker._contract.settings import MAX_LEVELS, PatchSettings, orb_settings, patch_settings
from tracker._inputs.images import read_image, read_mask
from tracker._opencv.objects import KEYPOINTS
from tracker.cv import _arguments as read
from tracker.cv import _sizes
from tracker.cv._arrays import deliver, first_cupy, target, unmasked
from tracker.cv._routing import require_gpu
from tracker.cv._stand_ins import object_stand_ins

_FAST_SIZE = 7
# Rows for the keypoints that tie for a level's last place. FAST's whole scores tie often.
_TIE_ROOM = {"harris": 16, "fast": 512}
_TIE_GROWTH = 16
_MAX_TIES = 1 << 17  # ordering a level takes quadratic time


def _fast_detect(self: Any, image: Any, mask: Any = None) -> tuple[Any, ...]:
    nonmax = self.getNonmaxSuppression()
    require_gpu(_sizes.fast_wins(_pixels(image), nonmax), image, mask)
    if self.getType() != cv2.FAST_FEATURE_DETECTOR_TYPE_9_16:
        raise ValueError("the type is not TYPE_9_16")
    mask = read.mask(mask, may_be_bool=True)
    found = detect_fast(unmasked(image), self.getThreshold(), nonmax=nonmax, mask=mask)
    return _keypoints(found.points, _FAST_SIZE, -1, found.responses if nonmax else 0, 0)


def _orb_detect(self: Any, image: Any, mask: Any = None) -> tuple[Any, ...]:
    return _orb_keypoints(_find_with_ties(self, image, mask))


def _orb_detect_and_compute(
    self: Any, image: Any, mask: Any, descriptors: Any = None, useProvidedKeypoints: Any = False
) -> tuple[Any, Any]:
    if read.flag("useProvidedKeypoints", useProvidedKeypoints):
        raise ValueError("useProvidedKeypoints is set")
    found = _find_with_ties(self, image, mask)
    bits = _descriptors(found.descriptors.copy(), descriptors, first_cupy(image, mask))
    return _orb_keypoints(found), bits


def _orb_compute(self: Any, image: Any, keypoints: Any, descriptors: Any = None) -> tuple[Any, Any]:
    require_gpu(_sizes.orb_wins(_pixels(image)), image)
    if not (isinstance(keypoints, (tuple, list)) or getattr(keypoints, "ndim", 0) == 1):
        raise ValueError("keypoints is not a sequence")
    records = KEYPOINTS.read(keypoints)
    records = records.take(records["octave"].argsort(kind="stable"))  # cv2 groups them so
    octaves = records["octave"].copy()
    if not (octaves[0] >= 0 and octaves[-1] < MAX_LEVELS):
        raise ValueError("a keypoint's octave is not one of ORB's")
    if not np.isfinite(records["angle"]).all():
        raise ValueError("a keypoint's angle is not finite")
    patch = _patch(self, image, int(octaves[-1]) + 1)
    points = np.column_stack([records["x"], records["y"]])
    columns = {"points": points, "angles": records["angle"].copy(), "octaves": octaves}
    found = describe_orb(
        unmasked(image), Keypoints(columns, len(points)), default_angle=-1, **patch._asdict()
    )
    kept = np.flatnonzero(found.valid)
    if patch.edge_threshold == 0 and len(kept) < len(records):  # cv2 then drops none
        raise ValueError("edgeThreshold is 0, and a keypoint is outside the image")
    bits = _descriptors(found.descriptors.take(kept, axis=0), descriptors, first_cupy(image))
    return KEYPOINTS.build(records.take(kept)), bits


def _pixels(image: Any) -> int:
    height, width = read.image("image", image, read.ANY_COLOUR).shape[:2]
    return int(height * width)


def _patch(orb: Any, image: Any, levels: int) -> PatchSettings:
    if orb.getFirstLevel() != 0 or orb.getWTA_K() != 2:
        raise ValueError("firstLevel is not 0, or WTA_K is not 2")
    patch = patch_settings(orb.getScaleFactor(), orb.getEdgeThreshold(), orb.getPatchSize())
    top_scale = orb_tables.level_scales(patch.scale_factor, levels)[-1]
    if min(image.shape[:2]) <= top_scale:
        raise ValueError("the image is too small for its levels")
    return patch


def _find_with_ties(orb: Any, image: Any, mask: Any) -> Keypoints:
    """As `detect_orb`, with no cap on ties: it tries again with more room if a level fills up."""
    require_gpu(_sizes.orb_wins(_pixels(image)), image, mask)
    score = {cv2.ORB_HARRIS_SCORE: "harris", cv2.ORB_FAST_SCORE: "fast"}.get(orb.getScoreType(), "")
    levels = checks.integer("nlevels", orb.getNLevels(), 1, MAX_LEVELS)
    patch, wanted = _patch(orb, image, levels), orb.getMaxFeatures()
    settings = orb_settings(wanted, levels, orb.getFastThreshold(), score, None, patch)
    pixels = read_image("image", unmasked(image), "bgr", None, "cuda")
    allowed = read_mask(read.mask(mask, may_be_bool=False), pixels, "cuda")
    per_level, room = orb_tables.level_top_k(wanted, patch.scale_factor, levels), _TIE_ROOM[score]
    while room <= _MAX_TIES:
        table = _cuda.detect_orb(pixels, allowed, settings._replace(tie_room=room))
        found = Keypoints(table, table.count(), levels)
        if (np.bincount(found.octaves, minlength=levels) - per_level).max() < room:
            return found
        room *= _TIE_GROWTH
    raise ValueError("too many keypoints tie")


def _descriptors(bits: NDArray[np.uint8], given: Any, like: Any) -> Any:
    into = target("descriptors", given, bits.shape, np.uint8)
    return deliver(bits, into, like) if len(bits) else None


def _orb_keypoints(found: Keypoints) -> tuple[Any, ...]:
    return _keypoints(found.points, found.sizes, found.angles, found.responses, found.octaves)


def _keypoints(points: NDArray[np.float32], *fields: Any) -> tuple[Any, ...]:
    """`fields` are the size, angle, response and octave."""
    records = np.empty(len(points), KEYPOINTS.dtype)
    for name, values in zip(KEYPOINTS.dtype.names or (), (*points.T, *fields, -1), strict=True):
        records[name] = values
    return KEYPOINTS.build(records)


REPLACEMENTS = object_stand_ins(
    _opencv.FastFeatureDetector, detect=_fast_detect
) | object_stand_ins(
    _opencv.ORB, detect=_orb_detect, compute=_orb_compute, detectAndCompute=_orb_detect_and_compute
)
