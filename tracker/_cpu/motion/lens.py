"""Undistortion, as in kernels/motion/lens.cu."""

import numpy as np
from numpy.typing import NDArray

from tracker._contract.lens import unproject
from tracker._contract.settings import Lens


def undistort(lens: Lens, pixels: NDArray[np.float32]) -> NDArray[np.float32]:
    """Return normalised coordinates (N, 2), or NaN where no ray from the front reaches."""
    return normalised(unproject(lens, pixels))


def normalised(rays: NDArray[np.float64]) -> NDArray[np.float32]:
    """Return where each ray meets the plane z = 1, or NaN."""
    return (rays[:, :2] / np.where(rays[:, 2:] > 0, rays[:, 2:], np.nan)).astype(np.float32)
