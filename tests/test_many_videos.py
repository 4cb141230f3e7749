"""Many videos into a folder, in one process: names, skipping, failures and the command line."""

import json
import os
import shutil
import sys
from collections import deque
from contextlib import nullcontext
from fractions import Fraction
from pathlib import Path

import numpy as np
import pytest

from tests.test_nvdec import plug_in
from tests.test_video import write_video
from tests.video_runs import FRAMES, MIXED, contents, workplace, write_clip  # noqa: F401
from tracker import Camera, CudaError, FeatureTracker, load_tracks, read_video
from tracker._cli import main
from tracker._jobs import track_videos


def run(arguments):
    return main(["track", *arguments.split()])


def statuses(*arguments, **options):
    return [result.status for result in track_videos(*arguments, **options)]


def outputs(folder="out"):
    return sorted(path.name for path in Path(folder).glob("[!.]*"))


def assert_holds_its_tracks(result, **options):
    klt = FeatureTracker(**options)
    history = load_tracks(result.output)
    for frame, saved in zip(read_video(result.input), history, strict=True):
        np.testing.assert_array_equal(saved.points, klt.update(frame).points)
    assert (result.frames, result.tracks) == (FRAMES, len(set(history.ids)))


def test_each_video_has_a_result_in_order_and_a_bad_one_fails_alone():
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


def test_any_option_of_the_tracker_is_used_and_recorded():
    camera = Camera([[90, 0, 40], [0, 90, 32], [0, 0, 1]], [0.01, 0, 0, 0], "fisheye")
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


def test_names_never_clash_and_do_not_depend_on_the_order():
    names = ["a/clip.avi", "b/clip.avi", "a/clip.mov", "CLIP.avi", "é.avi", "e\u0301.avi"]
    names += ["é" * 120 + "1.avi", "é" * 120 + "2.avi", "a\nb.avi", "a:b.avi", ".avi", "...avi"]
    names += [os.fsdecode(b"\xff.avi"), os.fsdecode(b"\xfe.avi"), "alone.v2.avi"]
    for seed, name in enumerate(names):
        write_clip(name, seed)
    results = track_videos(names, "out", max_features=5)
    track_videos(names[::-1], "reversed", max_features=5)
    assert contents("out") == contents("reversed")
    assert len({name.casefold() for name in outputs()}) == len(names)
    assert all(name.isprintable() and len(name.encode()) < 140 for name in outputs())
    assert results[0].output.name.startswith("clip-") and "alone.v2.npz" in outputs()
    for result in results:
        assert_holds_its_tracks(result, max_features=5)


def test_a_video_given_twice_is_tracked_once():
    Path("link.avi").symlink_to("a/clip.avi")
    inputs = ["a/clip.avi", "b/../a/clip.avi", Path("a/clip.avi").absolute(), "link.avi"]
    results = track_videos(inputs, "out")
    assert [result.status for result in results] == ["tracked", *["skipped"] * 3]
    assert {result.output for result in results} == {Path("out/clip.npz")}


def test_a_name_stays_with_its_video_in_later_runs():
    (first,) = track_videos("a/clip.avi", "out")
    first.output.unlink()
    (second,) = track_videos("b/clip.avi", "out")
    assert second.status == "tracked" and second.output != first.output
    again = track_videos(["b/clip.avi", "a/clip.avi"], "out")
    assert [result.output for result in again] == [second.output, first.output]
    assert [result.status for result in again] == ["skipped", "tracked"]


def test_a_file_that_no_run_made_is_left_alone():
    Path("out").mkdir()
    Path("out/Clip.csv").write_text("mine")
    (result,) = track_videos("a/clip.avi", "out", format="csv", overwrite=True)
    assert result.output.name.startswith("clip-")
    assert Path("out/Clip.csv").read_text() == "mine"


