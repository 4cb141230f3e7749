"""The first call, a tracker's GPU memory, and what the CPU back end adds to cv2."""

import dataclasses
import os
import subprocess
import sys

import numpy as np
import pytest

from tests.benchmarks.footage import needs_dropping
from tests.benchmarks.recording import HEADLINE_SECONDS, megabytes_in_use, megabytes_since
from tests.pages import ROOT
from tracker._bench import calls
from tracker._bench.scene import PLACES
from tracker._bench.timing import one_round, summary
from tracker._bench.tracking import Tracking

WORKS = {"classic": "Tracker frame", "robust": "Tracker frame, robust", "orb": "`detect_orb`"}
FIRST_CALL = [sys.executable, "-m", "tests.benchmarks.first_call"]
PATIENCE = 120  # seconds


@pytest.mark.gpu
@pytest.mark.parametrize("cache", ["cold", "warm"])
@pytest.mark.parametrize("work", WORKS)
def test_first_call(record, scene_at, tmp_path_factory, work, cache):
    scene, folder = scene_at("1080p"), tmp_path_factory.getbasetemp() / f"first-call-{work}"
    # The compiler has a cache of its own behind CuPy's.
    caches = {"CUPY_CACHE_DIR": str(folder / "cupy"), "CUDA_CACHE_PATH": str(folder / "cuda")}

    def run():
        command = [*FIRST_CALL, work, folder / "frame.npy", str(scene.features)]
        options = {"cwd": ROOT, "env": os.environ | caches, "timeout": PATIENCE}
        return float(subprocess.check_output(command, **options).split()[-1])

    if not folder.exists():
        folder.mkdir()
        np.save(folder / "frame.npy", scene.frames[0])
        if cache == "warm":
            run()
    seconds = record.rounds(("first-call", WORKS[work], f"{cache.title()} cache"), run, 1)
    record.note(**summary([seconds])._asdict())  # in place of the whole process's time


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
        load = Tracking(scene, needs_dropping("1080p", scene), work)
    ours, theirs = load.trial("numpy", "cpu"), load.opencv_trial("cpu")

    def prepare():
        times.append(one_round(theirs)[0])
        ours.prepare()

    cell = "cpu", WORKS.get(work, f"`{work}`"), "CPU back end"
    trial = dataclasses.replace(ours, prepare=prepare, cold_rounds=0)
    try:
        record.check(cell, trial, (2 if work in calls.CALLS else 5) * HEADLINE_SECONDS)
    finally:
        record.note(opencv=summary(times[1:] or [np.nan]).median)
