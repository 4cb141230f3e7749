"""Many videos into a folder, in one process: results, options and refusals."""

import os
import sys
from collections import deque
from fractions import Fraction
from pathlib import Path

import numpy as np
import pytest

from tests.support.folder_runs import assert_holds_its_tracks, run, statuses
from tests.support.systems import WINDOWS
from tests.support.video_runs import FRAMES, MIXED, workplace  # noqa: F401
from tests.video.test_nvdec import plug_in
from tests.video.test_video import write_video
from tracker import Camera, CudaError, FeatureTracker, load_tracks, read_video
from tracker._jobs import track_videos


def test_each_video_has_a_result_in_order_and_a_bad_one_fails_alone():
    if not WINDOWS:
        os.mkfifo("pipe.avi")
    inputs, seen = [*MIXED.split(), "absent.mp4", "pipe.avi", "x" * 300, "07"], []
    results = track_videos(iter(inputs), "deep/out", progress=seen.append, max_features=9)
    assert [result.input for result in results] == list(map(Path, inputs))
    assert sorted(seen, key=results.index) == results
    images, first, corrupt, second, cut, absent, pipe, long, numbered = results
    for result in (images, first, second):
        assert (result.status, result.error) == ("tracked", None)
        assert_holds_its_tracks(result, max_features=9)
    causes = {corrupt: "not a video", absent: "no such", pipe: "not an ordinary", long: "too long"}
    causes[numbered] = "no such"
    if WINDOWS:  # which has no mkfifo, and no error of its own for a long name
        causes |= {pipe: "no such", long: "no such"}
    for result, cause in causes.items():
        assert (result.status, result.output) == ("failed", None) and cause in result.error
    assert cut.status == "failed" and "truncated" in cut.error
    assert 0 < cut.frames == len(load_tracks(cut.output)) < FRAMES


@pytest.mark.parametrize("format", ["npz", "csv"])
def test_a_file_in_a_folder_is_the_one_that_the_single_command_writes(format):
    assert run(f"a/clip.avi -o one.{format} --grid 2x2") == 0
    (result,) = track_videos("a/clip.avi", "out", format=format, grid=np.array([2, 2]))
    assert result.output == Path(f"out/clip.{format}")
    assert result.output.read_bytes() == Path(f"one.{format}").read_bytes()


@pytest.mark.parametrize("size", [None, (80, 64)])
def test_any_option_of_the_tracker_is_used_and_recorded(size):
    camera = Camera([[90, 0, 40], [0, 90, 32], [0, 0, 1]], [0.01, 0, 0, 0], "fisheye", size)
    options = {"camera": camera, "reject": "homography", "epsilon": np.float32(0.5)}
    options |= {"quality": Fraction(1, 50), "max_features": Fraction(30)}
    options |= {"value_range": deque([0, 255])}
    (result,) = track_videos("a/clip.avi", "out", **options)
    assert_holds_its_tracks(result, **options)
    assert_holds_its_tracks(result, **load_tracks(result.output).settings)
    assert statuses("a/clip.avi", "out", **options) == ["skipped"]


def test_the_cuda_back_end_gives_its_tracks(gpu):
    (result,) = track_videos("a/clip.avi", "out", max_features=4)
    assert_holds_its_tracks(result, max_features=4)
    assert statuses("a/clip.avi", "out", max_features=4, backend="auto") == ["skipped"]
    assert statuses("a/clip.avi", "out", max_features=4, backend="cpu") == ["tracked"]


def test_nvdec_serves_both_kinds_of_output_and_the_overlay(gpu, monkeypatch):
    plug_in(gpu, monkeypatch)
    write_video(Path("clip.mp4"), 4)
    assert run("clip.mp4 -o one.npz --video drawn.avi --decoder nvdec --max-features 4") == 0
    assert run("clip.mp4 -o out --decoder nvdec --max-features 4") == 0
    assert Path("out/clip.npz").read_bytes() == Path("one.npz").read_bytes()
    history = load_tracks("one.npz")
    assert history.decoder == "nvdec"
    klt = FeatureTracker(**history.settings)
    frames = read_video("clip.mp4", decoder="nvdec")
    for frame, saved, drawn in zip(frames, history, read_video("drawn.avi"), strict=True):
        np.testing.assert_array_equal(klt.update(frame).points, saved.points)
        assert np.median(np.abs(drawn[..., 1] - frame.get().astype(int))) < 8
    assert statuses("clip.mp4", "out", max_features=4) == ["tracked"]


def test_a_missing_decoder_is_one_error(gpu, monkeypatch):
    monkeypatch.setitem(sys.modules, "PyNvVideoCodec", None)
    with pytest.raises(CudaError, match="needs PyNvVideoCodec"):
        track_videos(MIXED.split(), "out", decoder="nvdec")


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"window": 2, "ray": True}, ValueError, "window"),
        ({"windows": 21}, TypeError, "windows"),
        ({"jobs": 0}, ValueError, "jobs"),
        ({"format": "json"}, ValueError, "format"),
        ({"max_frames": 0}, ValueError, "max_frames"),
        ({"backend": "metal"}, ValueError, "backend"),
        ({"decoder": "nvdec"}, ValueError, "nvdec.*TRACKER_BACKEND is 'cpu'"),
        ({"device": 0}, ValueError, "CUDA_VISIBLE_DEVICES"),
        ({"gpu_fraction": 0.5}, ValueError, "is for Ray"),
        ({"gpu_fraction": 2, "ray": True}, ValueError, "gpu_fraction"),
        ({"ray": "head"}, ValueError, "HOST:PORT"),
        ({"ray": "auto"}, ImportError, r"pip install .*\[ray\]"),
        ({"progress": True}, TypeError, "progress"),
        ({"inputs": 0}, ValueError, "camera"),
        ({"inputs": ["gated", None]}, TypeError, "must be a path"),
        ({"inputs": ""}, ValueError, "empty"),
        ({"folder": "cut.avi"}, OSError, "not a folder"),
    ],
    ids=str,
)
def test_a_bad_call_is_refused_before_any_work(options, error, message, monkeypatch):
    monkeypatch.setitem(sys.modules, "ray", None)
    with pytest.raises(error, match=message):
        track_videos(**{"inputs": "a/clip.avi", "folder": "out", **options})
    assert not Path("out").exists()
