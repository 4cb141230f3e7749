"""A video read from its end has the frames, numbers and times of a plain read."""

import numpy as np
import pytest
import tifffile

from tests.support.media import OPEN_GOP, encode, on_host, read_all, remux, views
from tests.video.test_nvdec import engine  # noqa: F401
from tracker import read_video
from tracker._video import backward
from tracker._video.demuxer import Demuxer
from tracker._video.footage import Footage
from tracker._video.sequence import Sequence
from tracker._video.video_file import CpuDecoder

COUNT = 150
FRAMES = views(COUNT, (48, 32))
UNEVEN = [n if n < 30 else 3 * n - 60 for n in range(COUNT)]


def assert_reverses(path, **options):
    """Return how often the file was opened on the way back."""
    whole, opened, begin = read_all(path, **options), [], Demuxer.__init__
    with read_video(path, **options) as video:
        footage = Footage(video)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Demuxer, "__init__", lambda *given: opened.append(1) or begin(*given))
        with footage.backward(len(whole) - 1) as frames:
            found = [(frames.index, frames.time, on_host(frame)) for frame in frames]
    assert [each[:2] for each in found] == [each[:2] for each in whole[::-1]]
    np.testing.assert_array_equal([each[2] for each in found], [each[2] for each in whole[::-1]])
    return len(opened)


@pytest.fixture
def small_chunks(monkeypatch):
    monkeypatch.setattr(backward, "_CHUNK_FRAMES", 16)


@pytest.mark.parametrize(
    ("name", "codec", "options", "ticks"),
    [
        ("a.mp4", "libx264", OPEN_GOP, UNEVEN),
        ("a.avi", "libx264", OPEN_GOP, None),
        ("a.h264", "libx264", None, None),
        ("a.webm", "libvpx", None, UNEVEN),
        ("a.mov", "mjpeg", None, UNEVEN),
        ("a.mkv", "ffv1", None, None),  # whose packets are not trusted to count its frames
    ],
)
@pytest.mark.usefixtures("small_chunks")
def test_it_seeks_and_does_not_start_again(tmp_path, monkeypatch, name, codec, options, ticks):
    # Each thread holds a frame back, which puts the first bookmark later on a host with many cores.
    begin = CpuDecoder.__init__
    monkeypatch.setattr(CpuDecoder, "__init__", lambda self, demuxer, _: begin(self, demuxer, 2))
    path = encode(tmp_path / name, FRAMES, codec, options=options, ticks=ticks)
    assert assert_reverses(path) <= 4  # once, and again for the frames before the first bookmark


def test_slices_edit_lists_and_joins(tmp_path):
    whole = encode(tmp_path / "a.mp4", FRAMES, options=OPEN_GOP)
    assert_reverses(remux(whole, tmp_path / "edited.mp4", shift=-13 / 25), start=5, stop=-7, step=3)
    sent = encode(tmp_path / "a.ts", FRAMES, options=OPEN_GOP)
    late = remux(sent, tmp_path / "late.ts", keep=lambda number: 3 < number < 80)
    late.write_bytes(2 * late.read_bytes())
    assert assert_reverses(late) <= 4


def miscount_after_seeks(monkeypatch):
    """By one frame, and one frame's ticks in an MP4, so that only the pixels show it."""
    go_to = Sequence._go_to

    def miscount(self, start):
        return go_to(self, start._replace(number=start.number - 1, origin=start.origin + 512))

    monkeypatch.setattr(Sequence, "_go_to", miscount)


def test_a_seek_that_goes_wrong_gives_no_wrong_frame(tmp_path, monkeypatch):
    path = encode(tmp_path / "a.mp4", FRAMES)
    miscount_after_seeks(monkeypatch)
    assert assert_reverses(path) > 3


def test_frames_in_hand_are_bounded_where_key_frames_are_of_no_use(tmp_path, monkeypatch):
    path = encode(tmp_path / "a.mp4", FRAMES[:80], options={"x264-params": "intra-refresh=1"})
    held, pictures = [], backward.Rewinder.pictures

    def counting(self, chunk, wanted):
        held.append(len(chunk))
        return pictures(self, chunk, wanted)

    monkeypatch.setattr(backward, "_CHUNK_BYTES", 20 * 48 * 32 * 3 // 2)
    monkeypatch.setattr(backward.Rewinder, "pictures", counting)
    assert_reverses(path)
    assert max(held) == 20 and sum(held) == 80


def test_a_folder_of_stacks_keeps_its_times(tmp_path):
    for number in range(3):
        pages = np.stack(FRAMES[4 * number : 4 * number + 4])[..., 0]
        details = {"axes": "TYX", "finterval": 0.5}
        tifffile.imwrite(tmp_path / f"{number}.tif", pages, imagej=True, metadata=details)
    assert read_all(tmp_path)[-1][:2] == (11, 5.5)
    assert_reverses(tmp_path)
    assert_reverses(tmp_path, start=1, stop=10, step=3)


def test_on_the_gpus_decoder(tmp_path, engine, small_chunks, monkeypatch):  # noqa: F811
    path = encode(tmp_path / "a.mp4", views(90, (64, 48)), options=OPEN_GOP)
    assert assert_reverses(path, decoder="nvdec") <= 4
    miscount_after_seeks(monkeypatch)
    assert assert_reverses(path, decoder="nvdec") > 4
