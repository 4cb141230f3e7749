"""After Ctrl-C, a video goes on with the next frame."""

import copy
import itertools
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.interrupts import PACKAGE, Interrupt
from tracker._video.prefetch import Prefetcher
from tracker._video.source import Picture, Source


def counting(count, error=None):
    def pictures():
        yield from (Picture(number, number / 4, number) for number in range(count))
        if error:
            raise error

    return Prefetcher(Source("numbers"), pictures())


def interrupted_at(bytecode, video, taken):
    """Take three frames, but raise before that bytecode of the library. Return whether it did."""
    steps = itertools.count()

    def trace(frame, event, _):
        frame.f_trace_opcodes = True
        ours = frame.f_code.co_filename.startswith(PACKAGE)
        if ours and event in ("opcode", "return") and next(steps) == bytecode:
            raise Interrupt
        return trace if ours else None

    sys._getframe().f_trace_opcodes = True  # without which Python 3.12 reports none
    before = sys.gettrace()
    sys.settrace(trace)
    try:
        for frame in itertools.islice(video, 3):
            taken.append(frame)
    except Interrupt:
        return True
    finally:
        sys.settrace(before)
    return False


def test_an_interrupt_at_any_bytecode_loses_and_repeats_nothing():
    taken = []
    with counting(10**6) as video:
        for bytecode in itertools.count():
            raised = interrupted_at(bytecode, video, taken)
            assert taken == list(range(len(taken)))
            last = (taken[-1], taken[-1] / 4) if taken else (None, None)
            assert (video.index, video.time) == last
            if not raised:
                break
    assert bytecode > 100


def test_an_error_comes_once_after_the_frames():
    video = counting(2, ValueError("damaged"))
    assert [next(video), next(video)] == [0, 1]
    with pytest.raises(ValueError, match="damaged"):
        next(video)
    assert (list(video), video.index) == ([], 1)


def test_threads_that_share_a_video_share_out_its_frames():
    with counting(2000) as video, ThreadPoolExecutor(4) as pool:
        shares = list(pool.map(list, [video] * 4))
    assert sorted(itertools.chain(*shares)) == list(range(2000))


@pytest.mark.parametrize("duplicate", [copy.copy, copy.deepcopy])
def test_a_copy_is_refused(duplicate):
    frames = counting(3)
    with pytest.raises(TypeError, match="call read_video again"):
        duplicate(frames)
    assert list(frames) == [0, 1, 2]
