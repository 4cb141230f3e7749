"""Fixtures that run a test on the CPU back end, on the emulator and on a GPU if there is one."""

import functools
from pathlib import Path

import hypothesis
import pytest

from tests import scenes
from tests.rig import CpuRig, EmulatorRig, GpuRig
from tracker.runtime import core, probe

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


@functools.cache
def real_device():
    return probe.open_device()


def new_rig(name, isolate):
    if name == "emulator":
        return EmulatorRig(isolate)
    device = real_device()
    if isinstance(device, probe.Problem):
        (pytest.fail if device.has_gpu else pytest.skip)(device.reason)
    return GpuRig(device, isolate)


shared_rig = functools.cache(new_rig)


def using(rig, monkeypatch):
    if rig.name != "cpu":
        monkeypatch.setattr(core, "_state", rig.runtime)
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


@pytest.fixture(params=["emulator", "cuda"])
def gpu(request, monkeypatch):
    """The CUDA back end, emulated and real."""
    return using(rig_for(request), monkeypatch)


@pytest.fixture(params=["emulator", "cuda"])
def fresh(request, monkeypatch):
    """As `gpu`, with a runtime that nothing has used and the arena that users get."""
    return using(new_rig(request.param, isolate=False), monkeypatch)
