"""Large host images reach the GPU through pinned memory, as grey, and give the same results."""

import itertools
import threading
import time

import cv2
import numpy as np
import pytest

from tests.support import scenes
from tests.support.calls import digest, in_threads, pinned
from tests.support.interrupts import interrupted
from tests.support.rig import PATIENCE
from tracker import BatchTracker, BoxTracker, FeatureTracker, detect_fast, track_points
from tracker._cuda.image import staging
from tracker._opencv import busy_decoders, opencv_threads
from tracker._video.prefetch import Prefetcher
from tracker._video.source import Picture, Source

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
    assert copies == [True, True, False, False]  # the last two go to the tracker's own image


@pytest.mark.parametrize("gather", [np.stack, list])
@pytest.mark.parametrize("frames", [GREY, COLOUR], ids=["grey", "colour"])
def test_a_batch_is_staged_whole(copies, gpu, gather, frames):
    batch, twin = (BatchTracker(2, 10, channels="rgb") for _ in range(2))
    for turn in range(3):
        pair = [np.ascontiguousarray(frame) for frame in frames[turn : turn + 2]]
        expected = twin.update(gpu.to_device(np.stack(pair)))
        assert digest(*batch.update(gather(pair))) == digest(*expected)
    assert copies == [True] * 3


@pytest.mark.parametrize("form", ["grey", "three channels", "four channels"])
@pytest.mark.parametrize("width", [96, 91])
@pytest.mark.parametrize("large", [True, False])
def test_a_trackers_steady_frames_are_read_from_its_pinned_image(
    copies, gpu, monkeypatch, form, width, large
):
    monkeypatch.setattr(staging, "_MIN_BYTES", 0 if large else 1 << 30)
    klt, twin = (FeatureTracker(15, channels="rgb") for _ in range(2))
    for index, colour in enumerate([*COLOUR, *COLOUR[-2::-1]]):
        frame = FORMS[form][0](colour[:, :width])
        expected, uploads = digest(twin.update(gpu.to_device(frame))), gpu.spy.calls["upload"]
        tracks = klt.update(frame)
        frame[...] = 0
        assert digest(tracks) == expected
        in_place = index >= 2 and (large or form == "grey")
        assert (gpu.spy.calls["upload"] == uploads) == in_place


def test_a_frame_does_not_overwrite_one_that_is_still_to_be_read(copies, gpu):
    klt, twin = FeatureTracker(15), FeatureTracker(15)
    expected = [digest(twin.update(frame)) for frame in GREY]
    klt.update(GREY[0]), klt.update(GREY[1]).wait()
    unread = [klt.update(frame) for frame in GREY[2:]]
    assert list(map(digest, unread)) == expected[2:]


def test_threads_are_left_to_a_decoder_that_the_caller_waits_for(copies):
    permits = threading.Semaphore(1)

    class Slow(Source):
        def read(self, wanted):
            self.frame_count = len(wanted)
            for number in wanted:
                assert permits.acquire(timeout=PATIENCE)
                yield Picture(number, None, COLOUR[0])

    with Prefetcher(source := Slow("slow"), source.read(range(99))) as video:
        detect_fast(next(video))
        permits.release(99)  # so it gets ahead, and rests
        deadline = time.monotonic() + PATIENCE
        while busy_decoders and time.monotonic() < deadline:
            time.sleep(0.001)
        detect_fast(COLOUR[0])
    assert copies == [False, True] and not busy_decoders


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
    assert all(copies) and len(set(held[6:])) == 1
