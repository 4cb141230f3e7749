"""pycolmap, which is loaded only for a project."""

import contextlib
import signal
import sys
from collections.abc import Iterator
from typing import Any

_OLDEST = (3, 13)  # as in pyproject.toml
_FATAL = 3  # the level of glog's that hides the rest
_REMEDY = "install this package's 'colmap' extra, as in: pip install \".[colmap]\""


def pycolmap() -> Any:
    is_first, on_term = "pycolmap" not in sys.modules, signal.getsignal(signal.SIGTERM)
    try:
        import pycolmap as module
    except ImportError as error:
        raise ImportError(f"a COLMAP project needs pycolmap ({error}); {_REMEDY}") from error
    if is_first and on_term is not None:  # COLMAP's log takes the signal over, and ends at once
        with contextlib.suppress(ValueError):  # in any thread but the main one
            signal.signal(signal.SIGTERM, on_term)
    if tuple(map(int, module.__version__.split(".")[:2])) < _OLDEST:
        raise ImportError(f"pycolmap {module.__version__} is too old; {_REMEDY}")
    return module


@contextlib.contextmanager
def log_hidden() -> Iterator[None]:
    """COLMAP writes several lines for each image."""
    logging = pycolmap().logging
    before, logging.minloglevel = logging.minloglevel, _FATAL
    try:
        yield
    finally:
        logging.minloglevel = before
