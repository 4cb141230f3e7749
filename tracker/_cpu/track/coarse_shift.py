"""A jump of the view, as in kernels/track/coarse_shift.cu."""

import cv2
import numpy as np

from tracker._contract.robust import coarse_shift_reach
from tracker._cpu.constants import Constants
from tracker._cpu.flow.lucas_kanade import Floats, Pixels

_LATTICE = Constants("track/coarse_shift.cu").LATTICE


def find_coarse_shift(previous: Pixels, current: Pixels) -> Floats:
    """The shift at which two normalised images correlate best."""
    height, width = previous.shape
    reach_x, reach_y = coarse_shift_reach((width, height))
    middle = previous[reach_y : height - reach_y, reach_x : width - reach_x] - np.float32(128)
    rows, columns = (np.arange(_LATTICE) * side // _LATTICE for side in middle.shape)
    uses = np.zeros_like(middle)
    np.add.at(uses, np.ix_(rows, columns), 1)
    scores = cv2.matchTemplate(current - np.float32(128), middle * uses, cv2.TM_CCORR)
    y, x = np.unravel_index(scores.argmax(), scores.shape)
    return np.array([x - reach_x, y - reach_y], np.float32)
