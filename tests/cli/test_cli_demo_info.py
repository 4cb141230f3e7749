"""feature-tracker demo, info and --version."""

import re
from importlib import metadata
from pathlib import Path

import cv2
import numpy as np
import pytest

import tracker
from tests.cli.test_cli import run, run_process_after, workplace  # noqa: F401
from tracker import FeatureTracker
from tracker._cli import demo, info, main, self_test
from tracker._runtime import kernels


def test_the_demo_is_accurate_and_needs_no_scikit_image():
    result = run_process_after("sys.modules['skimage'] = None", "demo --backend cpu")
    assert (result.returncode, result.stderr) == (0, "")
    assert int(re.search(r"Tracks +(\d+)", result.stdout)[1]) > 100
    assert float(re.search(r"Error +([\d.]+) px", result.stdout)[1]) < 0.1
    assert cv2.imread("demo-tracks.png").shape == (480, 720, 3)


def test_the_robust_demo_leaves_returned_tracks_out_of_its_error(capfd, monkeypatch):
    update, view_at, results = FeatureTracker.update, demo._view, []

    def blinking(self, frame):
        """Hide a part of every third frame, and spoil the estimates of the tracks that return."""
        if len(results) % 3 == 2:
            frame[:, :360] = 128
        columns = dict(update(self, frame)._columns)
        columns["previous"] = columns["previous"] + 100 * columns["returned"][:, None]
        results.append(tracker.Tracks(columns, 40))
        return results[-1]

    monkeypatch.setattr(FeatureTracker, "update", blinking)
    monkeypatch.setattr(demo, "_view", lambda index, photograph: view_at(index / 10, photograph))
    monkeypatch.setattr(demo, "_FRAMES", 7)
    monkeypatch.setattr(demo, "_MAX_FEATURES", 40)
    assert run("demo --mode robust") == 0
    printed = capfd.readouterr().out
    assert re.search("Mode +robust", printed)
    returned = np.concatenate([tracks.returned[tracks.ages > 0] for tracks in results])
    assert returned.mean() > 0.05  # enough to reach the percentile
    assert float(re.search(r"95% under ([\d.]+) px", printed)[1]) < 1


def test_the_demo_camera_stays_inside_the_photograph():
    photograph = demo._photograph()
    corners = np.array([[0, 0, 1], [719, 0, 1], [0, 479, 1], [719, 479, 1]])
    for index in range(demo._FRAMES):
        x, y, _ = np.linalg.solve(demo._view(index, photograph), corners.T)
        assert np.all((x > 2) & (x < photograph.shape[1] - 3))
        assert np.all((y > 2) & (y < photograph.shape[0] - 3))


def test_info_gives_versions_and_why_cuda_is_unavailable(capfd, monkeypatch):
    monkeypatch.setattr(info, "cuda_problem", lambda: "no NVIDIA driver")
    assert main(["info"]) == 0
    printed = capfd.readouterr().out
    assert re.search(r"Back end +cpu", printed)
    for text in (tracker.__version__, np.__version__, cv2.__version__, "no NVIDIA driver", "CuPy"):
        assert text in printed


def test_info_names_the_gpu_and_survives_a_bad_setting(capfd, monkeypatch):
    monkeypatch.setattr(info, "cuda_problem", lambda: None)
    monkeypatch.setattr(self_test, "fault", lambda: None)
    monkeypatch.setattr(info, "gpu_description", lambda: "Tesla T4")
    monkeypatch.setenv("TRACKER_BACKEND", "metal")
    assert main(["info"]) == 0
    printed = capfd.readouterr().out
    assert "Tesla T4" in printed
    assert "metal" in printed


@pytest.mark.parametrize(
    ("file", "old", "new", "verdict"),
    [
        ("", "", "", "available"),
        (
            "image/pyramid.cu",
            "dot4(first",
            "missing(first",
            "unavailable: a kernel did not compile",
        ),
        ("flow/points.cu", "alive ? end :", "alive ? start :", "unavailable: .*a known shift"),
    ],
    ids=["sound", "no compile", "wrong answer"],
)
def test_info_runs_kernels_before_it_calls_cuda_available(
    fresh, capfd, monkeypatch, file, old, new, verdict
):
    source = kernels.source

    def spoilt(name, defines):
        return source(name, defines).replace(old, new) if name == file else source(name, defines)

    monkeypatch.setattr(kernels, "source", spoilt)
    assert main(["info"]) == 0
    printed = capfd.readouterr().out
    assert re.search(f"^CUDA +{verdict}", printed, re.MULTILINE)
    assert fresh.spy.description in printed


@pytest.mark.parametrize("wheels", [["opencv-python"], ["opencv-python", "opencv_python_headless"]])
def test_info_reports_clashing_opencv_wheels(capfd, monkeypatch, wheels):
    for name in wheels:
        Path(name).mkdir()
        Path(name, "METADATA").write_text(f"Name: {name}\nVersion: 4.10\n")
    found = [metadata.PathDistribution(Path(name)) for name in wheels * 2]
    monkeypatch.setattr(metadata, "distributions", lambda: found)
    monkeypatch.setattr(info, "cuda_problem", lambda: "no NVIDIA driver")
    assert main(["info"]) == 0
    assert ("Clash" in capfd.readouterr().out) == (len(wheels) == 2)


def test_version(capfd):
    assert main(["--version"]) == 0
    assert capfd.readouterr().out == f"feature-tracker {tracker.__version__}\n"
