"""The command under Windows's rules, which are stood in for on any other system."""

import errno
import io
import os
import shutil
import sys
import zipfile
from pathlib import Path

import filelock
import psutil
import pytest

from tests.cli.test_cli import error_line, files, run, workplace  # noqa: F401
from tests.support.folder_runs import outputs
from tests.support.systems import WINDOWS, needs_posix
from tracker import read_video
from tracker._cli import patterns, process
from tracker._jobs import many, names
from tracker._jobs.scratch import scratch_in


class Win32:
    platform = "win32"

    def __getattr__(self, name):
        return getattr(sys, name)


def unless_open(call):
    """Windows neither renames, replaces nor removes a file that is open."""

    def checked(*paths, **options):
        folder = options.get("dir_fd")
        base = Path() if folder is None else Path(f"/proc/self/fd/{folder}")
        held = {file.path for file in psutil.Process().open_files()}
        if held & {os.path.realpath(base / path) for path in paths}:
            raise PermissionError(errno.EACCES, "The file is in use", str(paths[0]))
        return call(*paths, **options)

    return checked


@pytest.fixture(autouse=True)
def windows(monkeypatch):
    if not WINDOWS:
        for name, module in list(sys.modules.items()):
            if name.startswith("tracker.") and "sys" in vars(module):
                monkeypatch.setattr(module, "sys", Win32())
        for name in ("rename", "replace", "unlink"):
            for owner in (os, Path):  # Python 3.10's Path keeps the functions that os had at first
                monkeypatch.setattr(owner, name, unless_open(getattr(owner, name)))


def copies(*names):
    for name in names:
        Path(name).parent.mkdir(exist_ok=True)
        shutil.copy("clip.avi", name)


@pytest.mark.parametrize(
    ("inputs", "made"),
    [
        ("c*.avi", "clip clip1 clip[1]"),
        ("clip?.avi fr*", "clip1 frames"),
        ("clip[1].avi", "clip[1]"),
        ("clip[1].*", "clip[1]"),
        ("[day]/*", "night"),
        ("*/n*.avi -q -- clip?.avi", "clip1 night"),
        ("--ray fr*", "frames"),
    ],
)
def test_patterns_are_expanded_and_brackets_are_literal(monkeypatch, inputs, made):
    monkeypatch.setattr("tracker._jobs.pool.run_in_pool", lambda jobs, _: many._run_here(jobs))
    copies("clip1.avi", "clip[1].avi", "[day]/night.avi", "[day]/.hidden.avi")
    assert run(f"track -o out --max-frames 1 {inputs}") == 0
    assert outputs() == [f"{name}.npz" for name in made.split()]


def test_a_pattern_may_be_absolute_and_an_address_is_none():
    copies("b.avi", "a.avi")
    assert patterns.expand(str(Path("?.avi").absolute())) == [
        str(Path(name).absolute()) for name in ("a.avi", "b.avi")
    ]
    assert patterns.expand("http://host/a.avi?b=*") == ["http://host/a.avi?b=*"]


@needs_posix("shell that expands patterns")
def test_elsewhere_the_shell_has_had_its_turn(monkeypatch):
    monkeypatch.setattr(patterns, "sys", sys)
    assert patterns.expand("*.avi") == ["*.avi"]


@pytest.mark.parametrize(
    ("command", "status"),
    [
        ("track INPUT -o t.npz", 1),
        ("follow INPUT --points p.csv -o t.npz", 2),
        ("follow clip.avi --points INPUT -o t.npz", 2),
        ("colmap INPUT -o scene", 2),
        ("bench INPUT", 2),
    ],
)
def test_where_one_input_is_taken_a_pattern_must_match_one(capfd, monkeypatch, command, status):
    monkeypatch.setattr(
        "tracker._cli.colmap.export_colmap", lambda path, *_, **__: read_video(path)
    )
    Path("p.csv").write_text("x,y\n5,5\n")
    for name in ("first.mp4", "second.mp4"):
        Path(name).write_text("words")
    assert run(command.replace("INPUT", "*.mp4")) == status
    assert ("matches 2 paths" if status == 2 else "several inputs") in error_line(capfd)
    assert run(command.replace("INPUT", "f*.mp4")) == 1
    assert "first.mp4" in error_line(capfd)
    assert run(command.replace("INPUT", "*.mov")) == 1
    assert "*.mov: no such file" in error_line(capfd)


