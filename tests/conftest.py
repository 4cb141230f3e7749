"""Fixtures that run a test on the CPU back end, on the emulator and on a GPU if there is one."""

import functools
import sys
from pathlib import Path

import hypothesis
import numpy as np
import pytest

from tests.support import scenes
from tests.support.rig import CpuRig, EmulatorRig, GpuRig
from tracker._runtime import gpus, probe

hypothesis.settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    max_examples=25,
    suppress_health_check=list(hypothesis.HealthCheck),
)
hypothesis.settings.load_profile("seeded")


def pytest_addoption(parser):
    parser.addoption(
        "--images",
        type=Path,
        help="a folder tree of PNG frames, for the parity tests and benchmarks to use as well",
    )
    parser.addoption("--video", type=Path, help="a video file, for the benchmarks of decoding")
    parser.addoption(
        "--isolate",
        action="store_true",
        help="give each GPU buffer its own allocation, for compute-sanitizer",
    )


def pytest_generate_tests(metafunc):
    if "pair" in metafunc.fixturenames:
        pairs = scenes.pair_loaders(metafunc.config.getoption("images"))
        metafunc.parametrize("pair", pairs.values(), ids=list(pairs), indirect=True)


@pytest.fixture
def pair(request):
    """Two grey views of one scene."""
    return request.param()


@pytest.fixture(params=["classic", "robust"])
def mode(request):
    """For what a tracker promises in either mode."""
    return request.param


@functools.cache
def real_driver():
    return gpus.open_driver()


def new_rig(name, isolate, count=1):
    if name == "emulator":
        if sys.platform == "win32":
            pytest.skip("the emulator needs POSIX")
        return EmulatorRig(isolate, count=count)
    driver = real_driver()
    if isinstance(driver, probe.Problem):
        (pytest.fail if driver.has_gpu else pytest.skip)(driver.reason)
    if driver.count < count:
        pytest.skip(f"needs {count} GPUs")
    return GpuRig(driver, isolate)


shared_rig = functools.cache(new_rig)


def using(rig, monkeypatch):
    if rig.name != "cpu":
        monkeypatch.setattr(gpus, "_state", rig.gpus)
    monkeypatch.setenv("TRACKER_BACKEND", "cpu" if rig.name == "cpu" else "cuda")
    return rig


def rig_for(request):
    if request.param == "cpu":
        return CpuRig()
    return shared_rig(request.param, request.param == "emulator" or request.config.option.isolate)


@pytest.fixture(params=["cpu", "emulator", "cuda"])
def rig(request, monkeypatch):
    """Each back end in turn, as the default one."""
    return using(rig_for(request), monkeypatch)


@pytest.fixture(params=["host", "device"])
def put(request, rig):
    """Each place that an input can be."""
    return rig.to_device if request.param == "device" else np.asarray


@pytest.fixture(params=["emulator", "cuda"])
def gpu(request, monkeypatch):
    """The CUDA back end, emulated and real."""
    return using(rig_for(request), monkeypatch)


@pytest.fixture(params=["emulator", "cuda"])
def fresh(request, monkeypatch):
    """As `gpu`, with a runtime that nothing has used and the arena that users get."""
    rig = using(new_rig(request.param, isolate=False), monkeypatch)
    yield rig
    rig.close()


@pytest.fixture(params=["emulator", "cuda"])
def two_gpus(request, monkeypatch):
    """As `fresh`, on a machine with a second GPU."""
    rig = using(new_rig(request.param, isolate=False, count=2), monkeypatch)
    yield rig
    rig.close()
