"""Benchmarks use the back end that a user gets, with no test rig in the way."""

import functools
from pathlib import Path

import cv2
import pytest

from tests.benchmarks import footage
from tests.benchmarks.recording import Recorder
from tracker import FeatureTracker
from tracker._cli.bench import machine

MARKERS = {
    "headline": "one of the few rows that speed is judged by",
    "files": "decodes the whole of --video, so its time grows with that",
    "gpu": "is skipped on the CPU back end",
}
ORDER = {
    "test_application_speed": -3,
    "test_main_speed": -2,
    "test_tracker_speed": -1,
    "test_file_speed": 1,
}


def pytest_addoption(parser):
    parser.addoption(
        "--effort", type=float, default=1.0, help="multiplies each benchmark's share of time"
    )


def pytest_configure(config):
    for name, meaning in MARKERS.items():
        config.addinivalue_line("markers", f"{name}: {meaning}")
    # From 5.3 on, pytest-benchmark opens the file last, when a missing folder would lose the run.
    if isinstance(saved := config.option.benchmark_json, Path):
        saved.parent.mkdir(parents=True, exist_ok=True)
    images, video = config.option.images, config.option.video
    if images and not images.is_dir():
        raise pytest.UsageError(f"--images: {images} is not a folder")
    if video and not video.is_file():
        raise pytest.UsageError(f"--video: {video} is not a file")


def pytest_collection_modifyitems(items):
    """So that a run that is cut short has the rows that matter most."""
    items.sort(key=lambda item: ORDER.get(item.path.stem, 0))


@functools.cache
def this_machine():
    """Read before the first benchmark, since one that fails may leave CUDA unusable."""
    return machine.describe(FeatureTracker().backend) | {"threads": cv2.getNumThreads()}


def pytest_runtest_setup(item):
    if not this_machine()["gpu"] and item.get_closest_marker("gpu"):
        pytest.skip("needs a GPU")


@pytest.hookimpl(hookwrapper=True)
def pytest_runtest_makereport(item, call):
    report = (yield).get_result()
    if report.failed and "benchmark" in getattr(item, "funcargs", ()):
        item.funcargs["benchmark"].extra_info["failed"] = True


@pytest.hookimpl(hookwrapper=True)
def pytest_benchmark_generate_json(benchmarks):
    """One that was interrupted has no times, which pytest-benchmark cannot save."""
    benchmarks[:] = [each for each in benchmarks if each]
    yield


def pytest_benchmark_update_json(output_json):
    output_json["machine"] = this_machine()
    for saved in output_json["benchmarks"]:
        saved["stats"].pop("data", None)  # megabytes; `extra_info` has the median and p99


@pytest.fixture
def record(benchmark, request):
    return Recorder(benchmark, request.config.option.effort)


@pytest.fixture
def scene_at(request, record):
    """Return the scene of one of `footage.SIZES`, and note for the report where it is from."""

    def load(size):
        scene, origin = footage.load(size, request.config.option.images)
        record.note(origin=origin)
        return scene

    return load
