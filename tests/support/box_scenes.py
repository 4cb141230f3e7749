"""Rendered objects that move over a background, with their true boxes."""

from collections.abc import Callable
from typing import NamedTuple

import cv2
import numpy as np

from tests.support import scenes


class Sprite(NamedTuple):
    """A textured rectangle or ellipse in steady motion."""

    centre: tuple[float, float]
    size: tuple[float, float]
    velocity: tuple[float, float] = (0, 0)  # pixels a frame
    growth: float = 1.0  # a frame
    texture: str | int | Callable = "astronaut"  # a photograph, a grey level, or f(x, y, time)
    turn: float = 0.0  # degrees a frame
    stride: float = 0.0  # pixels that its two legs swing, in turn
    oval: bool = False

    def box(self, time, looseness=1.0):
        centre = np.add(self.centre, np.multiply(self.velocity, time))
        reach = np.multiply(self.size, self.growth**time * looseness / 2)
        return np.concatenate([centre - reach, centre + reach])

    def paint(self, frame, time):
        width, height = (round(side) for side in self.size)
        y, x = np.indices((height, width), np.float32)
        x, y = x - (width - 1) / 2, y - (height - 1) / 2
        if callable(self.texture):
            pixels = self.texture(x, y, time)
        elif isinstance(self.texture, str):
            crop = scenes.photo(self.texture)[30:230, 130:330]
            pixels = cv2.resize(crop, (width, height), interpolation=cv2.INTER_AREA)
        else:
            pixels = np.full((height, width), self.texture)
        layers = np.dstack([pixels, np.ones_like(pixels)]).astype(np.float32)
        if self.oval:
            layers[np.hypot(x / width, y / height) > 0.5] = 0
        middle, box = np.array([width - 1, height - 1]) / 2, self.box(time)
        matrix = cv2.getRotationMatrix2D(middle, self.turn * time, self.growth**time)
        matrix[:, 2] += (box[:2] + box[2:]) / 2 - middle
        parts = [(np.s_[:], 0.0)]
        if self.stride:
            hip, swing = height // 2, self.stride * np.sin(time * 0.6) / (height / 2)
            legs = np.s_[hip:, : width // 2], np.s_[hip:, width // 2 :]
            parts = [(legs[0], swing), (legs[1], -swing), (np.s_[:hip], 0.0)]
        for region, shear in parts:
            part = np.zeros_like(layers)
            part[region] = layers[region]
            placing = matrix @ [[1, shear, -shear * height / 2], [0, 1, 0], [0, 0, 1]]
            grey, cover = cv2.split(cv2.warpAffine(part, placing, frame.shape[::-1]))
            frame[:] = frame * (1 - cover) + grey


PATTERNS = {
    "checks": lambda u, v: (u < 0.5) ^ (v < 0.5),
    "dots": lambda u, v: np.hypot(u - 0.5, v - 0.5) < 0.3,
    "net": lambda u, v: (u > 0.25) & (v > 0.25),
    "waves": lambda u, v: (2 + np.sin(2 * np.pi * u) + np.sin(2 * np.pi * v)) / 4,
    "stripes": lambda u, v: u < 0.5,
}


def pattern(kind, period):
    """A sprite's texture."""
    return lambda x, y, time: 50 + 160 * PATTERNS[kind](x / period % 1, y / period % 1)


def spinning(name, radius, degrees, ball=False):
    """The texture of an upright cylinder or a ball that turns by so many degrees a frame."""
    photo = cv2.pyrDown(scenes.photo(name))

    def texture(x, y, time):
        across = np.sqrt(np.maximum(radius**2 - ball * y**2, 1))
        around = radius * (np.arcsin((x / across).clip(-1, 1)) + np.radians(degrees * time))
        return cv2.remap(photo, np.float32(around + 128), y + 100, cv2.INTER_LINEAR)

    return texture


def render(sprites, count, shape=(180, 240), background="gravel", noise=1.5, pan=(0, 0)):
    """Frames in which later sprites hide earlier ones. The background moves by minus `pan`."""
    frames, random = [], np.random.default_rng(0)
    for time in range(count):
        left, top = np.multiply(pan, time)
        frame = scenes.photo(background)[top:, left:][: shape[0], : shape[1]].astype(np.float32)
        for sprite in sprites:
            sprite.paint(frame, time)
        frames.append((frame + random.normal(0, noise, shape)).clip(0, 255).round().astype("u1"))
    return frames


def misleading_clip(count=7):
    """Frames, and the true boxes of a pattern, a plain ball, a can that turns and a half-hidden
    object."""
    sprites = [
        Sprite((26, 26), (40, 40), (13, 0), texture=pattern("checks", 8)),
        Sprite((200, 26), (40, 40), (-3, 0), 0.98, texture=220, oval=True),
        Sprite((50, 100), (64, 60), texture=spinning("grass", 32, 5)),
        Sprite((150, 100), (56, 56)),
        Sprite((180, 105), (60, 90), (3, 0), texture="grass"),
    ]
    boxes = [[sprite.box(time) for sprite in sprites[:4]] for time in range(count)]
    return render(sprites, count, (150, 230)), np.array(boxes)


def occluder_clip(count):
    """Frames, and the true boxes of an object that is mostly behind a wall that moves away, and of
    a parked object with a passer-by in front."""
    sprites = [
        Sprite((36, 40), (48, 48), texture=200),
        Sprite((150, 40), (56, 56), texture="camera"),
        Sprite((71, 40), (80, 76), (3, 0), texture="grass"),
        Sprite((158, 46), (12, 80), (3, 0)),
    ]
    return render(sprites, count, (80, 300)), np.array([sprite.box(0) for sprite in sprites[:2]])


def slipping_clip(count):
    """Frames, and the true boxes of a can that turns its blank side into view, and of a plain tile
    that leaps in the last frame to where it is partly hidden."""
    label = spinning("grass", 32, 8)

    def side(x, y, time):
        around = np.arcsin((x / 32).clip(-1, 1)) + np.radians(8 * time)
        return np.where(around < 0.6, label(x, y, time), 230)

    sprites = [Sprite((70, 32), (64, 44), texture=side), Sprite((140, 32), (24, 24), texture=240)]
    frames = render(sprites, count, (64, 190))
    frames[-1][:, 120:] = render([], 1, (64, 190))[0][:, 120:]
    frames[-1][20:44, 150:174] = 240
    frames[-1][20:44, 160:164] = 0
    return frames, np.array([sprite.box(0) for sprite in sprites])


def morphing_clip(count, growth, velocity=(3, 1), shape=(150, 220), start=(70, 60), size=(40, 40)):
    """BGR frames of a red, rippling figure whose sides grow by `growth` a frame, and its boxes.

    It has the grey levels of its green background, so only colour shows its outline.
    """
    frames, boxes = [], []
    y, x = np.indices(shape, np.float32) + 0.5
    for time, ground in enumerate(render([], count, shape)):
        centre = np.add(start, np.multiply(velocity, time))
        reach = np.multiply(size, np.power(growth, time)) / 2
        u, v = (x - centre[0]) / reach[0], (y - centre[1]) / reach[1]
        ripples = 3 * np.sin([4 * v + time, 4 * u - time])
        skin = cv2.remap(
            scenes.photo("gravel"), *np.float32(400 + 20 * np.array([u, v]) + ripples), 1
        )
        on = u**4 + v**4 < 1
        tint = np.where(on[..., None], (-20, -20, 47), (-20, 20, -32))
        frames.append(np.uint8((np.where(on, skin, ground)[..., None] + tint).clip(0, 255)))
        boxes.append([*centre - reach, *centre + reach])
    return frames, np.array(boxes)


def iou(first, second):
    first, second = np.asarray(first), np.asarray(second)
    low = np.maximum(first[..., :2], second[..., :2])
    both = (np.minimum(first[..., 2:], second[..., 2:]) - low).clip(0).prod(axis=-1)
    areas = [(box[..., 2:] - box[..., :2]).prod(axis=-1) for box in (first, second)]
    return both / (areas[0] + areas[1] - both)
