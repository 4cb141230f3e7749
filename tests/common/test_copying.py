"""A tracker copies and pickles as its settings, and refuses to once it is tracking."""

import copy
import pickle
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from skimage import data

from tracker import BatchTracker, BoxTracker, FeatureTracker

FRAMES = [data.camera()[100 + step : 164 + step, 200:280] for step in range(2)]
MATRIX = [[80.0, 0, 40], [0, 80, 32], [0, 0, 1]]
WAYS = copy.copy, copy.deepcopy, lambda value: pickle.loads(pickle.dumps(value))
KINDS = {
    "features": (
        lambda: FeatureTracker(7, window=9, max_level=1),
        lambda klt, frame: klt.update(frame).points,
    ),
    "batch": (
        lambda: BatchTracker(2, 7, window=9, max_level=1),
        lambda rig, frame: rig.update([None, frame])[1].points,
    ),
    "boxes": (
        lambda: BoxTracker(2, min_iou=0.5),
        lambda boxes, frame: boxes.update(frame, [[9, 9, 50, 50]]).boxes,
    ),
}


class Named(FeatureTracker):
    def __init__(self, name):
        self.name = name
        super().__init__(5, backend="cpu")
        self.seen = []


@pytest.mark.parametrize("kind", KINDS)
def test_a_copy_is_a_tracker_of_its_own_until_there_is_a_frame(rig, kind):
    make, step = KINDS[kind]
    original = make()
    copies = [way(original) for way in WAYS]
    expected = step(original, FRAMES[0])
    assert len(expected)
    for way in WAYS:
        with pytest.raises(TypeError, match=r"that is tracking; .* after reset\(\)"):
            way(original)
    step(original, FRAMES[1])
    original.reset()
    for each in *copies, copy.copy(original):
        assert repr(each) == repr(original)
        np.testing.assert_array_equal(step(each, FRAMES[0]), expected)
    assert b"tracker._" not in pickle.dumps(original)


def test_added_points_are_not_dropped_silently_and_warming_up_is_no_frame(rig):
    klt, batch = KINDS["features"][0](), KINDS["batch"][0]()
    klt.warm_up((80, 64))
    assert repr(copy.copy(klt)) == repr(klt)
    klt.add([[5, 5]])
    batch.add(1, [[5, 5]])
    for each in klt, batch:
        with pytest.raises(TypeError, match="that is tracking"):
            copy.copy(each)


def test_another_process_gets_the_settings_as_they_were_given():
    matrix, grid = np.array(MATRIX), [2, 2]
    klt = FeatureTracker(9, camera=(matrix, [0.1, 0, 0, 0]), grid=grid, backend="cpu")
    matrix[0, 0], grid[0] = 1, 7
    code = (
        "import pickle, sys; klt, frame = pickle.load(sys.stdin.buffer); "
        "pickle.dump(klt.update(frame), sys.stdout.buffer)"
    )
    reply = subprocess.check_output(
        [sys.executable, "-c", code],
        input=pickle.dumps((klt, FRAMES[0])),
        cwd=Path(__file__).parents[2],
    )
    np.testing.assert_array_equal(
        pickle.loads(reply).undistorted, klt.update(FRAMES[0]).undistorted
    )


def test_a_subclass_keeps_its_type_and_attributes():
    original = Named("front")
    original.seen.append(3)
    for way in WAYS:
        made = way(original)
        assert (type(made), made.name, made.seen) == (Named, "front", [3])
        assert (made.seen is original.seen) == (way is copy.copy)
        assert len(made.update(FRAMES[0])) == 5


def test_a_device_pickles_and_a_stream_only_copies(gpu):
    assert pickle.loads(pickle.dumps(FeatureTracker(device="cuda:0"))).backend == "cuda"
    klt = FeatureTracker(7, window=9, max_level=1, stream=0)  # the legacy stream
    np.testing.assert_array_equal(
        copy.deepcopy(copy.copy(klt)).update(FRAMES[0]).points,
        KINDS["features"][0]().update(FRAMES[0]).points,
    )
    with pytest.raises(TypeError, match=r"pass the stream to update\(\)"):
        pickle.dumps(klt)
