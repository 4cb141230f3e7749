"""The video writer behind --video."""

import numpy as np
import pytest

from tests.support.films import TIMES, assert_suits_a_browser, av, frame_times
from tests.support.systems import WINDOWS
from tracker._video.writer import VideoWriter, read_comment

COLOURS = np.uint8([[200, 30, 30], [30, 200, 30], [30, 30, 200], [0, 0, 0], [255, 255, 255]])
PICTURE = np.tile(COLOURS.repeat(15, axis=0), (31, 1, 1))
AWKWARD_NAME = "12.30 %d 動画" if WINDOWS else "12:30 %d \udcff"


def write(path, times, fps):
    with VideoWriter(path, (75, 31), fps, "a note") as writer:
        for time in times:
            writer.add(PICTURE, time)
    return path


@pytest.mark.parametrize("suffix", [".mp4", ".mov", ".mkv", ".avi"])
def test_each_container_keeps_the_colours_the_times_and_the_comment(tmp_path, suffix):
    path = write(tmp_path / f"{AWKWARD_NAME}{suffix}", 7 + TIMES, 25)
    times = np.arange(12) / 25 if suffix == ".avi" else TIMES
    np.testing.assert_allclose(frame_times(path), times, atol=1e-6)
    assert read_comment(path) == "a note"
    with av.open(str(path)) as file:
        assert file.duration / 1e6 == pytest.approx(times[-1] + 1 / 25)
        shown = next(file.decode(video=0)).to_ndarray(format="bgr24")
    assert shown.shape == (32, 76, 3)
    np.testing.assert_allclose(shown[15, 7::15], COLOURS, atol=6)
    if suffix != ".avi":
        assert_suits_a_browser(path)


@pytest.mark.parametrize("suffix", [".mp4", ".mkv"])
@pytest.mark.parametrize(
    ("times", "fps", "expected"),
    [
        ([None] * 3, None, [0, 0.05, 0.1]),
        ([None] * 3, 0.2, [0, 5, 10]),
        ([0, None, 0.3], 10, [0, 0.1, 0.3]),
        ([0, 0.1, 0.1, 0.05, 0.4], 10, [0, 0.1, 0.1, 0.1, 0.4]),
        ([9, 9.1, 0, 0.1], 10, [0, 0.1, 0.2, 0.3]),
        ([0, 1e-6, 2e-6], 1e6, [0, 0, 0]),
        ([0, 1e6], 1e-6, [0, 3600]),
    ],
)
def test_odd_times_lose_no_frame(tmp_path, suffix, times, fps, expected):
    found = frame_times(write(tmp_path / f"o{suffix}", times, fps))
    np.testing.assert_allclose(found, expected, atol=0.0025)
    assert (np.diff(found) > 0).all()
