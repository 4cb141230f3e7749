"""What `follow_points` asks of a back end."""

from typing import Protocol

from tracker._contract.inputs import Image, Output

MIN_SIDE = 16  # pixels


class PathEngine(Protocol):
    """Follows points through one clip: forward, and then backward.

    It is made from checked host queries, float32 (N, 3): frame, x, y. There is at least one.
    """

    def step(self, frame: Image, number: int) -> None:
        """Take the next frame of this pass. The caller may then overwrite it.

        All frames have one size, of at least `MIN_SIDE` a side, and one pixel format.
        """

    def turn(self, length: int) -> int:
        """End the forward pass, which ran from the earliest query's frame to `length` - 1.

        Returns the frame from which the backward pass runs down to 0, or -1 if none is needed.
        """

    def finish(self) -> Output:
        """points float32 (N, T, 2), visible bool (N, T) and confidences float32 (N, T)."""
