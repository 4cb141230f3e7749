"""Each video's output has a name of its own, in this run and later ones."""

import os
from pathlib import Path

from tests.support.folder_runs import assert_holds_its_tracks, outputs, statuses
from tests.support.systems import WINDOWS, symlink
from tests.support.video_runs import contents, workplace, write_clip  # noqa: F401
from tracker._jobs import track_videos


def test_names_never_clash_and_do_not_depend_on_the_order():
    names = ["a/clip.avi", "b/clip.avi", "a/clip.mov", "CLIP.avi", "é.avi", "e\u0301.avi"]
    names += ["é" * 120 + "1.avi", "é" * 120 + "2.avi", ".avi", "...avi", "alone.v2.avi"]
    if not WINDOWS:
        names += ["a\nb.avi", "a:b.avi", os.fsdecode(b"\xff.avi"), os.fsdecode(b"\xfe.avi")]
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
    symlink("a/clip.avi", "link.avi")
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
