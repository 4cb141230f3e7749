"""feature-tracker track, from one input to one file."""

import os
import re
import signal
import subprocess
import sys
import warnings
from pathlib import Path

import cv2
import numpy as np
import pytest
from skimage import data

from tests.support.systems import WINDOWS, needs_posix, symlink
from tests.video.test_video import move_index_to_front, write_video
from tracker import FeatureTracker, load_tracks, read_video
from tracker._cli import main

ROOT = Path(__file__).parents[2]
PHOTO = np.ascontiguousarray(data.astronaut()[..., ::-1])
FRAMES = 12


def view(index, width=160, height=120):
    return PHOTO[60 : 60 + height, 130 + 2 * index : 130 + 2 * index + width].copy()


def run(command):
    return main(command.split())


@pytest.fixture(autouse=True)
def workplace(tmp_path, monkeypatch):
    """A current folder that holds clip.avi, and odd-sized grey images in frames/."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("TRACKER_BACKEND", "cpu")
    monkeypatch.setenv("OPENBLAS_NUM_THREADS", "1")  # whose idle threads spin at each start
    Path("frames").mkdir()
    writer = cv2.VideoWriter("clip.avi", cv2.VideoWriter.fourcc(*"MJPG"), 25, (160, 120))
    for index in range(FRAMES):
        writer.write(view(index))
        cv2.imwrite(f"frames/{index}.png", view(index, 161, 121)[..., 1])
    writer.release()


def error_line(capfd):
    """The one line on standard error, whether Python or a C library wrote there."""
    (line,) = capfd.readouterr().err.splitlines()
    assert line.startswith("feature-tracker: error: ")
    return line


def files():
    return {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}


def before_update(monkeypatch, number, action):
    """Call `action` when the tracker is given frame `number`."""
    update, calls = FeatureTracker.update, iter(range(10**6))

    def wrapper(self, frame):
        if next(calls) == number:
            action()
        return update(self, frame)

    monkeypatch.setattr(FeatureTracker, "update", wrapper)


def run_process(*arguments):
    environment = {**os.environ, "PYTHONPATH": os.pathsep.join([str(ROOT), *sys.path])}
    command = [sys.executable, "-B", *arguments]
    return subprocess.run(command, env=environment, capture_output=True, text=True, timeout=120)


def run_process_after(setup, command):
    code = f"import sys, tracker._cli\n{setup}\nsys.exit(tracker._cli.main())"
    return run_process("-c", code, *command.split())


@pytest.mark.parametrize("output", ["tracks.npz", "TRACKS.CSV"])
def test_track_saves_what_the_library_gives(capfd, output):
    options = "--backend cpu --max-features 40 --detector harris --window 15 --min-distance 6"
    assert main(["track", "clip.avi", "-o", output, *options.split()]) == 0
    klt = FeatureTracker(40, detector="harris", window=15, min_distance=6, backend="cpu")
    history = load_tracks(output)
    for frame, saved in zip(read_video("clip.avi"), history, strict=True):
        tracks = klt.update(frame)
        for field in ("ids", "points", "previous", "ages", "lost_ids"):
            np.testing.assert_array_equal(
                getattr(saved, field), getattr(tracks, field), strict=True
            )
    steps = (history[5].points - history[5].previous)[history[5].ages > 0]
    np.testing.assert_allclose(np.median(steps, axis=0), [-2, 0], atol=0.1)
    printed = capfd.readouterr()
    assert f"{len(set(history.ids))} tracks in {FRAMES} frames" in printed.out
    assert printed.err == ""


@pytest.mark.parametrize("options", ["", "--detector fast --fast-threshold 9 --grid 4x2"])
def test_the_saved_settings_rebuild_the_tracker(capfd, options):
    assert run(f"track clip.avi -o t.npz --max-frames 3 --max-features 9 --quiet {options}") == 0
    history = load_tracks("t.npz")
    assert history.settings["grid"] == ([4, 2] if options else None)
    assert (len(history), history.frame_size, history.fps) == (3, (160, 120), 25)
    tracks = FeatureTracker(**history.settings).update(next(read_video("clip.avi")))
    np.testing.assert_array_equal(tracks.points, history[0].points)
    assert capfd.readouterr() == ("", "")


@pytest.mark.parametrize(
    "settings", [{}, {"max_missing": 1}, {"min_score": 0.99}, {"max_uncertainty": 0.05}], ids=str
)
def test_robust_mode_saves_what_the_library_gives(capfd, settings):
    for index in (3, 4):
        frame = view(index, 161, 121)[..., 1]
        frame[:, :80] = 128
        cv2.imwrite(f"frames/{index}.png", frame)
    options = " ".join(f"--{name.replace('_', '-')} {value}" for name, value in settings.items())
    assert (
        run(f"track frames -o t.npz --video o.avi --mode robust --max-features 30 {options}") == 0
    )
    history, returns = load_tracks("t.npz"), 0
    klt = FeatureTracker(30, mode="robust", **settings)
    for frame, saved in zip(read_video("frames"), history, strict=True):
        tracks = klt.update(frame)
        np.testing.assert_array_equal(saved.ids, tracks.ids)
        np.testing.assert_array_equal(saved.points, tracks.points)
        returns += tracks.returned.sum()
    assert settings or returns > 0
    assert settings.items() <= history.settings.items()
    assert len(list(read_video("o.avi"))) == FRAMES
    assert f"{len(set(history.ids))} tracks in {FRAMES} frames" in capfd.readouterr().out


@pytest.mark.parametrize("mode", ["classic", "robust"])
@pytest.mark.parametrize("size", [None, 5])
def test_the_block_size_is_the_trackers_and_is_saved_as_a_number(mode, size):
    option = f"--block-size {size}" if size else ""
    assert run(f"track clip.avi -o t.npz --max-frames 1 --mode {mode} {option}") == 0
    history, frame = load_tracks("t.npz"), next(read_video("clip.avi"))
    assert history.settings["mode"] == mode and isinstance(history.settings["block_size"], int)
    for klt in (FeatureTracker(mode=mode, block_size=size), FeatureTracker(**history.settings)):
        np.testing.assert_array_equal(klt.update(frame).points, history[0].points)


def test_help_names_the_modes_and_their_block_sizes(capfd):
    for command in ("demo", "track"):
        assert run(f"{command} --help") == 0
        text = " ".join(capfd.readouterr().out.split())
        assert "--mode {classic,robust}" in text
    assert re.search(r"default: \d+ in classic mode, \d+ in robust mode", text)


@pytest.mark.parametrize("name", ["o.mp4", "o.MOV", "o.mkv", "sortie é%d/o %d.avi"])
def test_the_overlay_works_for_odd_grey_frames(name):
    Path(name).parent.mkdir(exist_ok=True)
    assert main(["track", "frames", "-o", "t.npz", "--video", name]) == 0
    pictures = list(read_video(name))
    assert [picture.shape for picture in pictures] == [(122, 162, 3)] * FRAMES
    x, y = load_tracks("t.npz")[-1].points.round().astype(int).T
    assert np.median(np.ptp(pictures[-1][y, x], axis=1)) > 80  # coloured dots on a grey frame


def test_a_folder_named_like_a_camera_is_a_folder():
    Path("frames").rename("00")
    assert run("track 00 -o t.npz") == 0
    assert (len(load_tracks("t.npz")), load_tracks("t.npz").fps) == (FRAMES, None)


def test_the_next_frame_is_queued_before_a_result_is_read(monkeypatch):
    events = []
    result = type(FeatureTracker(backend="cpu").update(view(0)))
    before_update(monkeypatch, 1, lambda: events.append("second frame queued"))
    monkeypatch.setattr(result, "wait", lambda _: events.append("read"))
    assert run("track clip.avi -o t.npz --max-frames 2") == 0
    assert events[0] == "second frame queued"
    assert "read" in events


@pytest.mark.parametrize(
    ("arguments", "status", "message"),
    [
        ("absent.mp4 -o old.npz", 1, "absent.mp4: no such file"),
        ("text.mp4 -o old.npz --video old.mp4", 1, "not a video"),
        ("clip.avi -o t.json", 1, "must end in .npz or .csv"),
        ("clip.avi -o old.npz --video o.gif", 1, "must end in .mp4"),
        pytest.param(
            f"clip.avi -o {'x' * 300}.npz", 1, "too long", marks=needs_posix("such error")
        ),
        ("clip.avi -o absent/t.npz", 1, "there is no folder"),
        ("clip.avi -o old.npz --video frames", 1, "it is a folder"),
        ("clip.avi -o old.npz --video frames/../clip.avi", 1, "it is the input"),
        ("clip.avi -o old.npz --video link.mp4", 1, "the same file"),
        ("clip.avi -o old.npz --window 2", 1, "window"),
        ("clip.avi -o old.npz --detector sift", 1, "detector"),
        ("clip.avi -o old.npz --mode sturdy", 2, "robust"),
        ("clip.avi -o old.npz --mode robust --min-score 2", 1, "min_score"),
        ("clip.avi -o old.npz --mode robust --max-uncertainty 0", 1, "max_uncertainty"),
        ("clip.avi -o old.npz --mode robust --max-missing -1", 1, "max_missing"),
        ("clip.avi -o old.npz --block-size 0", 1, "block_size"),
        ("clip.avi -o old.npz --max-frames 0", 1, "--max-frames"),
        ("clip.avi -o old.npz --window wide", 2, "--window"),
        ("clip.avi -o old.npz --grid 8", 2, "--grid"),
        ("clip.avi -o old.npz --grid 0x6", 1, "grid"),
        ("clip.avi", 2, "--output"),
    ],
)
def test_a_bad_request_gives_one_line_and_changes_nothing(capfd, arguments, status, message):
    for name in ("old.npz", "old.mp4", "text.mp4"):
        Path(name).write_text("earlier")
    if "link.mp4" in arguments:
        symlink("old.npz", "link.mp4")
    before = files()
    assert main(["track", *arguments.split()]) == status
    assert message in error_line(capfd)
    assert files() == before


@pytest.mark.filterwarnings("always")
def test_a_warning_is_one_line(capfd, monkeypatch):
    before_update(monkeypatch, 0, lambda: warnings.warn("on the CPU", stacklevel=1))
    assert run("track clip.avi -o t.npz") == 0
    assert capfd.readouterr().err == "feature-tracker: warning: on the CPU\n"


def test_verbose_lets_the_error_through():
    with pytest.raises(FileNotFoundError):
        run("track absent.mp4 -o t.npz --verbose")


def test_frames_before_a_truncation_are_saved(capfd):
    whole = Path("clip.avi").read_bytes()
    Path("clip.avi").write_bytes(whole[: len(whole) * 2 // 3])
    assert run("track clip.avi -o t.npz --video o.mp4") == 1
    line, saved = error_line(capfd), len(load_tracks("t.npz"))
    assert "truncated" in line
    assert f"first {saved} frames are saved" in line
    assert 4 < saved == len(list(read_video("o.mp4"))) < FRAMES


@pytest.mark.parametrize("suffix", [".mp4", ".mkv"])
def test_frames_in_flight_at_a_truncation_are_saved(rig, suffix, capfd):
    path = write_video(Path(f"cut{suffix}"), 40)
    whole = move_index_to_front(path.read_bytes()) if suffix == ".mp4" else path.read_bytes()
    reads = []
    for part in (whole, whole[: len(whole) // 2]):
        path.write_bytes(part)
        capture = cv2.VideoCapture(str(path))
        reads.append([capture.read()[1] for _ in range(40)])
    readable = sum(map(np.array_equal, *reads))  # cv2 also gives one that it has partly made up
    capfd.readouterr()
    assert run(f"track {path} -o t.npz --max-features 4") == 1
    assert f"first {readable} frames are saved" in error_line(capfd)
    assert 4 < len(load_tracks("t.npz")) == readable < 40


@pytest.mark.parametrize("source", ["clip.avi", "frames"])
@pytest.mark.parametrize("output", ["tracés 動画.npz", "tracés 動画.csv"])
def test_paths_with_spaces_and_other_alphabets(source, output):
    folder = Path("mes vidéos")
    folder.mkdir()
    renamed = Path(source).rename(folder / f"動画 {source}")
    assert main(["track", str(renamed), "-o", str(folder / output), "--max-features", "9"]) == 0
    assert len(load_tracks(folder / output)) == FRAMES


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (cv2.imencode(".png", view(0))[1].tobytes(), "5.png is 160x120, but .* 161x121"),
        (cv2.imencode(".png", view(0))[1].tobytes()[:999], "5.png is damaged"),
    ],
    ids=["another size", "damaged"],
)
def test_frames_before_a_bad_image_are_saved(capfd, content, message):
    Path("frames/5.png").write_bytes(content)
    assert run("track frames -o t.csv") == 1
    assert re.search(message, error_line(capfd))
    assert len(load_tracks("t.csv")) == 5


@pytest.mark.parametrize("good_frames", [0, 4])
def test_a_tracker_failure_saves_the_frames_before_it_if_any(capfd, monkeypatch, good_frames):
    def fail():
        raise MemoryError("the GPU\nis full")

    assert run("track clip.avi -o t.npz") == 0
    before_update(monkeypatch, good_frames, fail)
    assert run("track clip.avi -o t.npz") == 1
    assert "the GPU is full" in error_line(capfd)
    assert len(load_tracks("t.npz")) == (good_frames or FRAMES)


@pytest.mark.parametrize(("source", "status"), [("clip.avi", 130), ("0", 0)])
def test_ctrl_c_saves_what_was_tracked(monkeypatch, source, status):
    capture = cv2.VideoCapture
    monkeypatch.setattr(
        cv2, "VideoCapture", lambda name, *rest: capture("clip.avi" if name == 0 else name, *rest)
    )
    before_update(monkeypatch, 4, lambda: signal.raise_signal(signal.SIGINT))
    handler = signal.getsignal(signal.SIGINT)
    assert main(["track", source, "-o", "t.npz", "--video", "o.mp4"]) == status
    assert len(load_tracks("t.npz")) == len(list(read_video("o.mp4"))) == 5
    assert signal.getsignal(signal.SIGINT) is handler


def test_a_kill_while_writing_leaves_earlier_files(capfd, monkeypatch):
    for output in ("t.npz", "o.mp4"):
        Path(output).write_text("earlier")
    before, command = files(), "track clip.avi -o t.npz --video o.mp4 --overwrite"
    monkeypatch.setattr(os, "fsync", lambda _: signal.raise_signal(signal.SIGTERM))
    with pytest.raises(SystemExit, match="143"):
        run(command)
    assert files() == before and capfd.readouterr().err == ""

    result = run_process_after("import os; os.fsync = lambda _: os.kill(os.getpid(), 9)", command)
    assert (result.returncode, result.stderr) == (9 if WINDOWS else -9, "")
    assert before.items() <= files().items()


@needs_posix("limit on a file's size")
@pytest.mark.parametrize(
    ("arguments", "victim"),
    [
        ("-o t.npz", "t.npz"),
        ("-o t.csv", "t.csv"),
        ("-o t.npz --max-features 2 --video o.mp4", "o.mp4"),
        ("-o t.npz --max-features 2 --video o.avi", "o.avi"),
        ("-o t.npz --max-features 2 --video o.mkv", "o.mkv"),
    ],
)
def test_a_full_disk_leaves_the_earlier_file(capfd, monkeypatch, arguments, victim):
    import resource

    Path(victim).write_text("earlier")
    monkeypatch.setattr(sys, "dont_write_bytecode", True)  # which the limit would cut short
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (8000, limits[1]))
    try:
        status = run(f"track clip.avi --overwrite {arguments}")
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert status == 1 and f"cannot write {victim}" in error_line(capfd)
    assert Path(victim).read_text() == "earlier"
    assert not list(Path().glob(".*"))
    assert "--video" not in arguments or len(load_tracks("t.npz")) == FRAMES


def test_a_terminal_gets_a_progress_bar(capsys, monkeypatch):
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    assert run("track clip.avi -o t.npz") == 0
    assert f"0/{FRAMES}" in capsys.readouterr().err
