"""Times, parts of a video, deep frames, stacks and addresses, through the command."""

import functools
import shutil
import signal
import threading
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import cv2
import numpy as np
import pytest
import tifffile
from numpy.testing import assert_allclose, assert_array_equal

from tests.cli.test_cli import (  # noqa: F401
    FRAMES,
    before_update,
    error_line,
    files,
    run,
    view,
    workplace,
)
from tests.support import films
from tests.support.folder_runs import outputs, statuses
from tracker import FeatureTracker, load_tracks, read_video, track_videos


def assert_follows_the_pan(history, frames=FRAMES):
    last = history[frames - 1]
    kept = last.ages == frames - 1
    assert len(history) == frames and kept.sum() > 20
    assert_allclose(np.median((last.points - last.previous)[kept], axis=0), [-2, 0], atol=0.1)


@pytest.mark.parametrize("name", ["t.npz", "t.csv"])
@pytest.mark.parametrize(
    ("options", "numbers"),
    [("", None), ("--start 3 --stop -1 --step 2", [3, 5, 7, 9]), ("--start -2", [10, 11])],
)
def test_the_file_and_the_overlay_have_the_sources_times(name, options, numbers):
    assert run(f"track {films.write_uneven('a.mp4')} -o {name} --video o.mp4 {options}") == 0
    history, times = load_tracks(name), films.TIMES[numbers or slice(None)]
    assert_allclose(history.times, times, atol=1e-9)
    assert_array_equal(history.source_frames, numbers)
    assert_allclose(films.frame_times("o.mp4"), times - times[0], atol=1e-4)
    first = list(read_video("a.mp4"))[numbers[0] if numbers else 0]
    assert_array_equal(history[0].points, FeatureTracker().update(first).points)


def test_a_rerun_notices_another_part_or_range():
    (result,) = track_videos("clip.avi", "out", step=2, max_features=5)
    assert load_tracks(result.output).fps == 12.5
    assert statuses("clip.avi", "out", start=0, step=2, max_features=5) == ["skipped"]
    for change in {}, {"stop": 3}, {"stop": 3, "value_range": (-10, 300)}:
        assert statuses("clip.avi", "out", max_features=5, **change) == ["tracked"]
    before = result.output.stat().st_ino
    assert run("track clip.avi -o out --max-features 5 --stop 3 --value-range -10 300") == 0
    assert result.output.stat().st_ino == before


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--start 99", "clip.avi has no frames between"),
        ("--start 5 --stop 5", "leaves no frames"),
        ("--step -1", "step must be"),
        ("--value-range 5 -5", "low < high"),
        ("--value-range nan 1", "finite"),
    ],
)
def test_a_bad_part_or_range_is_refused(capfd, options, message):
    assert run(f"track clip.avi -o t.npz {options}") == 1
    assert message in error_line(capfd) and not Path("t.npz").exists()


def test_a_change_of_size_is_named_by_its_frame_in_the_source(capfd):
    frames = [view(index, 160 if index < 5 else 120) for index in range(8)]
    Path("a.mjpeg").write_bytes(b"".join(cv2.imencode(".jpg", f)[1].tobytes() for f in frames))
    assert run("track a.mjpeg -o t.npz --video o.mp4 --start 2") == 1
    assert "frame 5 of a.mjpeg is 120x120, but the frames before it are 160x120" in error_line(
        capfd
    )
    assert len(load_tracks("t.npz")) == len(films.frame_times("o.mp4")) == 3


def test_a_signed_stack_is_tracked_and_drawn_in_a_given_range():
    frames = np.int16([view(index)[..., 1] for index in range(FRAMES)])
    tifffile.imwrite("a.tif", 4 * frames - 2000)
    assert run("track a.tif -o t.npz --video o.mp4 --value-range -2e3 -980") == 0
    history = load_tracks("t.npz")
    assert_follows_the_pan(history)
    assert history.settings["value_range"] == [-2000, -980] and history.times is None
    assert np.median(np.abs(next(read_video("o.mp4"))[..., 1] - frames[0])) < 5


