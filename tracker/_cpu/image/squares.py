"""Where the samples of a square patch lie."""

import numpy as np
from numpy.typing import NDArray


def square_of(reach: int) -> NDArray[np.float32]:
    """Return x and y, (2, cells), of a square that reaches so far from its centre, row by row."""
    steps = np.arange(-reach, reach + 1, dtype=np.float32)
    return np.reshape(np.meshgrid(steps, steps), (2, -1))
