"""Undo what an old NVRTC does to the caller's locale.

NVRTC 12.0 to 12.4 leave the compiling thread in the C locale, where `open` reads text as ASCII.
12.0 and 12.1 also reset the whole process's number format.
"""

import contextlib
import ctypes
import locale
import sys
from collections.abc import Iterator


@contextlib.contextmanager
def locale_kept() -> Iterator[None]:
    with contextlib.ExitStack() as undo:
        if sys.platform == "linux":
            use = ctypes.CDLL(None).uselocale
            use.argtypes, use.restype = [ctypes.c_void_p], ctypes.c_void_p
            undo.callback(use, use(None))
        undo.callback(_restore_numbers, locale.setlocale(locale.LC_NUMERIC))
        yield


def _restore_numbers(name: str) -> None:
    if locale.setlocale(locale.LC_NUMERIC) == "C" != name:  # setting it is not thread-safe
        locale.setlocale(locale.LC_NUMERIC, name)
