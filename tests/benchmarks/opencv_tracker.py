"""The loop that an application writes with CPU OpenCV."""

import cv2
import numpy as np

from tests import oracle


class OpenCVTracker:
    def __init__(self, features):
        self.features, self.frame = features, None
        self.points = np.empty((0, 2), np.float32)

    def update(self, frame):
        if len(self.points):
            there, found, _ = oracle.flow(self.frame, frame, self.points)
            back, returned, _ = oracle.flow(frame, self.frame, there)
            agrees = np.linalg.norm(back - self.points, axis=1) < 1
            self.points = there[found & returned & agrees & oracle.inside(there, frame)]
        if missing := self.features - len(self.points):
            free = np.ones_like(frame)
            for centre in self.points.round().astype(int).tolist():
                cv2.circle(free, centre, 10, 0, cv2.FILLED)
            self.points = np.vstack([self.points, oracle.corners(frame, missing, mask=free)])
        self.frame = frame
        return self.points
