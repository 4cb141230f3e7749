"""Frames come as a player shows them, whatever the codec and the tags."""

import av
import cv2
import numpy as np
import pytest

from tests.support.media import assert_shows, encode, read_all, views
from tracker import read_video, sample_video

INTERLACED = {"flags": "+ildct+ilme"}

# The display matrix's a, b, c and d, and what it does.
DISPLAYS = [
    ((1, 0, 0, 1), lambda image: image),
    ((-1, 0, 0, 1), np.fliplr),
    ((1, 0, 0, -1), np.flipud),
    ((-1, 0, 0, -1), lambda image: np.rot90(image, 2)),
    ((0, 1, -1, 0), lambda image: np.rot90(image, -1)),
    ((0, -1, 1, 0), np.rot90),
    ((0, 1, 1, 0), lambda image: image.swapaxes(0, 1)),
    ((0, -1, -1, 0), lambda image: np.rot90(image, 2).swapaxes(0, 1)),
]


def displayed(path, matrix):
    a, b, c, d = (value << 16 for value in matrix)
    return encode(
        path, views(2), prepare=lambda s: s.set_display_matrix([a, b, 0, c, d, 0, 0, 0, 1 << 30])
    )


def resized(folder, name, codec):
    """A file whose frames shrink and then grow, and those frames."""
    parts = [views(3, size) for size in [(96, 64), (64, 48), (128, 96)]]
    data = b"".join(encode(folder / name, part, codec).read_bytes() for part in parts)
    (folder / name).write_bytes(data)
    return folder / name, [frame for part in parts for frame in part]


def test_frames_have_the_bytes_that_cv2_gives(tmp_path):
    paths = encode(tmp_path / "a.mp4", views(4)), encode(tmp_path / "a.avi", views(4), "mjpeg")
    for path in paths:
        capture = cv2.VideoCapture(str(path))
        np.testing.assert_array_equal(list(read_video(path)), [capture.read()[1] for _ in range(4)])
    assert len(list(read_video(sample_video(), start=50))) == 8


@pytest.mark.parametrize(
    ("name", "codec", "pixels", "options"),
    [
        ("a.mp4", "libx264", None, INTERLACED),
        ("a.mpg", "mpeg2video", None, INTERLACED),
        ("a.mov", "prores_ks", "yuv422p10le", {"flags": "+ildct"}),
        ("a.mkv", "libsvtav1", None, None),
        ("a.mp4", "libx265", "yuv420p10le", None),
        ("a.webm", "libvpx", None, None),
        ("a.avi", "rawvideo", "bgr24", None),
        ("a.mkv", "ffv1", "bgra", None),
    ],
)
def test_codecs_and_interlacing(tmp_path, name, codec, pixels, options):
    path = encode(tmp_path / name, views(4), codec, pixels=pixels, options=options)
    assert_shows(list(read_video(path)), views(4))


@pytest.mark.parametrize("name", ["a.mp4", "a.ts"])
def test_deep_h264_is_grey_only_if_it_has_no_chroma(tmp_path, name):
    frames = [view[..., 1].astype(np.uint16) * 4 for view in views(2, (90, 62))]
    grey = {"pixels": "gray10le", "given": "gray10le", "options": {"x264-params": "qp=0"}}
    assert_shows(list(read_video(encode(tmp_path / name, frames, **grey))), frames, tolerance=1e-9)
    assert_shows(
        list(read_video(encode(tmp_path / name, views(2), pixels="yuv420p10le"))), views(2)
    )


def test_a_tag_need_not_be_utf8(tmp_path):
    path = encode(tmp_path / "a.avi", views(2), "mjpeg")
    path.write_bytes(path.read_bytes().replace(b"Lavf", b"\xe9t\xe9 "))
    assert_shows(list(read_video(path)), views(2))


def test_a_gif_has_its_own_times(tmp_path):
    frames = [np.where(view > 127, np.uint8(255), np.uint8(0)) for view in views(3)]
    path = encode(tmp_path / "a.gif", frames, "gif", pixels="rgb8", ticks=[0, 1, 5])
    _, times, found = zip(*read_all(path), strict=True)
    assert_shows(found, frames)
    assert times == (0, 0.04, 0.2)


@pytest.mark.parametrize(("matrix", "show"), DISPLAYS)
def test_the_display_matrix_is_honoured(tmp_path, matrix, show):
    assert_shows(list(read_video(displayed(tmp_path / "a.mp4", matrix))), [*map(show, views(2))])


@pytest.mark.parametrize(("name", "codec"), [("a.ts", "libx264"), ("a.mjpeg", "mjpeg")])
def test_frames_keep_their_true_sizes(tmp_path, name, codec):
    path, truth = resized(tmp_path, name, codec)
    assert_shows(list(read_video(path)), truth)


@pytest.mark.parametrize(
    ("matrix", "red", "blue"), [(1, 0.2126, 0.0722), (6, 0.299, 0.114), (9, 0.2627, 0.0593)]
)
@pytest.mark.parametrize("full", [False, True])
def test_the_stated_colour_matrix_and_range_are_used(tmp_path, matrix, red, blue, full):
    b, g, r = colour = np.array([40, 200, 90])
    y = red * r + (1 - red - blue) * g + blue * b
    luma, chroma, black = (1, 1, 0) if full else (219 / 255, 224 / 255, 16)
    u, v = (b - y) / (2 - 2 * blue), (r - y) / (2 - 2 * red)
    stored = np.rint([black + luma * y, 128 + chroma * u, 128 + chroma * v]).astype(np.uint8)

    def state(target):
        target.colorspace, target.color_range = matrix, 1 + full
        return target

    def convert(frame):
        planes = np.broadcast_to(stored[:, None, None], (3, 16, 16)).copy()
        return state(av.VideoFrame.from_ndarray(planes, "yuv444p"))

    path = tmp_path / "a.mkv"
    encode(
        path,
        views(1, (16, 16)),
        "ffv1",
        pixels="yuv444p",
        prepare=lambda stream: state(stream.codec_context),
        convert=convert,
    )
    np.testing.assert_allclose(next(read_video(path))[8, 8], colour, atol=2)


@pytest.mark.parametrize(
    ("name", "codec", "pixels", "top"),
    [
        ("a.mkv", "ffv1", "gray16le", 1023),
        ("a.mkv", "ffv1", "gray12le", 4095),
        ("a.mov", "png", "gray16be", 65535),
        ("a.mkv", "ffv1", "gbrp10le", 1023),
        ("a.nut", "rawvideo", "rgb48le", 65535),
        ("a.mov", "exr", "grayf32le", 300),
    ],
)
def test_deep_grey_and_rgb_keep_their_values(tmp_path, name, codec, pixels, top):
    dtype = np.float32 if "f32" in pixels else np.uint16
    frames = [(view * (top / 255)).astype(dtype) for view in views(2)]
    frames = [frame[..., 1] for frame in frames] if "gray" in pixels else frames
    stored = frames if "gray" in pixels else [frame[..., ::-1] for frame in frames]
    path = encode(tmp_path / name, stored, codec, pixels=pixels, given=pixels)
    assert_shows(list(read_video(path)), frames, tolerance=1e-9)
