"""A frame of any type as grey bytes, as the kernels of kernels/image make them."""

from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from tracker._contract.inputs import Image
from tracker._contract.tone import Summary, read_samples
from tracker._cpu.image.gaps import Gaps, filled


class Frame:
    """It may hold the caller's own array, unless it is `kept`. `reach` is for its `gaps`."""

    def __init__(self, image: Image, reach: int = 0, kept: bool = False) -> None:
        given = pixels = np.asarray(image.pixels)
        self._summary, self._holes = Summary(), None
        if image.value_range:
            samples = read_samples(image.name, given, image.rgb, image.value_range)
            pixels, _, self._samples, self._summary = samples
            holes = np.isnan(self._samples)
            self._holes = holes if holes.any() else None
        self.gaps = Gaps(self._holes, reach)
        pixels = np.ascontiguousarray(pixels)
        if pixels.ndim == 3:
            pixels = cv2.cvtColor(pixels, cv2.COLOR_RGB2GRAY if image.rgb else cv2.COLOR_BGR2GRAY)
        self._scaled = pixels.copy() if kept and np.may_share_memory(pixels, given) else pixels

    def gaps_within(self, reach: int) -> Gaps:
        return Gaps(self._holes, reach)

    def grey(self, other: "Frame | None" = None) -> NDArray[Any]:
        """Return contiguous bytes, on the curve that it shares with the `other` frame of a step."""
        summary = self._summary.shared_with(other._summary) if other else self._summary
        pixels = self._scaled if summary.keeps_scaling else summary.toned(self._samples)
        return pixels if self._holes is None else filled(pixels, self._holes)


def colours_of(image: Image) -> NDArray[Any]:
    """Return a frame as `read_colours` in kernels/paths/colours.cu has it.

    It has a fourth channel only if some pixel lacks data.
    """
    pixels, holes = np.asarray(image.pixels), None
    if image.value_range:
        pixels, channels, samples, summary = read_samples(
            image.name, pixels, image.rgb, image.value_range
        )
        pixels, holes = (
            pixels if summary.keeps_scaling else summary.toned(channels),
            np.isnan(samples),
        )
    if pixels.ndim == 2:
        colours = cv2.cvtColor(np.ascontiguousarray(pixels), cv2.COLOR_GRAY2BGR)
    elif image.rgb:
        colours = cv2.cvtColor(np.ascontiguousarray(pixels), cv2.COLOR_RGB2BGR)
    else:
        colours = np.ascontiguousarray(pixels[..., :3])
    if holes is None or not holes.any():
        return colours
    colours[holes] = filled(cv2.cvtColor(colours, cv2.COLOR_BGR2GRAY), holes)[holes, None]
    return np.dstack([colours, ~holes * np.uint8(255)])
