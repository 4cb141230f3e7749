"""Ctrl-C, or a timeout's signal, can raise wherever Python looks for signals."""

import itertools

import numpy as np
import pytest

from tests.support import oracle, scenes
from tests.support.calls import digest, pinned
from tests.support.interrupts import interrupted
from tracker import BatchTracker, FeatureTracker, detect_corners, release_memory
from tracker._cuda.track import batch_plan

FRAMES = scenes.pan(4, shape=(24, 24), step=(1, 0))


@pytest.fixture(params=["pinned", "device"])
def put(request, fresh):
    return pinned if request.param == "pinned" else fresh.to_device


def outcomes(attempt, stride=1):
    """Map steps to whether the call took effect, up to the first step that it does not reach.

    `attempt` interrupts at a step, and returns whether the call got that far, and that outcome.
    """
    done = {}
    for step in itertools.count(0, stride):
        release_memory()  # or some rounds would take more steps, to collect another's blocks
        was_cut, done[step] = attempt(step)
        if not was_cut:
            return done


def assert_undone_then_done(done):
    """There is one moment before which a call is taken back, and after which it stands."""
    in_order = [done[step] for step in sorted(done)]
    assert in_order == sorted(in_order) and set(in_order) == {False, True}


@pytest.mark.parametrize("own_stream", [False, True])
def test_an_update_happens_wholly_or_not_at_all(fresh, put, own_stream):
    def run(frames):
        klt = FeatureTracker(2, max_level=0)
        return digest([klt.update(frame) for frame in frames][-1])

    is_done = {run(FRAMES): True, run([*FRAMES[:2], FRAMES[3]]): False}
    frames = [put(frame) for frame in FRAMES]
    stream = fresh.new_stream() if own_stream else None

    def attempt(step):
        klt = FeatureTracker(2, max_level=0)
        klt.update(frames[0]).wait()
        klt.update(frames[1]).wait()  # so that every round takes the same steps
        was_cut = interrupted(lambda: klt.update(frames[2], stream=stream), step)
        return was_cut, is_done[digest(klt.update(frames[3]))]

    assert_undone_then_done(outcomes(attempt))


def test_an_interrupted_frame_leaves_robust_modes_memory_as_it_was(fresh):
    def prepared():
        klt = FeatureTracker(2, mode="robust", max_level=0)
        klt.update(FRAMES[0]), klt.update(FRAMES[0]), klt.update(FRAMES[0] * 0).wait()
        return klt

    undone, whole = prepared().update(FRAMES[1]), prepared()
    assert undone.returned.any()
    whole.update(FRAMES[0])
    is_done = {digest(whole.update(FRAMES[1])): True, digest(undone): False}

    def attempt(step):
        klt = prepared()
        was_cut = interrupted(lambda: klt.update(FRAMES[0]), step)
        return was_cut, is_done[digest(klt.update(FRAMES[1]))]

    assert_undone_then_done(outcomes(attempt, stride=11))


def test_a_batchs_update_moves_every_camera_or_none(rig, monkeypatch):
    monkeypatch.setattr(batch_plan, "GROUP", 1)
    pairs = [pinned(np.array([frame, frame[::-1]])) for frame in FRAMES]

    def prepared():
        batch = BatchTracker(2, 2, max_level=0)
        batch.update(pairs[0]).wait(), batch.update(pairs[1]).wait()
        return batch

    def last(batch):
        return digest(*batch.update(pairs[3]))

    whole = prepared()
    whole.update(pairs[2])
    is_done = {last(whole): True, last(prepared()): False}

    def attempt(step):
        batch = prepared()
        return interrupted(lambda: batch.update(pairs[2]), step), is_done[last(batch)]

    done = outcomes(attempt, stride=7)
    end = max(done)
    done |= {step: attempt(step)[1] for step in range(end - 30, end)}  # around the change of state
    assert_undone_then_done(done)


def test_a_batchs_reset_takes_every_camera_or_none(rig):
    def attempt(step):
        batch = BatchTracker(2, 1, max_level=0)
        batch.update([FRAMES[0]] * 2).wait()
        was_cut = interrupted(batch.reset, step)
        first, second = batch.update([FRAMES[0]] * 2)
        assert digest(first) == digest(second)
        return was_cut, not first.ages.any()

    assert_undone_then_done(outcomes(attempt, stride=3))


@pytest.mark.parametrize("is_first", [True, False])
def test_a_drop_happens_wholly_or_not_at_all(fresh, monkeypatch, is_first):
    stream = fresh.new_stream()

    def attempt(step):
        klt = FeatureTracker(2, max_level=0)
        klt.update(FRAMES[0])
        if not is_first:
            klt.drop([9])
        with monkeypatch.context() as patched:
            # A drop takes more steps if its copy has landed by its end, and rounds must be alike.
            patched.setattr(fresh.spy, "is_done", lambda event: False)
            was_cut = interrupted(lambda: klt.drop([0]), step)
        lost = klt.update(FRAMES[0], stream=stream).wait().lost_ids.tolist()
        fresh.synchronize()  # a copy that was left unordered would land now
        assert klt.update(FRAMES[0]).ages.tolist() == [2, 1 if lost else 2]
        return was_cut, bool(lost)

    # Most of a first drop's steps build its graph.
    assert_undone_then_done(outcomes(attempt, stride=13 if is_first else 1))


def test_an_interrupted_call_harms_no_other(fresh, put):
    frames = [put(frame) for frame in FRAMES]
    for step in itertools.count():
        before = detect_corners(frames[0], 3)
        if not interrupted(lambda: detect_corners(frames[1], 3).points, step):
            break
        after = detect_corners(frames[2], 3)
        np.testing.assert_array_equal(after.points, oracle.corners(FRAMES[2], 3))
        np.testing.assert_array_equal(before.points, oracle.corners(FRAMES[0], 3))
    assert step, "the call was never interrupted"
