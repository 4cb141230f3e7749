"""A steady frame takes over an earlier result's memory, but only once nobody can see that."""

import functools
import weakref

import numpy as np
import pytest

from tests.runtime.test_interrupts import assert_undone_then_done, outcomes
from tests.support import scenes
from tests.support.calls import digest, in_threads
from tests.support.interrupts import interrupted
from tracker import FeatureTracker, detect_fast, release_memory, track_points
from tracker._runtime.context import SLOT_COUNT

FRAMES = scenes.pan(14, shape=(32, 48), step=(1, 0))
SETTLED = 6  # frames, after which each pyramid has a result to take over


def new_tracker():
    return FeatureTracker(4, max_level=0, min_distance=5)


def expected():
    klt = new_tracker()
    return [klt.update(frame, mask=np.ones_like(frame)).to_host() for frame in FRAMES]


@pytest.fixture(params=["numpy", "one device array", "many device arrays"])
def step(request, fresh):
    """Gives a tracker a frame, once its producer is idle."""
    arrays = [fresh.to_device(frame) for frame in FRAMES]
    buffer = fresh.to_device(FRAMES[0])

    def step(klt, index):
        frame = FRAMES[index].copy() if request.param == "numpy" else arrays[index]
        if request.param == "one device array":
            (frame := buffer).set(FRAMES[index])
        fresh.synchronize()
        return klt.update(frame)

    return step


def settled(step):
    klt = new_tracker()
    for index in range(SETTLED):
        step(klt, index).wait()
    return klt


def test_it_is_one_call_to_the_driver_and_a_wait(fresh, step):
    wanted, klt = expected(), settled(step)
    fresh.spy.calls.clear()
    for index in range(SETTLED, len(FRAMES)):
        assert digest(step(klt, index)) == digest(wanted[index])
    calls = fresh.spy.calls
    assert calls["launch_if_ready"] == calls["wait"] == len(FRAMES) - SETTLED
    assert not calls["launch"] + calls["upload"] + calls["record"]


# Each takes what it holds of a result, and gives a function for the points that it then sees.
HOLDERS = {
    "the result": lambda tracks: lambda: tracks.points,
    "its NumPy array": lambda tracks: tracks.points.copy,
    "its GPU array": lambda tracks: tracks.gpu.points.get,
    "a later call": lambda tracks: functools.partial(
        getattr, track_points(FRAMES[0], FRAMES[0], tracks, max_level=0), "points"
    ),
}


@pytest.mark.parametrize("holder", HOLDERS)
def test_what_is_held_stays_as_it_was(fresh, step, holder):
    wanted, klt = expected(), settled(step)
    read = HOLDERS[holder](step(klt, SETTLED))
    for index in range(SETTLED + 1, len(FRAMES)):
        assert digest(step(klt, index)) == digest(wanted[index])
    np.testing.assert_allclose(read(), wanted[SETTLED].points, atol=1e-3)


@pytest.mark.parametrize("between", ["calls", "release", "thread", "mask", "edit", "other form"])
def test_other_work_may_come_between(fresh, step, between):
    wanted, klt, kept = expected(), settled(step), []
    for index in range(SETTLED, len(FRAMES)):
        frame, odd = FRAMES[index], index in (8, 11)
        if odd and between == "calls":  # which take every slot
            kept = [detect_fast(FRAMES[0]) for _ in range(SLOT_COUNT + 1)]
        if odd and between == "release":
            release_memory()
        if odd and between == "edit":
            klt.drop([999])
        if odd and between == "thread":
            (tracks,) = in_threads(lambda _, index=index: step(klt, index), 1)
        elif odd and between == "mask":
            tracks = klt.update(frame, mask=np.ones_like(frame))
        elif odd and between == "other form":
            tracks = klt.update(np.dstack([frame] * 3))
        else:
            tracks = step(klt, index)
        assert digest(tracks) == digest(wanted[index])
    assert len(set(map(digest, kept))) <= 1


def test_a_busy_producer_is_followed_and_its_frame_held(fresh):
    wanted, buffer = expected(), fresh.to_device(FRAMES[0])
    arrays = [fresh.to_device(frame) for frame in FRAMES]
    klt = settled(lambda klt, index: (fresh.synchronize(), klt.update(arrays[index]))[1])
    fresh.synchronize()
    with fresh.stalled():
        tracks = klt.update(arrays[SETTLED])
        assert not tracks.done()
    assert digest(tracks) == digest(wanted[SETTLED])
    buffer.set(FRAMES[SETTLED + 1])
    fresh.synchronize()
    tracks, owner = klt.update(buffer), weakref.ref(buffer)
    del buffer
    assert owner() is not None
    assert digest(tracks) == digest(wanted[SETTLED + 1]) and owner() is None


def test_it_happens_wholly_or_not_at_all(fresh, step):
    def run(indices):
        klt = new_tracker()
        return digest([klt.update(FRAMES[index]) for index in indices][-1])

    is_done = {run(range(SETTLED + 2)): True, run([*range(SETTLED), SETTLED + 1]): False}

    def attempt(cut_at):
        klt = settled(step)
        was_cut = interrupted(lambda: step(klt, SETTLED), cut_at)
        return was_cut, is_done[digest(step(klt, SETTLED + 1))]

    assert_undone_then_done(outcomes(attempt))
