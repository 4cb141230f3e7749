"""Every public call in one form, for tests of what they all promise."""

import functools
import hashlib
import threading

import numpy as np

import tracker
from tests.support import scenes
from tests.support.rig import PATIENCE

SMALL = {"shape": (48, 64), "step": (1, 1)}
_FIRST, _SECOND = scenes.pan(2, shape=(80, 96))
_POINTS = np.random.default_rng(0).uniform(32, 46, (12, 2)).astype(np.float32)
_ROWS = scenes.noise((40, 32))


def _two_frames(first, second, **place):
    klt = tracker.FeatureTracker(20, **place)
    klt.update(first)
    return klt.update(second)


def _orb(image, **place):
    return tracker.detect_orb(image, 30, levels=2, **place)


def _fit(source, target, **place):
    return tracker.estimate_motion(source, target, max_iterations=64, **place)


# Each is a call and its arrays.
EVERY_CALL = {
    "corners": (tracker.detect_corners, _FIRST),
    "response": (tracker.corner_response, _FIRST),
    "fast": (tracker.detect_fast, _FIRST),
    "orb": (_orb, _FIRST),
    "describe": (tracker.describe_orb, _FIRST, _POINTS),
    "flow": (tracker.track_points, _FIRST, _SECOND, _POINTS),
    "dense": (functools.partial(tracker.dense_flow, preset="fast", check=True), _FIRST, _SECOND),
    "match": (tracker.match_descriptors, _ROWS, _ROWS[::-1].copy()),
    "knn": (tracker.knn_match, _ROWS, _ROWS[::-1].copy()),
    "motion": (_fit, _POINTS, _POINTS * 2),
    "tracker": (_two_frames, _FIRST, _SECOND),
}


def pinned(image):
    array = tracker.pinned_empty(image.shape)
    array[:] = image
    return array


def prepared(name, inputs, **place):
    """Return a call that has nothing left to build, as one behind a stalled stream must."""
    if name == "tracker":
        klt = tracker.FeatureTracker(20, **place)
        klt.warm_up(inputs[0])
        return lambda: [klt.update(frame) for frame in inputs][-1]
    call = functools.partial(EVERY_CALL[name][0], *inputs, **place)
    fields(call())
    return call


def rehearse(call, spare_contexts):
    """Run a call on this thread's context, and on spare ones for streams and threads to borrow."""
    together = threading.Barrier(spare_contexts)
    call().wait()
    in_threads(lambda _: (call().wait(), together.wait(PATIENCE)), spare_contexts)


def fields(result):
    """Every host field of a result, or a plain array, by name."""
    if not hasattr(result, "gpu"):
        return {"values": result.get() if hasattr(result, "get") else result}
    return {name: getattr(result, name) for name in result._fields()}


def digest(*results):
    """Equal only for equal bytes."""
    summary = hashlib.sha256()
    for result in results:
        for value in map(np.asarray, fields(result).values()):
            summary.update(repr(value.shape).encode() + value.tobytes())
    return summary.digest()


def in_threads(work, count, patience=30 * PATIENCE):
    """Return `work(index)` from each of `count` threads that start together."""
    results, errors, together = [None] * count, [], threading.Barrier(count)

    def run(index):
        try:
            together.wait()
            results[index] = work(index)
        except BaseException as error:
            errors.append(error)

    threads = [threading.Thread(target=run, args=(i,), daemon=True) for i in range(count)]
    [thread.start() for thread in threads]
    [thread.join(patience) for thread in threads]
    if errors:
        raise errors[0]
    assert not any(thread.is_alive() for thread in threads), "a thread hangs"
    return results


def repeats(rig, on_a_gpu, elsewhere):
    """The emulator takes a thousand times as long."""
    return on_a_gpu if rig.name == "cuda" else elsewhere
