"""Writing and loading track files."""

import contextlib
import errno
import functools
import json
import os
import pickle
import stat
import tracemalloc
from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support import clips
from tests.support.systems import WINDOWS, symlink
from tracker import FeatureTracker, load_tracks
from tracker._trackfile import Recording, csv_format, write_tracks

RECORDING = Recording((640, 480), 29.97, {"window": 21, "detector": "harris"})
both_formats = pytest.mark.parametrize("name", ["tracks.npz", "tracks.csv"])


def tracks(ids, points, ages):
    points = np.array(points, np.float32).reshape(-1, 2)
    return SimpleNamespace(
        ids=np.array(ids, np.int64), points=points, ages=np.array(ages, np.int32)
    )


EMPTY = tracks([], [], [])
VIDEO = [
    EMPTY,
    tracks([5, 2, 2**40], [[1.5, 2.25], [10, 20], [1200.125, 4]], [0, 0, 0]),
    tracks([5, 2**40, 7], [[2.5, 3.25], [1201.5, 5], [0, 0.0625]], [1, 1, 0]),
    EMPTY,
]


def save(path, video=VIDEO):
    with write_tracks(path, RECORDING) as writer:
        for frame in video:
            writer.add(frame)
    return path


@functools.cache
def video_with_gaps():
    """Results of robust mode, on a clip whose left half is hidden twice."""
    klt = FeatureTracker(40, mode="robust", backend="cpu")
    frames = clips.steady("astronaut", 10, (192, 144), seed=0).frames
    for index in (3, 4, 7):
        frames[index][:, :96] = 128
    return [klt.update(frame) for frame in frames]


@both_formats
def test_rows_round_trip(tmp_path, name):
    history = load_tracks(str(save(tmp_path / name)))
    np.testing.assert_array_equal(history.frames, np.int32([1, 1, 1, 2, 2, 2]), strict=True)
    for field in ("ids", "points", "ages"):
        wanted = np.concatenate([getattr(frame, field) for frame in VIDEO])
        np.testing.assert_array_equal(getattr(history, field), wanted, strict=True)
        assert not getattr(history, field).flags.writeable
    assert pickle.loads(pickle.dumps(history)).ids.tolist() == history.ids.tolist()


@both_formats
def test_a_frame_has_previous_points_and_lost_ids(tmp_path, name):
    history = load_tracks(save(tmp_path / name))
    assert len(history[0]) == 0
    assert history[2].ids.tolist() == [5, 2**40, 7]
    assert history[2].previous.tolist() == [[1.5, 2.25], [1200.125, 4], [0, 0.0625]]
    assert history[2].lost_ids.tolist() == [2]
    assert history[1 - len(history)].ids.tolist() == [5, 2, 2**40]
    with pytest.raises(IndexError, match="no frame 4"):
        history[4]


@both_formats
def test_ids_with_gaps_round_trip(tmp_path, name):
    video = video_with_gaps()
    history = load_tracks(save(tmp_path / name, video))
    before = EMPTY
    for saved, live in zip(history, video, strict=True):
        for field in ("ids", "points", "ages", "lost_ids"):
            np.testing.assert_array_equal(getattr(saved, field), getattr(live, field), strict=True)
        returned = (saved.ages > 0) & ~np.isin(saved.ids, before.ids)
        np.testing.assert_array_equal(returned, live.returned)
        previous = np.where(returned[:, None], live.points, live.previous)
        np.testing.assert_array_equal(saved.previous, previous)
        before = saved

    points, visible, ids = history.to_dense()
    for index, live in enumerate(video):
        np.testing.assert_array_equal(ids[visible[:, index]], live.ids)
        np.testing.assert_array_equal(points[visible[:, index], index], live.points)
    assert np.isnan(points[~visible]).all()

    twice = np.intersect1d(*(video[index].ids[video[index].returned] for index in (5, 8)))[0]
    assert [index for index, saved in enumerate(history) if twice in saved.lost_ids] == [3, 7]
    frames = history.frames[history.ids == twice]
    np.testing.assert_array_equal(history.ages[history.ids == twice], frames - frames[0])


def test_an_npz_keeps_empty_frames_and_the_details(tmp_path):
    history = load_tracks(save(tmp_path / "tracks.npz"))
    assert [len(frame) for frame in history] == [0, 3, 3, 0]
    assert (history.frame_size, history.fps) == ((640, 480), 29.97)
    assert history.settings == RECORDING.settings
    assert repr(history) == "<TrackHistory: 4 frames, 6 observations>"


def test_an_npz_that_names_no_decoder_is_from_opencv(tmp_path):
    with np.load(save(tmp_path / "tracks.npz")) as arrays:
        others = {name: array for name, array in arrays.items() if name != "decoder"}
    np.savez(tmp_path / "old.npz", **others)
    np.savez(tmp_path / "new.npz", **others, decoder="nvdec")
    assert load_tracks(tmp_path / "old.npz").decoder == "opencv"
    assert load_tracks(tmp_path / "new.npz").decoder == "nvdec"


