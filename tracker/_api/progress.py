"""A bar of frames on standard error."""

import contextlib
import sys
from typing import Any


class Progress(contextlib.ExitStack):
    """With `shown=None`, it appears only on a terminal. It leaves nothing on the screen."""

    def __init__(self, total: int | None, shown: bool | None, title: str | None = None) -> None:
        super().__init__()
        self._bar: Any = None
        if shown is None:
            shown = hasattr(sys.stderr, "isatty") and sys.stderr.isatty()
        if shown and sys.stderr is not None:
            from tqdm import tqdm  # only now: even a hidden bar makes a lock between processes

            class Bar(tqdm):  # type: ignore[type-arg]
                monitor_interval = 0  # or a thread would outlive the call

            bar = Bar(desc=title, total=total, unit="frame", leave=False, miniters=1)
            self._bar = self.enter_context(bar)

    def advance(self) -> None:
        if self._bar is not None:
            self._bar.update()

    def expect(self, more: int) -> None:
        """Correct the total, now that it is known how many frames are left."""
        if self._bar is not None:
            self._bar.total = self._bar.n + more
