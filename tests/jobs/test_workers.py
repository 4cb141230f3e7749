"""Many videos in worker processes, which die, are interrupted and lose their parent."""

import _thread
import errno
import io
import os
import signal
import subprocess
import threading
from pathlib import Path

import psutil
import pytest

from tests.support import video_runs
from tests.support.systems import WINDOWS, needs_posix
from tests.support.video_runs import (  # noqa: F401
    MIXED,
    Run,
    command,
    contents,
    gate,
    sockets_of,
    until,
    workplace,
)
from tracker import CudaError
from tracker._jobs import track_videos, worker, worker_process
from tracker._jobs.recipe import read_recipe
from tracker._runtime import probe

# ruff: noqa: F811
KILLED = signal.SIGTERM if WINDOWS else -signal.SIGKILL  # the status after psutil's `kill`


def litter():
    return list(Path("out").glob(".partial-*"))


def in_each_worker(monkeypatch, code):
    start = "from tracker._jobs.worker"
    script = worker_process._BOOTSTRAP.replace(start, code + start)
    monkeypatch.setattr(worker_process, "_BOOTSTRAP", script)


def test_a_worker_killed_midway_leaves_the_files_of_a_serial_run(gate):
    """With `--ray` and no address, the workers need no Ray and open no socket."""
    Path("ray.py").write_text("raise SystemExit('Ray was imported')")
    with command(f"--ray {MIXED} -o out --jobs 2") as run:
        victim, family = run.at_gate(), run.family()
        assert victim in family[1:] and sockets_of(family) == []
        video_runs.kill_in_the_middle(victim, "out")
        status, out, err = run.finish()
        until(lambda: video_runs.have_ended(family))
    assert status == 1 and "3 tracked, 0 skipped, 2 failed" in out
    notice, *errors = err.splitlines()
    assert notice == "feature-tracker: --ray has no address, so worker processes track here"
    assert sorted(line.split()[2] for line in errors) == ["corrupt.mp4", "cut.avi"]
    assert contents("out") == video_runs.serial_contents()


def test_a_video_that_always_kills_its_worker_fails_alone_in_a_script_with_no_guard(gate):
    Path("script.py").write_text(
        "from tracker._jobs import track_videos\n"
        "print('started')\n"
        "for result in track_videos(['gated', 'a/clip.avi'], 'out', jobs=1):\n"
        "    print(result.status, result.error)\n"
    )
    with Run("script.py") as run:
        for _ in range(3):
            run.at_gate().kill()
        status, out, err = run.finish()
    cause = f"exit status {KILLED}" if WINDOWS else "signal 9"
    died = f"failed a worker process died ({cause}), on the last of 3 attempts"
    assert (status, out.splitlines(), err) == (0, ["started", died, "tracked None"], "")
    assert not litter()


@pytest.mark.parametrize(
    ("name", "status", "message"),
    [
        pytest.param("SIGINT", 130, "feature-tracker: interrupted\n", marks=needs_posix("killpg")),
        pytest.param("SIGTERM", 143, "", marks=needs_posix("SIGTERM between processes")),
        ("SIGKILL", KILLED, ""),
    ],
)
def test_a_signal_ends_the_workers_and_keeps_what_is_finished(gate, name, status, message):
    with command("a/clip.avi gated -o out --jobs 1 --verbose") as run:
        run.at_gate()
        family = run.family()
        if name == "SIGINT":  # a terminal sends it to every process of the group
            os.killpg(run.process.pid, signal.SIGINT)
        else:
            run.process.terminate() if name == "SIGTERM" else run.process.kill()
        assert run.finish()[::2] == (status, message)
        until(lambda: video_runs.have_ended(family))
    assert WINDOWS or not litter()  # there, an orphan cannot remove the file that it has open
    results = track_videos(["a/clip.avi", "gated"], "out")
    assert [result.status for result in results] == ["skipped", "tracked"] and not litter()


