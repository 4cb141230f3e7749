"""Masks over images, in every call that takes one."""

import numpy as np
import pytest

from tests.support import checks, scenes

VALUES = [True, np.uint8(1), np.uint8(255), np.int8(-128), np.int64(1 << 40), np.float32("nan")]
FAINT_VALUES = [np.float16(6e-8), np.float32(1e-45), np.float64(-1e-300)]
each_call = pytest.mark.parametrize("call", checks.MASKED)


@each_call
def test_whatever_is_not_zero_allows(put, call):
    image = scenes.pan(1, shape=(40, 72))[0]
    allowed = scenes.checkerboard(image.shape, 18)
    for value in map(np.asarray, VALUES + FAINT_VALUES):
        mask = put(np.where(allowed, value, value.dtype.type(-0.0)))
        assert checks.CHECKS[call](image, put, allowed, mask=mask) > 5, value


@each_call
def test_strong_corners_outside_the_mask_do_not_hide_faint_ones(put, call):
    # FAST finds nothing where four squares meet.
    pattern = (
        scenes.dots((64, 64)) if call in ("fast", "orb") else scenes.checkerboard((64, 64), 16)
    )
    image, allowed = np.hstack([pattern, pattern // 85]), np.zeros((64, 128), np.uint8)
    allowed[:, 68:] = 255
    options = {"fast": {"threshold": 1}, "orb": {"fast_threshold": 1}}.get(call, {})
    found = checks.CHECKS[call](image, put, allowed, mask=put(allowed), max_features=9, **options)
    assert found >= 3
