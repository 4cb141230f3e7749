"""A short tour of every kernel and its rarer paths: what `make sanitize` runs."""

from unittest import mock

import cv2
import numpy as np

import tracker.cv
from tests.support import oracle, scenes
from tests.support.tour_batch import tour_batch
from tests.support.tour_boxes import tour_boxes
from tests.support.tour_dense import tour_dense
from tests.support.tour_losses import tour_losses
from tests.support.tour_matching import tour_matching
from tests.support.tour_motion import tour_motion
from tests.support.tour_odometry import tour_odometry
from tests.support.tour_paths import tour_paths
from tests.support.tour_robust import tour_robust
from tracker import (
    BatchTracker,
    FeatureTracker,
    corner_response,
    describe_orb,
    detect_corners,
    detect_fast,
    detect_orb,
    track_points,
)
from tracker._cuda.image.luma import copy_luma
from tracker._runtime import gpus, kernels
from tracker._runtime.graph import Graph
from tracker._runtime.interop import as_array


def tour_corners(put):
    frame = scenes.pan(1, shape=(131, 203))[0]
    cases = [
        (frame, {"mask": scenes.checkerboard(frame.shape, 30), "method": "harris"}),
        (frame, {"max_features": 3000, "min_distance": 3, "quality": 1e-4}),  # several batches
        (frame, {"block_size": 31}),
        (scenes.pan(1, shape=(40, 420))[0], {"block_size": 5}),  # with strips clear of both sides
        (frame[:, :192].copy(), {}),  # read in place
        (frame[:1, :1], {}),
        (scenes.checkerboard((16, 1280), 2), {"max_features": 200}),  # buckets split twice
        (scenes.checkerboard((64, 1280), 2), {"max_features": 200}),  # and rebucketed
    ]
    for image, settings in cases:
        found = detect_corners(put(image), **settings)
        np.testing.assert_array_equal(found.points, oracle.corners(image, **settings))


def tour_grid(put):
    frame = scenes.pan(1, shape=(131, 203))[0]
    for image, count in [(frame, 200), (scenes.checkerboard((60, 100), 2), 1500)]:
        settings = {"max_features": count, "min_distance": 2, "grid": (2, 1), "subpixel": True}
        found = detect_corners(put(image), mask=put(image < 999.0), **settings)
        expected = detect_corners(image, **settings, backend="cpu")
        np.testing.assert_allclose(found.responses, expected.responses, rtol=1e-4)
    assert corner_response(put(frame)).shape == frame.shape
    klt = FeatureTracker(60, detector="fast", grid=(4, 3))
    assert [len(klt.update(put(image))) for image in (frame, frame, frame[::-1])] == [60] * 3


def tour_fast_and_orb(put):
    frame = scenes.pan(1, shape=(131, 203))[0]
    mask = scenes.checkerboard(frame.shape, 30)
    cases = [
        (detect_fast, frame, {"mask": mask}),
        (detect_fast, frame, {"threshold": 0, "nonmax": False, "max_features": 10_000}),
        (detect_fast, frame, {"grid": (5, 4)}),
        (detect_fast, scenes.dots(frame.shape, 4), {"grid": (2, 2), "max_features": 99}),
        (detect_orb, frame, {"mask": mask, "edge_threshold": 0, "max_features": 3000}),
        (detect_orb, frame, {"grid": (4, 3), "score": "fast", "patch_size": 50, "levels": 3}),
        (detect_orb, scenes.dots(frame.shape, 4), {"max_features": 50, "edge_threshold": 5}),
        (detect_orb, frame[:1, :1], {}),
        (detect_orb, frame, {"max_features": 20, "scale_factor": 4, "levels": 2}),
    ]
    for detect, image, settings in cases:
        found, expected = detect(put(image), **settings), detect(image, **settings, backend="cpu")
        np.testing.assert_array_equal(found.points, expected.points)
        described = describe_orb(put(image), found, edge_threshold=0)
        expected = describe_orb(image, expected, edge_threshold=0, backend="cpu")
        np.testing.assert_array_equal(described.descriptors, expected.descriptors)
    with mock.patch("tracker._cuda.detect.orb._HIDDEN_PIXELS", 0):  # as on a small GPU
        settings = {"max_features": 21, "edge_threshold": 25}
        found, expected = detect_orb(put(frame), **settings), oracle.orb(frame, **settings)
        np.testing.assert_array_equal(found.descriptors, expected["descriptors"])
    assert describe_orb(frame, put(np.array([[np.nan, 1], [1e9, 50], [50, 50]]))).valid.sum() == 1


def tour_mirrors(put):
    for side in (99, 640):  # a large table whose used rows fit its mirror, and one whose do not
        image = np.pad(scenes.noise((side, side)), (0, 640 - side))
        found = detect_fast(put(image), 10, nonmax=False)
        np.testing.assert_array_equal(found.points, oracle.fast(image, 10, nonmax=False)[0])


