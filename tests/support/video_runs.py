"""Small videos for the tests of many at once, and a way to catch a worker in the middle of one."""

import contextlib
import os
import subprocess
import sys
import time
from pathlib import Path

import cv2
import numpy as np
import psutil
import pytest

from tracker import track_videos

ROOT = Path(__file__).parents[2]
FRAMES = 12
MIXED = "gated a/clip.avi corrupt.mp4 b/clip.avi cut.avi"
PATIENCE_SECONDS = 120

# The image is later than the decoder reads ahead, so earlier frames are tracked.
_GATEKEEPER = """
import os, sys, time

def stop_at_the_gate(event, arguments, gate=os.path.dirname(__file__)):
    if event == "open" and str(arguments[0]).endswith(os.path.join("gated", "9.png")):
        if os.path.exists(closed := os.path.join(gate, "closed")):
            os.makedirs(os.path.join(gate, f"{os.getpid()}.pid"))
        while os.path.exists(closed):
            time.sleep(0.01)

sys.addaudithook(stop_at_the_gate)
"""


def picture(seed, index):
    noise = np.random.default_rng(seed).integers(0, 256, (16, 32, 3), np.uint8)
    return cv2.resize(noise, (128, 64))[:, index : index + 80].copy()


def write_clip(name, seed=0):
    """Each seed gives other tracks. The name may be one that cv2 cannot write."""
    writer = cv2.VideoWriter("draft.avi", cv2.VideoWriter.fourcc(*"MJPG"), 25, (80, 64))
    for index in range(FRAMES):
        writer.write(picture(seed, index))
    writer.release()
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    return Path("draft.avi").replace(name)


def write_images(name, seed=0):
    Path(name).mkdir(exist_ok=True)
    for index in range(FRAMES):
        cv2.imwrite(f"{name}/{index}.png", picture(seed, index))


@pytest.fixture(autouse=True)
def workplace(tmp_path, monkeypatch):
    """A current folder that holds the inputs of `MIXED`."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("TRACKER_BACKEND", "cpu")
    monkeypatch.setenv("PYTHONPATH", str(ROOT), prepend=os.pathsep)
    monkeypatch.delenv("PYTHONDONTWRITEBYTECODE", raising=False)  # halves a worker's start
    monkeypatch.setenv("OPENBLAS_NUM_THREADS", "1")  # whose idle threads spin at each start
    write_images("gated")
    write_clip("a/clip.avi", 1)
    write_clip("b/clip.avi", 2)
    whole = write_clip("cut.avi", 3).read_bytes()
    Path("cut.avi").write_bytes(whole[: len(whole) * 3 // 4])
    Path("corrupt.mp4").write_bytes(whole[::-1])


def contents(folder):
    """Map all that is under a folder, hidden or not, to its bytes; a subfolder to None."""
    return {
        path.relative_to(folder).as_posix(): path.read_bytes() if path.is_file() else None
        for path in Path(folder).rglob("*")
    }


def until(condition):
    deadline = time.monotonic() + PATIENCE_SECONDS
    while not (value := condition()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.01)
    return value


def have_ended(processes):
    for process in processes:
        with contextlib.suppress(psutil.NoSuchProcess):
            if process.is_running() and process.status() != psutil.STATUS_ZOMBIE:
                return False
    return True


def sockets_of(processes):
    pids = {process.pid for process in processes}
    return [each for each in psutil.net_connections("inet") if each.pid in pids]


@pytest.fixture
def gate(workplace, monkeypatch):
    """Any Python that the test starts stops in the middle of the folder `gated`."""
    Path("gate").mkdir()
    Path("gate/sitecustomize.py").write_text(_GATEKEEPER)
    monkeypatch.setenv("PYTHONPATH", str(Path("gate").absolute()), prepend=os.pathsep)
    close_gate()


def close_gate():
    Path("gate/closed").touch()


def open_gate():
    Path("gate/closed").unlink(missing_ok=True)


def at_gate(is_running=lambda: True):
    """Wait for another process to stop at the gate, and return it."""
    mark = until(lambda: is_running() and next(Path("gate").glob("*.pid"), None))
    mark.rmdir()
    return psutil.Process(int(mark.stem))


class Run(contextlib.ExitStack):
    """Python in a process group of its own, as a shell would start it."""

    def __init__(self, *arguments):
        super().__init__()
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        command = [sys.executable, *arguments]
        self.process = psutil.Popen(command, **pipes, text=True, start_new_session=True)
        self.enter_context(self.process)
        self.callback(self._kill)

    def family(self):
        return [self.process, *self.process.children(recursive=True)]

    def at_gate(self):
        return at_gate(self._is_running)

    def finish(self):
        """Return the exit status, standard output and standard error."""
        out, err = self.process.communicate(timeout=PATIENCE_SECONDS)
        return self.process.returncode, out, err

    def _is_running(self):
        assert self.process.poll() is None, self.finish()
        return True

    def _kill(self):
        if self.process.poll() is None:
            for process in self.family():
                with contextlib.suppress(psutil.NoSuchProcess):
                    process.kill()


def command(arguments):
    return Run("-m", "tracker", "track", *arguments.split())


def serial_contents():
    """Track `MIXED` in this process, with no mishap."""
    statuses = [result.status for result in track_videos(MIXED.split(), "serial")]
    assert statuses == ["tracked", "tracked", "failed", "tracked", "failed"]
    return contents("serial")


def kill_in_the_middle(worker, folder):
    """Kill a worker that is at the gate with a file half written, and open the gate."""
    assert list(Path(folder).glob(".partial-*/.partial-*.npz"))
    assert not Path(folder, "gated.npz").exists()
    worker.kill()
    until(lambda: have_ended([worker]))
    open_gate()
