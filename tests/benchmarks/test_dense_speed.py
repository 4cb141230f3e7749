"""Dense flow's time and error beside cv2's, its options, and its growth from 16×16 to 8K."""

import functools

import numpy as np
import pytest

from tests.benchmarks.footage import SIZES, tiled
from tests.benchmarks.recording import case, megabytes_in_use, megabytes_since, unchecked
from tests.support import fields, scenes
from tracker import dense_flow, detect_corners
from tracker._cli.bench.dense import METHODS, dense
from tracker._cli.bench.scene import PLACES, Scene, placed
from tracker._cli.bench.timing import Trial

OPTIONS = {
    "DIS, medium, `check=True`": {"check": True},
    "DIS, medium, `initial`": {"initial": True},
    "Farneback, `check=True`": {"method": "farneback", "check": True},
    "Farneback, `gaussian=True`": {"method": "farneback", "gaussian": True},
    "Farneback, `window=31`": {"method": "farneback", "window": 31},
    "Farneback, `window=51`": {"method": "farneback", "window": 51},
}
GROWTH = {"16×16": (16, 16), "1080p": (1080, 1920), "4K": (2160, 3840), "8K": (4320, 7680)}
KNOWN = {
    "Stereo pair, measured": fields.motorcycle,
    "Photograph, bent": lambda: fields.bent(scenes.photo("camera"), spread=6),
    "Fine texture, bent by about a pixel": lambda: fields.bent(scenes.photo("gravel"), spread=0.7),
    "Sliding square": lambda: fields.sliding_square((5, -3)),
}


@functools.cache
def workload(name, scene):
    return dense(scene, **METHODS[name])


@pytest.mark.parametrize(
    ("name", "size", "side"),
    [
        case(name, size, side, headline=(size, side) == ("1080p", "device"))
        for name in METHODS
        for size in ("480p", "1080p")
        for side in ("cv2", "numpy", "device")
    ],
)
def test_dense(record, scene_at, name, size, side):
    load, row = workload(name, scene_at(size)), f"{name}, {SIZES[size].label}"
    if side == "cv2":
        record.check(("dense", row, "cv2, all threads"), load.opencv_trial())
    else:
        record.check(("dense", row, PLACES[side]), load.trial(side))


@pytest.mark.gpu
@pytest.mark.parametrize("name", [*OPTIONS, "`sample`, 1,000 points"])
def test_dense_options(record, scene_at, name):
    frames = [placed(frame, "device") for frame in scene_at("1080p").frames]
    field, settings = dense_flow(*frames), dict(OPTIONS.get(name, {}))
    if "initial" in settings:
        settings["initial"] = field
    call = functools.partial(dense_flow, *frames, **settings)
    if name not in OPTIONS:
        call = functools.partial(field.sample, detect_corners(frames[0]))
    assert len(
        record.time(("dense-options", name, "On the GPU"), Trial(lambda: call().wait(), unchecked))
    )


@pytest.mark.gpu
@pytest.mark.parametrize("size", GROWTH)
@pytest.mark.parametrize("name", METHODS)
def test_dense_growth(record, scene_at, name, size):
    height, width = GROWTH[size]
    whole = tiled(scene_at("1080p"), max(height // 1080, 1)).frames
    frames = [placed(frame[:height, :width].copy(), "device") for frame in whole]
    idle = megabytes_in_use()
    trial = Trial(lambda: dense_flow(*frames, **METHODS[name]).wait(), unchecked)
    field = record.time(("dense-growth", name, size), trial)
    record.note(megabytes=megabytes_since(idle))
    assert np.isfinite(field.flow).all()


@pytest.mark.gpu
@pytest.mark.parametrize("name", METHODS)
@pytest.mark.parametrize("scene", KNOWN)
def test_dense_accuracy(record, scene, name):
    *frames, truth = KNOWN[scene]()
    call = dense(Scene(frames, 0), **METHODS[name])
    field = record.rounds(("dense-accuracy", scene, name), lambda: call.ours(None, *frames), 1)
    ours, theirs = (fields.error(flow, truth) for flow in (field.flow, call.opencv(*frames)))
    record.note(error=float(ours), opencv_error=float(theirs))
