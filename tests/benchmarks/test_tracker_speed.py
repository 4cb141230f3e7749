"""A tracker's frame in each mode, over a long run, and with each odometry option."""

import functools
import itertools

import numpy as np
import pytest

from tests.benchmarks.footage import SIZES, needs_dropping
from tests.benchmarks.recording import HEADLINE_SECONDS, case
from tracker import FeatureTracker, sample_video
from tracker._cli.bench.agreement import same_steps
from tracker._cli.bench.scene import GPU_PLACES, PLACES, placed, read_scene
from tracker._cli.bench.timing import Trial
from tracker._cli.bench.tracking import Tracking

MODES = ("classic", "robust")
CLIP_FRAMES = 120
CLIP_SECONDS = {"cpu": 2, "cuda": 10}  # a GPU gets through its 10,000 frames within this

ODOMETRY = {
    "plain": "None",
    "matrix": "`predicted`: a homography",
    "points": "`predicted`: points",
    "right": "`right`",
    "canted": "`right`, with `right_rotation`",
    "camera": "`camera`",
    "homography": "`reject`: homography",
    "fundamental": "`reject`: fundamental",
    "describe": "`describe`",
    "covariance": "`covariance`",
    "no_refill": "`refill=False`",
}


@pytest.mark.parametrize(
    ("size", "drop", "place", "mode"),
    [
        case(size, drop, place, mode, headline=size == "1080p" and place in GPU_PLACES)
        for size, drop in [("480p", "drop"), ("1080p", "as_is"), ("1080p", "drop")]
        for place in ("numpy", *GPU_PLACES)
        for mode in MODES
    ],
)
def test_mode(record, scene_at, size, drop, place, mode):
    """Both modes are timed one way, since dropping tracks adds to the next frame's time."""
    scene = scene_at(size)
    if drop == "as_is" and needs_dropping(size, scene):
        pytest.skip("these frames lose too few tracks for the refill to run")
    row = f"{SIZES[size].label}{', 5% dropped' * (drop == 'drop')}: {PLACES[place]}"
    trial = Tracking(scene, drop == "drop", mode).trial(place)
    record.check(("robust", row, mode.title()), trial, HEADLINE_SECONDS / 2)


clip_of = functools.cache(read_scene)


@pytest.mark.parametrize(
    ("mode", "place"), [case(mode, place) for mode in MODES for place in ("numpy", "pinned")]
)
def test_clip(record, request, mode, place):
    video = request.config.option.video
    scene = clip_of(str(video or sample_video()), CLIP_FRAMES)
    record.note(
        origin="{} of {}×{} from {}, with {:,} features".format(
            len(scene.frames),
            *scene.size,
            "`VIDEO`" if video else "the sample clip",
            scene.features,
        )
    )
    cell = "clip", f"{mode.title()}: {PLACES[place]}", "Median"
    trial = Tracking(scene, False, mode).trial(place)
    record.check(cell, trial, CLIP_SECONDS[FeatureTracker().backend])


@pytest.mark.gpu
@pytest.mark.parametrize("option", ODOMETRY)
def test_odometry(record, scene_at, option):
    scene = scene_at("1080p")
    width, height = scene.size
    matrix = [[0.6 * width, 0, width / 2], [0, 0.6 * width, height / 2], [0, 0, 1]]
    klt = FeatureTracker(
        scene.features,
        camera=(matrix, [-0.28, 0.07, 0, 0] if option == "camera" else None)
        if option in ("camera", "canted")
        else None,
        right_rotation=np.eye(3) if option == "canted" else None,
        reject=option if option in ("fundamental", "homography") else None,
        reject_threshold=3,
        describe=option == "describe",
        covariance=option == "covariance",
    )
    lefts = [placed(frame, "device") for frame in scene.frames]
    rights = [placed(np.roll(frame, -30, axis=1), "device") for frame in scene.frames]
    before = after = klt.update(lefts[0])
    turns, turn, still = itertools.cycle([1, 0]), 0, np.eye(3)

    def prepare():
        nonlocal before, after, turn
        if option == "no_refill":  # which would otherwise run out of tracks
            after = klt.update(lefts[turn]).wait()
        before, turn = after, next(turns)

    def update():
        nonlocal after
        predicted = before.gpu.points if option == "points" else None
        after = klt.update(
            lefts[turn],
            predicted=still if option == "matrix" else predicted,
            right=rights[turn] if option in ("right", "canted") else None,
            refill=option != "no_refill",
        )
        return after.points

    def check(_):
        return same_steps(scene.frames[1 - turn], scene.frames[turn], before, after)

    record.check(("odometry", ODOMETRY[option], "Tracker frame"), Trial(update, check, prepare))
    assert option not in ("right", "canted") or after.right_found.mean() > 0.6
