"""What every source of frames has in common."""

import copy
from collections.abc import Generator
from typing import Any, NamedTuple

from tracker._inputs.images import MAX_SIDE

ENDLESS = 2**62  # the `stop` of a read to the end


class Broken(Exception):
    """The video does not go on, or not without a gap."""


class Truncated(Broken):
    pass


class Picture(NamedTuple):
    number: int
    time: float | None  # seconds from frame 0
    image: Any


class Source:
    """A file, stream, camera or folder. It is read in a thread of its own, so opening may block."""

    patience = 5.0  # seconds that closing waits: a stalled camera must not hold up the exit
    # These two are right by the time of the first picture.
    can_reread = False
    is_endless = False

    def __init__(self, name: str) -> None:
        self.name = name
        self.abandoned = False  # set from outside; a long search for a frame gives up at it
        # Both are set by the time of the first picture.
        self.fps: float | None = None
        self.frame_count: int | None = None

    def read(self, wanted: range) -> Generator[Picture, None, None]:
        """Yield the frames with those numbers, and read no further than the last."""
        raise NotImplementedError

    def read_backward(self, wanted: range) -> Generator[Picture, None, None]:
        """Yield frames that all exist, last first, in bounded memory. It needs `can_reread`."""
        raise NotImplementedError

    def again(self) -> "Source":
        """Return a twin for another reading, if it `can_reread`."""
        twin = copy.copy(self)
        twin.abandoned = False
        return twin

    def count(self) -> int:
        """Return the exact number of frames."""
        raise ValueError(
            f"start and stop cannot be negative for {self.name}, which is no file or folder"
        )

    def describe(self, number: int) -> str:
        return f"frame {number} of {self.name}"

    def hand_over(self, image: Any) -> Any:
        """Make the caller's array from a picture's image, in the caller's thread."""
        return image


def check_size(name: object, width: int, height: int) -> None:
    if max(width, height) > MAX_SIDE:
        raise ValueError(f"{name} is {width}x{height}; the limit is {MAX_SIDE:,} pixels a side")
