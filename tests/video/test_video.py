"""read_video on files, folders and a stand-in camera."""

import gc
import os
import shutil
import struct
import subprocess
import sys
import threading
from pathlib import Path

import cv2
import numpy as np
import pytest
from skimage import data

from tests.support.systems import needs_posix
from tracker import read_video

ROOT = Path(__file__).parents[2]
PHOTO = np.ascontiguousarray(data.astronaut()[..., ::-1])


def view(index):
    return PHOTO[100:220, 100 + 2 * index : 260 + 2 * index]


def write_video(path, count=20):
    codec = "MJPG" if path.suffix == ".avi" else "mp4v"
    writer = cv2.VideoWriter(str(path), cv2.VideoWriter.fourcc(*codec), 25, (160, 120))
    for index in range(count):
        writer.write(view(index))
    writer.release()
    return path


def write_image(path, image):
    path.write_bytes(cv2.imencode(path.suffix, image)[1].tobytes())


def flat(level, dtype=np.uint8):
    return np.full((8, 12), level, dtype)


def read_until_error(source, match):
    frames = []
    with pytest.raises(ValueError, match=match):
        for frame in read_video(source):
            frames.append(frame)
    return frames


def needs(present, what):
    if not present:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"needs {what}; see .ci/run")


def decoder_threads():
    return {thread for thread in threading.enumerate() if thread.name == "tracker-decoder"}


def move_index_to_front(mp4):
    """Rearrange an MP4 as for streaming, where a truncated copy still opens."""
    media, index = mp4.index(b"mdat") - 4, mp4.rindex(b"moov") - 4
    moov = bytearray(mp4[index:])
    offsets = moov.index(b"stco") + 12
    for at in range(offsets, offsets + 4 * struct.unpack_from(">I", moov, offsets - 4)[0], 4):
        struct.pack_into(">I", moov, at, struct.unpack_from(">I", moov, at)[0] + len(moov))
    return mp4[:media] + moov + mp4[media:index]


@pytest.mark.parametrize("suffix", [".mp4", ".avi", ".mkv"])
def test_a_video_gives_every_frame_in_order_as_separate_arrays(tmp_path, suffix):
    video = read_video(write_video(tmp_path / f"clip{suffix}"))
    assert (video.fps, video.frame_count) == (25, 20)
    frames = list(video)
    assert len(frames) == 20
    for index, frame in enumerate(frames):
        assert frame.dtype == np.uint8
        assert cv2.absdiff(frame, view(index)).mean() < 6


@pytest.mark.parametrize(
    "name",
    [
        "my clip",
        "100%d %s",
        "vidéo 動画",
        pytest.param("12:30", marks=needs_posix("colon in names")),
    ],
)
def test_awkward_names_work(tmp_path, monkeypatch, name):
    monkeypatch.chdir(tmp_path)
    write_video(tmp_path / "clip.mp4", 3).rename(f"{name}.mp4")
    Path(name).mkdir()
    write_image(Path(name, f"{name}.png"), flat(7))
    assert len(list(read_video(f"{name}.mp4"))) == 3
    assert [frame[0, 0] for frame in read_video(name)] == [7]


@needs_posix("names in bytes")
def test_a_name_that_is_not_utf8_is_read(tmp_path):
    path = write_video(tmp_path / "clip.mp4", 3).rename(tmp_path / "vid\udce9o.mp4")
    assert len(list(read_video(path))) == 3


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("empty.mp4", b"", "is empty"),
        ("text.mp4", b"not a video\n" * 99, "not a video"),
        ("notes.txt", b"FFmpeg can play this\n" * 999, "not a video"),
        ("photo.png", b"\x89PNG", "give the folder"),
    ],
)
def test_a_file_that_is_no_video_is_refused_at_the_call(tmp_path, name, content, message):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(ValueError, match=message):
        read_video(tmp_path / name)


