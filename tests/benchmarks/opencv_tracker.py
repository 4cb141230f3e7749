"""The loop that an application writes with CPU OpenCV."""

from types import SimpleNamespace

import cv2
import numpy as np

from tests import oracle


class OpenCVTracker:
    def __init__(self, features):
        self.features, self.frame = features, None
        self.points = np.empty((0, 2), np.float32)
        self.ids, self.next_id = np.empty(0, int), 0

    def keep(self, kept):
        self.ids, self.points = self.ids[kept], self.points[kept]

    def update(self, frame):
        if len(self.points):
            there, found, _ = oracle.flow(self.frame, frame, self.points)
            back, returned, _ = oracle.flow(frame, self.frame, there)
            agrees = np.linalg.norm(back - self.points, axis=1) < 1
            self.points = there
            self.keep(found & returned & agrees & oracle.inside(there, frame))
        if missing := self.features - len(self.points):
            free = np.ones_like(frame)
            for centre in self.points.round().astype(int).tolist():
                cv2.circle(free, centre, 10, 0, cv2.FILLED)
            fresh = oracle.corners(frame, missing, mask=free)
            self.points = np.vstack([self.points, fresh])
            self.ids = np.append(self.ids, self.next_id + np.arange(len(fresh)))
            self.next_id += len(fresh)
        self.frame = frame
        return SimpleNamespace(ids=self.ids, points=self.points)
