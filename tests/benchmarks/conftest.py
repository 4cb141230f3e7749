"""Benchmarks use the back end that a user gets, with no test rig in the way."""

import cv2
import pytest

from tests import scenes
from tracker import FeatureTracker

SIZES = {"1080p": ((1080, 1920), 1000), "480p": ((480, 752), 300)}  # shape, features
_rates = {}  # frames a second, by benchmark


def note_rate(benchmark, frames):
    """For a benchmark whose round is so many frames."""
    if benchmark.stats:
        rate = _rates[benchmark.name] = round(frames / benchmark.stats["median"])
        benchmark.extra_info["frames a second"] = rate


def pytest_terminal_summary(terminalreporter):
    if _rates:
        terminalreporter.section("frames a second")
    for name, rate in _rates.items():
        terminalreporter.line(f"{name:<40}{rate:>10,}")


def two_frames(shape, folder):
    """The first two PNGs of this shape in one folder under `folder`, or else a warped mosaic."""
    for path in sorted(folder.rglob("*.png")) if folder else ():
        frames = [cv2.imread(str(p), 0) for p in sorted(path.parent.glob("*.png"))[:2]]
        if [frame.shape for frame in frames] == [shape, shape]:
            return frames
    return [scenes.mosaic(shape), scenes.warped(scenes.mosaic(shape), degrees=0.5)]


@pytest.fixture(params=SIZES, scope="session")
def scene(request):
    """A name, two frames and the number of features."""
    shape, features = SIZES[request.param]
    return request.param, two_frames(shape, request.config.option.images), features


@pytest.fixture
def backend():
    return FeatureTracker().backend
