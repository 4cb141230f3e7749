"""An engine in the method's place, which shows what `follow_points` gives a back end."""

import numpy as np
import pytest

from tracker import _cpu, _cuda
from tracker._runtime.arrays import DeviceArray


class Witness:
    """Its points drift right by a pixel a frame, and are hidden two and three frames on."""

    def __init__(self):
        self.steps, self.on_step = [], lambda number: None

    def __call__(self, queries, length, place=None):
        self.queries, self.place, self.steps = queries, place, []
        return self

    def step(self, frame, number):
        self.on_step(number)
        on_gpu = isinstance(frame.pixels, DeviceArray)
        self.steps.append((number, frame if on_gpu else frame._replace(pixels=frame.pixels.copy())))

    def turn(self, length):
        self.length = length

    def finish(self):
        since = np.float32(np.arange(self.length) - self.queries[:, :1])
        points = self.queries[:, None, 1:] + since[..., None] * np.float32([1, 0])
        return {
            "points": points,
            "visible": ~np.isin(since, (2, 3)),
            "confidences": 1 / (1 + abs(since)),
        }

    def assert_saw(self, frames, earliest, latest):
        numbers = [*range(earliest, len(frames)), *range(latest or -1, -1, -1)]
        assert [number for number, _ in self.steps] == numbers
        for number, frame in self.steps:
            np.testing.assert_array_equal(frame.pixels, frames[number])


@pytest.fixture
def witness(monkeypatch):
    engine = Witness()
    monkeypatch.setattr(_cpu, "create_path_engine", engine)
    monkeypatch.setattr(_cuda, "create_path_engine", engine)
    return engine
