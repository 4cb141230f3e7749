"""What differs on Windows, for the tests that `make test-wine` runs there."""

import sys
from pathlib import Path

import pytest

WINDOWS = sys.platform == "win32"


def needs_posix(what):
    return pytest.mark.skipif(WINDOWS, reason=f"Windows has no {what}")


def symlink(target, name):
    """Make a link, or skip: Windows asks for a privilege, and Wine only pretends."""
    try:
        Path(name).symlink_to(target)
    except OSError:
        if not WINDOWS:
            raise
    if WINDOWS and not Path(name).is_symlink():
        pytest.skip("this Windows makes no symbolic links")
