"""The first call, a tracker's GPU memory, and what the CPU back end adds to cv2."""

import contextlib
import dataclasses
import functools
import itertools
import os
import subprocess
import sys

import numpy as np
import pytest

from tests.benchmarks import footage
from tests.benchmarks.recording import HEADLINE_SECONDS, megabytes_in_use, megabytes_since
from tests.support.pages import ROOT
from tracker._cli.bench import calls
from tracker._cli.bench.scene import PLACES
from tracker._cli.bench.timing import one_round, summary
from tracker._cli.bench.tracking import Tracking

WORKS = {"classic": "Tracker frame", "robust": "Tracker frame, robust", "orb": "`detect_orb`"}
FIRST_WORKS = WORKS | {"dis": "`dense_flow`, DIS", "farneback": "`dense_flow`, Farneback"}
FIRST_WORKS |= {"follow": "`follow_points`"}
CACHES = ("cold", "warm")
FIRST_CALL = [sys.executable, "-m", "tests.benchmarks.first_call"]
PATIENCE = 120  # seconds


@pytest.fixture(scope="module")
def first_call(request, tmp_path_factory):
    """Return a function for the seconds that a new process's first call takes.

    The processes start together, since that is most of their time, and then call one by one.
    """
    scene, _ = footage.load("1080p", request.config.option.images)
    folder = tmp_path_factory.mktemp("first-call")
    np.save(folder / "frame.npy", scene.frames[0])

    def start(work):
        # The compiler has a cache of its own behind CuPy's.
        caches = {name: str(folder / work / name) for name in ("CUPY_CACHE_DIR", "CUDA_CACHE_PATH")}
        command = [*FIRST_CALL, work, folder / "frame.npy", str(scene.features)]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        return subprocess.Popen(command, cwd=ROOT, env=os.environ | caches, **pipes)

    @functools.cache
    def seconds(work, cache):
        if cache == "warm":
            seconds(work, "cold")
        return float(processes[work, cache].communicate(b"go\n", PATIENCE)[0])

    with contextlib.ExitStack() as stack:
        processes = {}
        for work, cache in itertools.product(FIRST_WORKS, CACHES):
            process = processes[work, cache] = stack.enter_context(start(work))
            stack.callback(process.kill)
        for process in processes.values():
            assert process.stdout.readline().strip() == b"ready"
        yield seconds


@pytest.mark.gpu
@pytest.mark.parametrize("cache", CACHES)
@pytest.mark.parametrize("work", FIRST_WORKS)
def test_first_call(record, first_call, work, cache):
    cell = "first-call", FIRST_WORKS[work], f"{cache.title()} cache"
    seconds = record.rounds(cell, lambda: first_call(work, cache), 1)
    record.note(**summary([seconds])._asdict())  # by the process's own clock


@pytest.mark.gpu
@pytest.mark.parametrize("place", ["numpy", "bgr", "device"])
@pytest.mark.parametrize("work", WORKS)
def test_memory(record, scene_at, work, place):
    scene, idle = scene_at("1080p"), megabytes_in_use()
    trial = (calls.orb(scene) if work == "orb" else Tracking(scene, True, work)).trial(place)
    record.check(("memory", WORKS[work], PLACES[place]), trial, seconds=0.01)
    record.note(megabytes=megabytes_since(idle))


@pytest.mark.parametrize("work", ["classic", "robust", *calls.CALLS])
def test_cpu_back_end(record, scene_at, work):
    """The two are timed turn about, so that a change in the host's load meets both."""
    scene, times = scene_at("1080p"), []
    if work in calls.CALLS:
        load = calls.CALLS[work](scene)
    else:
        load = Tracking(scene, footage.needs_dropping("1080p", scene), work)
    ours, theirs = load.trial("numpy", "cpu"), load.opencv_trial("cpu")

    def prepare():
        times.append(one_round(theirs)[0])
        ours.prepare()

    cell = "cpu", WORKS.get(work, f"`{work}`"), "CPU back end"
    trial = dataclasses.replace(ours, prepare=prepare, warm_rounds=1)
    try:
        record.check(cell, trial, (2 if work in calls.CALLS else 5) * HEADLINE_SECONDS)
    finally:
        record.note(opencv=summary(times[1:] or [np.nan]).median)
