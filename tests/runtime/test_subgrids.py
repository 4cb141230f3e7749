"""A kernel that could run for long goes in several launches, and no result may show it."""

import pytest

from tests.support import scenes
from tests.support.calls import EVERY_CALL, digest
from tracker import BatchTracker, FeatureTracker, dense_flow, detect_corners, match_descriptors
from tracker._runtime import kernels, subgrids
from tracker._runtime.device import KernelNode

FRAMES, ROWS = scenes.pan(3, shape=(64, 80)), scenes.noise((140, 32))


def two_cameras():
    batch = BatchTracker(2, 7, max_level=1)
    return [view for frame in FRAMES for view in batch.update([frame, frame[::-1]])]


def both_ways():
    """The second call changes the parameters of every launch."""
    return [match_descriptors(ROWS[:n], ROWS[n // 2 :] ^ 1, cross_check=True) for n in (100, 60)]


def wide_window():
    return [dense_flow(*FRAMES[:2], method="farneback", window=33, iterations=1, check=True)]


def single(name):
    call, *arrays = EVERY_CALL[name]
    return lambda: [call(*arrays)]


@pytest.mark.parametrize(
    ("work", "microseconds"),
    [(two_cameras, 1), (both_ways, 50), (single("orb"), 0.1), (wide_window, 10)],
)
def test_the_parts_of_a_grid_give_the_bytes_of_the_whole(fresh, monkeypatch, work, microseconds):
    expected, launches, counts = digest(*work()), subgrids.launches, []

    def counted(node, block_microseconds, _):
        counts.append(len(parts := launches(node, block_microseconds, 3)))
        return parts

    monkeypatch.setattr(subgrids, "LAUNCH_MICROSECONDS", microseconds)
    monkeypatch.setattr(subgrids, "launches", counted)
    fresh.runtime.context().shed()
    assert digest(*work()) == expected and max(counts) > 2


@pytest.mark.parametrize(
    ("grid", "count", "distance"),
    [(None, 5000, 0), (None, 5000, 3), (None, 30, 9), ((2, 1), 900, 3)],
)
def test_corners_are_the_same_when_their_selection_takes_legs(
    gpu, monkeypatch, grid, count, distance
):
    image = scenes.noise((96, 128))
    image[:, :80] = scenes.checkerboard((96, 80), 2)  # a plateau
    settings, digests = {"min_distance": distance, "quality": 1e-3, "grid": grid}, set()
    for candidates in 1 << 24, 1100:
        monkeypatch.setattr("tracker._cuda.detect.corners.LEG_CANDIDATES", candidates)
        gpu.runtime.context().shed()
        tracks = FeatureTracker(min(count, 700), max_level=0, **settings).update(image)
        digests.add(digest(detect_corners(image, count, **settings), tracks))
    gpu.runtime.context().shed()
    assert len(digests) == 1


def test_each_part_keeps_to_the_time_and_together_they_cover_the_grid():
    node = KernelNode(
        (kernels.source("flow/points.cu", {}), "track_points"), (999, 7, 3), 32, None, ()
    )
    assert subgrids.launches(node, 100, 8) == [node]
    parts = subgrids.launches(node, 1000, 8)
    assert max(part.grid[0] for part in parts) * 1000 / 8 == subgrids.LAUNCH_MICROSECONDS
    blocks = [part.subgrid.first + block for part in parts for block in range(part.grid[0])]
    assert blocks == list(range(999 * 7 * 3))


def test_every_kernel_can_enter_a_subgrid():
    for path in kernels.FOLDER.rglob("*.cu"):
        text = kernels.source(path.relative_to(kernels.FOLDER).as_posix(), {})
        assert subgrids.variant(text).count("{ enter(subgrid);") == len(kernels.kernel_names(text))
