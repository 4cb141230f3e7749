"""Times, scores and returned flags in track files; the public writer; files of release 0.1.0."""

import json
import pickle
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pandas
import pytest
from numpy.testing import assert_array_equal

from tests.common.test_pickles import stored
from tests.trackfile.test_trackfile import EMPTY, VIDEO, both_formats, video_with_gaps
from tracker import TrackWriter, load_tracks

DATA = Path(__file__).parents[1] / "data"
TIMES = 1.7e9 + np.cumsum(np.random.default_rng(0).uniform(0, 0.1, 10))


def write(path, video, times):
    with TrackWriter(path) as out:
        for tracks, time in zip(video, times, strict=True):
            out.add(tracks, time=time)
    return path


@both_formats
def test_times_scores_and_returned_flags_survive_every_form(tmp_path, name):
    video = video_with_gaps()
    path = write(tmp_path / name, video, TIMES)
    history = pickle.loads(pickle.dumps(load_tracks(path)))
    assert_array_equal(history.times, TIMES, strict=True)
    assert history.returned.any() and history.source_frames is None
    assert (history.frame_size, history.fps, history.decoder) == (None, None, None)
    for saved, live, time in zip(history[2:], video[2:], TIMES[2:], strict=True):
        assert saved.time == time
        assert_array_equal(saved.scores, live.scores, strict=True)
        assert_array_equal(saved.returned, live.returned, strict=True)

    table = history.to_pandas()
    assert list(table) == ["frame", "id", "x", "y", "age", "time", "score", "returned"]
    table.sample(frac=1).to_csv(tmp_path / "pandas.csv", sep=";", decimal=",")
    again = load_tracks(tmp_path / "pandas.csv").to_pandas()
    again = again.sort_values(["frame", "id"], ignore_index=True)
    pandas.testing.assert_frame_equal(again, table, check_exact=True)
    copy = write(tmp_path / f"copy-{name}", history, history.times)
    assert copy.read_bytes() == path.read_bytes()


@pytest.mark.parametrize(
    ("name", "times"), [("t.npz", [-1, np.nan, 2, 3]), ("t.csv", [np.nan, np.nan, 2])]
)
def test_a_time_that_is_not_known_is_nan(tmp_path, name, times):
    assert_array_equal(load_tracks(write(tmp_path / name, VIDEO, [-1, None, 2, 3])).times, times)


@both_formats
def test_a_loop_that_fails_keeps_its_whole_frames(tmp_path, name):
    path = tmp_path / name
    path.write_bytes(b"earlier")
    with pytest.raises(KeyError), TrackWriter(path):
        raise KeyError
    assert path.read_bytes() == b"earlier"

    with pytest.raises(KeyboardInterrupt), TrackWriter(path, frame_size=(4, 3), fps=25) as out:
        out.add(VIDEO[1])
        for arguments, message in [
            ((VIDEO[2], 1.0), "has times, but the file's first frame has none"),
            ((video_with_gaps()[0],), "has scores"),
            ((VIDEO[2], "noon"), "time must be a number"),
            ((np.zeros((3, 2)),), "not ndarray"),
            ((SimpleNamespace(**vars(VIDEO[2]) | {"ages": [*"abc"]}),), "int|number"),
        ]:
            with pytest.raises((TypeError, ValueError), match=message):
                out.add(*arguments)
        out.add(VIDEO[2])
        raise KeyboardInterrupt
    history = load_tracks(path)
    assert [each.ids.tolist() for each in history] == [each.ids.tolist() for each in VIDEO[1:3]]
    assert name == "tracks.csv" or (history.frame_size, history.fps) == ((4, 3), 25)
    assert list(tmp_path.iterdir()) == [path]
    with pytest.raises(ValueError, match="is closed"):
        out.add(EMPTY)


@both_formats
def test_a_file_without_frames_loads(tmp_path, name):
    assert len(load_tracks(write(tmp_path / name, [], []))) == 0


@pytest.mark.parametrize(
    ("name", "cells", "cause"),
    [
        ("time", ("12:00:01", "12:00:01"), "line 2: time is '12:00:01'"),
        ("time", ("1", "2"), "the rows of frame 0 differ"),
        ("time", ('"1,250"',) * 2, "decimals or thousands"),
        ("score", ("1", "7"), "line 3: score is '7'"),
        ("returned", ("1", ""), "line 3: returned is ''"),
    ],
)
def test_someones_own_column_under_an_optional_name_costs_only_itself(tmp_path, name, cells, cause):
    path = tmp_path / "t.csv"
    path.write_text("frame,id,x,y,age,{}\n0,1,2.5,3,0,{}\n0,2,4,5,0,{}\n".format(name, *cells))
    with pytest.warns(UserWarning, match=f"t.csv: its {name} column is left out: .*{cause}"):
        history = load_tracks(path)
    assert history.to_pandas().to_numpy().tolist() == [[0, 1, 2.5, 3, 0], [0, 2, 4, 5, 0]]


@pytest.mark.parametrize("name", ["clip.npz", "clip.csv", "robust.npz", "robust.csv"])
def test_a_file_that_release_0_1_0_wrote_loads_whole(name):
    path = DATA / "records-0.1.0" / name
    history = load_tracks(path)
    with np.load(path.with_suffix(".npz")) as arrays:
        for field in ("frames", "ids", "points", "ages"):
            assert_array_equal(getattr(history, field), arrays[field], strict=True)
        if path.suffix == ".npz":
            assert history.settings == json.loads(str(arrays["settings"]))
            assert [*history.frame_size, history.fps] == [*arrays["frame_size"], arrays["fps"]]
    assert len(history) == 3
    assert history.times is history.scores is history.returned is history[1].time is None


def test_a_history_that_release_0_1_0_pickled_has_no_times():
    history, frame = stored("history"), stored("frame")
    assert history.times is history[0].time is frame.time is None
    assert list(history.to_pandas()) == ["frame", "id", "x", "y", "age"]
    assert not hasattr(frame, "scores") and not hasattr(history[0], "returned")
