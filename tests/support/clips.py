"""Rendered clips in which the true path of every point is known.

A scene is a list of textured planes, back to front. Each has a homography into every frame.
"""

import functools
from typing import NamedTuple

import cv2
import numpy as np

from tests.support.scenes import photo

NOISE = 2.0  # grey levels


class Clip(NamedTuple):
    frames: list  # of uint8 (H, W)
    owners: list  # of uint8 (H, W): which plane each pixel shows
    views: np.ndarray  # (frames, planes, 3, 3): from a plane's texture to the frame

    def owner(self, frame, points):
        """The plane that shows at each point; -1 outside the frame."""
        height, width = self.owners[frame].shape
        inside = ((points >= 0) & (points <= (width - 1, height - 1))).all(axis=1)
        x, y = np.rint(np.where(inside[:, None], points, 0)).astype(int).T
        return np.where(inside, self.owners[frame][y, x].astype(int), -1)

    def truth(self, born, points):
        """Where points of the frames `born` are in each frame, and whether they show there."""
        planes = np.zeros(len(points), int)
        for frame in np.unique(born):
            planes[born == frame] = self.owner(frame, points[born == frame])
        lifted = np.column_stack([points, np.ones(len(points))])[..., None]
        mapped = (self.views[:, planes] @ np.linalg.solve(self.views[born, planes], lifted))[..., 0]
        paths = mapped[..., :2] / np.maximum(mapped[..., 2:], 1e-9)
        return paths, np.array([self.owner(t, path) == planes for t, path in enumerate(paths)])


