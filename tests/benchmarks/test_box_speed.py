"""Wall-clock time of a box tracker's frame, on each back end. Run by `make bench`."""

import numpy as np
import pytest

from tests.benchmarks.test_speed import measure, placed
from tracker import BoxTracker

pytestmark = pytest.mark.parametrize("count", [1, 10, 100])


def run(benchmark, scene, count, where, backend, detect):
    name, frames, _ = scene
    corners = np.random.default_rng(0).uniform(0.1, 0.7, (count, 2)) * frames[0].shape[::-1]
    boxes = placed(np.hstack([corners, corners + np.array([50, 100])]), where, backend)
    first, second = (placed(frame, where, backend) for frame in frames)
    follower = BoxTracker(backend=backend)

    def restart():  # so that every round has all its boxes to carry
        follower.update(first, boxes).wait()

    found = measure(
        benchmark,
        f"{count} boxes, {name}",
        backend == "cuda",
        lambda: follower.update(second, boxes if detect else None).wait(),
        restart,
    )
    assert len(found) == count and (count == 1 or found.lost.mean() < 0.5)


@pytest.mark.parametrize("detect", [False, True], ids=["carry", "detect"])
@pytest.mark.parametrize("where", ["numpy", "device"])
def test_boxes(benchmark, scene, backend, count, where, detect):
    run(benchmark, scene, count, where, backend, detect)


def test_boxes_on_the_cpu(benchmark, scene, count):
    run(benchmark, scene, count, "numpy", "cpu", False)
