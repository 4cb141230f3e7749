"""read_video(decoder="nvdec"): on a GPU with PyNvVideoCodec, and on the emulator's stand-in."""

import itertools
import struct
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import cv2
import numpy as np
import pytest

from tests.emulator import nvdec
from tests.support.media import (
    OPEN_GOP,
    encode,
    packet_spans,
    read_all,
    read_until_error,
    remux,
    views,
)
from tests.video.test_formats import DISPLAYS, displayed, resized
from tests.video.test_slices import COUNT, UNEVEN, assert_slices_match
from tests.video.test_video import decoder_threads, move_index_to_front, view, write_video
from tracker import CudaError, FeatureTracker, memory_stats, read_video, sample_video

DATA = Path(__file__).parents[1] / "data"
NO_LIBRARY = "Failed to load NVENC library: libnvidia-encode.so.1: cannot open shared object file"


def plug_in(rig, monkeypatch):
    if rig.name == "emulator":
        monkeypatch.setitem(sys.modules, "PyNvVideoCodec", nvdec.library(rig.driver))
    else:
        pytest.importorskip("PyNvVideoCodec")
    return rig


@pytest.fixture
def engine(gpu, monkeypatch):
    return plug_in(gpu, monkeypatch)


def decoded(path, count=None):
    """All are kept on the device until the decoder has moved on."""
    with read_video(path, decoder="nvdec") as video:
        frames = list(itertools.islice(video, count))
    return [frame.get() for frame in frames]


def assert_shows_the_same(lumas, path):
    greys = [cv2.cvtColor(frame, cv2.COLOR_BGR2GRAY) for frame in read_video(path)]
    for luma, grey in zip(lumas, greys, strict=True):
        assert luma.shape == grey.shape and luma.dtype == np.uint8
        assert np.abs(((luma - 16.0) * 255 / 219).clip(0, 255) - grey).mean() < 2


def test_frames_are_the_stored_luma_and_stay_valid(engine):
    count = 8 if engine.name == "emulator" else None
    np.testing.assert_array_equal(
        decoded(sample_video(), count), nvdec.stored_luma(sample_video())[:count]
    )


@pytest.mark.parametrize("suffix", [".mp4", ".mkv"])
def test_every_frame_comes_with_the_details_of_its_file(engine, tmp_path, suffix):
    path = write_video(tmp_path / f"clip{suffix}").rename(tmp_path / f"vidéo 12:30{suffix}")
    with read_video(path, decoder="nvdec") as video:
        assert (video.fps, video.frame_count) == (25, 20)
        assert next(video).flags.c_contiguous
    assert_shows_the_same(decoded(path), path)


@pytest.mark.parametrize("name", ["ten_bit.mp4", "odd_size.webm"])
def test_deep_samples_and_odd_sizes(engine, name):
    assert_shows_the_same(decoded(DATA / name), DATA / name)


@pytest.mark.parametrize("name", ["hidden_vp8.webm", "hidden_vp9.webm"])
def test_hidden_frames_shift_no_other_frame(engine, name):
    path = DATA / name
    indices, times, frames = zip(*read_all(path, decoder="nvdec"), strict=True)
    assert list(zip(indices, times, strict=True)) == [each[:2] for each in read_all(path)]
    np.testing.assert_array_equal(frames, nvdec.stored_luma(path))


def test_a_vp9_packet_that_is_no_frame_shifts_no_other_frame(engine, tmp_path):
    path = encode(tmp_path / "a.ivf", views(30, (160, 144)), "libvpx-vp9")
    whole, data = nvdec.stored_luma(path), bytearray(path.read_bytes())
    data[packet_spans(path)[5][0] + 12] = 0b0110  # after IVF's own header
    path.write_bytes(data)
    np.testing.assert_array_equal(read_until_error(path, "is damaged", decoder="nvdec"), whole[:5])


def test_vp9_that_shows_earlier_frames_is_refused_before_one_is_missed(engine):
    path = DATA / "shown_later.webm"
    with pytest.raises(ValueError, match=r"shows frames which it coded earlier.*use the opencv"):
        decoded(path, 3)
    assert len(read_all(path)) == 8


def test_the_display_matrix_is_honoured(engine, tmp_path):
    for matrix, _ in DISPLAYS:
        path = displayed(tmp_path / "phone.mp4", matrix)
        assert_shows_the_same(decoded(path), path)


@pytest.mark.parametrize(("name", "codec"), [("a.ts", "libx264"), ("a.mjpeg", "mjpeg")])
def test_frames_keep_their_true_sizes(engine, tmp_path, name, codec):
    path, _ = resized(tmp_path, name, codec)
    for found, stored in zip(decoded(path), nvdec.stored_luma(path), strict=True):
        np.testing.assert_allclose(found, np.int16(stored), atol=codec == "mjpeg")