def film(
    planes, length, size, seed, shutter=(0,), light=lambda t, frame: frame, samples=1, noise=NOISE
):
    """`planes` are pairs of a texture and a function from time to its homography."""
    rng = np.random.default_rng(seed)
    frames, owners = [], []
    for t in range(length):
        exposures = [_view(planes, t + delay, size, samples) for delay in shutter]
        frame = light(t, np.mean([image for image, _ in exposures], axis=0))
        frame += noise * rng.standard_normal(frame.shape, np.float32)
        frames.append(np.rint(frame).clip(0, 255).astype(np.uint8))
        owners.append(exposures[len(shutter) // 2][1])
    return Clip(frames, owners, np.array([[at(t) for _, at in planes] for t in range(length)]))


def _view(planes, time, size, samples):
    """With more than one sample a side, edges and distant texture are not jagged."""
    x, y = ((np.arange(side * samples, dtype=np.float32) + 0.5) / samples - 0.5 for side in size)
    y = y[:, None]
    image, owner = np.zeros((len(y), len(x)), np.float32), np.zeros((len(y), len(x)), np.uint8)
    for index, (texture, at) in enumerate(planes):
        u, v, w = (a * x + (b * y + c) for a, b, c in np.linalg.inv(at(time)).astype(np.float32))
        w = np.maximum(w, 1e-6 * np.abs(w).max())
        u, v = u / w, v / w
        shows = (u >= 0) & (v >= 0) & (u <= texture.shape[1] - 1) & (v <= texture.shape[0] - 1)
        u, v = u.clip(-1e4, 1e4), v.clip(-1e4, 1e4)
        seen = cv2.remap(texture, u, v, cv2.INTER_CUBIC, borderMode=cv2.BORDER_REFLECT)
        np.copyto(image, seen, where=shows | (index == 0))
        owner[shows] = index
    middle = slice(samples // 2, None, samples)
    return cv2.resize(image, size, interpolation=cv2.INTER_AREA), owner[middle, middle].copy()


def texture(name, size, blur=0.6):
    image = photo(name).astype(np.float32)
    how = cv2.INTER_AREA if size[0] < image.shape[1] else cv2.INTER_CUBIC
    return cv2.GaussianBlur(cv2.resize(image, size, interpolation=how), (0, 0), blur)


def shift(x, y):
    return np.array([[1, 0, x], [0, 1, y], [0, 0, 1.0]])


def _backdrop(name, size, seed, jolt=lambda t: (0, 0)):
    """A photograph before a camera that pans, rolls, zooms and tilts."""
    phases = np.random.default_rng(seed).uniform(0, 2 * np.pi, 6)
    rates = 2 * np.pi / np.array([170, 230, 190, 260, 310, 210])
    side = 3 * size[0] // 2

    def at(t):
        pan, rise, roll, zoom, *tilt = np.sin(rates * t + phases)
        view = np.vstack([cv2.getRotationMatrix2D((0, 0), 15 * roll, 1.2**zoom), [0, 0, 1]])
        view[2, :2] = np.multiply(tilt, 0.12 / size[0])
        centre = np.multiply(size, (0.5 + 0.1 * pan, 0.5 + 0.1 * rise)) + jolt(t)
        return shift(*centre) @ view @ shift(-side / 2, -side / 2)

    return texture(name, (side, side)), at


def steady(name, length, size, seed, noise=NOISE):
    return film([_backdrop(name, size, seed)], length, size, seed, noise=noise)


def exposure(name, length, size, seed):
    """Gain, bias and gamma jump every sixth frame."""
    settings = np.random.default_rng(seed).uniform((0.5, -15, 0.85), (1.1, 25, 1.2), (length, 3))

    def light(t, frame):
        gain, bias, gamma = settings[t // 6].tolist()
        return gain * 255 * (frame.clip(0, 255) / 255) ** gamma + bias

    return film([_backdrop(name, size, seed)], length, size, seed, light=light)


def shake(name, length, size, seed):
    """Up to a twelfth of the width in a frame, with motion blur."""

    def jolt(t):
        return size[0] * np.array([0.08 * np.sin(0.9 * t + seed), 0.06 * np.sin(0.7 * t)])

    shutter = np.linspace(-0.06, 0.06, 5)
    return film([_backdrop(name, size, seed, jolt)], length, size, seed, shutter)


def jumps(name, length, size, seed):
    """Every fifth frame the view jumps, by up to a fifth of the frame."""
    offsets = np.random.default_rng(seed).uniform(-0.1, 0.1, (length, 2)) * size
    return film([_backdrop(name, size, seed, lambda t: offsets[t // 5])], length, size, seed)


def occlusion(name, length, size, seed, speed=7.3):
    """Another photograph passes in front."""
    card = size[0] // 5, size[1] * 3 // 4
    front = texture("chelsea", card), lambda t: shift(speed * (t - 2) - card[0], 20.3 + 0.2 * t)
    return film([_backdrop(name, size, seed), front], length, size, seed)


def drive(name, length, size, seed, speed=0.45):
    """Straight down a street that is 8 wide, so that patches grow by up to 15% a frame."""
    far, density, focal = speed * length + 12, 24, 0.6 * size[0]  # density is texels a unit
    camera = np.array([[focal, 0, size[0] / 2], [0, focal, size[1] / 2], [0, 0, 1]])

    def wall(image, corner, across, down):
        def at(t):
            eye = 0.3 * np.sin(0.1 * t + seed), 0.03 * np.sin(0.7 * t), speed * t
            sides = np.divide(across, image.shape[1] - 1), np.divide(down, image.shape[0] - 1)
            return camera @ np.column_stack([*sides, np.subtract(corner, eye)])

        return image, at

    def strip(*names, breadth):
        tiles = [texture(each, (int(far) * 2, breadth * density), 1.0) for each in names]
        return np.hstack(tiles)

    end = wall(texture(name, (20 * density,) * 2), (-10, -18, far), (20, 0, 0), (0, 20, 0))
    left, right = (
        wall(strip(*names, breadth=12), (x, -10, 0), (0, 0, far), (0, 12, 0))
        for x, names in [(-4, (name, "camera", "coins", "brick")), (4, ("coffee", "rocket", name))]
    )
    road = wall(strip("chelsea", "text", "page", breadth=8), (-4, 2, 0), (0, 0, far), (8, 0, 0))
    return film([end, left, right, road], length, size, seed, samples=3)


KINDS = {
    "steady": steady,
    "exposure": exposure,
    "shake": shake,
    "jumps": jumps,
    "occlusion": occlusion,
    "creeping": functools.partial(occlusion, speed=1.6),
    "drive": drive,
}


class Score(NamedTuple):
    error: float  # median, in pixels, of the observations in the second half of their track's life
    wrong: float  # share of observations over 2 px off
    kept: float  # share of a point's later showings that have a right observation under its id
    right: float  # right observations a frame


def score(clip, results):
    """Judge one result for each frame. A track's first observation defines its point."""
    frames = np.repeat(np.arange(len(results)), [len(result.ids) for result in results])
    points = np.concatenate([result.points for result in results]).astype(float)
    ids = np.concatenate([result.ids for result in results])
    _, first, track = np.unique(ids, return_index=True, return_inverse=True)
    born = frames[first]
    paths, shows = clip.truth(born, points[first])
    errors = np.hypot(*(paths[frames, track] - points).T)
    ages = frames - born[track]
    lives = np.zeros(len(first))
    np.maximum.at(lives, track, ages)
    right = (ages > 0) & (errors <= 2)
    chances = (shows & (np.arange(len(results))[:, None] > born)).sum()
    return Score(
        float(np.median(errors[2 * ages > lives[track]])),
        float((errors[ages > 0] > 2).mean()),
        float((right & shows[frames, track]).sum() / chances),
        float(right.sum() / (len(results) - 1)),
    )


class Calibration(NamedTuple):
    inside: float  # share of the steps whose error is inside their 95% ellipse
    spread: float  # median error of the tenth with the largest ellipses, over that of the smallest


def calibration(new_tracker, clips):
    """Judge the `covariances` of a new tracker on each clip."""
    errors, covariances = [], []
    for clip in clips:
        for frame, tracks in enumerate(map(new_tracker().update, clip.frames)):
            starts, old = tracks.previous.astype(float), tracks.ages > 0
            paths, _ = clip.truth(np.full(len(starts), max(frame - 1, 0)), starts)
            errors.append((tracks.points - paths[frame])[old])
            covariances.append(tracks.covariances[old].astype(float))
    errors, covariances = np.concatenate(errors), np.concatenate(covariances)
    distances = errors[:, None] @ np.linalg.solve(covariances, errors[..., None])
    by_area = np.hypot(*errors[np.linalg.det(covariances).argsort()].T)
    smallest, *_, largest = map(np.median, np.array_split(by_area, 10))
    return Calibration(float((distances < -2 * np.log(0.05)).mean()), float(largest / smallest))
