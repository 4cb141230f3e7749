"""Print the seconds that a new process's first call takes, once CUDA has started.

It says when it is ready, and waits for a line before it calls.

python -m tests.benchmarks.first_call classic|robust|orb|dis|farneback|follow FRAME.npy FEATURES
"""

import sys
import time

import numpy as np

import tracker


def main(work, path, features):
    frame, features = np.load(path), int(features)
    tracker.reserve_memory(0)  # starts CUDA
    print("ready", flush=True)
    sys.stdin.readline()
    started = time.perf_counter()
    if work in ("dis", "farneback"):
        found = tracker.dense_flow(frame, frame, method=work).flow
    elif work == "follow":
        found = tracker.follow_points([frame, frame], [[99, 99]]).points
    elif work == "orb":
        found = tracker.detect_orb(frame, 2 * features).points
    else:
        found = tracker.FeatureTracker(features, mode=work).update(frame).points
    assert len(found)
    print(time.perf_counter() - started)


if __name__ == "__main__":
    main(*sys.argv[1:])
