"""Test images, from scikit-image's bundled photographs."""

import functools
from itertools import pairwise

import cv2
import numpy as np
from skimage import data


def frozen(image):
    image.flags.writeable = False
    return image


@functools.cache
def photo(name="astronaut"):
    image = getattr(data, name)()
    return frozen(cv2.cvtColor(image, cv2.COLOR_RGB2GRAY) if image.ndim == 3 else image)


@functools.cache
def colour_photo():
    """BGR, small and of odd size."""
    return frozen(np.ascontiguousarray(data.astronaut()[20:171, 130:333, ::-1]))


def mosaic(shape):
    """Photographs side by side, up to 1536 by 2560."""
    names = ["astronaut", "camera", "grass", "brick", "gravel"]
    rows = [np.hstack([photo(name) for name in np.roll(names, 2 * i)]) for i in range(3)]
    return np.vstack(rows)[: shape[0], : shape[1]].copy()


def pan(count, step=(3, 2), shape=(150, 200), name="gravel"):
    """Frames whose content moves by exactly minus `step` each time."""
    image = photo(name)
    return [
        image[i * step[1] :, i * step[0] :][: shape[0], : shape[1]].copy() for i in range(count)
    ]


def warped(image, degrees=1.5, zoom=1.01, shift=(4.3, -2.6)):
    height, width = image.shape
    matrix = cv2.getRotationMatrix2D((width / 2, height / 2), degrees, zoom)
    matrix[:, 2] += shift
    return cv2.warpAffine(image, matrix, (width, height), borderMode=cv2.BORDER_REFLECT)


def checkerboard(shape, square, white=255):
    return ((np.indices(shape) // square).sum(axis=0) % 2 * white).astype(np.uint8)


def dots(shape, step=8):
    image = np.zeros(shape, np.uint8)
    image[step // 2 :: step, step // 2 :: step] = 255
    return image


def noise(shape, seed=0):
    return np.random.default_rng(seed).integers(0, 256, shape, np.uint8)


def refused(image):
    """The one kind of frame whose samples are an error: float32 cannot tell them apart."""
    return image + 1e9


def pair_loaders(folder):
    """Name each pair of views, with a function that loads it. `folder` adds every PNG under it."""
    loaders = {
        "motorcycle": lambda: [
            cv2.cvtColor(view, cv2.COLOR_RGB2GRAY) for view in data.stereo_motorcycle()[:2]
        ]
    }
    for name in ("astronaut", "camera", "chelsea"):
        loaders[name] = lambda name=name: (photo(name), warped(photo(name)))
    for parent in sorted({path.parent for path in folder.rglob("*.png")}) if folder else ():
        files = sorted(parent.glob("*.png"))
        for paths in [*pairwise(files), files[:-3:-1]]:
            loaders[str(paths[0].relative_to(folder))] = lambda paths=paths: [
                cv2.imread(str(path), cv2.IMREAD_GRAYSCALE) for path in (paths[0], paths[-1])
            ]
    return loaders
