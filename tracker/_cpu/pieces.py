"""Long work in pieces, since Python acts on Ctrl-C only between calls into cv2, NumPy or SciPy."""

from collections.abc import Iterator

import cv2

_PIECE_NS = 250_000_000


def is_brief(count: int, row_ns: int) -> bool:
    """Whether one call may take all the rows, where to split them would cost time."""
    return count * row_ns <= 2 * _PIECE_NS


def pieces(count: int, row_ns: int, setup_ns: int = 0, parallel: bool = False) -> Iterator[slice]:
    """Split rows that do not depend on one another.

    `row_ns` is about the longest that one core takes for a row, and `parallel` says that cv2 shares
    the rows among its threads. A piece is long enough to be worth any `setup_ns` that each repeats.
    """
    threads = max(cv2.getNumThreads(), 1) if parallel else 1
    if count and is_brief(count, row_ns // threads):
        return iter([slice(0, count)])
    step = max(max(_PIECE_NS, 2 * setup_ns) // row_ns, 1) * threads
    return (slice(start, start + step) for start in range(0, count, step))