@needs_posix("mkfifo")
def test_a_pipe_is_read(tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    data = write_video(tmp_path / "clip.mkv").read_bytes()
    threading.Thread(target=pipe.write_bytes, args=(data,)).start()
    np.testing.assert_equal(
        list(read_video(pipe, step=7)), list(read_video(tmp_path / "clip.mkv"))[::7]
    )


def test_other_bad_sources_are_refused_at_the_call(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for source, error, message in [
        ("absent.mp4", FileNotFoundError, "absent.mp4"),
        ("0", FileNotFoundError, "pass the integer 0"),
        (tmp_path, ValueError, "no images"),
        ("", ValueError, "empty string"),
        (-1, ValueError, "camera index"),
        (None, TypeError, "source"),
        (True, TypeError, "source"),
    ]:
        with pytest.raises(error, match=message):
            read_video(source)


@pytest.mark.parametrize("zero_filled", [False, True])
@pytest.mark.parametrize("suffix", [".mp4", ".avi", ".mkv"])
def test_a_truncated_video_gives_its_frames_and_then_an_error(tmp_path, suffix, zero_filled):
    path = write_video(tmp_path / f"clip{suffix}", 60)
    whole = move_index_to_front(path.read_bytes()) if suffix == ".mp4" else path.read_bytes()
    path.write_bytes(whole)
    assert len(list(read_video(path))) == 60
    path.write_bytes(whole[: len(whole) // 2].ljust(len(whole) if zero_filled else 0, b"\0"))
    assert 10 < len(read_until_error(path, "truncated")) < 50


def test_an_mp4_that_lost_its_index_is_refused_at_the_call(tmp_path):
    path = write_video(tmp_path / "clip.mp4")
    path.write_bytes(path.read_bytes()[:-2000])
    with pytest.raises(ValueError, match="truncated"):
        read_video(path)


def test_damage_in_the_middle_is_not_taken_for_the_end(tmp_path):
    path = write_video(tmp_path / "clip.avi")
    content = bytearray(path.read_bytes())
    picture = content.index(b"\xff\xd8\xff", len(content) // 2)
    length = struct.unpack_from("<I", content, picture - 4)[0]
    content[picture : picture + length] = bytes(length)
    path.write_bytes(content)
    assert 5 < len(read_until_error(path, "damaged")) < 15


def test_a_whole_video_that_overstates_its_length_is_no_error(tmp_path):
    """Matroska counts frames from its duration, which a longer sound track stretches."""
    path = write_video(tmp_path / "clip.mkv")
    duration = b"\x44\x89\x88"
    content = path.read_bytes()
    path.write_bytes(
        content.replace(duration + struct.pack(">d", 800), duration + struct.pack(">d", 4000))
    )
    video = read_video(path)
    assert video.frame_count == 100
    assert len(list(video)) == 20


def test_a_video_that_lost_no_frames_is_no_error(tmp_path):
    path = write_video(tmp_path / "clip.avi")
    path.write_bytes(path.read_bytes()[:-40])
    assert len(list(read_video(path))) == 20


@pytest.mark.parametrize(
    ("cosine", "sine", "rotation"),
    [
        (0, 1, cv2.ROTATE_90_CLOCKWISE),
        (-1, 0, cv2.ROTATE_180),
        (0, -1, cv2.ROTATE_90_COUNTERCLOCKWISE),
    ],
)
def test_a_rotation_tag_is_honoured(tmp_path, cosine, sine, rotation):
    path = write_video(tmp_path / "phone.mp4", 3)
    content = bytearray(path.read_bytes())
    turn = (cosine << 16, sine << 16, 0, -sine << 16, cosine << 16, 0, 0, 0, 1 << 30)
    struct.pack_into(">9i", content, content.rindex(b"tkhd") + 44, *turn)
    path.write_bytes(content)
    upright = cv2.rotate(view(0), rotation)
    assert cv2.absdiff(next(read_video(path)), upright).mean() < 6


@pytest.mark.parametrize(
    "names",
    [
        ["1.png", "2.PNG", "9.JPG", "10.png", "100.tif"],
        ["Frame2.png", "frame10.png", "frame010b.png", "take1.9.png", "take1.10.png"],
        ["7.png", "7.05.png", "7.25.png", "7.5.png", "10.125.png"],
    ],
)
def test_a_folder_is_read_in_natural_order_without_stray_files(tmp_path, names):
    for index, name in enumerate(names):
        write_image(tmp_path / name, flat(40 * index))
    for stray in ("._1.png", ".DS_Store", "Thumbs.db", "times.txt"):
        (tmp_path / stray).write_bytes(b"stray")
    (tmp_path / "folder.png").mkdir()
    video = read_video(tmp_path)
    assert (video.fps, video.frame_count) == (None, 5)
    assert [frame[0, 0] for frame in video] == [0, 40, 80, 120, 160]


def test_images_stay_grey_or_bgr_and_lose_alpha(tmp_path):
    write_image(tmp_path / "1.png", view(0)[..., 0])
    write_image(tmp_path / "2.png", view(0))
    write_image(tmp_path / "3.png", cv2.cvtColor(view(0), cv2.COLOR_BGR2BGRA))
    for frame, wanted in zip(
        read_video(tmp_path), [view(0)[..., 0], view(0), view(0)], strict=True
    ):
        np.testing.assert_array_equal(frame, wanted)


def test_16_bit_colour_keeps_its_channels_and_loses_alpha(tmp_path):
    write_image(tmp_path / "1.png", view(0) * np.uint16(257))
    write_image(tmp_path / "2.png", cv2.cvtColor(view(0) * np.uint16(257), cv2.COLOR_BGR2BGRA))
    np.testing.assert_array_equal(list(read_video(tmp_path)), [view(0) * np.uint16(257)] * 2)


def test_exif_orientation_is_honoured(tmp_path):
    jpeg = cv2.imencode(".jpg", view(0))[1].tobytes()
    exif = b"Exif\0\0MM\0*" + struct.pack(">IHHHIHHI", 8, 1, 0x0112, 3, 1, 6, 0, 0)
    segment = b"\xff\xe1" + struct.pack(">H", len(exif) + 2) + exif
    (tmp_path / "1.jpg").write_bytes(jpeg[:2] + segment + jpeg[2:])
    upright = cv2.rotate(view(0), cv2.ROTATE_90_CLOCKWISE)
    assert cv2.absdiff(next(read_video(tmp_path)), upright).mean() < 6


@pytest.mark.parametrize("kept", [0, 0.5])
@pytest.mark.parametrize("suffix", [".png", ".jpg"])
def test_a_bad_image_is_named_after_the_frames_before_it(tmp_path, suffix, kept):
    for index in range(4):
        write_image(tmp_path / f"{index}{suffix}", view(index))
    bad = tmp_path / f"2{suffix}"
    bad.write_bytes(bad.read_bytes()[: int(kept * bad.stat().st_size)])
    assert len(read_until_error(tmp_path, f"2{suffix} is damaged")) == 2


class Camera:
    """Stands in for cv2.VideoCapture."""

    def __init__(self, frames):
        self.frames, self.reads, self.released = frames, 0, False
        self.read_ahead, self.clock = threading.Event(), lambda _: 0

    def isOpened(self):
        return self.frames > 0

    def get(self, name):
        return 30.0 if name == cv2.CAP_PROP_FPS else self.clock(self.reads)

    def read(self):
        self.reads += 1
        if self.reads > 2:
            self.read_ahead.set()
        return (True, view(0).copy()) if self.reads <= self.frames else (False, None)

    def release(self):
        self.released = True


def plug_in(monkeypatch, frames):
    camera = Camera(frames)
    monkeypatch.setattr(cv2, "VideoCapture", lambda _: camera)
    return camera


def test_an_absent_camera_is_refused_at_the_call(monkeypatch):
    plug_in(monkeypatch, 0)
    with pytest.raises(OSError, match="cannot open camera 3"):
        read_video(3)


@pytest.mark.parametrize(
    ("clock", "times"),
    [
        (lambda reads: 9000 + 10 * reads**2, [0, 0.08, 0.24]),
        (lambda reads: 40 * (reads - 1), [None, 0.08, 0.16]),
        (lambda _: 0, [None] * 3),
        (lambda _: -1, [None] * 3),
    ],
)
def test_a_camera_has_its_own_times_or_none(monkeypatch, clock, times):
    plug_in(monkeypatch, 9).clock = clock
    video = read_video(0, stop=5, step=2)
    assert [(video.index, video.time) for _ in video] == list(zip([0, 2, 4], times, strict=True))


def test_an_unplugged_camera_is_an_error(monkeypatch):
    camera = plug_in(monkeypatch, 5)
    with pytest.raises(OSError, match="after 5 frames"):
        list(read_video(0))
    assert camera.released


@pytest.mark.parametrize("ending", ["close", "with", "drop", "cycle"])
def test_decoding_runs_a_little_ahead_and_ends_with_the_iterator(monkeypatch, ending):
    camera = plug_in(monkeypatch, 10**6)
    others = decoder_threads()
    video = read_video(0)
    next(video)
    assert camera.read_ahead.wait(30)
    if ending == "close":
        video.close()
        assert list(video) == []
    elif ending == "with":
        with video:
            pass
    elif ending == "drop":
        del video
    else:
        video.cycle = video
        del video
        gc.collect()
    assert camera.released
    assert camera.reads <= 4
    assert decoder_threads() <= others


def run_python(code, *arguments, before=()):
    command = [*before, sys.executable, "-c", code, *arguments]
    environment = os.environ | {"OPENBLAS_NUM_THREADS": "1"}  # whose idle threads spin at the start
    return subprocess.run(
        command, cwd=ROOT, env=environment, capture_output=True, text=True, timeout=120
    )


def test_exit_with_an_open_video_is_clean(tmp_path):
    code = "import sys, tracker; video = tracker.read_video(sys.argv[1]); next(video)"
    result = run_python(code, write_video(tmp_path / "clip.mp4"))
    assert (result.returncode, result.stderr) == (0, "")


def test_importing_the_package_loads_no_decoder_or_file_lock():
    result = run_python(
        "import sys, tracker; print({'av', 'filelock', 'tifffile'} & sys.modules.keys())"
    )
    assert result.stdout == "set()\n"


def test_frames_can_be_shown_in_a_window():
    """`cv2.imshow` hangs for good if PyAV was imported before cv2."""
    folder = ROOT / ".venv" / "gui-cv2"
    needs(shutil.which("xvfb-run") and folder.is_dir(), "Xvfb and a cv2 with windows")
    code = """
import sys
sys.path.insert(0, sys.argv[1])
from tracker import read_video, sample_video
video = read_video(sample_video(), stop=5)
import cv2
for frame in video:
    cv2.imshow("video", frame)
    cv2.waitKey(1)
print(video.index, cv2.__file__.startswith(sys.argv[1]))
"""
    result = run_python(code, folder, before=["xvfb-run", "--auto-servernum", "timeout", "60"])
    assert result.stdout == "4 True\n", result.stderr


def test_a_forked_child_gets_an_error_and_does_not_hang(tmp_path, monkeypatch):
    with read_video(write_video(tmp_path / "clip.mp4")) as video:
        monkeypatch.setattr(os, "getpid", lambda: -1)
        with pytest.raises(RuntimeError, match="fork"):
            next(video)