def test_ctrl_c_that_wakes_no_wait_ends_the_run(gate):
    """On Windows, Ctrl-C only sets a flag, as `interrupt_main` does anywhere."""
    ended, workers = threading.Event(), []

    def press():
        workers.append(video_runs.at_gate())
        _thread.interrupt_main()
        if not ended.wait(video_runs.PATIENCE_SECONDS):
            video_runs.open_gate()

    threading.Thread(target=press, daemon=True).start()
    with pytest.raises(KeyboardInterrupt):
        track_videos("gated", "out", jobs=1)
    ended.set()
    assert not Path("out/gated.npz").exists() and not litter()
    assert workers and video_runs.have_ended(workers)


def test_a_run_clears_up_after_a_killed_run_but_not_after_a_live_one(gate):
    with command("gated -o out") as run:
        run.at_gate()
        assert not any(each.children() for each in run.family()[WINDOWS:])  # past any launcher
        unfinished = litter()
        track_videos("a/clip.avi", "out")
        assert litter() == unfinished != []
        run.process.kill()
        run.finish()
    assert litter() == unfinished
    track_videos("a/clip.avi", "out")
    assert not litter()


BROKEN_GPU = """
import stat, tracker
def update(self, frame):
    is_pipe = stat.S_ISFIFO(os.fstat(0).st_mode)
    raise tracker.CudaError(f"{os.getpid()} {is_pipe or os.read(0, 1)} {threads}")
tracker.FeatureTracker.update = update
open("workers", "a").write(".")
"""


def test_a_worker_is_kept_after_bad_input_and_replaced_after_a_gpu_failure(monkeypatch):
    """Nor is a pipe its standard input, behind whose reader a DLL would wait on Windows."""
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    monkeypatch.setattr("tracker._jobs.pool.cores", lambda: 3)
    in_each_worker(monkeypatch, "threads = os.environ['OMP_NUM_THREADS']" + BROKEN_GPU)
    before = set(psutil.Process().children())
    _, first, second = track_videos(["corrupt.mp4", "a/clip.avi", "gated"], "out", jobs=1)
    assert first.error != second.error and first.error.split()[1:] == ["b''", "3"]
    assert Path("workers").read_text() == ".."
    assert set(psutil.Process().children()) <= before


def test_a_worker_that_died_while_idle_is_replaced_whatever_its_pipe_raises(monkeypatch):
    processes = []

    class Pipe(io.FileIO):
        """As on Windows, where a pipe without a reader gives EINVAL."""

        def write(self, data):
            if b"clip.avi" in bytes(data) and len(processes) == 1:
                processes[0].kill()
                processes[0].wait()
            try:
                return super().write(data)
            except BrokenPipeError:
                raise OSError(errno.EINVAL, "Invalid argument") from None

    class Popen(subprocess.Popen):
        def __init__(self, *arguments, **options):
            super().__init__(*arguments, **options)
            with self.stdin as pipe:
                self.stdin = io.BufferedWriter(Pipe(os.dup(pipe.fileno()), "wb"))
            processes.append(self)

    monkeypatch.setattr(subprocess, "Popen", Popen)
    (result,) = track_videos("a/clip.avi", "out", jobs=1, max_frames=1)
    assert (result.status, result.error, len(processes)) == ("tracked", None, 2)


def test_a_back_end_that_no_worker_has_is_one_error(monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    with pytest.raises(CudaError, match="CUDA back end cannot be used"):
        track_videos(MIXED.split(), "out", jobs=2, backend="cuda")
    assert not litter()


def test_workers_take_the_gpus_in_turn(two_gpus, monkeypatch):
    recipe = read_recipe({}, "opencv", None)
    monkeypatch.setattr(probe, "capability", lambda index: (9, 0))
    count = two_gpus.gpus.driver.count
    turns = [worker.choose_gpu(number, recipe) for number in range(2 * count)]
    assert turns == [*range(count)] * 2
    monkeypatch.setattr(probe, "capability", lambda index: (9, 0) if index == 1 else (6, 1))
    assert [worker.choose_gpu(number, recipe) for number in range(2)] == [1, 1]
