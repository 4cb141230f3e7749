"""Turn errors into lines for the user."""

import cv2

# What bad input, a full disk or a failing GPU can raise. Anything else is a bug.
EXPECTED = (OSError, ValueError, RuntimeError, MemoryError, ImportError, cv2.error)


def one_line(error: BaseException | str) -> str:
    """Return an error's message without its line breaks and its errno."""
    message = str(error) or type(error).__name__
    if isinstance(error, OSError) and error.strerror:
        message = f"{error.filename}: {error.strerror}" if error.filename else error.strerror
    return " ".join(line.strip() for line in message.strip().splitlines())