def tour_flow(put):
    first, second = scenes.pan(2, step=(9, 2), shape=(131, 203))
    points = np.random.default_rng(0).uniform(-30, [230, 160], (30, 2))
    for window, max_level in [(21, 3), (21, 0), (3, 1), ((50, 31), 3)]:
        settings = {"window": window, "max_level": max_level}
        flow = track_points(put(first), put(second / 255), put(points), **settings)
        ends = oracle.flow(first, second, points, **settings)[0]
        assert np.median(np.abs(flow.points - ends)[flow.found]) < 0.01
    lost = track_points(first, second, [[np.nan, 1], [1e9, -1e9], [np.inf, 0]])
    assert not track_points(second, first, lost, initial=lost).found.any()


def tour_drop_in(put):
    dots = scenes.dots((131, 203), 4)  # ties that overflow their room, and then fit
    found = tracker.cv.ORB_create(20, nlevels=2).detect(put(dots))
    assert len(found) == len(cv2.ORB_create(20, nlevels=2).detect(dots))
    frame, corners = scenes.pan(1)[0], np.float32([[0, 0], [199.9, 149.9], [90, 60]])
    refined = tracker.cv.cornerSubPix(put(frame), corners.copy(), (5, 5), (-1, -1), (3, 40, 0.001))
    np.testing.assert_allclose(refined, oracle.subpixel(frame, corners), atol=0.07)
    far = corners + np.float32([[-1e4], [1e9], [0]])
    status = tracker.cv.calcOpticalFlowPyrLK(frame, frame, corners, far, flags=12)[1]
    assert status.ravel().tolist() == [0, 0, 1]
    colour = put(scenes.colour_photo())
    assert tracker.cv.calcOpticalFlowPyrLK(colour, colour, corners, None)[1].get()[2]


def tour_tracker(put):
    frames, klt = scenes.pan(3, shape=(131, 203)), FeatureTracker(60)
    klt.add([[50, 50], [51, 50]])
    klt.drop(klt.update(frames[0]).ids[:3])
    assert "failed" in repr(klt.update(put(scenes.refused(frames[1]))))
    klt.update(put(np.dstack([frames[1]] * 4)), mask=put(frames[1] > 9))
    assert (klt.update(put(frames[2])).ages == 2).sum() > 40
    crowd = FeatureTracker(1500, min_distance=2)
    crowd.add(np.random.default_rng(0).uniform(0, 130, (1400, 2)))
    tracks = crowd.update(frames[0])
    assert len(tracks) == 1500
    crowd.drop(put(tracks.ids % 2 == 0)), crowd.add(np.ones((1400, 2))), crowd.drop(tracks)
    assert len(crowd.update(frames[0]).lost_ids) == 1500
    for mode in "classic", "robust":  # with room for so many, the whole GPU seeks neighbours
        roomy = FeatureTracker(3000, mode=mode, min_distance=20, max_level=1)
        first = roomy.update(frames[0][:64, :96])
        roomy.add(first.points[:2] + 1)
        assert roomy.update(frames[0][:64, :96]).lost_ids[:2].tolist() == [0, 1]
    steady = FeatureTracker(10, max_level=0)
    assert [len(steady.update(frames[0])) for _ in range(5)] == [10] * 5  # read from pinned memory


def tour_samples(put):
    frames = np.float32(scenes.pan(3, shape=(67, 131))) + 1000
    frames[:, 20:40, :30] = frames[:, 60, ::7] = np.nan
    klt, batch = FeatureTracker(20, window=101), BatchTracker(2, 20, mode="robust")
    for index, frame in enumerate(frames):
        assert len(klt.update(put(frame), mask=put(frame != 1100), right=put(frame))) > 3
        other = np.dstack([np.nan_to_num(frame).astype(np.uint16)] * 3) if index != 1 else None
        assert len(batch.update([put(frame), other])[0]) > 10
    assert len(detect_fast(put(scenes.noise((9, 131, 3))), value_range=(16, 235))) > 5
    assert not np.isnan(corner_response(frames[0])).any()
    assert len(detect_orb(put(frames[0]), edge_threshold=5)) > 10 > len(detect_fast(frames[0, :1]))


def tour_luma(put):
    frame = scenes.pan(1, shape=(131, 203))[0]
    table = copy_luma(gpus.context(None, ()), as_array("plane", put(frame)[::-1]))
    np.testing.assert_array_equal(table.view("luma", 131).get(), frame[::-1])
    deep = frame * np.uint16(257)
    table = copy_luma(gpus.context(None, ()), as_array("plane", put(deep)), bits=10)
    np.testing.assert_array_equal(table.view("luma", 131).get(), deep >> 6)


def test_every_kernel(gpu, monkeypatch):
    used, add = set(), Graph.add

    def noted(graph, kernel, *arguments, **named):
        used.add(kernel.split(":")[1])
        return add(graph, kernel, *arguments, **named)

    monkeypatch.setattr(Graph, "add", noted)
    gpu.runtime.context().shed()
    for tour in (
        tour_corners,
        tour_grid,
        tour_fast_and_orb,
        tour_mirrors,
        tour_flow,
        tour_dense,
        tour_drop_in,
        tour_tracker,
        tour_matching,
        tour_motion,
        tour_odometry,
        tour_losses,
        tour_robust,
        tour_boxes,
        tour_paths,
        tour_samples,
        tour_luma,
        tour_batch,
    ):
        tour(gpu.to_device)
    sources = "".join(path.read_text() for path in kernels.FOLDER.rglob("*.cu"))
    assert used == set(kernels.kernel_names(sources))