def test_no_open_file_is_renamed_or_removed():
    Path("p.csv").write_text("x,y\n50,50\n")
    for command in [
        "track clip.avi -o t.npz --video o.mp4",
        "follow clip.avi --points p.csv -o t.csv --video o.mkv",
        "track clip.avi frames -o out --overwrite",
    ] * 2:
        assert run(f"{command} --stop 2") == 0
    assert not list(Path().rglob(".partial-*"))


def test_an_output_that_another_program_has_open_is_refused_before_the_work(capfd):
    assert run("track clip.avi -o t.csv --stop 2") == 0
    before = files()
    with Path("t.csv").open():
        assert run("track clip.avi -o t.csv") == 1
    assert "t.csv: it is open in a program" in error_line(capfd) and files() == before


@pytest.mark.parametrize("name", ["12:30.npz", "*.npz"])
def test_a_name_that_windows_forbids_is_refused_before_the_work(capfd, name):
    before = files()
    assert run(f"track clip.avi -o {name}") == 1
    assert "a name cannot hold" in error_line(capfd) and files() == before


def test_a_pipe_without_a_reader_is_called_broken():
    class Pipe(io.StringIO):
        def flush(self):
            raise OSError(errno.EINVAL, "Invalid argument")

    with pytest.raises(BrokenPipeError):
        process.say("a line", Pipe())


def test_a_scratch_folder_is_locked_while_its_run_lives(tmp_path):
    with scratch_in(tmp_path) as live:
        killed, starting = (live.with_name(live.name + end) for end in "ab")
        shutil.copytree(live, killed, copy_function=lambda _, path: Path(path).touch())
        starting.mkdir()
        with scratch_in(tmp_path) as new:
            assert set(tmp_path.glob(".partial-*")) == {live, starting, new}
    assert list(tmp_path.glob(".partial-*")) == [starting]


@pytest.mark.parametrize("error", [OSError(errno.ENOLCK, "No locks"), NotImplementedError()])
def test_a_disk_without_locks_serves_and_loses_no_runs_files(tmp_path, monkeypatch, error):
    def refuse(*_, **__):
        raise error

    monkeypatch.setattr(filelock.FileLock, "acquire", refuse)
    with scratch_in(tmp_path) as live:
        (live / "draft").touch()
        with scratch_in(tmp_path):
            assert (live / "draft").exists()
    assert not live.exists()


@pytest.mark.parametrize(
    ("name", "stem"),
    [("con", "_con"), ("NUL.v2", "_NUL.v2"), ("com1", "_com1"), ("contour", "contour")],
)
def test_an_output_is_not_named_after_a_device(name, stem):
    assert names._stem(f"http://host/{name}.mp4") == stem


def test_explorers_own_files_are_not_taken_for_videos(capfd):
    copies("videos/a.avi")
    for name in ("Thumbs.db", "desktop.ini"):
        Path("videos", name).write_text("[.ShellClassInfo]", encoding="utf-16")
    assert run("track videos -o out --stop 1") == 0
    assert capfd.readouterr().err == ""


def test_a_track_file_does_not_show_which_system_wrote_it(monkeypatch):
    monkeypatch.setattr(zipfile, "sys", Win32())
    assert run("track clip.avi -o t.npz --stop 1") == 0
    with zipfile.ZipFile("t.npz") as archive:
        assert {entry.create_system for entry in archive.infolist()} == {3}