def test_a_file_that_comes_later_under_a_videos_name_is_left_alone_too():
    track_videos(["a/clip.avi", "corrupt.mp4"], "out")
    write_clip("corrupt.mp4")
    for name, video in ("clip.csv", "a/clip.avi"), ("corrupt.npz", "corrupt.mp4"):
        Path("out", name).write_text("mine")
        (result,) = track_videos(video, "out", format=name[-3:], overwrite=True)
        assert "was not written for this video" in result.error
        assert Path("out", name).read_text() == "mine"


def test_each_format_is_remembered_apart():
    runs = [statuses("a/clip.avi", "out", format=each) for each in ("npz", "csv", "npz")]
    assert runs == [["tracked"], ["tracked"], ["skipped"]]


def test_a_name_that_another_run_takes_first_is_given_up(monkeypatch):
    rename = Path.rename

    def overtaken(self, target):
        if Path(target).name == "clip":
            monkeypatch.setattr(Path, "rename", rename)
            track_videos("b/clip.avi", "out")
        return rename(self, target)

    monkeypatch.setattr(Path, "rename", overtaken)
    (result,) = track_videos("a/clip.avi", "out")
    assert outputs() == [result.output.name, "clip.npz"]
    assert_holds_its_tracks(result)


@pytest.mark.parametrize("format", ["npz", "csv"])
def test_a_rerun_skips_only_what_is_finished(format):
    first = track_videos(MIXED.split(), "out", format=format)
    before, written = contents("out"), first[0].output.stat().st_ino
    again = track_videos(MIXED.split(), "out", format=format, min_distance=10.0)
    assert [each.status for each in again] == ["skipped", "skipped", "failed", "skipped", "failed"]
    assert [(r.frames, r.tracks) for r in again] == [(r.frames, r.tracks) for r in first]
    assert first[0].output.stat().st_ino == written
    assert contents("out").keys() == before.keys()


@pytest.mark.parametrize(
    "change",
    [{"max_frames": 5}, {"mode": "robust"}, {"epsilon": 1}, {"format": "csv"}, {"overwrite": True}],
    ids=str,
)
def test_other_settings_are_tracked_again(change):
    track_videos("a/clip.avi", "out", max_features=5)
    assert statuses("a/clip.avi", "out", max_features=5, **change) == ["tracked"]


def test_a_changed_input_is_tracked_again():
    inputs = ["a/clip.avi", "gated"]
    track_videos(inputs, "out")
    os.utime("a/clip.avi", (1, 1))
    shutil.copy("gated/0.png", "gated/5.png")
    assert statuses(inputs, "out") == ["tracked", "tracked"]
    assert statuses(inputs, "out") == ["skipped", "skipped"]


def flipped(data, at):
    return data[:at] + bytes([data[at] ^ 1]) + data[at + 1 :]


