"""A room with boards in it as two cameras see it, and where its points truly are in the second."""

import cv2
import numpy as np
from scipy.spatial.transform import Rotation

from tests.support import scenes
from tracker import Camera

WALLS = np.array([[-4, -2.5, -4], [4, 1.8, 6]])  # metres from the left camera
FIELDS = {"narrow": 60, "pinhole": 90, "barrel": 80}  # degrees across, without distortion
WIDE = {
    "fisheye": (0.37, [0.0035, 0.0007, -0.002, 0.0002]),
    "double-sphere": (0.31, [-0.17, 0.59]),
    "extended-unified": (0.37, [0.63, 1.04]),
}


def lens(name, size, zoom=1):
    width, height = size
    if name in WIDE:
        (share, distortion), model = WIDE[name], name
    else:
        share, model = 0.5 / np.tan(np.radians(FIELDS[name] / 2)), "pinhole"
        distortion = [-0.28, 0.074, 2e-4, 0] if name == "barrel" else None
    focal = zoom * share * width
    matrix = [[focal, 0, 0.49 * width], [0, focal, 0.51 * height], [0, 0, 1]]
    return Camera(matrix, distortion, model, size)


class Room:
    """The right camera is turned by `degrees` about x, y and z. A positive turn about y diverges.
    The baseline lies along the x axis that is midway between the two cameras'."""

    def __init__(self, left, right, degrees, baseline=0.15, seed=0, boards=14, texture=None):
        self.cameras, self._random = (left, right), np.random.default_rng(seed)
        turn = Rotation.from_rotvec(np.radians(degrees))
        self.rotation = turn.inv().as_matrix()
        self._place = Rotation.from_rotvec(np.radians(degrees) / 2).apply([baseline, 0, 0])
        self._texture = scenes.mosaic((1536, 2560)) if texture is None else texture
        # A plane is its centre, its axes across, down and out, and its half side.
        self._planes = [
            (corner * np.eye(3)[axis], np.eye(3)[[[2, 1, 0], [0, 2, 1], [0, 1, 2]][axis]], np.inf)
            for corner in WALLS
            for axis in range(3)
        ]
        for bearing in np.linspace(-100, 100, boards):
            pitch, distance, slant = self._random.uniform([-25, 1.8, -30], [25, 3.8, 30])
            centre = Rotation.from_euler("xy", [pitch, bearing], True).apply([0, 0, distance])
            axes = Rotation.from_euler("y", bearing + slant, True).as_matrix().T
            self._planes.append((centre, axes, 0.4))
        self._origins = self._random.uniform(0, self._texture.shape[::-1], (len(self._planes), 2))
        self.left = self._view(left, np.zeros(3), np.eye(3), 1)
        self.right = self._view(right, self._place, self.rotation, 0.8)

    def _cast(self, place, rays):
        """Return each ray's length, and the texel that it meets."""
        lengths, texels = np.full(len(rays), np.inf), np.zeros((len(rays), 2))
        density = 0.25 * self.cameras[0].matrix[0, 0]  # texels to the metre
        for (centre, axes, half), origin in zip(self._planes, self._origins, strict=True):
            start, (x, y, z) = axes @ (place - centre), axes @ rays.T
            with np.errstate(all="ignore"):
                length = -start[2] / z
                x, y = start[0] + length * x, start[1] + length * y
            hit = (length > 0) & (length < lengths) & (np.abs(x) < half) & (np.abs(y) < half)
            lengths[hit] = length[hit]
            texels[hit] = origin + density * np.column_stack([x[hit], y[hit]])
        return lengths, texels

    def _view(self, camera, place, rotation, gain):
        """With four rays to a pixel, and noise of 1.5 grey levels."""
        width, height = camera.size
        pixels = np.mgrid[: 2 * height, : 2 * width][::-1].reshape(2, -1).T / 2 - 0.25
        lengths, texels = self._cast(place, camera.unproject(pixels) @ rotation)
        texels = np.float32(texels).reshape(2 * height, 2 * width, 2)
        fine = cv2.remap(self._texture, texels, None, cv2.INTER_LINEAR, None, cv2.BORDER_WRAP)
        fine = np.float32(fine) * np.isfinite(lengths).reshape(fine.shape)
        image = gain * cv2.resize(fine, camera.size, interpolation=cv2.INTER_AREA)
        return np.uint8((image + self._random.normal(0.5, 1.5, image.shape)).clip(0, 255))

    def truth(self, points):
        """Return the points in the right image, with NaN for those that it does not show."""
        left, right = self.cameras
        rays = left.unproject(points)
        seen = self._cast(np.zeros(3), rays)[0][:, None] * rays - self._place
        ends, lengths = right.project(seen @ self.rotation.T), np.linalg.norm(seen, axis=1)
        clear = np.isclose(self._cast(self._place, seen / lengths[:, None])[0], lengths)
        inside = ((ends >= 0) & (ends <= np.subtract(right.size, 1))).all(axis=1)
        return np.where((clear & inside)[:, None], ends, np.nan)


def shares(ends, truth):
    """Return the share of the shared points that were found, and of all matches that are right."""
    found, shared = np.isfinite(ends[:, 0]), np.isfinite(truth[:, 0])
    return found[shared].mean(), (np.hypot(*(ends - truth)[found].T) <= 1).mean()
