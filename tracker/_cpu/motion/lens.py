"""Undistortion, as in kernels/motion/lens.cu."""

import numpy as np
from numpy.typing import NDArray

from tracker._contract.lens import unproject
from tracker._contract.settings import Lens


def undistort(lens: Lens, pixels: NDArray[np.float32]) -> NDArray[np.float32]:
    """Return normalised coordinates (N, 2), or NaN where no ray from the front reaches."""
    rays = unproject(lens, pixels)
    return (rays[:, :2] / np.where(rays[:, 2:] > 0, rays[:, 2:], np.nan)).astype(np.float32)


def bearings(lens: Lens, pixels: NDArray[np.float32]) -> NDArray[np.float32]:
    """Return unit rays (N, 3), or NaN where none reaches."""
    return unproject(lens, pixels).astype(np.float32)
