"""Large host images reach the GPU through pinned memory, as grey, and give the same results."""

import itertools
from unittest import mock

import cv2
import numpy as np
import pytest

from tests.support import scenes
from tests.support.calls import digest, in_threads, pinned
from tests.support.interrupts import interrupted
from tracker import BatchTracker, BoxTracker, FeatureTracker, detect_fast, track_points
from tracker._cuda.image import staging
from tracker._opencv import opencv_threads

GREY = scenes.pan(5, shape=(80, 96))
COLOUR = [np.dstack([frame, frame[::-1] // 2, ~frame // 4, frame]) for frame in GREY]
POINTS = np.random.default_rng(0).uniform(30, 50, (12, 2))

# Each makes a frame from one of COLOUR, and says whether that is staged.
FORMS = {
    "grey": (lambda frame: frame[..., 0].copy(), True),
    "three channels": (lambda frame: frame[..., :3].copy(), True),
    "four channels": (np.copy, True),
    "a crop": (lambda frame: frame[3:, 5:-2], True),
    "one channel of four": (lambda frame: frame[..., 1], False),
    "upside down": (lambda frame: frame[::-1], False),
    "pinned": (pinned, False),
}


@pytest.fixture
def copies(gpu, monkeypatch):
    """Makes every image large enough. It is a list of whether each was staged."""
    made, copied = [], staging._copied

    def noted(*arguments):
        made.append((result := copied(*arguments)) is not None)
        return result

    monkeypatch.setattr(staging, "_MIN_BYTES", 0)
    monkeypatch.setattr(staging, "_MIN_PLANE_BYTES", 0)
    monkeypatch.setattr(staging, "_MIN_COLOUR_BYTES", 0)
    monkeypatch.setattr(staging, "_copied", noted)
    with opencv_threads(4):
        if cv2.getNumThreads() < 4:
            pytest.skip("this cv2 has no threads")
        yield made


def run(frames, channels):
    """The frames are overwritten as soon as their calls return."""
    klt, boxes = FeatureTracker(15, channels=channels), BoxTracker(channels=channels)
    results = [track_points(*frames[:2], POINTS, channels=channels)]
    for index, frame in enumerate(frames):
        results += detect_fast(frame, 5, channels=channels), klt.update(frame)
        results.append(boxes.update(frame, None if index else [[20, 20, 60, 60]]))
        frame[...] = 0
    return digest(*results)


@pytest.mark.parametrize("channels", ["bgr", "rgb"])
@pytest.mark.parametrize("form", FORMS)
def test_a_staged_frame_gives_the_bytes_of_an_uploaded_one(copies, form, channels):
    make, is_staged = FORMS[form]
    found = run([make(frame.copy()) for frame in COLOUR[:3]], channels)
    assert set(copies) == {is_staged}
    copies.clear()
    with opencv_threads(1):
        assert found == run([make(frame.copy()) for frame in COLOUR[:3]], channels)
    assert not any(copies)


def test_a_frame_that_must_be_converted_is_not_staged(copies):
    detect_fast(COLOUR[0] / 255), detect_fast(COLOUR[0], value_range=(16, 235))
    BatchTracker(2, 5).update(np.uint16(COLOUR[:2]))
    assert not copies


def test_a_tracker_takes_frames_that_are_staged_only_now_and_then(copies, gpu):
    klt, twin = (FeatureTracker(15, channels="rgb") for _ in range(2))
    threads = [4, 4, 1, 1, 4, 4]  # each pyramid's plan has both
    for frame, count in zip(itertools.cycle(COLOUR), threads):
        with opencv_threads(count):
            assert digest(klt.update(frame)) == digest(twin.update(gpu.to_device(frame)))
    assert copies == [count == 4 for count in threads]


@pytest.mark.parametrize("gather", [np.stack, list])
@pytest.mark.parametrize("frames", [GREY, COLOUR], ids=["grey", "colour"])
def test_a_batch_is_staged_whole(copies, gpu, gather, frames):
    batch, twin = (BatchTracker(2, 10, channels="rgb") for _ in range(2))
    for turn in range(3):
        pair = [np.ascontiguousarray(frame) for frame in frames[turn : turn + 2]]
        expected = twin.update(gpu.to_device(np.stack(pair)))
        assert digest(*batch.update(gather(pair))) == digest(*expected)
    assert copies == [True] * 3


def test_colour_has_a_minimum_size_of_its_own(copies, monkeypatch):
    monkeypatch.setattr(staging, "_MIN_COLOUR_BYTES", COLOUR[0].nbytes)
    detect_fast(COLOUR[0]), detect_fast(COLOUR[0][1:]), detect_fast(GREY[0].copy())
    assert copies == [True, False, True]


@pytest.mark.parametrize(
    ("shape", "rows"), [((1080, 1920, 3), 4), ((2160, 3840, 4), 8), ((1081, 1921, 3), 1081)]
)
def test_colour_is_converted_in_a_few_bands_where_they_divide_it(monkeypatch, shape, rows):
    image = np.random.default_rng(0).integers(0, 256, shape, np.uint8)
    expected, copy = cv2.cvtColor(image, cv2.COLOR_BGR2GRAY), np.zeros(shape[:2], np.uint8)
    monkeypatch.setattr(cv2, "cvtColor", convert := mock.Mock(wraps=cv2.cvtColor))
    staging._copy_as_grey(image, copy, rgb=False)
    assert np.array_equal(copy, expected) and len(convert.call_args.args[0]) == rows


def test_with_no_pinned_memory_left_the_driver_copies(copies, gpu, monkeypatch):
    def refuse(nbytes):
        raise MemoryError

    expected = digest(detect_fast(COLOUR[0]))
    monkeypatch.setattr(gpu.runtime.pinned, "allocate_array", refuse)
    assert digest(detect_fast(COLOUR[0])) == expected and copies == [True, False]


def test_an_interrupted_copy_leaves_the_next_frame_its_threads(copies, gpu):
    with gpu.runtime.context() as context:
        for step in itertools.count():
            if not interrupted(lambda: staging.staged(context, COLOUR[0], False, None), step):
                break
            assert staging.staged(context, COLOUR[0], False, None).ndim == 2
    assert step > 10


def test_a_cv2_that_rounds_otherwise_converts_no_colour(copies, monkeypatch):
    monkeypatch.setattr(staging, "_has_our_grey", lambda: False)
    detect_fast(COLOUR[0]), detect_fast(COLOUR[0][..., 0].copy())
    assert copies == [False, True]


def test_threads_get_their_own_frames(copies):
    expected = [digest(detect_fast(frame)) for frame in COLOUR]
    found = in_threads(lambda i: {digest(detect_fast(COLOUR[i])) for _ in range(3)}, len(COLOUR))
    assert found == [{each} for each in expected]


def test_a_loop_pins_no_more_as_it_goes_on(copies, gpu):
    klt, held = FeatureTracker(5, max_level=0), []
    for _ in range(12):
        klt.update(COLOUR[0]).wait()
        gpu.runtime.collect()
        held.append(gpu.runtime.pinned.in_use)
    assert all(copies) and len(set(held[4:])) == 1