def test_the_npz_layout_is_as_documented(tmp_path):
    with np.load(save(tmp_path / "tracks.npz"), allow_pickle=False) as arrays:
        assert json.loads(str(arrays["settings"])) == RECORDING.settings
        assert arrays["format_version"] == 1
        layout = {name: (array.dtype, array.shape) for name, array in arrays.items()}
    del layout["settings"]
    assert layout == {
        "format_version": (np.int64, ()),
        "frame_count": (np.int64, ()),
        "frame_size": (np.int64, (2,)),
        "fps": (np.float64, ()),
        "decoder": (np.dtype("U6"), ()),
        "frames": (np.int32, (6,)),
        "ids": (np.int64, (6,)),
        "points": (np.float32, (6, 2)),
        "ages": (np.int32, (6,)),
    }


def test_the_csv_layout_is_as_documented(tmp_path):
    lines = save(tmp_path / "tracks.csv").read_bytes().split(b"\n")
    assert lines[:3] == [b"frame,id,x,y,age", b"1,5,1.5,2.25,0", b"1,2,10,20,0"]


@pytest.mark.parametrize(("name", "frames"), [("tracks.npz", 2), ("tracks.csv", 0)])
def test_a_video_without_tracks_loads(tmp_path, name, frames):
    history = load_tracks(save(tmp_path / name, [EMPTY, EMPTY]))
    assert (len(history), history.points.shape) == (frames, (0, 2))


@settings(max_examples=50, deadline=None, database=None)
@given(st.lists(st.tuples(*[st.floats(-65536, 65536, width=32)] * 2), min_size=1))
def test_csv_points_round_trip_exactly(tmp_path_factory, points):
    frame = tracks(range(len(points)), points, [0] * len(points))
    path = save(tmp_path_factory.getbasetemp() / "exact.csv", [frame])
    assert load_tracks(path).points.tobytes() == frame.points.tobytes()


@both_formats
def test_memory_is_flat_in_the_length(tmp_path, name):
    frame = tracks(range(100), np.ones((100, 2)), [0] * 100)
    peaks = []
    for length in (200, 800):
        tracemalloc.start()
        save(tmp_path / name, [frame] * length)
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[1] < peaks[0] + 200_000  # the extra rows hold 1,440,000 bytes


@both_formats
def test_an_earlier_file_is_untouched_until_the_end_and_after_an_error(tmp_path, name):
    path = tmp_path / name
    path.write_bytes(b"earlier")
    with pytest.raises(KeyboardInterrupt), write_tracks(path, RECORDING) as writer:
        writer.add(VIDEO[1])
        assert path.read_bytes() == b"earlier"
        raise KeyboardInterrupt
    assert path.read_bytes() == b"earlier"
    assert list(tmp_path.iterdir()) == [tmp_path / name]


@both_formats
def test_a_disk_that_fills_at_the_last_moment_leaves_the_earlier_file(tmp_path, monkeypatch, name):
    def fail(_):
        raise OSError(errno.ENOSPC, "No space left on device")

    (tmp_path / name).write_bytes(b"earlier")
    monkeypatch.setattr(os, "fsync", fail)
    with pytest.raises(OSError, match="No space"):
        save(tmp_path / name)
    assert (tmp_path / name).read_bytes() == b"earlier"
    assert list(tmp_path.iterdir()) == [tmp_path / name]


def test_permissions_and_links_are_those_of_an_ordinary_write(tmp_path):
    (tmp_path / "ordinary").write_bytes(b"")
    path = save(tmp_path / "tracks.npz")
    assert path.stat().st_mode == (tmp_path / "ordinary").stat().st_mode
    path.chmod(0o640)
    symlink(path, tmp_path / "link.npz")
    save(tmp_path / "link.npz", [EMPTY])
    assert len(load_tracks(path)) == 1
    assert stat.S_IMODE(path.stat().st_mode) == (0o666 if WINDOWS else 0o640)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"format_version": 2, "ids": None}, "version is 2.*upgrade"),
        ({"format_version": None}, "not a track file"),
        ({"ages": None}, "'ages' is missing"),
        ({"points": np.zeros((5, 2))}, r"'points' is float64 \(5, 2\)"),
        ({"ids": np.zeros(6)}, "'ids' is float64"),
        ({"frames": [2, 2, 2, 1, 1, 1]}, "rising order"),
        ({"frame_count": 2}, "too few"),
        ({"settings": np.array({}, object)}, "pickle"),
    ],
)
def test_a_wrong_npz_is_refused(tmp_path, changes, message):
    with np.load(save(tmp_path / "tracks.npz")) as arrays:
        changed = {
            name: value for name, value in {**arrays, **changes}.items() if value is not None
        }
    np.savez(tmp_path / "changed.npz", **changed)
    with pytest.raises(ValueError, match=f"changed.npz: .*{message}"):
        load_tracks(tmp_path / "changed.npz")