@pytest.mark.parametrize("pixels", ["gbrp", "gbrp10le"])
def test_an_rgb_file_gives_grey(engine, tmp_path, pixels):
    path = encode(tmp_path / "a.mp4", views(3, (160, 144)), "libx265", pixels=pixels)
    for found, colour in zip(decoded(path), read_video(path), strict=True):
        assert found.dtype == colour.dtype
        np.testing.assert_allclose(
            found, np.int32(cv2.cvtColor(colour, cv2.COLOR_BGR2GRAY)), atol=1
        )


@pytest.mark.parametrize(
    ("name", "options", "ticks"),
    [("a.mp4", OPEN_GOP, UNEVEN), ("a.ts", None, UNEVEN), ("a.avi", OPEN_GOP, None)],
)
def test_numbers_times_and_slices_are_those_of_the_cpu(engine, tmp_path, name, options, ticks):
    path = encode(tmp_path / name, views(COUNT), options=options, ticks=ticks)
    if name == "a.mp4":  # whose edit list then begins inside an open group of pictures
        path = remux(path, tmp_path / "edited.mp4", lambda number: number > 8, shift=-13 / 25)
    indices, times, frames = zip(*assert_slices_match(path, decoder="nvdec"), strict=True)
    assert list(zip(indices, times, strict=True)) == [each[:2] for each in read_all(path)]
    np.testing.assert_array_equal(frames, nvdec.stored_luma(path))


@pytest.mark.parametrize("name", ["a.mkv", "a.ts", "a.avi"])
def test_lost_bytes_are_an_error_after_a_true_beginning(engine, tmp_path, name):
    path = encode(tmp_path / name, views(60))
    whole, data, spans = nvdec.stored_luma(path), path.read_bytes(), packet_spans(path)
    start, end = spans[34][0] + 5, spans[46][0] + 7
    path.write_bytes(data[:start] + bytes(end - start) + data[end:])
    frames = read_until_error(path, "is damaged", decoder="nvdec")
    assert 28 <= len(frames) <= 35
    np.testing.assert_array_equal(frames, whole[: len(frames)])


def test_the_tracker_gets_the_frames_with_no_copy_to_or_from_the_host(engine, tmp_path):
    path, klt, twin = write_video(tmp_path / "clip.mp4", 8), FeatureTracker(30), FeatureTracker(30)
    expected = [twin.update(frame).points for frame in decoded(path)]
    klt.warm_up(engine.to_device(np.zeros((120, 160), np.uint8)))
    before = engine.spy.calls.copy()
    results = [klt.update(frame) for frame in read_video(path, decoder="nvdec")]
    assert not {"upload", "download"} & (engine.spy.calls - before).keys()
    np.testing.assert_equal([result.points for result in results], expected)


def test_a_dropped_frame_outlasts_the_work_queued_on_it(engine, tmp_path):
    path = write_video(tmp_path / "clip.mp4")
    expected = decoded(path)
    copies = engine.to_device(np.zeros_like(expected))
    copies[0] = copies[1]  # which compiles the copy
    engine.synchronize()
    with engine.new_stream(), read_video(path, decoder="nvdec") as video:
        with engine.stalled():
            for index, frame in enumerate(itertools.islice(video, 10)):
                copies[index] = frame
        np.testing.assert_array_equal(copies.get()[:10], expected[:10])


@pytest.mark.parametrize("codec", ["mjpeg", "libx264", "libx265", "libvpx-vp9", "mpeg4"])
def test_work_on_the_default_stream_changes_no_frame(engine, tmp_path, codec):
    path = encode(tmp_path / "a.mkv", views(40, (160, 144)), codec)
    with read_video(path, decoder="nvdec") as video:
        frames = [next(video)]  # the engine's start waits for the whole GPU
        engine.keep_busy(0.2)
        frames += video
    for frame, stored in zip(frames, nvdec.stored_luma(path), strict=True):
        assert np.abs(frame.get() - np.int16(stored)).mean() < 1


def test_videos_decode_side_by_side_and_leave_nothing_behind(engine, tmp_path):
    paths = [write_video(tmp_path / f"{count}.mp4", count) for count in range(5, 9)]
    expected, threads = [decoded(path) for path in paths], decoder_threads()
    engine.settle()
    before = memory_stats()
    with ThreadPoolExecutor(4) as pool:
        np.testing.assert_equal(list(pool.map(decoded, paths)), expected)
    next(read_video(paths[0], decoder="nvdec"))
    engine.settle()
    assert memory_stats().device_in_use == before.device_in_use
    assert decoder_threads() <= threads


