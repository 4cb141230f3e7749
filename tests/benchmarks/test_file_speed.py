"""From a video file to a track file, beside the decoder alone and the OpenCV loop."""

import itertools
import shutil
import tempfile

import cv2
import pytest

from tracker import read_video, track_videos
from tracker._cli.bench.opencv_loop import OpenCVTracker
from tracker._runtime import gpus

pytestmark = pytest.mark.files

BASELINE_FRAMES = 120  # the OpenCV loop is too slow for a long video


@pytest.fixture
def video(request, record):
    if not (path := request.config.option.video):
        pytest.skip("needs --video: the sample clip is over before the rates settle")
    with read_video(path) as frames:
        height, width = next(frames).shape[:2]
        record.note(origin=f"{frames.frame_count or 0:,} of {width}×{height} from `VIDEO`")
    return path


@pytest.fixture(params=["opencv", pytest.param("nvdec", marks=pytest.mark.gpu)])
def decoder(request):
    if request.param == "nvdec":
        pytest.importorskip("PyNvVideoCodec")
    return request.param


def measure(record, row, decoder, call, rounds=3):
    """`call` returns how many frames it took."""
    if rounds > 1:
        call()
    frames = record.rounds(("files", row, f"`{decoder}` decoder"), call, rounds)
    record.note(frames=frames)
    assert frames > 0


def decode_by_opencv(path):
    capture = cv2.VideoCapture(str(path))
    return sum(itertools.takewhile(bool, (capture.read()[0] for _ in itertools.count())))


def decode_by_pyav(path):
    import av

    with av.open(str(path)) as container:
        container.streams.video[0].codec_context.thread_type = "AUTO"
        return sum(1 for _ in container.decode(video=0))


def decode_by_nvdec(path):
    import PyNvVideoCodec as library

    demuxer = library.CreateDemuxer(filename=str(path))
    with gpus.get().runtime() as runtime:
        decoder = library.CreateDecoder(
            codec=demuxer.GetNvCodecId(),
            cudacontext=runtime.device.context,
            cudastream=runtime.context().handle,
            usedevicememory=True,
        )
        return sum(len(decoder.Decode(packet)) for packet in demuxer)


def frames_tracked(inputs, folder, **options):
    results = track_videos(inputs, tempfile.mkdtemp(dir=folder), **options)
    assert {result.status for result in results} == {"tracked"}
    return sum(result.frames for result in results)


def test_decoder_alone(record, video, decoder):
    decode = decode_by_nvdec if decoder == "nvdec" else decode_by_pyav
    measure(record, "The decoder alone, in a bare loop", decoder, lambda: decode(video))


def test_video_capture(record, video):
    """`read_video` should be no slower."""
    measure(record, "`cv2.VideoCapture`, in a bare loop", "opencv", lambda: decode_by_opencv(video))


def test_read_video_alone(record, video, decoder):
    def read():
        return sum(1 for _ in read_video(video, decoder=decoder))

    measure(record, "`read_video` alone", decoder, read)


def test_one_video(record, video, decoder, tmp_path):
    def track():
        return frames_tracked(video, tmp_path, decoder=decoder)

    measure(record, "One video, tracked and saved", decoder, track)


def test_eight_videos(record, video, decoder, tmp_path):
    """The time includes starting the workers and their CUDA."""
    copies = [shutil.copy(video, tmp_path / f"{i}{video.suffix}") for i in range(8)]

    def track():
        return frames_tracked(copies, tmp_path, decoder=decoder, jobs=8)

    measure(record, "Eight videos, with `--jobs 8`", decoder, track, rounds=1)


def test_one_video_opencv(record, video):
    def track():
        klt = OpenCVTracker(1000)
        with read_video(video) as frames:
            first = itertools.islice(frames, BASELINE_FRAMES)
            return len([klt.update(cv2.cvtColor(frame, cv2.COLOR_BGR2GRAY)) for frame in first])

    measure(record, "The loop on CPU OpenCV, saving nothing", "opencv", track, rounds=1)
