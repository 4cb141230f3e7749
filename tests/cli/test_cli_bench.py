"""feature-tracker bench, and the checks that it shares with the benchmarks."""

import re
import subprocess
import sys
from pathlib import Path

import cv2
import numpy as np
import pytest

from tests.support import scenes
from tests.support.pages import ROOT
from tracker import FeatureTracker, detect_fast, detect_orb
from tracker._cli import main
from tracker._cli.bench import calls, command, timing, tracking
from tracker._cli.bench.agreement import Agreement, same_orb, same_rows, same_steps
from tracker._cli.bench.opencv_loop import LoopTracks
from tracker._cli.bench.scene import back_and_forth, read_scene
from tracker._opencv import opencv_threads

QUICK = ["--seconds", "0.001", "--max-features", "10"]
FRAMES = scenes.pan(3, shape=(96, 112))
BLANK = np.zeros_like(FRAMES[0])


def folder_of(frames, name="frames"):
    Path(name).mkdir()
    for index, frame in enumerate(frames):
        cv2.imwrite(f"{name}/{index}.png", frame)
    return name


@pytest.fixture(autouse=True)
def workplace(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("TRACKER_BACKEND", "cpu")
    monkeypatch.setenv("OPENBLAS_NUM_THREADS", "1")  # whose idle threads spin at each start
    monkeypatch.setattr(timing, "MIN_ROUNDS", 1)
    monkeypatch.setattr(timing, "_MAX_WARM_ROUNDS", 3)  # after which every graph is built
    monkeypatch.setattr(tracking, "PAUSE", 0.001)
    with opencv_threads(2):
        yield
        assert cv2.getNumThreads() == 2


def test_every_row_is_timed_and_agrees(rig, capfd):
    assert main(["bench", folder_of(FRAMES), *QUICK]) == 0
    printed, errors = capfd.readouterr()
    on_gpu = rig.name != "cpu"
    assert not errors and ("no GPU is timed" in printed) != on_gpu
    rows = re.findall(r"^  (\S.*?)(?: +[\d,]+){3} +[\d.]+x  yes, \d+ of [1-9]", printed, re.M)
    assert len(rows) == (28 if on_gpu else 14)
    assert ("Robust: Pinned" in rows) == on_gpu
    assert printed.count("cv2, 1 thread ") == printed.count("cv2, 2 threads") == 10
    assert cv2.__version__ in printed and "3 frames of 112x96" in printed


def test_it_needs_no_test_tools_and_ends_at_a_closed_pipe():
    absent = "sys.modules.update(pytest=None, skimage=None, matplotlib=None)"
    code = f"import sys; {absent}; import tracker._cli; sys.exit(tracker._cli.main())"
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen([sys.executable, "-c", code, "bench"], cwd=ROOT, **pipes) as process:
        assert any("from the built-in clip" in line for line in process.stdout)
        process.stdout.close()
        assert process.stderr.read() == "feature-tracker: error: Broken pipe\n"
    assert process.returncode == 1


def test_a_row_that_differs_fails_the_run(capfd, monkeypatch):
    monkeypatch.setattr(calls, "detect_fast", lambda image, *_, **__: detect_fast(image, 30))
    assert main(["bench", folder_of(FRAMES), *QUICK]) == 1
    printed, errors = capfd.readouterr()
    assert printed.count("NO, ") == 1 and "match_descriptors" in printed
    assert errors == "feature-tracker: error: the results differ from cv2's: detect_fast (NumPy)\n"


def test_ctrl_c_while_cv2_has_one_thread(capfd, monkeypatch):
    def interrupt(*_):
        assert cv2.getNumThreads() == 1
        raise KeyboardInterrupt

    monkeypatch.setattr(command, "run_trial", interrupt)
    assert main(["bench", folder_of(FRAMES)]) == 130
    assert capfd.readouterr().err == "feature-tracker: interrupted\n"


@pytest.mark.parametrize(
    ("given", "message"),
    [
        (["absent.mp4"], "no such file or folder$"),
        (["0"], "no such file or folder$"),
        (["text.mp4"], "not a video"),
        ([FRAMES[:1]], "only one frame"),
        ([[BLANK] * 3], "too few features"),
        ([[frame[:40] for frame in FRAMES]], "too few features"),
        ([[*FRAMES, FRAMES[0][:90]]], "3.png"),
        (["--seconds", "nan"], "--seconds must be"),
        (["--max-features", "0"], "--max-features must be"),
    ],
)
def test_bad_input_is_one_line(capfd, given, message):
    Path("text.mp4").write_text("words")
    assert main(["bench", *(w if isinstance(w, str) else folder_of(w) for w in given)]) == 1
    printed, errors = capfd.readouterr()
    assert not printed and re.fullmatch(r"feature-tracker: error: .*\n", errors)
    assert re.search(message, errors)


def test_an_opening_without_features_is_skipped():
    scene = read_scene(folder_of([BLANK, FRAMES[0], BLANK, *FRAMES]), 2)
    np.testing.assert_array_equal(scene.frames, FRAMES[:2])


def test_a_clip_turns_without_a_cut_or_a_repeat():
    for count, expected in ((2, [0, 1, 0, 1, 0, 1]), (3, [0, 1, 2, 1, 0, 1])):
        order = back_and_forth(count)
        assert [next(order) for _ in expected] == expected


def test_steps_that_are_off_or_missing_do_not_agree(mode):
    klt = FeatureTracker(40, mode=mode)
    before, after = klt.update(FRAMES[0]), klt.update(FRAMES[1])
    shifted = LoopTracks(after.ids, after.points + (0.05 if mode == "classic" else 2))
    none = LoopTracks(after.ids[:0], after.points[:0])
    verdicts = [same_steps(*FRAMES[:2], before, got, mode).holds for got in (after, shifted, none)]
    assert verdicts == [True, False, False]


def test_only_an_inexact_bar_allows_flips():
    assert Agreement(8, 10).holds and not Agreement(7, 10).holds
    assert not same_rows([[0], [1]], [[0], [1], [2]], bar=1).holds


@pytest.mark.parametrize("side", [6, 16])
def test_orb_agrees_where_cv2_keeps_ties_but_not_if_keypoints_are_missing(side):
    rows, columns = np.indices((240, 320)) // side
    board = cv2.GaussianBlur(np.uint8((rows % 2 & columns % 2) * 200), (3, 3), 0)
    theirs = cv2.ORB_create(100).detectAndCompute(board, None)
    assert len(theirs[0]) > 100 and same_orb(detect_orb(board, 100), theirs, 100).share == 1
    assert not same_orb(detect_orb(board, 80), theirs, 100).holds
    assert not same_orb(detect_orb(np.roll(board, 3, 1), 100), theirs, 100).holds
    assert same_orb(detect_orb(BLANK), cv2.ORB_create().detectAndCompute(BLANK, None), 500).holds


def test_p99_of_few_rounds_is_the_slowest():
    assert timing.summary([3, 1, 2]) == (2, 3, 3)
    assert timing.summary(range(1001)) == (500, 990, 1001)