def frames_before_error(path, match):
    frames = []
    with pytest.raises(ValueError, match=match):
        for frame in read_video(path, decoder="nvdec"):
            frames.append(frame.get())
    return frames


def test_a_truncated_video_gives_a_true_beginning_and_then_an_error(engine, tmp_path):
    path = write_video(tmp_path / "clip.mp4", 40)
    whole, data = decoded(path), move_index_to_front(path.read_bytes())
    path.write_bytes(data[: len(data) * 3 // 4])
    frames = frames_before_error(path, "is truncated: it breaks off after")
    assert 10 < len(frames) < 40
    np.testing.assert_array_equal(frames, whole[: len(frames)])


def test_damage_in_the_middle_is_not_taken_for_the_end(engine, tmp_path):
    data = bytearray(sample_video().read_bytes())
    sizes = data.rindex(b"stsz") + 16
    first = struct.unpack_from(">I", data, data.rindex(b"stco") + 12)[0]
    start = first + sum(struct.unpack_from(">12I", data, sizes))
    data[start : start + 4] = b"\x7f\xff\xff\xff"  # the length that opens the thirteenth packet
    (path := tmp_path / "damaged.mp4").write_bytes(data)
    frames = frames_before_error(path, "is damaged: decoding fails after")
    assert 3 < len(frames) <= 12
    np.testing.assert_array_equal(frames, nvdec.stored_luma(sample_video())[: len(frames)])


@pytest.mark.parametrize(
    ("codec", "side", "message"),
    [
        ("FFV1", 100, "nvdec does not support the codec of .*; use the opencv decoder"),
        ("mp4v", 32, r"support the codec, .* or size of .* \(MPEG4, 32x32\); use the opencv"),
    ],
)
def test_what_the_gpu_cannot_decode_is_refused_at_the_call(engine, tmp_path, codec, side, message):
    path = tmp_path / "clip.mkv"
    writer = cv2.VideoWriter(str(path), cv2.VideoWriter.fourcc(*codec), 25, (side, side))
    for index in range(3):
        writer.write(view(index)[:side, :side])
    writer.release()
    with pytest.raises(ValueError, match=message):
        read_video(path, decoder="nvdec")
    assert len(list(read_video(path))) == 3


def test_a_missing_library_names_its_extra(gpu, monkeypatch):
    monkeypatch.setitem(sys.modules, "PyNvVideoCodec", None)
    with pytest.raises(CudaError, match=r'pip install "\.\[nvdec\]"'):
        read_video(sample_video(), decoder="nvdec")


@pytest.mark.parametrize(
    ("model", "said", "cause"),
    [
        ("Tesla T4, sm_75", "Driver version is too old", "driver is too old .* needs 530.41"),
        ("Tesla T4, sm_75", NO_LIBRARY, "libnvidia-encode.* NVIDIA_DRIVER_CAPABILITIES"),
        ("Orin, sm_87", NO_LIBRARY, "does not support Jetson Orin; use the opencv decoder"),
    ],
)
@pytest.mark.parametrize("gpu", ["emulator"], indirect=True)
def test_a_library_that_cannot_start_has_its_cause_named(
    gpu, monkeypatch, tmp_path, model, said, cause
):
    (tmp_path / "PyNvVideoCodec.py").write_text(f"raise RuntimeError({said!r})")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.delitem(sys.modules, "PyNvVideoCodec", raising=False)
    monkeypatch.setattr(gpu.gpus.only.device, "description", model)
    with pytest.raises(CudaError, match=cause) as refusal:
        read_video(sample_video(), decoder="nvdec")
    assert ("container" in str(refusal.value)) == ("CAPABILITIES" in cause)


def test_bad_arguments_need_no_gpu_to_be_refused(tmp_path):
    (tmp_path / "notes.mp4").write_text("no video")
    for source, named, message in [
        (0, {"decoder": "nvdec"}, "only video files, and camera 0 is not one"),
        (tmp_path, {"decoder": "nvdec"}, "only video files"),
        (tmp_path / "notes.mp4", {"decoder": "nvdec"}, "is not a video"),
        (sample_video(), {"decoder": "gpu"}, "decoder must be .*nvdec"),
        (sample_video(), {"device": 0}, "device is for decoder='nvdec'"),
    ]:
        with pytest.raises(ValueError, match=message):
            read_video(source, **named)


def test_a_second_gpu_decodes_and_tracks(two_gpus, monkeypatch, tmp_path):
    plug_in(two_gpus, monkeypatch)
    path, klt = write_video(tmp_path / "clip.mp4", 3), FeatureTracker(20)
    results = [klt.update(frame) for frame in read_video(path, decoder="nvdec", device=1)]
    assert results[-1]._table.gpu == 1 and (results[-1].ages == 2).sum() > 10
