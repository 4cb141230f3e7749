"""The CPU back end gives cv2 bounded pieces of work, so that Ctrl-C need not wait long."""

import cv2
import numpy as np
import pytest
from skimage import data

import tracker
from tracker import _opencv
from tracker._cpu import pieces
from tracker._cpu.detect import orb

FIRST, SECOND = data.gravel()[:200, :240], data.gravel()[2:202, 1:241]
RANDOM = np.random.default_rng(0)
MILLION = 1_000_000


class Interrupt(BaseException):
    pass


@pytest.fixture(autouse=True)
def on_the_cpu(monkeypatch):
    monkeypatch.setenv("TRACKER_BACKEND", "cpu")
    with _opencv.opencv_threads(1):
        yield


def points(count):
    return RANDOM.random((count, 2), np.float32) * 190


def descriptors(count, width=32):
    return RANDOM.integers(0, 256, (count, width), np.uint8)


def noise(side):
    return descriptors(side, side)


def refined(**options):
    return tracker.detect_corners(noise(800), MILLION, min_distance=0, subpixel=True, **options)


def tracked(**options):
    return tracker.track_points(FIRST, SECOND, points(MILLION), **options)


FLOW, MATCH = (_opencv, "calcOpticalFlowPyrLK", 2), (cv2, "batchDistance", 0)
REFINE, DESCRIBE = (_opencv, "cornerSubPix", 1), (orb, "_descriptors", 1)
# Where the rows go, the call, and as many rows as one core does in half a second at worst.
LONG_CALLS = [
    (FLOW, tracked, 8000),
    (FLOW, lambda: tracked(window=101, max_iterations=100), 400),
    (MATCH, lambda: tracker.match_descriptors(descriptors(MILLION), descriptors(1000)), 50_000),
    (MATCH, lambda: tracker.match_descriptors(descriptors(1000), descriptors(MILLION)), 50),
    (MATCH, lambda: tracker.knn_match(descriptors(10_000), descriptors(300), 256), 2000),
    (REFINE, refined, 30_000),
    (REFINE, lambda: refined(subpixel_window=63, subpixel_iterations=100), 300),
    (DESCRIBE, lambda: tracker.describe_orb(FIRST, points(MILLION), default_angle=0), 200_000),
    (DESCRIBE, lambda: tracker.detect_orb(noise(1200), MILLION, score="fast"), 200_000),
]


@pytest.mark.parametrize(("callee", "call", "most"), LONG_CALLS)
def test_a_long_call_takes_its_rows_a_piece_at_a_time(monkeypatch, callee, call, most):
    module, name, position = callee

    def stop(*arguments, **_):
        raise Interrupt(len(arguments[position]))

    monkeypatch.setattr(module, name, stop)
    with pytest.raises(Interrupt) as caught:
        call()
    assert most // 10 < caught.value.args[0] <= most  # and tiny pieces would be slow


def test_pieces_change_no_byte(monkeypatch):
    starts, query, train = points(300), descriptors(300), descriptors(90)
    starts[::7] = np.nan
    mask = descriptors(300, 90) > 99

    def results():
        klt = tracker.FeatureTracker(400, min_distance=4, describe=True)
        klt.add(np.repeat(starts[1:7], 50, axis=0))
        found = tracker.detect_orb(FIRST, 300)
        return [
            tracker.track_points(FIRST, SECOND, starts),
            tracker.knn_match(query, train, 3, mask=mask),
            tracker.match_descriptors(query, train, cross_check=True),
            tracker.detect_corners(FIRST, 100, subpixel=True),
            found,
            tracker.describe_orb(SECOND, found),
            klt.update(FIRST),
            klt.update(cv2.add(SECOND, np.full_like(SECOND, 6)), right=FIRST),
        ]

    whole = results()
    monkeypatch.setattr(pieces, "_PIECE_NS", 1)
    for ours, expected in zip(results(), whole, strict=True):
        assert len(expected)
        for name, column in expected._columns.items():
            assert ours._columns[name].tobytes() == column.tobytes(), name
