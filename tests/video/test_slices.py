"""`start`, `stop` and `step` give the frames, numbers and times of a full read."""

import cv2
import numpy as np
import pytest

from tests.support.media import GOP, OPEN_GOP, encode, read_all, remux, views
from tracker import read_video
from tracker._video.video_file import CpuDecoder

COUNT = 100
UNEVEN = [n if n < 30 else 3 * n - 60 for n in range(COUNT)]
SLICES = [
    (69, 72, None),
    (76, 77, None),
    (3, None, 41),
    (-2, None, None),
    (2, -95, 2),
    (500, None, 1),
]


def assert_slices_match(path, **options):
    whole = read_all(path, **options)
    assert [index for index, _, _ in whole] == list(range(len(whole)))
    for start, stop, step in SLICES:
        part = read_all(path, start=start, stop=stop, step=step, **options)
        np.testing.assert_equal(part, whole[start:stop:step])
    return whole


@pytest.mark.parametrize(
    ("name", "codec", "options", "ticks"),
    [
        ("a.mp4", "libx264", OPEN_GOP, UNEVEN),
        ("a.ts", "libx264", OPEN_GOP, UNEVEN),
        ("a.avi", "libx264", OPEN_GOP, None),  # whose times are in the order of decoding
        ("a.mkv", "libx265", None, UNEVEN),
        ("a.m2ts", "mpeg2video", None, None),
        ("a.webm", "libvpx", None, UNEVEN),
        ("a.mov", "mjpeg", None, UNEVEN),
    ],
)
def test_a_late_start_is_exact_and_decodes_little(
    tmp_path, monkeypatch, name, codec, options, ticks
):
    path = encode(tmp_path / name, views(COUNT), codec, options=options, ticks=ticks)
    times = [time for _, time, _ in assert_slices_match(path)]
    np.testing.assert_allclose(times, np.divide(ticks or range(COUNT), 25), atol=1e-3)

    decoded, decode, begin = [], CpuDecoder.decode, CpuDecoder.__init__
    monkeypatch.setattr(CpuDecoder, "__init__", lambda self, demuxer, _: begin(self, demuxer, 1))
    monkeypatch.setattr(CpuDecoder, "decode", lambda *given: decoded.append(1) or decode(*given))
    assert len(read_all(path, start=COUNT - 1)) == 1
    assert len(decoded) < 6 * GOP


def test_slices_of_unusual_files_are_exact(tmp_path):
    refreshed = {"x264-params": "intra-refresh=1"}  # whose key frames are no whole pictures
    assert_slices_match(encode(tmp_path / "a.mp4", views(COUNT), options=refreshed))
    whole = encode(tmp_path / "b.mp4", views(COUNT), options=OPEN_GOP)
    assert_slices_match(remux(whole, tmp_path / "edited.mp4", shift=-13 / 25))
    sent = encode(tmp_path / "b.ts", views(COUNT), options=OPEN_GOP)
    late = remux(sent, tmp_path / "late.ts", keep=lambda number: number > 3)
    late.write_bytes(2 * late.read_bytes())
    assert_slices_match(late)
    raw = assert_slices_match(encode(tmp_path / "a.h264", views(COUNT)))
    assert {time for _, time, _ in raw} == {None}
    # Its leading frames have no times to be known by, and some are as small as a header.
    mixed = {"crf": "4", "x265-params": "log-level=none:pools=none:b-adapt=0:keyint=12:scenecut=0"}
    assert_slices_match(
        encode(tmp_path / "a.hevc", views(COUNT, (192, 144)), "libx265", options=mixed)
    )


def test_the_attributes_follow_the_slice(tmp_path):
    for number, view in enumerate(views(12)):
        cv2.imwrite(str(tmp_path / f"{number}.png"), view)
    for source, time in [(tmp_path, None), (encode(tmp_path / "a.mp4", views(12)), 0.2)]:
        video = read_video(source, start=np.int64(5), stop=10**30, step=3)
        assert (video.index, video.time, video.frame_count) == (None, None, 3)
        next(video)
        assert (video.index, video.time) == (5, time)
        assert len(list(video)) == 2 and video.index == 11
        assert read_video(source, start=-4, stop=-1).frame_count == 3
        for empty in (read_video(source, start=12), read_video(source, start=5, stop=5)):
            assert (list(empty), empty.frame_count, empty.index) == ([], 0, None)


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"step": 0}, ValueError, "step must be 1 or more"),
        ({"step": -1}, ValueError, "read forwards"),
        ({"start": 1.5}, TypeError, "start must be a whole number of frames"),
        ({"stop": True}, TypeError, "stop must be a whole number"),
        ({"timeout": 0}, ValueError, "timeout must be a number above 0"),
    ],
)
def test_bad_values_are_refused(tmp_path, options, error, message):
    with pytest.raises(error, match=message):
        read_video(tmp_path, **options)
