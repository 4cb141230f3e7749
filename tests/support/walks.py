"""Walks through scenes made of photographs, rendered in 3D with true poses. y points down."""

import functools
from itertools import pairwise
from typing import NamedTuple

import cv2
import numpy as np
from skimage import data

SIDES = ("astronaut", "coffee", "chelsea", "immunohistochemistry", "camera", "coins")
WALLS = ("rocket", "brick", "hubble_deep_field", "grass")
NEAREST = 0.1  # depth that a camera sees


class Card(NamedTuple):
    """A photograph that spans two edges from its top left corner."""

    photo: str
    corner: np.ndarray
    across: np.ndarray
    down: np.ndarray


class Pose(NamedTuple):
    rotation: np.ndarray  # from the world's axes to the camera's
    centre: np.ndarray


def prism(photos, radius, top=-0.8, bottom=0.8, at=(0, 0)):
    angles = np.linspace(0, 2 * np.pi, len(photos) + 1) + 0.3
    rim = [np.array([at[0] + radius * np.cos(a), top, at[1] + radius * np.sin(a)]) for a in angles]
    down = np.array([0, bottom - top, 0])
    return [
        Card(photo, first, second - first, down)
        for photo, (first, second) in zip(photos, pairwise(rim), strict=True)
    ]


def floor(photo="gravel", reach=6.0, level=0.8):
    return [Card(photo, *np.array([[-reach, level, -reach], [2 * reach, 0, 0], [0, 0, 2 * reach]]))]


def room(sides=SIDES[:4]):
    """An object on a floor, within four walls."""
    return prism(sides, 1.1) + floor() + prism(WALLS, 6, top=-4)


def looking(centre, target=(0, 0, 0)):
    ahead = np.subtract(target, centre) / np.linalg.norm(np.subtract(target, centre))
    right = np.cross([0, 1, 0], ahead)
    right /= np.linalg.norm(right)
    return Pose(np.array([right, np.cross(ahead, right), ahead]), np.array(centre, float))


def around(degrees, radius=3.6, height=0.7):
    """Poses that face the middle, on a ring that rises and falls a little."""
    return [
        looking((radius * np.cos(a), -height + 0.1 * np.sin(3 * a), radius * np.sin(a)))
        for a in np.radians(degrees)
    ]


def matrix_for(size, focal=0.9):
    width, height = size
    f = focal * width
    return np.array([[f, 0, (width - 1) / 2], [0, f, (height - 1) / 2], [0, 0, 1]])


@functools.cache
def _texture(name):
    image = getattr(data, name)()
    return cv2.cvtColor(image, cv2.COLOR_RGB2BGR if image.ndim == 3 else cv2.COLOR_GRAY2BGR)


def render(cards, pose, size, matrix=None):
    """A BGR frame. It is drawn at twice the size, and then halved against aliasing."""
    matrix = matrix_for(size) if matrix is None else matrix
    lens = np.array([[2, 0, 0.5], [0, 2, 0.5], [0, 0, 1]]) @ matrix @ pose.rotation
    whole = 2 * np.array(size)
    frame = np.full((*whole[::-1], 3), 110, np.uint8)
    nearness = np.zeros(whole[::-1], np.float32)
    for card in cards:
        texture = _texture(card.photo)
        edges = lens @ np.column_stack([card.across, card.down, card.corner - pose.centre])
        corners = edges @ [[0, 1, 0, 1], [0, 0, 1, 1], [1, 1, 1, 1]]
        low, high = np.zeros(2, int), whole
        if corners[2].min() > NEAREST:
            seen = corners[:2] / corners[2]
            low, high = (np.clip(v, 0, whole).astype(int) for v in (seen.min(1), seen.max(1) + 2))
        if corners[2].max() < NEAREST or (high <= low).any():
            continue
        x, y = (np.arange(a, b, dtype=np.float32) for a, b in zip(low, high, strict=True))
        u, v, near = (a * x + (b * y + c)[:, None] for a, b, c in np.linalg.inv(edges).tolist())
        box = np.s_[low[1] : high[1], low[0] : high[0]]
        shown = (near > nearness[box]) & (np.minimum(u, v) >= 0) & (np.maximum(u, v) <= near)
        near = np.maximum(near, 1e-6)
        u, v = u / near * (texture.shape[1] - 1), v / near * (texture.shape[0] - 1)
        cv2.copyTo(cv2.remap(texture, u, v, cv2.INTER_LINEAR), shown.view(np.uint8), frame[box])
        np.copyto(nearness[box], near, where=shown)
    return cv2.resize(frame, size, interpolation=cv2.INTER_AREA)


def path_error(found, truth):
    """The RMS distance of centres from the truth after a similarity fit, as a share of the path."""
    a, b = found - np.mean(found, axis=0), truth - np.mean(truth, axis=0)
    left, weights, right = np.linalg.svd(a.T @ b)
    if np.linalg.det(left @ right) < 0:
        left[:, 2], weights[2] = -left[:, 2], -weights[2]
    misses = a @ left @ right * weights.sum() / np.square(a).sum() - b
    length = np.linalg.norm(np.diff(truth, axis=0), axis=1).sum()
    return np.sqrt(np.square(misses).sum(axis=1).mean()) / length
