"""The command line of many videos into a folder."""

import os
import shutil
from pathlib import Path

import pytest

from tests.support.folder_runs import outputs, run
from tests.support.systems import WINDOWS
from tests.support.video_runs import MIXED, contents, workplace, write_clip  # noqa: F401
from tracker._cli import main


def test_the_command_reports_each_video_and_sums_up(capfd):
    name = write_clip("two\x85lines\x9b[2J.avi" if WINDOWS else "two\nlines\x1b[2J.avi").name
    assert main(["track", *MIXED.split(), name, "-o", "out"]) == 1
    out, err = (text.replace(f"out{os.sep}", "out/").splitlines() for text in capfd.readouterr())
    assert out[0].startswith("tracked gated -> out/gated.npz (")
    assert out[3].startswith(f"tracked {ascii(name)[1:-1]} -> out/two_lines_[2J.npz")
    assert out[4].startswith("6 videos in") and out[4].endswith("4 tracked, 0 skipped, 2 failed")
    assert err[0] == "feature-tracker: error: corrupt.mp4 is not a video that FFmpeg can decode"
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


def test_a_mixed_folder_stands_for_the_same_with_a_file_for_its_output(capfd):
    shutil.copy("gated/0.png", "a/clip.png")
    assert run("a -o thumbnails.npz") == 1 and not Path("thumbnails.npz").exists()
    assert "track them all into a folder" in capfd.readouterr().err
    write_clip("gated/preview.avi")
    assert run("gated -o images.npz") == 0
    assert capfd.readouterr().err.count("without preview.avi") == 1


def test_a_video_with_a_rare_extension_is_named_if_it_is_left_out(capfd):
    Path("a/notes.txt").write_text("No warning is due for text, or for track files.")
    assert run("a -o a") == run("a -o a") == 0
    assert capfd.readouterr().err == ""
    shutil.copy("a/clip.avi", "a/old.divx")
    assert run("a -o out") == 0 and outputs() == ["clip.npz"]
    assert capfd.readouterr().err.count("a is read without old.divx") == 1
    assert run("a/old.divx -o out") == 0 and outputs() == ["clip.npz", "old.npz"]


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
