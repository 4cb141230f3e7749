"""The eight ways to show a frame."""

from typing import Any, NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray


class Orientation(NamedTuple):
    """A frame is transposed first, and then flipped."""

    transposed: bool = False
    upside_down: bool = False
    mirrored: bool = False

    @classmethod
    def of_tag(cls, tag: int) -> "Orientation":
        """Read TIFF's and EXIF's number, from 1 to 8."""
        return cls(tag in (5, 6, 7, 8), tag in (3, 4, 7, 8), tag in (2, 3, 6, 7))

    def apply(self, image: NDArray[Any]) -> NDArray[Any]:
        """Return a contiguous array."""
        axes = [axis for axis, flips in enumerate((self.upside_down, self.mirrored)) if flips]
        if image.dtype != np.uint8:
            image = np.flip(image.swapaxes(0, 1) if self.transposed else image, tuple(axes))
        else:  # cv2 is several times as fast, but lacks some types
            image = cv2.transpose(image) if self.transposed else image
            image = cv2.flip(image, axes[0] if len(axes) == 1 else -1) if axes else image
        return np.ascontiguousarray(image)
