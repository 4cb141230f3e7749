"""The command replaces only its own kind of file, and treats the terminal and Ctrl-C with care."""

import os
import shutil
import signal
import sys
from pathlib import Path

import pytest

from tests.cli.test_cli import FRAMES, error_line, files, run, run_process, workplace  # noqa: F401
from tests.support.systems import needs_posix, symlink
from tests.support.video_runs import ROOT
from tracker import load_tracks, read_video, sample_video, track_videos
from tracker._cli import demo, main

NAME = "a\x1b[2J\nb\x9b\u202e"
ESCAPED = r"a\x1b[2J\nb\x9b\u202e"


@pytest.mark.parametrize(
    "command",
    [
        "track -o x.npz --video footage.mp4 clip.avi",
        "track frames -o x.npz --video clip.avi",
        "track clip.avi -o x.npz --video link.mkv",
        "track clip.avi -o link.npz",
        "track clip.avi -o results.csv",
        "demo -o frames/3.png",
        "demo --video footage.mp4",
    ],
)
def test_a_file_of_another_kind_is_replaced_only_with_overwrite(capfd, monkeypatch, command):
    monkeypatch.setattr(demo, "_FRAMES", 2)
    shutil.copy(sample_video(), "footage.mp4")
    for link in ("link.mkv", "link.npz"):
        if link in command:
            symlink("footage.mp4", link)
    Path("results.csv").write_text("id,x,y\n1,2,3\n")
    before = files()
    assert run(command) == 1
    assert "--overwrite" in error_line(capfd) and files() == before
    assert run(f"{command} --overwrite") == 0
    assert not before.items() <= files().items()
    assert run(command) == 0  # for now it is an earlier output


@pytest.mark.parametrize("link", [os.link, symlink])
@pytest.mark.parametrize(("source", "file"), [("clip.avi", "clip.avi"), ("frames", "frames/3.png")])
def test_not_even_overwrite_replaces_the_input(capfd, source, file, link):
    for name, outputs in ("same.npz", "-o same.npz"), ("same.mp4", "-o t.npz --video same.mp4"):
        link(file, name)
        before = files()
        assert run(f"track {source} {outputs} --overwrite") == 1
        assert "it is the input" in error_line(capfd) and files() == before


def test_an_empty_file_may_be_replaced():
    for name in ("t.csv", "o.mp4"):
        Path(name).touch()
    assert run("track clip.avi -o t.csv --video o.mp4") == 0
    assert len(load_tracks("t.csv")) == len(list(read_video("o.mp4"))) == FRAMES


@needs_posix("control characters in names")
@pytest.mark.filterwarnings("always")
@pytest.mark.parametrize(
    "command",
    [
        "track clip.avi -o NAME.npz",
        "track NAME.mp4 -o t.npz",
        "track NAME.avi -o t.npz",
        "track NAME.avi -o out",
        "track NAME -o t.npz",
        "track NAME -o out",
        "track clip.avi -o NAME/none/t.npz",
        "track clip.avi -o t.npz --NAME",
        "bench NAME.mp4",
    ],
)
def test_control_characters_in_a_name_are_spelt_out(capfd, command):
    shutil.copytree("frames", NAME)
    whole = Path(shutil.copy("clip.avi", NAME)).read_bytes()
    Path(f"{NAME}.avi").write_bytes(whole[: len(whole) * 2 // 3])
    main([word.replace("NAME", NAME) for word in command.split()])
    printed = "".join(capfd.readouterr())
    assert ESCAPED in printed and printed.replace("\n", "").isprintable()


def test_they_are_spelt_out_in_a_traceback_and_in_python_too():
    shown = run_process(
        "-m", "tracker", "track", "clip.avi", "-o", "\x1b/t.npz", "--verbose"
    ).stderr
    assert "Traceback" in shown and rf"\x1b{os.sep}t.npz" in shown and "\x1b" not in shown
    assert ESCAPED in track_videos(NAME, "out")[0].error


SCRIPT = "import sys\nfrom tracker._cli import main\nsys.exit(main())"
PROGRAM = """
import signal
try:
    import tracker
except KeyboardInterrupt:
    print(signal.getsignal(signal.SIGINT) is signal.default_int_handler)
"""


@pytest.mark.parametrize(
    ("command", "outcome"),
    [
        ("-m tracker info", (128 + signal.SIGINT, "", "")),
        ("-mtracker.cv program.py", (128 + signal.SIGINT, "", "")),
        ("feature-tracker info", (128 + signal.SIGINT, "", "")),
        ("program.py -m tracker", (0, "True\n", "")),
        ("-m package tracker", (0, "True\n", "")),
    ],
)
def test_ctrl_c_during_the_imports_ends_only_our_commands(monkeypatch, command, outcome):
    Path("first").mkdir()
    Path("first/numpy.py").write_text("import signal; signal.raise_signal(signal.SIGINT)")
    monkeypatch.setattr(sys, "path", [str(Path("first").absolute()), str(ROOT)])
    Path("feature-tracker").write_text(SCRIPT)
    Path("program.py").write_text(PROGRAM)
    Path("package").mkdir()
    Path("package/__init__.py").write_text(PROGRAM)
    Path("package/__main__.py").touch()
    result = run_process(*command.split())
    assert (result.returncode, result.stdout, result.stderr) == outcome
