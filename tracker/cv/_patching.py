"""The names that stand in for cv2's, and putting them into cv2 itself."""

import contextlib
import threading
from typing import Any

import cv2

from tracker.cv import _corners, _dense, _features, _flow, _matcher

REPLACEMENTS: dict[str, Any] = {
    **_corners.REPLACEMENTS,
    **_dense.REPLACEMENTS,
    **_flow.REPLACEMENTS,
    **_features.REPLACEMENTS,
    **_matcher.REPLACEMENTS,
}

_lock = threading.Lock()
_holds: set[object] = set()  # one for each `install` that is in force
_displaced: dict[str, Any] = {}


def install() -> contextlib.AbstractContextManager[object]:
    """Patch the module cv2, so that code which imports it uses the GPU.

    It takes effect at once and in every thread. Call it before importing a library that does
    ``from cv2 import ...``, and before its detectors and matchers are made.

    Returns
    -------
    context manager
        Leaving it undoes this call. cv2 stays patched for as long as another is in force.

    Examples
    --------
    >>> with tracker.cv.install():
    ...     corners = cv2.goodFeaturesToTrack(image, 500, 0.01, 10)
    """
    hold, undo = object(), contextlib.ExitStack()
    undo.callback(_release, {hold})
    with _lock:
        for name, replacement in REPLACEMENTS.items():
            _displaced.setdefault(name, getattr(cv2, name))
            setattr(cv2, name, replacement)
        _holds.add(hold)
    return undo


def uninstall() -> None:
    """Undo every `install`. Detectors and matchers that were made meanwhile stay on the GPU."""
    _release(_holds)


def _release(holds: set[object]) -> None:
    with _lock:
        _holds.difference_update(holds)
        while _displaced and not _holds:
            setattr(cv2, *_displaced.popitem())
