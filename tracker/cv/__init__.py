"""cv2, with its corner, ORB, matching and optical flow calls on the GPU.

``import tracker.cv as cv2`` serves a program of your own, `install` a library that imports cv2
itself, and ``python -m tracker.cv app.py`` a script that you would not edit. Every other name is
cv2's own. A call that the kernels do not cover goes to cv2, and `call_counts` says which did.
"""

import sys as _sys
from typing import Any as _Any

import cv2 as _cv2

from tracker.cv._patching import REPLACEMENTS as _REPLACEMENTS
from tracker.cv._patching import install as install
from tracker.cv._patching import uninstall as uninstall
from tracker.cv._routing import CallCount as CallCount
from tracker.cv._routing import call_counts as call_counts

_OWN_NAMES = ("install", "uninstall", "call_counts", "CallCount")
__all__ = [name for name in dir(_cv2) if not name.startswith("_")]
__file__ = _cv2.__file__  # programs find cv2's data files by it
globals().update(_REPLACEMENTS)
# For the likes of `from tracker.cv.typing import MatLike`.
_sys.modules.update(
    (__name__ + name.removeprefix("cv2"), module)
    for name, module in list(_sys.modules.items())
    if name.startswith("cv2.")
)


def __getattr__(name: str) -> _Any:
    return getattr(_cv2, name)


def __dir__() -> list[str]:
    return sorted({*dir(_cv2), *_OWN_NAMES})
