"""Clips of repeated patterns, with their true motion."""

from typing import NamedTuple

import cv2
import numpy as np
from skimage import data

FINE = 2  # patterns are drawn at this many samples a pixel, so a period or a step can be a half
WRONG_PX = 2


def _cells(y, x, period, rng):
    """A random value from -1 to 1 for each period."""
    return rng.uniform(-1, 1, (97, 97))[np.int32(y // period) % 97, np.int32(x // period) % 97]


def _lines(y, x, period):
    width = max(1, min(period / 4, 3))
    return (x % period < width) | (y % period < width)


def _squares(y, x, period):
    return (x % period < period / 2) ^ (y % period < period / 2)


def net(y, x, period, photo, rng):
    return np.where(_lines(y, x, period), 30, 0.3 * photo + 130)


def fence(y, x, period, photo, rng):
    """Slanted, so that no period is a whole number of pixels."""
    wire = _lines(0.8 * y + 0.6 * x, 0.8 * x - 0.6 * y + 999, period)
    return np.where(wire, 225, 0.5 * photo + 20)


def tiles(y, x, period, photo, rng):
    return np.where(_lines(y, x, period), 60, 180 + 10 * _cells(y, x, period, rng))


def bricks(y, x, period, photo, rng):
    x = x + y // period % 2 * period
    mortar = _lines(y, x, 2 * period) | _lines(y, 0 * x + period / 2, period)
    return np.where(mortar, 200, 80 + 0.1 * photo + 8 * _cells(y, x / 2, period, rng))


def windows(y, x, period, photo, rng):
    glass = (x % period < 0.6 * period) & (y % period < 0.5 * period)
    return np.where(glass, np.where(_cells(y, x, period, rng) > 0.8, 110, 50), 190)


def text(y, x, period, photo, rng):
    """Noughts and ones, in a font of fixed width."""
    page, pitch = np.full(x.shape, 230, np.uint8), round(FINE * period)
    for top in range(0, page.shape[0], round(1.5 * pitch)):
        for left in range(0, page.shape[1], pitch):
            digit = "01"[int(rng.random() < 0.2)]
            cv2.putText(page, digit, (left, top), 0, pitch / 24, 30, max(1, pitch // 10))
    return page


def board(y, x, period, photo, rng):
    """Every copy is the same, as in the two below."""
    return 50 + 150 * _squares(y, x, period)


def dots(y, x, period, photo, rng):
    return 210 - 160 * (np.hypot(x % period - period / 2, y % period - period / 2) < period / 4)


def grid(y, x, period, photo, rng):
    return 200 - 150 * _lines(y, x, period)


def photograph(y, x, period, photo, rng):
    return photo


DISTINCT, EXACT = (net, fence, tiles, bricks, windows, text), (board, dots, grid)
PHOTOGRAPHS = data.camera, data.coins, lambda: data.astronaut()[..., 1], data.moon


class Scene(NamedTuple):
    """A pattern on a rectangle of a photograph, or on all of it."""

    pattern: np.ndarray
    photo: np.ndarray
    size: tuple[int, int]
    margin: int

    @classmethod
    def of(cls, kind, period, size=(240, 160), margin=100, seed=0):
        rng = np.random.default_rng(seed)
        width, height = (FINE * (side + 2 * margin) for side in size)
        y, x = np.mgrid[:height, :width] / np.float32(FINE)
        photo = np.float32(cv2.resize(PHOTOGRAPHS[seed % len(PHOTOGRAPHS)](), (width, height)))
        pattern = np.float32(kind(y, x, period, photo, rng))
        blurred = (cv2.GaussianBlur(each, (0, 0), 0.7 * FINE) for each in (pattern, photo))
        return cls(*blurred, size, margin)

    def view(self, plane, warp):
        """`warp` is 2×3, from the first frame to this one."""
        inverse = FINE * cv2.invertAffineTransform(warp)
        inverse[:, 2] += FINE * self.margin
        flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
        return cv2.warpAffine(plane, inverse, self.size, flags=flags, borderMode=cv2.BORDER_REFLECT)

    def film(self, step, length=4, noise=0, turn=0, card=None, backdrop=None):
        """The pattern moves by `step` and turns by `turn` degrees a frame.

        With `card`, it fills only that box, before the photograph, which moves by `backdrop`.
        """
        rng, frames, warps = np.random.default_rng(0), [], []
        for time in range(length):
            warp = cv2.getRotationMatrix2D(np.divide(self.size, 2), time * turn, 1)
            warp[:, 2] += np.multiply(step, time)
            frame = self.view(self.pattern, warp)
            if card:
                inside = np.zeros(self.size[::-1], np.float32)
                inside[card[1] : card[3], card[0] : card[2]] = 1
                inside = cv2.warpAffine(inside, warp, self.size)
                behind = np.c_[np.eye(2), np.multiply(backdrop, time)]
                frame = inside * frame + (1 - inside) * self.view(self.photo, behind)
            frames.append(np.uint8(np.clip(frame + rng.normal(0.5, noise, frame.shape), 0, 255)))
            warps.append(np.vstack([warp, (0, 0, 1)]))
        return Film(frames, warps, card)


class Film(NamedTuple):
    frames: list[np.ndarray]
    warps: list[np.ndarray]
    card: tuple[int, int, int, int] | None

    def steps(self, klt):
        """For each step of a track on the pattern: whether it is wrong, and the track's score."""
        wrong, scores = [], []
        klt.update(self.frames[0])
        for frame, before, now in zip(self.frames[1:], self.warps, self.warps[1:], strict=False):
            tracks = klt.update(frame)
            first = np.c_[tracks.previous, np.ones(len(tracks))] @ np.linalg.inv(before).T
            judged = (tracks.ages > 0) & ~getattr(tracks, "returned", np.False_)
            if self.card:
                depths = np.c_[first[:, :2] - self.card[:2], self.card[2:] - first[:, :2]]
                judged &= depths.min(axis=1) > 4
            wrong.append(np.hypot(*(first @ now[:2].T - tracks.points)[judged].T) > WRONG_PX)
            scores.append(getattr(tracks, "scores", np.ones(len(tracks)))[judged])
        return np.concatenate(wrong), np.concatenate(scores)
