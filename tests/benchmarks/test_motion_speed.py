"""Wall-clock time of a motion fit, beside CPU OpenCV's RANSAC. Run by `make bench`."""

import pytest

from tests import motions
from tests.benchmarks.test_speed import measure, placed
from tracker import estimate_motion

pytestmark = [
    pytest.mark.parametrize("model", motions.MODELS),
    pytest.mark.parametrize("rows", [1000, 17_000]),
]
INLIER_SHARE = 0.6


@pytest.mark.parametrize("where", ["numpy", "device"])
def test_motion(benchmark, backend, model, rows, where):
    scene = motions.scene(model, rows, INLIER_SHARE, size=1920)
    source, target = (placed(side, where, backend) for side in (scene.source, scene.target))
    motion = measure(
        benchmark,
        f"{model}, {rows} pairs",
        backend == "cuda",
        lambda: estimate_motion(source, target, model).wait(),
    )
    assert scene.error(motion.matrix) < 0.2


def test_motion_opencv(benchmark, model, rows):
    scene = motions.scene(model, rows, INLIER_SHARE, size=1920)
    matrix = measure(
        benchmark,
        f"{model}, {rows} pairs",
        False,
        lambda: motions.opencv_fit(model, scene.source, scene.target),
    )
    assert scene.error(matrix) < 5
