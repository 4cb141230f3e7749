"""From a video file to a track file, beside the decoder alone and the OpenCV loop."""

import itertools
import shutil
import tempfile

import cv2
import pytest

from tests.benchmarks.conftest import note_rate
from tests.benchmarks.opencv_tracker import OpenCVTracker
from tracker import read_video, sample_video, track_videos
from tracker.runtime import gpus

BASELINE_FRAMES = 120  # the OpenCV loop is too slow for a long video


@pytest.fixture
def video(request):
    return request.config.option.video or sample_video()


@pytest.fixture(params=["opencv", "nvdec"])
def decoder(request, backend):
    if request.param == "nvdec":
        if backend != "cuda":
            pytest.skip("needs a GPU")
        pytest.importorskip("PyNvVideoCodec")
    return request.param


def measure(benchmark, call, rounds=3):
    """`call` returns how many frames it took."""
    benchmark.group = "file to tracks"
    frames = benchmark.pedantic(call, rounds=rounds, warmup_rounds=rounds // 3)
    assert frames > 0
    note_rate(benchmark, frames)


def decode_by_opencv(path):
    capture = cv2.VideoCapture(str(path))
    return sum(itertools.takewhile(bool, (capture.read()[0] for _ in itertools.count())))


def decode_by_nvdec(path):
    import PyNvVideoCodec as library

    demuxer = library.CreateDemuxer(filename=str(path))
    with gpus.get().runtime() as runtime:
        decoder = library.CreateDecoder(
            codec=demuxer.GetNvCodecId(),
            cudacontext=runtime.device.context,
            cudastream=runtime.lane().handle,
            usedevicememory=True,
        )
        return sum(len(decoder.Decode(packet)) for packet in demuxer)


def frames_tracked(inputs, folder, **options):
    results = track_videos(inputs, tempfile.mkdtemp(dir=folder), **options)
    assert {result.status for result in results} == {"tracked"}
    return sum(result.frames for result in results)


def test_decoder_alone(benchmark, video, decoder):
    decode = decode_by_nvdec if decoder == "nvdec" else decode_by_opencv
    measure(benchmark, lambda: decode(video))


def test_read_video_alone(benchmark, video, decoder):
    measure(benchmark, lambda: sum(1 for _ in read_video(video, decoder=decoder)))


def test_one_video(benchmark, video, decoder, tmp_path):
    measure(benchmark, lambda: frames_tracked(video, tmp_path, decoder=decoder))


def test_eight_videos(benchmark, video, decoder, tmp_path):
    """The time includes starting the workers and their CUDA."""
    copies = [shutil.copy(video, tmp_path / f"{i}{video.suffix}") for i in range(8)]
    measure(benchmark, lambda: frames_tracked(copies, tmp_path, decoder=decoder, jobs=8), 1)


def test_one_video_opencv(benchmark, video):
    """It writes no file."""

    def track():
        klt = OpenCVTracker(1000)
        with read_video(video) as frames:
            first = itertools.islice(frames, BASELINE_FRAMES)
            return len([klt.update(cv2.cvtColor(frame, cv2.COLOR_BGR2GRAY)) for frame in first])

    measure(benchmark, track, rounds=1)
