"""The command's dealings with its process: signals and the standard streams."""

import contextlib
import errno
import os
import signal
import sys
import threading
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TextIO

from tracker._runtime.text import printable

PROGRAM = "feature-tracker"
INTERRUPTED = 128 + signal.SIGINT

_STDERR = 2


class UsageError(Exception):
    """A fault in the command line that the parser cannot see."""


def say(text: str, stream: TextIO | None = None) -> None:
    """Print a line, even one with a file's name that the terminal cannot show, or would obey."""
    stream = stream or sys.stdout
    encoding = getattr(stream, "encoding", None) or "utf-8"
    shown = printable(text).encode(encoding, "backslashreplace").decode(encoding)
    try:
        print(shown, file=stream, flush=True)
    except OSError as error:
        if sys.platform == "win32" and error.errno == errno.EINVAL:  # a pipe without a reader
            raise BrokenPipeError(errno.EPIPE, os.strerror(errno.EPIPE)) from None
        raise


@contextlib.contextmanager
def handling(number: signal.Signals, action: Callable[[], object]) -> Iterator[None]:
    """Call `action` on a signal, for the length of the block."""
    if threading.current_thread() is not threading.main_thread():  # only it may set handlers
        yield
        return
    before = signal.signal(number, lambda *_: action())
    try:
        yield
    finally:
        signal.signal(number, signal.SIG_DFL if before is None else before)


@contextlib.contextmanager
def native_messages_hidden() -> Iterator[None]:
    """Discard what C libraries write to standard error, and keep what Python writes.

    FFmpeg, libpng, libjpeg and OpenCV each report there in their own way, and not all can be
    told to stop.
    """
    if sys.stderr is None:  # the process was started without one
        yield
        return
    with contextlib.ExitStack() as stack:
        sys.stderr.flush()
        real = os.dup(_STDERR)
        stack.callback(os.close, real)
        stack.callback(os.dup2, real, _STDERR)
        encoding = getattr(sys.stderr, "encoding", None)
        if sys.stderr is sys.__stderr__:
            stream = stack.enter_context(
                open(real, "w", 1, encoding, errors="backslashreplace", closefd=False)
            )
            stack.enter_context(contextlib.redirect_stderr(stream))
        with Path(os.devnull).open("wb") as nowhere:
            os.dup2(nowhere.fileno(), _STDERR)
        yield
