"""Small video files, whose frames are known."""

import io
from fractions import Fraction

import av
import cv2
import numpy as np
import pytest
from skimage import data

from tracker import read_video

PHOTO = np.ascontiguousarray(data.astronaut()[..., ::-1])
GOP = 10

_OPTIONS = {
    "libx264": {"crf": "18", "x264-params": "b-adapt=0:scenecut=0"},
    "libx265": {"crf": "18", "preset": "ultrafast", "x265-params": "log-level=none:pools=none"},
    "libsvtav1": {"crf": "18", "preset": "12"},
    "libvpx": {"b": "1M", "cpu-used": "8"},
    "libvpx-vp9": {"b": "1M", "cpu-used": "8", "deadline": "realtime"},
    "mpeg4": {"qmax": "3", "bf": "2"},
    "mpeg2video": {"qmax": "3", "bf": "2"},
    "mjpeg": {"qmax": "3"},
    "wmv2": {"qmax": "3"},
}
OPEN_GOP = {"x264-params": "open-gop=1:b-adapt=0:scenecut=0"}


def views(count, size=(96, 64)):
    """BGR frames of a pan."""
    return [PHOTO[60 + n : 60 + n + size[1], 100 + 2 * n :][:, : size[0]] for n in range(count)]


def encode(
    path,
    frames,
    codec="libx264",
    *,
    pixels=None,
    given="bgr24",
    ticks=None,
    options=None,
    muxing=None,
    sound=0,
    prepare=lambda stream: None,
    convert=lambda frame: frame,
):
    """Write frames at `ticks` 25ths of a second, and `sound` seconds of silence."""
    with av.open(str(path), "w", container_options=muxing or {}) as container:
        stream = container.add_stream(codec, 25, _OPTIONS.get(codec, {}) | (options or {}))
        encoder = stream.codec_context
        encoder.height, encoder.width = frames[0].shape[:2]
        encoder.pix_fmt = pixels or ("yuvj420p" if codec == "mjpeg" else "yuv420p")
        encoder.gop_size, encoder.thread_count = GOP, 1
        prepare(stream)
        audio = container.add_stream("aac", 8000, layout="mono") if sound else None
        for tick, image in zip(ticks or range(len(frames)), frames, strict=True):
            frame = convert(av.VideoFrame.from_ndarray(np.ascontiguousarray(image), given))
            frame.pts, frame.time_base = tick, Fraction(1, 25)
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
        if audio:
            silence = av.AudioFrame.from_ndarray(np.zeros((1, 8000 * sound), "f4"), "fltp", "mono")
            silence.sample_rate, silence.pts = 8000, 2048
            container.mux(audio.encode(silence) + audio.encode())
    return path


def remux(source, path, keep=lambda number: True, shift=0.0):
    """Copy some of the packets, later by `shift` seconds."""
    with av.open(str(source)) as old, av.open(str(path), "w") as new:
        stream = new.add_stream_from_template(old.streams.video[0])
        for number, packet in enumerate(each for each in old.demux(video=0) if each.size):
            if keep(number):
                ticks = round(shift / packet.time_base)
                packet.pts, packet.dts = packet.pts + ticks, packet.dts + ticks
                packet.stream = stream
                new.mux(packet)
    return path


def packet_spans(path):
    """Where each video packet begins, and its size."""
    with av.open(io.BytesIO(path.read_bytes())) as container:
        return [(each.pos, each.size) for each in container.demux(video=0) if each.size]


def on_host(frame):
    return frame.get() if hasattr(frame, "get") else frame


def read_all(source, **options):
    """Return the index, time and pixels of each frame."""
    with read_video(source, **options) as video:
        return [(video.index, video.time, on_host(frame)) for frame in video]


def read_until_error(source, match, error=ValueError, **options):
    frames = []
    with pytest.raises(error, match=match):
        for frame in read_video(source, **options):
            frames.append(on_host(frame))
    return frames


def assert_shows(frames, truth, tolerance=5):
    """The views are so far apart that a frame out of place fails this."""
    assert len(frames) == len(truth)
    for frame, wanted in zip(frames, truth, strict=True):
        assert frame.shape == wanted.shape and frame.dtype == wanted.dtype
        assert frame.flags.c_contiguous and frame.flags.writeable
        assert cv2.absdiff(frame, np.ascontiguousarray(wanted)).mean() < tolerance
