"""In the package's own commands, Ctrl-C during the imports ends the process at once.

Python runs `tracker/__init__.py` before any line of a command, and NumPy and cv2 may turn a
KeyboardInterrupt into an ImportError, or swallow it. Any other program is left as it is.
"""

import os
import signal
import sys

_SCRIPTS = ("feature-tracker", "feature-tracker-cv")
_MODULES = ("tracker", "tracker.cv")


def end_of_imports() -> None:
    """Let Ctrl-C raise KeyboardInterrupt again."""
    if signal.getsignal(signal.SIGINT) is _leave:
        signal.signal(signal.SIGINT, signal.default_int_handler)


def _leave(number: int, _: object) -> None:
    os._exit(128 + number)


def _is_command() -> bool:
    program = sys.argv[0] if sys.argv else ""
    if program == "-m":  # while Python looks for the module, which stands before its arguments
        return sys.orig_argv[-len(sys.argv)].removeprefix("-m") in _MODULES
    name = os.path.normcase(os.path.basename(program))  # noqa: PTH119
    return name.removesuffix(".exe") in _SCRIPTS


if _is_command() and signal.getsignal(signal.SIGINT) is signal.default_int_handler:
    signal.signal(signal.SIGINT, _leave)