DAMAGE = {
    "emptied": lambda data: b"",
    "cut": lambda data: data[: len(data) // 2],
    "one bit": lambda data: flipped(data, len(data) - 9),
    "one in the middle": lambda data: flipped(data, len(data) // 2),
    "not text": lambda data: b"\xff\x00\xfe",
    "a list": lambda data: b"[1]",
}


@pytest.mark.parametrize("damage", DAMAGE)
@pytest.mark.parametrize("victim", ["clip.csv", "clip.npz", ".feature-tracker/clip/csv.json"])
def test_a_damaged_output_or_record_is_made_again(victim, damage):
    format = "csv" if "csv" in victim else "npz"
    track_videos("a/clip.avi", "out", format=format)
    before = contents("out")
    (path,) = Path("out").glob(victim)
    path.write_bytes(damaged := DAMAGE[damage](path.read_bytes()))
    is_output = path.suffix != ".json"
    with pytest.warns(UserWarning, match="has changed") if is_output else nullcontext():
        assert statuses("a/clip.avi", "out", format=format) == ["tracked"]
    kept = {f".feature-tracker/clip/changed-1.{format}": damaged} if is_output else {}
    assert contents("out") == before | kept


@pytest.mark.parametrize("format", ["npz", "csv"])
def test_no_edit_of_an_output_is_lost_unless_overwrite_is_given(format, capfd):
    assert run(f"a/clip.avi -o out --format {format}") == 0
    output = Path(f"out/clip.{format}")
    for number, settings in enumerate(["", "--max-frames 3", "--overwrite"], 1):
        assert run(f"gated -o {output} --max-frames {number}") == 0
        edited = output.read_bytes()
        assert run(f"a/clip.avi -o out --format {format} {settings}") == 0
        assert output.read_bytes() != edited
        kept = Path(f"out/.feature-tracker/clip/changed-{number}.{format}")
        if settings == "--overwrite":
            assert not kept.exists() and capfd.readouterr().err == ""
        else:
            assert kept.read_bytes() == edited and str(kept) in capfd.readouterr().err


def test_a_failure_midway_replaces_only_an_unfinished_output():
    (first,) = track_videos("gated", "out")
    before = contents("out")
    Path("gated/3.png").write_bytes(b"")
    for options in ({}, {"overwrite": True}):
        (result,) = track_videos("gated", "out", **options)
        assert (result.status, result.output) == ("failed", None) and "3.png" in result.error
        assert contents("out") == before
    first.output.unlink()
    for frames in (3, 2):
        Path(f"gated/{frames}.png").write_bytes(b"")
        (result,) = track_videos("gated", "out")
        assert (result.status, len(load_tracks(result.output))) == ("failed", frames)


@pytest.mark.parametrize("is_link", [False, True])
def test_a_new_output_keeps_the_permissions_and_the_link(is_link):
    (result,) = track_videos("a/clip.avi", "out")
    file = result.output
    if is_link:
        file = file.rename("elsewhere.npz")
        result.output.symlink_to("../elsewhere.npz")
    file.chmod(0o600)
    assert statuses("a/clip.avi", "out", max_frames=2) == ["tracked"]
    assert (len(load_tracks(file)), file.stat().st_mode & 0o777) == (2, 0o600)
    assert result.output.is_symlink() == is_link


def test_the_record_is_as_documented_and_a_newer_one_is_not_trusted():
    track_videos("a/clip.avi", "out")
    path = Path("out/.feature-tracker/clip/npz.json")
    record = json.loads(path.read_text())
    manual = (Path(__file__).parents[1] / "docs/many-videos.md").read_text()
    assert all(f"`{name}`" in manual for name in record)
    assert (record["format_version"], record["input"]) == (1, os.path.realpath("a/clip.avi"))
    for change in ({"format_version": 2}, {"decoder": "nvdec"}):
        path.write_text(json.dumps(record | change))
        assert statuses("a/clip.avi", "out") == ["tracked"]


def test_an_interrupted_video_leaves_nothing(monkeypatch, capfd):
    update, calls = FeatureTracker.update, iter(range(100))

    def interrupted(self, frame):
        if next(calls) == FRAMES + 5:
            raise KeyboardInterrupt
        return update(self, frame)

    monkeypatch.setattr(FeatureTracker, "update", interrupted)
    assert run("gated a/clip.avi -o out") == 130
    assert "1 tracked, 0 skipped, 0 failed, 1 not done" in capfd.readouterr().out
    assert sorted(path.name for path in Path("out").iterdir()) == [".feature-tracker", "gated.npz"]
    assert statuses(["gated", "a/clip.avi"], "out") == ["skipped", "tracked"]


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
        ({"ray": True}, ImportError, r"pip install .*\[ray\]"),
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


def test_the_command_reports_each_video_and_sums_up(capfd):
    write_clip("two\nlines\x1b[2J.avi")
    assert main(["track", *MIXED.split(), "two\nlines\x1b[2J.avi", "-o", "out"]) == 1
    out, err = (text.splitlines() for text in capfd.readouterr())
    assert out[0].startswith("tracked gated -> out/gated.npz (")
    assert out[3].startswith(r"tracked two\nlines\x1b[2J.avi -> out/two_lines_[2J.npz")
    assert out[4].startswith("6 videos in") and out[4].endswith("4 tracked, 0 skipped, 2 failed")
    assert err[0] == "feature-tracker: error: corrupt.mp4 is not a video that OpenCV can decode"
    assert "cut.avi is truncated" in err[1] and "saved in out/cut.npz" in err[1]
    assert run("gated -o out -q") == 0
    assert capfd.readouterr() == ("", "")


@pytest.mark.parametrize(
    ("arguments", "folder", "made"),
    [
        ("a/clip.avi -o new", "new", ["clip.npz"]),
        ("a/clip.avi -o v1.2/ --format csv", "v1.2", ["clip.csv"]),
        ("a/clip.avi -o b", "b", ["clip.avi", "clip.npz"]),
        ("a/clip.avi -o v1.2 gated", "v1.2", ["clip.npz", "gated.npz"]),
    ],
)
def test_what_makes_the_output_a_folder(arguments, folder, made):
    assert run(arguments) == 0
    assert outputs(folder) == made


def test_a_folder_of_videos_stands_for_them_and_one_of_images_for_itself(capfd):
    write_clip("a/other.AVI")
    shutil.copy("a/clip.avi", "a/disc.vob")
    write_clip("gated/preview.avi")
    for name in ("a/clip.png", "a/other.AVI.png", "a/cover.png", "a/notes.txt", "a/._clip.avi"):
        shutil.copy("gated/0.png", name)
    assert run("a gated -o out") == 0
    assert outputs() == ["clip.npz", "disc.npz", "gated.npz", "other.npz"]
    warning = "gated is read as one sequence of images, without preview.avi"
    assert capfd.readouterr().err.count(warning) == 1
    assert run("b -o one.npz") == 1
    assert "track them all into a folder" in capfd.readouterr().err


def test_an_input_that_begins_with_a_dash_may_follow_others():
    write_clip("-dash.avi")
    assert run("gated -o out -- -dash.avi") == 0
    assert outputs() == ["-dash.npz", "gated.npz"]


@pytest.mark.parametrize(
    ("arguments", "ray", "inputs"),
    [
        ("--ray cut.avi gated", True, ["cut.avi", "gated"]),
        ("--ray gated", True, ["gated"]),
        ("--ray absent.mp4", True, ["absent.mp4"]),
        ("gated --ray", True, ["gated"]),
        ("--ray head:6379 gated", "head:6379", ["gated"]),
        ("gated --ray auto", "auto", ["gated"]),
    ],
)
def test_ray_does_not_take_a_video_for_its_address(arguments, ray, inputs, monkeypatch):
    calls = []
    monkeypatch.setattr(
        "tracker._cli.many.track_videos", lambda paths, _, ray, **__: calls.append((paths, ray))
    )
    assert run(f"{arguments} -o out") == 0
    assert calls == [(list(map(Path, inputs)), ray)]


@pytest.mark.parametrize(
    ("arguments", "status", "message"),
    [
        ("gated cut.avi -o t.npz", 1, "must name a folder"),
        ("gated -o t.csv --jobs 2", 1, "must name a folder"),
        ("a -o run.v2", 1, "or in / for a folder"),
        ("gated 0 -o out", 1, "0 is a camera"),
        ("gated -o out --video o.mp4", 1, "--video is for one input"),
        ("gated -o out --jobs 0", 1, "jobs"),
        ("gated -o t.npz --format csv", 1, "--format is csv"),
        ("cut.avi -o t.npz --decoder nvdec --backend cpu", 1, "needs the CUDA back end"),
        ("cut.avi -o out --decoder nvdec --backend cpu", 1, "needs the CUDA back end"),
        ("-o out", 2, "INPUT"),
        ("gated -o out --job 2", 2, "unrecognized"),
    ],
)
def test_a_bad_command_gives_one_line_and_changes_nothing(arguments, status, message, capfd):
    before = contents(".")
    assert run(arguments) == status
    out, err = capfd.readouterr()
    assert (out, err.count("\n")) == ("", 1) and message in err
    assert contents(".") == before
