"""Choosing a back end, and life in a process: import, fork, exit and the compile cache."""

import os
import subprocess
import sys
import warnings
from pathlib import Path

import pytest

from tests import scenes
from tracker import CudaError, FeatureTracker, _backends, detect_corners
from tracker.runtime import core
from tracker.runtime.probe import Problem

ROOT = Path(__file__).parents[1]
SETUP = """
import numpy as np, tracker
image = np.zeros((40, 40), np.uint8)
image[10:30, 10:30] = 255
"""


def run_script(tmp_path, rig, text, **environment):
    script = tmp_path / "script.py"
    script.write_text(SETUP + text)
    runner = ["-m", "tests.emulator"] if rig == "emulator" else []
    done = subprocess.run(
        [sys.executable, "-W", "ignore::DeprecationWarning", *runner, str(script)],
        env=os.environ | {"PYTHONPATH": str(ROOT)} | environment,
        capture_output=True,
        text=True,
        timeout=120,
    )
    assert (done.returncode, done.stderr) == (0, "")
    return done.stdout.strip()


def test_auto_is_quiet_without_a_gpu_and_cuda_never_falls_back(monkeypatch):
    monkeypatch.setattr(core, "_state", Problem("no NVIDIA driver", has_gpu=False))
    monkeypatch.delenv("TRACKER_BACKEND", raising=False)
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        assert FeatureTracker().backend == "cpu"
    with pytest.raises(CudaError, match="no NVIDIA driver"):
        detect_corners(scenes.photo(), backend="cuda")


def test_auto_warns_once_about_a_gpu_that_it_cannot_use(monkeypatch):
    monkeypatch.setattr(core, "_state", Problem("run pip install", has_gpu=True))
    _backends._warn_once.cache_clear()
    with pytest.warns(RuntimeWarning, match="pip install") as caught:
        assert [FeatureTracker(backend="auto").backend for _ in range(2)] == ["cpu", "cpu"]
    assert len(caught) == 1 and caught[0].filename == __file__


def test_the_environment_sets_the_default_only(gpu, monkeypatch):
    monkeypatch.setenv("TRACKER_BACKEND", "cpu")
    assert (FeatureTracker().backend, FeatureTracker(backend="auto").backend) == ("cpu", "cuda")
    monkeypatch.setenv("TRACKER_BACKEND", "gpu")
    with pytest.raises(ValueError, match="TRACKER_BACKEND"):
        FeatureTracker()


def test_the_cpu_back_end_takes_device_input_when_asked(gpu):
    image = scenes.pan(1)[0]
    found = detect_corners(gpu.to_device(image)[::-1], backend="cpu")
    assert (found.points == detect_corners(image[::-1]).points).all()


def test_import_starts_no_cuda(tmp_path):
    text = """
import sys
print(tracker.memory_stats().device_reserved, tracker.runtime.core._state, "cupy" in sys.modules)
"""
    assert run_script(tmp_path, "cpu", text) == "0 None False"


def test_exit_with_work_in_flight_is_silent(gpu, tmp_path):
    text = "klt = tracker.FeatureTracker()\nkept = [klt.update(image) for _ in range(9)]\nprint(9)"
    assert run_script(tmp_path, gpu.name, text) == "9"


def test_a_child_forked_after_use_is_told_to_spawn(gpu, tmp_path):
    text = """
import os
unread = tracker.detect_corners(image).wait()
if os.fork() == 0:
    for use in (lambda: tracker.detect_corners(image), lambda: unread.points):
        try:
            use()
        except tracker.CudaError as error:
            print(error, flush=True)
    os._exit(0)
os.wait()
"""
    assert run_script(tmp_path, gpu.name, text).count("'spawn'") == 2


@pytest.mark.parametrize("gpu", ["cuda"], indirect=True)
def test_the_compile_cache_is_used_but_not_needed(gpu, tmp_path):
    text, cache = "print(len(tracker.FeatureTracker().update(image)))", tmp_path / "cache"
    states = []
    for _ in range(2):
        assert run_script(tmp_path, "cuda", text, CUPY_CACHE_DIR=str(cache)) == "4"
        states.append({path: path.stat().st_mtime_ns for path in cache.iterdir()})
    assert states[0] and states[0] == states[1]
    for unwritable in (tmp_path / "script.py" / "cache", "/proc"):  # even for root
        assert run_script(tmp_path, "cuda", text, CUPY_CACHE_DIR=str(unwritable)) == "4"