def test_a_float_stack_with_holes_needs_no_range():
    frames = 285 + np.float32([view(index)[..., 1] for index in range(FRAMES)]) / 20
    frames[:, :8, :8] = np.nan
    tifffile.imwrite("a.tif", frames)
    assert run("track a.tif -o t.npz --video o.mp4") == 0
    assert_follows_the_pan(load_tracks("t.npz"))
    shown = next(read_video("o.mp4"))[8:, :, 1]
    assert shown.std() > 30 and np.corrcoef(shown.ravel(), frames[0, 8:].ravel())[0, 1] > 0.8
    assert run("bench a.tif --seconds 0.01 --max-features 10") == 0


def test_a_folders_stacks_are_one_recording_unless_they_lie_among_videos():
    Path("stacks").mkdir()
    for part in (0, 1):
        tifffile.imwrite(f"stacks/{part}.tif", [view(6 * part + n)[..., 1] for n in range(6)])
    with pytest.warns(UserWarning, match="parts of one recording"):
        (result,) = track_videos("stacks", "out")
    assert_follows_the_pan(load_tracks(result.output))
    for name in ("a.avi", "b.avi"):
        shutil.copy("clip.avi", f"stacks/{name}")
    assert [each.frames for each in track_videos("stacks", "out")] == [6, 6, FRAMES, FRAMES]


@pytest.fixture
def site():
    """The address of the current folder, with a login."""

    class Handler(SimpleHTTPRequestHandler):
        def log_message(self, *_):
            pass

    handler = functools.partial(Handler, directory=Path.cwd())
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield f"http://me:SECRET@127.0.0.1:{server.server_port}"
        server.shutdown()


def test_an_address_is_tracked_and_its_secrets_go_nowhere(site, capfd):
    good, other, absent = (
        f"{site}/{name}SECRET" for name in ("clip.avi?t=", "clip.avi?u=", "no?t=")
    )
    for arguments, status in [
        (f"{good} -o t.npz --video o.mp4", 0),
        (f"{good} {other} {absent} -o out --jobs 1", 1),
        (f"{absent} -o t.npz", 1),
        (f"{good} -o t.npz --stop -1", 1),
        (f"clip.avi -o {good}", 1),
        (f"clip.avi -o t.npz --video {good}", 1),
        (f"clip.avi -o t.npz --wrong {good}", 2),
        (f"-o t.npz --max-frames {good}", 2),
    ]:
        assert run(f"track {arguments}") == status, arguments
    assert run(f"bench {good}") == 1
    assert len(outputs()) == 2 and all(name.startswith("clip-") for name in outputs())
    for path in ("t.npz", *Path("out").glob("*.npz")):
        assert_follows_the_pan(load_tracks(path))
        assert_allclose(load_tracks(path).times, np.arange(FRAMES) / 25)

    results = track_videos([good, absent, Path(good)], "out")
    assert [each.status for each in results] == ["skipped", "failed", "failed"]
    assert results[0].input == site.replace("me:SECRET@", "") + "/clip.avi"
    everything = repr([capfd.readouterr(), results, files(), list(Path().rglob("*"))])
    assert "SECRET" not in everything and "S\\x00\\x00\\x00E" not in everything


def test_ctrl_c_is_the_ordinary_end_of_a_stream_without_a_length(site, monkeypatch):
    frames = (cv2.imencode(".jpg", view(index))[1].tobytes() for index in range(FRAMES))
    Path("live.mjpeg").write_bytes(b"".join(frames))
    before_update(monkeypatch, 4, lambda: signal.raise_signal(signal.SIGINT))
    assert run(f"track {site}/live.mjpeg -o t.npz") == 0
    assert_follows_the_pan(load_tracks("t.npz"), 5)
