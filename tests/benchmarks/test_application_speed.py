"""The library as applications call it: at a camera's pace, with edits, and on a small GPU."""

import functools
import itertools
import json
import subprocess
import sys

import numpy as np
import pytest

from tests.benchmarks import footage
from tests.benchmarks.footage import SIZES, needs_dropping
from tests.benchmarks.recording import HEADLINE_SECONDS, case, unchecked
from tests.support.pages import ROOT
from tracker import FeatureTracker, detect_corners
from tracker._cli.bench.scene import PLACES, placed
from tracker._cli.bench.timing import Trial, summary
from tracker._cli.bench.tracking import DROP_EVERY, Tracking

PACED_SECONDS = 2
FRAMES = [("1080p", place) for place in ("bgr", "numpy", "pinned", "device")]
FRAMES += [("480p", "bgr"), ("480p", "numpy")]
COLUMNS = {"paced": "Paced", "tight": "Tight loop", "cv2": "cv2, paced"}
EDITS = {
    "none": "Tracker frame",
    "ids": "Then `drop` of 5%, by NumPy ids",
    "mask": "Then `drop` of 5%, by a mask on the GPU",
    "add": "Then `add` of 50 points",
}
SMALL = {
    "classic": "Tracker frame",
    "robust": "Tracker frame, robust",
    "orb": "`detect_orb`, 2,000",
}
MULTIPROCESSORS = 8


@pytest.mark.parametrize(
    ("size", "place", "side"),
    [
        case(size, place, side, headline=size == "1080p" and place == "bgr")
        for size, place in FRAMES
        for side in COLUMNS
        if side != "cv2" or place in ("bgr", "numpy")
    ],
)
def test_paced(record, scene_at, size, place, side):
    scene = scene_at(size)
    load = Tracking(scene, needs_dropping(size, scene), paced=side != "tight")
    if load.drop:
        record.note(dropped=SIZES[size].label)
    trial = load.opencv_trial(place=place) if side == "cv2" else load.trial(place)
    row = f"{SIZES[size].label}, {scene.features:,}: {PLACES[place]}"
    seconds = {"paced": PACED_SECONDS, "cv2": PACED_SECONDS / 2, "tight": HEADLINE_SECONDS}[side]
    record.check(("paced", row, COLUMNS[side]), trial, seconds)


@pytest.mark.gpu
@pytest.mark.parametrize("edit", EDITS)
def test_edit(record, scene_at, edit):
    scene = scene_at("1080p")
    klt = FeatureTracker(scene.features)
    frames = itertools.cycle([placed(frame, "device") for frame in scene.frames])
    mask = placed(np.arange(scene.features) % DROP_EVERY == 0, "device")

    def work():
        tracks = klt.update(next(frames))
        if edit == "ids":
            klt.drop(tracks.ids[::DROP_EVERY])
        elif edit == "mask":
            klt.drop(mask)
        elif edit == "add":
            klt.add(tracks.points[::DROP_EVERY] + 7)
        return tracks.points

    cell = "edits", EDITS[edit], "Time"
    assert len(record.time(cell, Trial(work, unchecked), HEADLINE_SECONDS / 2))


@pytest.mark.gpu
def test_new_size(record, scene_at):
    frame = scene_at("1080p").frames[0]
    sizes = itertools.cycle(itertools.product(range(200, 300), range(300, 400, 3)))

    def work():
        height, width = next(sizes)
        return detect_corners(frame[:height, :width]).points

    cell = "edits", "`detect_corners` on a NumPy crop of a new size, about 350×200", "Time"
    assert len(record.time(cell, Trial(work, unchecked)))


@pytest.mark.gpu
@pytest.mark.parametrize("mode", ["classic", "robust"])
@pytest.mark.parametrize("count", [20_000, 50_000])
def test_crowd(record, scene_at, count, mode):
    klt = FeatureTracker(count, mode=mode, min_distance=3, quality=0.001)
    frames = itertools.cycle([placed(frame, "device") for frame in scene_at("1080p").frames])
    trial = Trial(lambda: klt.update(next(frames)).points, unchecked)
    assert len(record.time(("crowds", f"{count:,} features", mode.title()), trial)) > count / 4


@pytest.fixture(scope="module")
def confined(request, tmp_path_factory):
    """Return a function for each work's times in a process that has a part of the GPU."""
    scene, _ = footage.load("1080p", request.config.option.images)
    path = tmp_path_factory.mktemp("confined") / "frames.npy"
    np.save(path, scene.frames)
    command = [sys.executable, "-m", "tests.benchmarks.small_gpu", str(MULTIPROCESSORS), path]
    run = functools.partial(subprocess.run, cwd=ROOT, check=True, stdout=subprocess.PIPE)
    return functools.cache(lambda: json.loads(run([*command, str(scene.features)]).stdout))


@pytest.mark.gpu
@pytest.mark.parametrize("work", SMALL)
def test_small_gpu(record, scene_at, confined, work):
    scene_at("1080p")  # which notes the frames' origin
    if not confined():
        pytest.skip("this driver cannot confine a process to a part of the GPU")
    cell = "small", SMALL[work], f"{MULTIPROCESSORS} multiprocessors"
    seconds = record.rounds(cell, confined, 1)[work]
    record.note(**summary(seconds)._asdict())  # by the process's own clock
