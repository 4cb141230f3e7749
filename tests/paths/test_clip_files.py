"""`follow_points` on files and live sources."""

import shutil

import cv2
import numpy as np
import psutil
import pytest
import tifffile

from tests.support.followers import witness  # noqa: F401
from tests.support.media import encode, views
from tests.support.servers import LOGIN, Http, serving
from tests.video.test_video import decoder_threads, plug_in
from tracker import follow_points, read_video

# ruff: noqa: F811
COUNT = 60


@pytest.fixture(autouse=True)
def on_the_cpu(monkeypatch):
    monkeypatch.setenv("TRACKER_BACKEND", "cpu")


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder, frames = tmp_path_factory.mktemp("clips"), views(COUNT, (48, 32))
    encode(folder / "a.mp4", frames)
    encode(folder / "sound.mkv", frames, sound=4)  # so its stated length is too great
    tifffile.imwrite(folder / "a.tif", np.stack(frames))
    (folder / "images").mkdir()
    for number, frame in enumerate(frames):
        cv2.imwrite(str(folder / "images" / f"{number}.png"), frame)
    return folder


def queries(*frames):
    return [[frame, 5, 5] for frame in frames]


@pytest.mark.parametrize("name", ["a.mp4", "a.tif", "images"])
def test_a_path_or_a_slice_gives_the_frames_of_read_video(folder, witness, name):
    frames = list(read_video(folder / name))
    follow_points(folder / name, queries(55, 40))
    witness.assert_saw(frames, 40, 55)
    for start, stop, step in (4, 50, 3), (-20, -2, None):
        part = frames[start:stop:step]
        with read_video(folder / name, start=start, stop=stop, step=step) as video:
            follow_points(video, queries(2, 11))
            witness.assert_saw(part, 2, 11)
            assert follow_points(video, []).points.shape == (0, len(part), 2)


def test_an_address_is_read_twice(folder, witness, monkeypatch):
    monkeypatch.delenv("http_proxy", raising=False)
    with serving(Http, folder=folder) as server:
        address = f"http://{LOGIN}@{server.host}/a.mp4"
        follow_points(address, queries(55, 40))
        with pytest.raises(ValueError, match="frames are 0 to 59"):
            follow_points(address, queries(60))
    witness.assert_saw(list(read_video(folder / "a.mp4")), 40, 55)


def test_a_video_that_is_partly_read_is_refused(folder):
    with read_video(folder / "a.mp4") as video:
        next(video)
        with pytest.raises(ValueError, match="read as far as frame 0"):
            follow_points(video, queries(0))


@pytest.mark.parametrize("name", ["a.mp4", "sound.mkv", "images"])
@pytest.mark.parametrize("frames", [(0, COUNT), (COUNT, 900)])
def test_a_query_past_the_end_is_refused_before_any_work(folder, witness, name, frames):
    with pytest.raises(ValueError, match="is in frame 60, but the clip's frames are 0 to 59"):
        follow_points(folder / name, queries(*frames))
    assert not witness.steps


def test_a_camera_needs_a_stop(witness, monkeypatch):
    camera = plug_in(monkeypatch, 10**9)
    with pytest.raises(ValueError, match="camera 0 has no end"):
        follow_points(0, queries(0))
    assert camera.released
    plug_in(monkeypatch, 10**9)
    assert follow_points(read_video(0, stop=5), queries(2)).visible.shape == (1, 5)
    assert [number for number, _ in witness.steps] == [2, 3, 4, 2, 1, 0]


def test_faults_are_named(folder, witness, tmp_path):
    whole = (folder / "sound.mkv").read_bytes()
    (tmp_path / "cut.mkv").write_bytes(whole[: len(whole) * 2 // 3])
    with pytest.raises(ValueError, match=r"cut\.mkv is truncated: it breaks off after \d+ frames"):
        follow_points(tmp_path / "cut.mkv", queries(0))
    assert len(follow_points(read_video(tmp_path / "cut.mkv", stop=5), queries(4)).points[0]) == 5

    images = shutil.copytree(folder / "images", tmp_path / "images")
    cv2.imwrite(str(images / "7.png"), views(1, (40, 32))[0])
    for frame in 0, 20:  # in either pass
        with pytest.raises(ValueError, match=r"7\.png: it is 40x32 .* other frames are 48x32"):
            follow_points(images, queries(frame))


def test_a_file_that_is_cut_between_the_passes_is_an_error(folder, witness, tmp_path):
    path = shutil.copy(folder / "a.mp4", tmp_path)
    short = encode(tmp_path / "short.mp4", views(20, (48, 32)))
    witness.on_step = lambda number: number == COUNT - 1 and short.replace(path)
    with pytest.raises(ValueError, match=r"a\.mp4 changed while it was being read"):
        follow_points(path, queries(25))


@pytest.mark.parametrize("at", [50, 20])  # forward, and backward
def test_ctrl_c_leaves_no_thread_and_no_open_file(folder, witness, at):
    def interrupt(number):
        if number == at:
            raise KeyboardInterrupt

    witness.on_step, others = interrupt, decoder_threads()
    with pytest.raises(KeyboardInterrupt) as caught:
        follow_points(folder / "a.mp4", queries(40))
    assert caught.tb and decoder_threads() <= others
    assert not [file for file in psutil.Process().open_files() if file.path.endswith("a.mp4")]
