"""A clip with uneven frame times and a beep, and what a browser needs of a video."""

from fractions import Fraction

import cv2  # noqa: F401
import numpy as np

from tests.support.video_runs import picture

import av  # isort: skip

TIMES = np.array([max(n, 3 * n - 12) / 25 for n in range(12)])
BEEP = 0.48  # seconds after the first frame
_RATE = 44_100


def write_uneven(name, video_start=0.0, sound_start=0.0):
    with av.open(name, "w") as file:
        video = file.add_stream("libx264", 25, width=80, height=64)
        sound = file.add_stream("aac" if name.endswith(".mp4") else "flac", _RATE, layout="mono")
        for index, time in enumerate(TIMES):
            frame = av.VideoFrame.from_ndarray(picture(0, index), "bgr24")
            frame.pts, frame.time_base = round(25 * (video_start + time)), Fraction(1, 25)
            file.mux(video.encode(frame))
        file.mux(video.encode(None))
        seconds = np.arange(round(sound_start * _RATE), round((video_start + 0.88) * _RATE)) / _RATE
        samples = np.float32(0.5 * np.sin(6000 * seconds) * (seconds >= video_start + BEEP))
        frame = av.AudioFrame.from_ndarray(samples[None], "flt", "mono")
        frame.sample_rate, frame.time_base = _RATE, Fraction(1, _RATE)
        frame.pts = round(sound_start * _RATE)
        file.mux(sound.encode(frame) + sound.encode(None))
    return name


def frame_times(path):
    with av.open(str(path)) as file:
        return np.array([frame.time for frame in file.decode(video=0)])


def beep_time(path):
    with av.open(str(path)) as file:
        for frame in file.decode(audio=0):
            if (loud := np.abs(frame.to_ndarray()[0]) > 0.2).any():
                return frame.time + loud.argmax() / frame.sample_rate


def assert_suits_a_browser(path):
    with av.open(str(path)) as file:
        codec, frame = file.streams.video[0].codec_context, next(file.decode(video=0))
        assert (codec.name, frame.format.name) == ("h264", "yuv420p")
        assert [frame.colorspace, frame.color_range, codec.color_primaries, codec.color_trc] == [
            1
        ] * 4
    content = path.read_bytes()
    assert path.suffix == ".mkv" or content.index(b"moov") < content.index(b"mdat")