def test_a_damaged_or_missing_npz_is_refused(tmp_path):
    path = save(tmp_path / "tracks.npz")
    whole = path.read_bytes()
    flipped = whole.replace(np.float32(1200.125).tobytes(), bytes(4))
    for content in (b"", whole[: len(whole) // 2], flipped):
        path.write_bytes(content)
        with pytest.raises(ValueError, match=r"truncated|damaged"):
            load_tracks(path)
    with pytest.raises(FileNotFoundError):
        load_tracks(tmp_path / "absent.npz")


@pytest.mark.parametrize(
    ("good", "bad"),
    [(b"'<f4'", b"'<f2'"), (b"'<f4'", b"',f4'"), (b"(3000, 2), }", b"(3000, 2), {")],
)
def test_a_damaged_header_of_a_long_array_is_refused(tmp_path, good, bad):
    rows = np.arange(3000)
    path = save(tmp_path / "tracks.npz", [tracks(rows, np.c_[rows, rows], rows)])
    path.write_bytes(path.read_bytes().replace(good, bad))
    with pytest.raises(ValueError, match="damaged"):
        load_tracks(path)


def test_no_damage_to_an_npz_directory_is_misread(tmp_path):
    path = save(tmp_path / "tracks.npz")
    whole, expected = path.read_bytes(), load_tracks(path)
    for at in range(whole.index(b"PK\1\2"), len(whole)):
        path.write_bytes(whole[:at] + bytes([whole[at] ^ 0x40]) + whole[at + 1 :])
        with contextlib.suppress(ValueError):
            np.testing.assert_array_equal(load_tracks(path).points, expected.points)


PLAIN = "frame,id,x,y,age\n0,1000,12.125,3.5,0\n1,1000,1300.25,4,1\n"


@pytest.mark.parametrize(
    "content",
    [
        PLAIN.replace("\n", "\r\n").encode("utf-8-sig"),
        PLAIN.replace("\n", "\r").encode(),
        PLAIN.replace(",", "\t").encode("utf-16"),
        ("sep=;\n" + PLAIN.replace(",", ";").replace(".", ",")).encode(),
        ("Vidéo 3,,,,\n,,,,\n" + PLAIN + ",,,,\n\n").encode("cp1252"),
        b'"frame","id","x","y","age"\n0,1000,"12,125","3,5",0\n1,1000,"1300,25",4,1',
        b" Age, Y , X,ID,Frame,note\n1,4,1300.25,1000,1,late\n0,3.5,12.125,1000,0\n",
        b",frame,id,x,y,age\n0,0.0,1.00E+03,12.125,3.5,0.0\n1,1.0,1000.0,1300.25,4.0,1.0\n",
    ],
)
def test_a_csv_saved_by_a_spreadsheet_loads(tmp_path, content):
    (tmp_path / "tracks.csv").write_bytes(content)
    history = load_tracks(tmp_path / "tracks.csv")
    assert history.points.tolist() == [[12.125, 3.5], [1300.25, 4]]
    assert history.frames.tolist() == history.ages.tolist() == [0, 1]
    assert history.ids.tolist() == [1000, 1000]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "no header row"),
        ("0,1,2.5,3.5,0\n", "no header row"),
        ("frame,id,x,y\n0,1,2,3\n", "lacks age"),
        ("frame,id,x,x,y,age\n", "two columns are named 'x'"),
        (PLAIN + "2,1000,14", "line 4: .* this row 3"),
        (PLAIN + "2,1000,14,5,4,5,2\n", "line 4: .* this row 7"),
        (PLAIN + "2,1000,,4,2\n", "line 4: x is ''"),
        (PLAIN + "2,1000,nan,4,2\n", "line 4: x is 'nan'"),
        (PLAIN + "2,1000,12. Mai,4,2\n", "line 4: x is '12. Mai'"),
        (PLAIN + "2,1000,123456001,4,2\n", "dropped its decimal point"),
        (PLAIN + "2.5,1000,1,4,2\n", "whole number"),
        (PLAIN + "-1,1000,1,4,2\n", "out of range"),
        (PLAIN + '2,"1,000",1,4,2\n', "one decimal mark"),
        (PLAIN + "1,1000,1,4,2\n", "id 1000 has two rows in frame 1"),
        ("frame;id;x;y;age\n0;1;123.456.001;4;0\n", "not a plain number"),
        ("frame;id;x;y;age\n0;1;1.234;4;0\n", "decimals or thousands"),
        ('frame,id,x,y,age\n0,1,"1,234",4,0\n', "decimals or thousands"),
    ],
)
def test_a_csv_that_could_be_misread_is_refused_with_the_cause(tmp_path, text, message):
    (tmp_path / "tracks.csv").write_text(text)
    with pytest.raises(ValueError, match=f"tracks.csv: .*{message}"):
        load_tracks(tmp_path / "tracks.csv")


def test_a_csv_as_long_as_a_full_sheet_gives_a_warning(tmp_path, monkeypatch):
    monkeypatch.setattr(csv_format, "_SPREADSHEET_ROWS", 3)
    (tmp_path / "tracks.csv").write_text(PLAIN)
    with pytest.warns(UserWarning, match="later rows are lost"):
        load_tracks(tmp_path / "tracks.csv")
