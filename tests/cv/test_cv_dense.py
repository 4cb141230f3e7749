"""Dense flow in `tracker.cv`, against cv2's."""

import cv2
import numpy as np
import pytest

import tracker.cv
from tests.support import fields, scenes
from tests.support.dropin import agree, both, places

FIRST, SECOND, TRUTH = map(scenes.frozen, fields.bent(scenes.photo()[20:171, 130:333]))
USUAL = {"pyr_scale": 0.5, "levels": 3, "winsize": 15, "iterations": 3, "poly_n": 5}
USUAL |= {"poly_sigma": 1.2, "flags": 0}


def farneback(cv, first=FIRST, second=SECOND, flow=None, **changes):
    return cv.calcOpticalFlowFarneback(first, second, flow, **USUAL | changes)


def dis(cv, first=FIRST, second=SECOND, flow=None, **settings):
    method = cv.DISOpticalFlow_create(cv.DISOPTICAL_FLOW_PRESET_FAST)
    for name, value in settings.items():
        getattr(method, f"set{name}")(value)
    return method.calc(first, second, flow)


def zeros():
    return np.zeros((*FIRST.shape, 2), np.float32)


@pytest.mark.parametrize(
    "call",
    [
        lambda cv: cv.calcOpticalFlowFarneback(FIRST, SECOND, None, 0.5, 3, 15, 3, 5, 1.2, 0),
        lambda cv: farneback(cv, flow=zeros() + 3, flags=4 | 256, poly_n=7, poly_sigma=0),
        lambda cv: farneback(cv, flow=np.zeros((9, 9, 2), np.float32), levels=-1, flags=1),
        lambda cv: farneback(cv, FIRST.T[::-1, :, None], np.ma.masked_less(SECOND.T[::-1], 99)),
        lambda cv: farneback(cv, FIRST * 0.37, np.float32(SECOND * 0.37)),
        lambda cv: farneback(cv, np.int32(FIRST) << 23, np.int32(SECOND) << 23),
        lambda cv: farneback(cv, FIRST / 25, SECOND / 25, flags=256, winsize=41),
        lambda cv: farneback(cv, FIRST, np.int16(SECOND)),
        lambda cv: farneback(cv, FIRST * np.uint16(257), SECOND * np.uint16(257)),
        lambda cv: cv.FarnebackOpticalFlow_create(2, 0.6, True, 15, 2).calc(FIRST, SECOND, None),
    ],
)
def test_farneback(gpu, call):
    ours, theirs = both(call)
    assert (type(ours), ours.dtype, ours.shape) == (np.ndarray, theirs.dtype, theirs.shape)
    assert ours.flags.writeable and fields.share_near(ours, theirs) >= 0.995


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"FinestScale": 0, "PatchStride": 8, "GradientDescentIterations": 256},
        {"FinestScale": 1, "PatchStride": 3, "VariationalRefinementIterations": 0},
        {"VariationalRefinementAlpha": 60, "VariationalRefinementGamma": 0},
    ],
    ids=str,
)
def test_dis_is_as_accurate(gpu, settings):
    ours, theirs = both(lambda cv: dis(cv, **settings))
    assert (ours.dtype, ours.shape) == (theirs.dtype, theirs.shape) and ours.flags.writeable
    assert fields.error(ours, TRUTH) <= 1.02 * fields.error(theirs, TRUTH)
    assert not settings or fields.share_near(ours, dis(tracker.cv)) < 0.9


@pytest.mark.parametrize("call", [lambda *given: farneback(*given, flags=4), dis])
def test_a_given_flow_is_read_and_overwritten_wherever_it_is(gpu, call):
    frames = scenes.pan(2, step=(60, 0), shape=FIRST.shape)
    guess = zeros() - np.float32([60, 0])
    on_host, on_gpu = guess.copy(), gpu.to_device(guess)
    places()
    assert (
        call(tracker.cv, *frames, on_host) is on_host
        and call(tracker.cv, *frames, on_gpu) is on_gpu
    )
    assert places() == {"cuda"} and not np.array_equal(on_host, guess)
    assert fields.share_near(on_host[:, 80:], (-60, 0), 0.5) > 0.9
    np.testing.assert_array_equal(gpu.to_host(on_gpu), on_host)


def test_frames_on_the_gpu_give_a_flow_there_without_a_wait(gpu):
    frames, expected = [gpu.to_device(frame) for frame in (FIRST, SECOND)], farneback(tracker.cv)
    with gpu.stalled():
        flow = farneback(tracker.cv, *frames)
    np.testing.assert_array_equal(gpu.to_host(flow), expected)


def test_each_has_its_own_count_when_installed(gpu):
    places()
    with tracker.cv.install():
        (
            farneback(cv2),
            dis(cv2),
            cv2.FarnebackOpticalFlow.create(numIters=1).calc(FIRST, SECOND, None),
        )
        tracker.dense_flow(FIRST, SECOND, backend="cpu")
        assert isinstance(cv2.DISOpticalFlow.create(), cv2.DenseOpticalFlow)
    names = "DISOpticalFlow.calc", "FarnebackOpticalFlow.calc", "calcOpticalFlowFarneback"
    assert tracker.cv.call_counts(reset=True) == [(name, "cuda", "", 1) for name in names]


@pytest.mark.parametrize(
    "call",
    [
        lambda cv: farneback(cv, winsize=1),
        lambda cv: farneback(cv, iterations=0),
        lambda cv: farneback(cv, poly_n=16),
        lambda cv: farneback(cv, FIRST[:9], SECOND[:9]),
        lambda cv: dis(cv, PatchSize=12),
        lambda cv: dis(cv, VariationalRefinementAlpha=1),
        lambda cv: dis(cv, UseSpatialPropagation=False),
        lambda cv: dis(cv, UseMeanNormalization=False),
        lambda cv: dis(cv, FIRST[:50, :50].copy(), SECOND[:50, :50].copy()),
    ],
)
def test_an_uncovered_setting_is_cv2s(gpu, call):
    agree(call, "cv2")


@pytest.mark.parametrize(
    "call",
    [
        lambda cv: farneback(cv, pyr_scale=1),
        lambda cv: farneback(cv, flags=4),
        lambda cv: farneback(cv, flow=np.float64(zeros()), flags=4),
        lambda cv: farneback(cv, winsize=15.0),
        lambda cv: farneback(cv, FIRST, SECOND[1:]),
        lambda cv: farneback(cv, scenes.colour_photo(), scenes.colour_photo()),
        lambda cv: dis(cv, np.float32(FIRST), np.float32(SECOND)),
        lambda cv: dis(cv, FIRST[:, :200], SECOND[:, :200]),
        lambda cv: dis(cv, None, None),
    ],
)
def test_a_wrong_call_raises_cv2s_error(gpu, call):
    def message(cv):
        with pytest.raises(cv.error) as caught:
            call(cv)
        return str(caught.value)

    agree(message, "cv2")
