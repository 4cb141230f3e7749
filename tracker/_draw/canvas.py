"""A colour copy of an image, and the shapes that can be drawn on it."""

from __future__ import annotations

import colorsys
from collections.abc import Iterable
from typing import Any, NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray

from tracker._contract.ranges import explicit_range
from tracker._contract.tone import read_samples
from tracker._inputs.images import read_image

_SHIFT = 4  # cv2 draws at sub-pixel positions given in fixed point
_REACH_PX = 1e6  # farther points would overflow that fixed point
_PX_PER_STROKE = 900  # strokes thicken with the image, to stay visible when it is shown small
_DOT_STROKES = 4
_FONT_SCALE = 0.4  # for each pixel of a stroke
_RIM_PX = 2  # a dark rim keeps a dot visible on any background

Colour = tuple[float, ...]


class Paint(NamedTuple):
    """The colours of N shapes. Later colours of the palette are drawn over earlier ones."""

    palette: list[Colour]  # in the canvas's channel order
    choices: NDArray[Any]  # (N,) indices into it


class Canvas(NamedTuple):
    """Shapes with a point that is not `drawable` are left out."""

    pixels: NDArray[np.uint8]  # (H, W, 3)
    rgb: bool

    @classmethod
    def from_image(cls, name: str, image: Any, channels: str, value_range: Any) -> Canvas:
        read = read_image(name, image, channels, explicit_range(value_range), "cpu")
        planes = np.asarray(read.pixels)
        if read.value_range:
            planes, samples, _, summary = read_samples(name, planes, read.rgb, read.value_range)
            planes = planes if summary.keeps_scaling else summary.toned(samples)
        planes = np.atleast_3d(planes)
        pixels = np.empty((*planes.shape[:2], 3), np.uint8)
        pixels[...] = planes[..., :3]
        return cls(pixels, read.rgb)

    def beside(self, right: Canvas) -> Canvas:
        """Join two canvases, with their tops level and black under the shorter."""
        (height, width), (right_height, right_width) = self.pixels.shape[:2], right.pixels.shape[:2]
        pixels = np.zeros((max(height, right_height), width + right_width, 3), np.uint8)
        pixels[:height, :width] = self.pixels
        pixels[:right_height, width:] = right.pixels[..., :: 1 if right.rgb == self.rgb else -1]
        return Canvas(pixels, self.rgb)

    def palette(self, hues: Iterable[float]) -> list[Colour]:
        """Bright colours for hues that go from red at 0, by green and blue, to red at 1."""
        colours = (colorsys.hsv_to_rgb(hue, 0.8, 255.0) for hue in hues)
        return [colour if self.rgb else colour[::-1] for colour in colours]

    def lines(self, paths: NDArray[Any], paint: Paint, width: int | None = None) -> None:
        """Draw (N, steps, 2) paths."""
        width = width or self._stroke
        shown = drawable(paths).all(axis=1)
        fixed, choices = _fixed(paths[shown]), paint.choices[shown]
        for choice, colour in enumerate(paint.palette):
            chosen = list(fixed[choices == choice])
            cv2.polylines(self.pixels, chosen, False, colour, width, cv2.LINE_AA, _SHIFT)

    def dots(self, points: NDArray[Any], paint: Paint) -> None:
        """Draw (N, 2) points."""
        paths = np.stack([points, points], axis=1)  # strokes have round ends
        width = _DOT_STROKES * self._stroke
        self.lines(paths, Paint([(0, 0, 0)], np.zeros(len(points), int)), width + _RIM_PX)
        self.lines(paths, paint, width)

    def rings(self, points: NDArray[Any], paint: Paint) -> None:
        """Draw (N, 2) points as hollow dots."""
        radii = np.full(len(points), _DOT_STROKES * self._stroke)
        self.circles(points, radii + self._stroke, Paint([(0, 0, 0)], np.zeros(len(points), int)))
        self.circles(points, radii, paint)

    def circles(self, centres: NDArray[Any], radii: NDArray[Any], paint: Paint) -> None:
        """Draw the outlines of circles, of (N, 2) centres and (N,) radii."""
        circles = np.column_stack([centres, radii])
        shown, stroke = drawable(circles) & (radii > 0), self._stroke
        fixed = _fixed(circles[shown]).tolist()
        for (x, y, radius), choice in zip(fixed, paint.choices[shown], strict=True):
            colour = paint.palette[choice]
            cv2.circle(self.pixels, (x, y), radius, colour, stroke, cv2.LINE_AA, _SHIFT)

    def labels(self, points: NDArray[Any], texts: Iterable[str], paint: Paint) -> None:
        """Write each text on a tag above its point, or as near to there as is on the canvas."""
        font, scale = cv2.FONT_HERSHEY_SIMPLEX, _FONT_SCALE * self._stroke
        for point, text, choice in zip(points, texts, paint.choices, strict=True):
            if drawable(point):
                (width, height), _ = cv2.getTextSize(text, font, scale, self._stroke)
                width, height = width + 2 * _RIM_PX, height + 2 * _RIM_PX
                x, y = max(round(point[0]), 0), max(round(point[1]), height)
                colour, start = paint.palette[choice], (x + _RIM_PX, y - _RIM_PX)
                cv2.rectangle(self.pixels, (x, y - height), (x + width, y), colour, cv2.FILLED)
                cv2.putText(
                    self.pixels, text, start, font, scale, (0, 0, 0), self._stroke, cv2.LINE_AA
                )

    @property
    def _stroke(self) -> int:
        return max(1, round(int(min(self.pixels.shape[:2])) / _PX_PER_STROKE))


def drawable(points: NDArray[Any]) -> NDArray[np.bool_]:
    """Which points, along the last axis, are finite and near enough to draw."""
    return np.asarray(np.all(np.abs(points) < _REACH_PX, axis=-1))


def _fixed(pixels: NDArray[Any]) -> NDArray[np.int32]:
    return np.asarray(np.rint(pixels * (1 << _SHIFT)), np.int32)
