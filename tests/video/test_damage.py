"""Damage is an error after the good frames, and an unusual file that is sound is none."""

import struct

import av
import cv2
import numpy as np
import pytest

from tests.support.media import (
    GOP,
    OPEN_GOP,
    assert_shows,
    encode,
    packet_spans,
    read_all,
    read_until_error,
    remux,
    views,
)
from tracker import read_video

COUNT = 60
UNEVEN = [n if n < 20 else 3 * n - 40 for n in range(COUNT)]
FRAGMENTS = {"movflags": "frag_keyframe+empty_moov"}


@pytest.mark.parametrize(
    ("name", "codec", "muxing"),
    [
        ("a.mkv", "libx264", None),
        ("a.mkv", "libx265", None),
        ("a.webm", "libvpx-vp9", {"live": "1"}),
        ("a.ts", "libx264", None),
        ("a.m2ts", "mpeg2video", None),
        ("a.avi", "mpeg4", None),
        ("a.avi", "mjpeg", None),
        ("a.mp4", "libx264", {"movflags": "faststart"}),
        ("a.mp4", "libx264", FRAGMENTS),
        ("a.flv", "libx264", None),
        ("a.mxf", "mpeg2video", None),
    ],
)
def test_lost_bytes_are_an_error_after_a_true_beginning(tmp_path, name, codec, muxing):
    path = encode(tmp_path / name, views(COUNT), codec, muxing=muxing)
    whole, data, spans = list(read_video(path)), path.read_bytes(), packet_spans(path)
    start, end = spans[34][0] + 5, spans[46][0] + 7
    noise = np.random.default_rng(0).bytes(end - start)
    for rest in (bytes(end - start) + data[end:], noise + data[end:], data[end:]):
        path.write_bytes(data[:start] + rest)
        frames = read_until_error(path, f"{name} is (damaged|truncated)")
        assert 28 <= len(frames) <= 35
        np.testing.assert_array_equal(frames, whole[: len(frames)])
    assert len(list(read_video(path, stop=25))) == 25

    path.write_bytes(data[: spans[40][0] + spans[40][1] // 2 | 1])
    frames = read_until_error(path, f"{name} is truncated")
    assert 35 <= len(frames) <= 41
    np.testing.assert_array_equal(frames, whole[: len(frames)])


@pytest.mark.parametrize(
    ("name", "codec", "pixels"),
    [("a.wmv", "wmv2", None), ("a.ogv", "libvpx", None), ("a.gif", "gif", "rgb8")],
)
def test_a_break_in_a_chain_of_pages_or_blocks_is_an_error(tmp_path, name, codec, pixels):
    path = encode(tmp_path / name, views(40, (192, 144)), codec, pixels=pixels)
    whole, data = list(read_video(path)), path.read_bytes()
    start, end = len(data) // 2 | 1, len(data) * 3 // 4 | 7
    noise = np.random.default_rng(0).bytes(end - start)
    rests = [b"", bytes(end - start) + data[end:], noise + data[end:], data[end:]]
    for rest in rests[: 3 if codec == "gif" else 4]:  # a GIF's blocks fall back into step
        path.write_bytes(data[:start] + rest)
        frames = read_until_error(path, f"{name} is (damaged|truncated)")
        assert 8 <= len(frames) <= 20 and len(whole) == 40
        np.testing.assert_array_equal(frames, whole[: len(frames)])
    path.write_bytes(data + b"a recorder's notes" * 9)
    assert len(list(read_video(path))) == 40


def test_an_ogg_page_that_is_missing_or_spoilt_is_an_error(tmp_path):
    path = encode(tmp_path / "a.ogv", views(30), "libvpx", muxing={"page_duration": "1"})
    pages = [b"OggS" + page for page in path.read_bytes().split(b"OggS")[1:]]
    for middle in (b"", pages[17][:-1] + bytes([pages[17][-1] ^ 1])):
        path.write_bytes(b"".join([*pages[:17], middle, *pages[18:]]))
        assert 12 <= len(read_until_error(path, "is damaged")) <= 16


@pytest.mark.parametrize("codec", ["libx264", "libx265"])
def test_a_blank_sector_inside_one_frame_is_an_error(tmp_path, codec):
    path = encode(tmp_path / "a.mp4", views(25, (160, 120)), codec)
    start, size = max(packet_spans(path)[17:22], key=lambda span: span[1])
    data = bytearray(path.read_bytes())
    data[start + size // 2 : start + size // 2 + 512] = bytes(512)
    path.write_bytes(data)
    assert 12 < len(read_until_error(path, "is damaged")) <= 20


@pytest.mark.parametrize(
    ("name", "codec", "muxing"),
    [
        ("a.mp4", "libx264", None),
        ("a.mp4", "libx264", FRAGMENTS),
        ("a.mkv", "libx264", None),
        ("a.mkv", "libx264", {"live": "1"}),
        ("a.ts", "libx264", {"muxrate": "300000"}),
        ("a.flv", "libx264", None),
        ("a.wmv", "wmv2", None),
        ("a.avi", "mjpeg", None),  # which has an empty chunk for each frame that is dropped
    ],
)
def test_uneven_times_and_longer_sound_are_no_damage(tmp_path, name, codec, muxing):
    path = encode(tmp_path / name, views(COUNT), codec, ticks=UNEVEN, muxing=muxing, sound=9)
    _, times, frames = zip(*read_all(path), strict=True)
    assert_shows(frames, views(COUNT))
    np.testing.assert_allclose(times, np.divide(UNEVEN, 25), atol=1e-3)


@pytest.mark.parametrize(("name", "muxing"), [("a.mkv", None), ("a.mp4", FRAGMENTS)])
def test_a_spoilt_first_frame_is_no_late_start(tmp_path, name, muxing):
    path = encode(tmp_path / name, views(30), muxing=muxing)
    data, (start, size) = bytearray(path.read_bytes()), packet_spans(path)[0]
    data[start + 4 : start + size - 4] = b"\xff" * (size - 8)
    path.write_bytes(data)
    assert read_until_error(path, "is damaged") == []


def test_damage_that_begins_like_padding_is_an_error(tmp_path):
    path = encode(
        tmp_path / "a.webm", views(30), "libvpx-vp9", muxing={"cluster_time_limit": "300"}
    )
    data, (start, size) = bytearray(path.read_bytes()), packet_spans(path)[12]
    data[start + size + 4 : start + size + 24] = b"\xec" + b"\1" * 19
    path.write_bytes(data)
    assert len(read_until_error(path, "is damaged")) == 12


def test_an_avi_must_give_the_frames_in_its_index(tmp_path):
    path = encode(tmp_path / "a.avi", views(9), "mjpeg")
    data, (start, _) = bytearray(path.read_bytes()), packet_spans(path)[4]
    data[start - 4 : start] = b"\xff" * 4
    path.write_bytes(data)
    assert len(read_until_error(path, "is damaged|is truncated")) < 9


@pytest.mark.parametrize(
    ("name", "codec", "pixels", "blank"),
    [
        ("a.ts", "libx264", None, True),
        ("a.wmv", "wmv2", None, True),
        ("a.gif", "gif", "rgb8", False),
        ("a.mjpeg", "mjpeg", None, False),
        ("a.y4m", "rawvideo", None, False),
    ],
)
def test_a_missing_end_is_noticed_where_no_length_is_stated(tmp_path, name, codec, pixels, blank):
    path = encode(tmp_path / name, views(30, (192, 144)), codec, pixels=pixels)
    data, spans = path.read_bytes(), packet_spans(path)
    start, size = spans[20]
    if blank:  # padding after the whole is no fault
        path.write_bytes(data + bytes(100_000))
    whole = list(read_video(path))
    assert len(whole) == 30
    path.write_bytes(data[: start + size // 2 | 1].ljust(blank * len(data), b"\0"))
    before = sum(span[0] < start for span in spans)  # frames of a WMV share their positions
    frames = read_until_error(path, "is truncated")
    assert before - 6 <= len(frames) <= 21  # some wait for a later frame
    np.testing.assert_array_equal(frames, whole[: len(frames)])


@pytest.mark.parametrize("name", ["a.ts", "a.mkv"])
def test_a_recording_with_intra_refresh_may_begin_anywhere(tmp_path, name):
    refreshed = {"x264-params": "intra-refresh=1:scenecut=0", "bf": "0"}
    whole = encode(tmp_path / name, views(COUNT), options=refreshed)
    late = remux(whole, tmp_path / f"late{name}", keep=lambda number: number >= GOP)
    _, times, frames = zip(*read_all(late), strict=True)
    assert COUNT - 3 * GOP <= len(frames) < COUNT - GOP
    assert_shows(frames, views(COUNT)[-len(frames) :])
    np.testing.assert_allclose(times, np.arange(len(frames)) / 25, atol=1e-3)


def test_an_edit_list_hides_frames(tmp_path):
    whole = encode(tmp_path / "whole.mp4", views(COUNT), options=OPEN_GOP)
    video = read_video(remux(whole, tmp_path / "a.mp4", shift=-13 / 25))
    assert video.frame_count == COUNT - 13
    assert_shows(list(video), views(COUNT)[13:])
    assert video.time == pytest.approx((COUNT - 14) / 25)


def test_an_edit_list_joins_two_parts(tmp_path):
    path = encode(
        tmp_path / "a.mp4",
        views(COUNT),
        prepare=lambda stream: setattr(stream.codec_context, "gop_size", 25),
    )
    data = bytearray(path.read_bytes())
    at = data.rindex(b"elst") + 8
    scale, delay = (
        struct.unpack_from(">I", data, data.rindex(b"mdhd") + 16)[0],
        struct.unpack_from(">I", data, at + 8)[0],
    )
    second = struct.unpack_from(">I", data, data.rindex(b"mvhd") + 16)[0]
    data[at : at + 16] = struct.pack(
        ">7I", 2, second // 5, delay, 1 << 16, second * 2 // 5, delay + 45 * scale // 25, 1 << 16
    )
    for box in (b"elst", b"edts", b"trak", b"moov"):
        size = data.rindex(box) - 4
        struct.pack_into(">I", data, size, struct.unpack_from(">I", data, size)[0] + 12)
    path.write_bytes(data)
    _, times, frames = zip(*read_all(path), strict=True)
    assert_shows(frames, views(COUNT)[:5] + views(COUNT)[45:55])
    with av.open(str(path)) as container:
        assert times == pytest.approx([frame.time for frame in container.decode(video=0)])


def test_a_first_packet_may_hold_headers_alone(tmp_path):
    """As from apps that hand a phone encoder's first buffer to the muxer."""
    source = encode(tmp_path / "a.ts", views(5), options={"bf": "0"})
    with av.open(str(source)) as old, av.open(str(tmp_path / "a.mp4"), "w") as new:
        stream = new.add_stream_from_template(old.streams.video[0])
        packets = [each for each in old.demux() if each.size]
        headers = av.Packet(old.streams.video[0].codec_context.extradata)
        headers.is_keyframe, headers.time_base = True, packets[0].time_base
        headers.pts = headers.dts = packets[0].dts - 1
        for packet in [headers, *packets]:
            packet.stream = stream
            new.mux(packet)
    assert_shows(list(read_video(tmp_path / "a.mp4")), views(5))


@pytest.mark.parametrize("codec", ["libx264", "mpeg2video", "mpeg4"])
def test_a_recording_may_begin_and_end_anywhere_and_be_joined_to_another(tmp_path, codec):
    path = encode(tmp_path / "a.ts", views(40), codec, options=OPEN_GOP if "264" in codec else None)
    data, spans = path.read_bytes(), packet_spans(path)
    late = data[: spans[0][0]] + data[spans[3][0] :]
    path.write_bytes(late)
    first = 40 - len(frames := list(read_video(path)))
    assert 3 < first <= GOP + 2
    assert_shows(frames, views(40)[first:])

    path.write_bytes(data + late + data)
    _, times, frames = zip(*read_all(path), strict=True)
    assert_shows(frames, views(40) + views(40)[first:] + views(40))
    assert np.diff(times).min() > 0.039 and times[-1] < 5

    path.write_bytes(data + b"a dashcam's notes" * 99)
    assert len(list(read_video(path))) == 40

    start, size = max(spans[25:35], key=lambda span: span[1])
    path.write_bytes(data[: start + size // 376 * 188])
    assert_shows(list(read_video(path))[:25], views(25))


@pytest.mark.parametrize("name", ["a.mp4", "a.mkv"])
def test_cover_art_is_not_the_video(tmp_path, name):
    cover = cv2.imencode(".jpg", views(1, (32, 32))[0])[1].tobytes()
    source = encode(tmp_path / "plain.mp4", views(5))
    with av.open(str(source)) as old, av.open(str(tmp_path / name), "w") as new:
        if name == "a.mkv":
            new.add_attachment("cover.jpg", "image/jpeg", cover)
        else:
            art = new.add_stream("mjpeg", width=32, height=32, pix_fmt="yuvj420p")
            art.disposition = av.stream.Disposition.attached_pic.value
        stream = new.add_stream_from_template(old.streams.video[0])
        if name == "a.mp4":
            packet = av.Packet(cover)
            packet.stream, packet.pts, packet.dts = art, 0, 0
            new.mux(packet)
        for packet in (each for each in old.demux() if each.size):
            packet.stream = stream
            new.mux(packet)
    with av.open(str(tmp_path / name)) as made:
        assert len(made.streams.video) == 2
    assert_shows(list(read_video(tmp_path / name)), views(5))
