"""feature-tracker follow."""

import csv
import signal
from pathlib import Path

import numpy as np
import pytest

from tests.cli.test_cli import FRAMES, error_line, files, run, workplace  # noqa: F401
from tests.support.followers import witness  # noqa: F401
from tests.support.media import encode, views
from tests.support.systems import symlink
from tests.video.test_video import plug_in
from tracker import TrackWriter, draw_tracks, follow_points, load_tracks, read_video
from tracker._video.writer import VideoWriter

# ruff: noqa: F811
QUERIES = [[0, 60, 40], [6, 90.5, 70]]
FOLLOW = "follow clip.avi --points p.csv"
both_formats = pytest.mark.parametrize("name", ["t.npz", "t.csv"])


@pytest.fixture(autouse=True)
def points(workplace):
    text = 'id;Frame;X;Y;Name\n9;0;60;40;"=1+1; 100% ""é"""\n4;6;90,5;70;\n'
    Path("p.csv").write_text(text, encoding="utf-8-sig")


def test_the_points_move_with_the_picture(capfd):
    assert run(f"{FOLLOW} -o t.npz --stop 8") == 0
    out, err = capfd.readouterr()
    assert out.startswith("2 points through 8 frames, 100.0% visible (cpu") and not err
    history = load_tracks("t.npz")
    truth = [[[x - 2 * (now - frame), y] for now in range(8)] for frame, x, y in QUERIES]
    np.testing.assert_allclose(history.to_dense(ids=[9, 4])[0], truth, atol=1)
    np.testing.assert_allclose(history.times, np.arange(8) / 25)
    assert (history.frame_size, history.fps, history.source_frames) == ((160, 120), 25, None)


@both_formats
def test_rows_are_sightings_with_confidences_and_names(witness, name):
    assert run(f"{FOLLOW} -o {name}") == 0
    history, paths = load_tracks(name), follow_points("clip.avi", QUERIES)
    points, visible, _ = history.to_dense(ids=[9, 4])
    np.testing.assert_array_equal(visible, paths.visible)
    np.testing.assert_array_equal(points[visible], paths.points[visible])
    np.testing.assert_array_equal(history.confidences, paths.confidences.T[visible.T])
    assert history.visible is None and history.names == {9: '=1+1; 100% "é"', 4: ""}
    assert history.frames[history.returned].tolist() == [4, 10]
    np.testing.assert_array_equal(history.ages, history.frames)
    assert history.to_pandas()["name"][0] == history.names[9]


@both_formats
def test_best_guesses_are_kept_on_request_and_marked(witness, name):
    assert run(f"{FOLLOW} -o {name} --keep-hidden") == 0
    history, paths = load_tracks(name), follow_points("clip.avi", QUERIES)
    points, visible, _ = history.to_dense(ids=[9, 4])
    np.testing.assert_array_equal(points, paths.points)
    np.testing.assert_array_equal(visible, paths.visible)
    picture = draw_tracks(np.zeros((120, 160), np.uint8), history[2])
    assert picture[44, 62].any() and not picture[42, 62].any() and picture[71, 86].any()
    with TrackWriter(f"copy-{name}") as out:
        for frame in history:
            out.add(frame)
    np.testing.assert_array_equal(load_tracks(f"copy-{name}").visible, history.visible)


def test_a_name_is_no_formula_and_survives_a_spreadsheet(witness):
    assert run(f"{FOLLOW} -o t.csv --keep-hidden") == 0
    rows = list(csv.reader(Path("t.csv").read_text(encoding="utf-8").splitlines()))
    assert ",".join(rows[0]) == "frame,id,x,y,age,time,confidence,visible,name"
    assert rows[1][-1] == '\'=1+1; 100% "é"'
    with Path("saved.csv").open("w", encoding="utf-16", newline="") as file:
        csv.writer(file, delimiter="\t").writerows(row[::-1] for row in rows)
    saved, history = load_tracks("saved.csv"), load_tracks("t.csv")
    assert saved.names == history.names and saved.to_pandas().equals(history.to_pandas())


def test_frame_numbers_are_the_videos_own_in_a_part_of_it(witness):
    encode("uneven.mp4", views(12, (128, 96)), ticks=[n * n for n in range(12)])
    Path("p.csv").write_text("frame,x,y\n8,5,5\n")
    assert run("follow uneven.mp4 --points p.csv -o t.npz --start 2 --step 3 --video o.mp4") == 0
    witness.assert_saw(list(read_video("uneven.mp4"))[2::3], 2, 2)
    history = load_tracks("t.npz")
    assert history.source_frames.tolist() == [2, 5, 8, 11]
    np.testing.assert_allclose(history.times, history.source_frames**2 / 25)
    with read_video("o.mp4") as overlay:
        np.testing.assert_allclose([overlay.time for _ in overlay], history.times - 4 / 25)
    Path("p.csv").write_text("x,y\n5,5\n")
    assert run("follow frames --points p.csv -o t.npz --start -3") == 0
    assert witness.queries.tolist() == [[0, 5, 5]] and load_tracks("t.npz").times is None


def test_the_overlay_shows_each_point_where_it_is(witness):
    assert run("follow frames --points p.csv -o t.npz --video o.mp4") == 0
    colour = [np.ptp(frame, axis=2) for frame in read_video("o.mp4")]  # the footage is grey
    assert len(colour) == FRAMES
    for number in 0, 6, 11:
        assert colour[number][40, 60 + number] > 50 and colour[number][90:].max() < 30
    assert run("follow frames --points p.csv -o t.npz --video o.mp4") == 0  # over its own outputs


@pytest.mark.parametrize(
    ("command", "message"),
    [
        (f"{FOLLOW} -o p.csv --overwrite", "it is the points file"),
        (f"{FOLLOW} -o link.csv --overwrite", "it is the points file"),
        (f"{FOLLOW} -o t.npz --video clip.avi --overwrite", "it is the input"),
        ("follow frames --points p.csv -o t.npz --video clip.avi", "--overwrite"),
        (f"{FOLLOW} -o far.csv", "--overwrite"),
        (f"{FOLLOW} -o t.txt", "must end in .npz or .csv"),
        (f"{FOLLOW} -o absent/t.npz", "there is no folder"),
        (f"{FOLLOW} -o frames", "it is a folder"),
        (f"{FOLLOW} -o t.npz --video o.gif", "must end in"),
        (f"{FOLLOW} -o t.npz --step 0", "step must be"),
        (f"{FOLLOW} -o t.npz --value-range 5 5", "value_range must be"),
        (f"{FOLLOW} -o t.npz --decoder nvdec", "needs the CUDA back end"),
        (f"{FOLLOW} -o t.npz --step 4", "p.csv: the point on line 3 is in frame 6, which --start"),
        (f"{FOLLOW} -o t.npz --stop 6", "line 3 is in frame 6, which"),
        ("follow clip.avi --points far.csv -o t.npz", "line 3 is at x 161, y 2, outside"),
        ("follow clip.avi --points late.csv -o t.npz --start 2", "frames are 2 to 11"),
        ("follow clip.avi --points absent.csv -o t.npz", "absent.csv: no such file"),
        ("follow clip.avi --points clip.avi -o t.npz", "clip.avi: "),
        ("follow absent.mp4 --points p.csv -o t.npz", "no such file"),
        ("follow 0 --points p.csv -o t.npz", "camera 0 has no end"),
        ("follow 0 --points p.csv -o t.npz --stop 9 --video o.mp4", "can be read again"),
    ],
)
def test_a_mistake_is_refused_before_the_work(witness, capfd, monkeypatch, command, message):
    plug_in(monkeypatch, 100)
    if "link.csv" in command:
        symlink("p.csv", "link.csv")
    Path("far.csv").write_text("x,y\n1,2\n161,2\n")
    Path("late.csv").write_text("frame,x,y\n2,1,1\n12,1,1\n")
    before = files()
    assert run(command) == 1
    assert message in error_line(capfd) and files() == before and not witness.steps


def test_the_frames_before_a_fault_are_saved_if_they_hold_every_query(witness, capfd):
    Path("frames/9.png").write_bytes(b"spoilt")
    assert run("follow frames --points p.csv -o t.npz --video o.mp4") == 1
    assert "9.png" in (line := error_line(capfd)) and "the first 9 frames are saved" in line
    assert len(load_tracks("t.npz")) == len(list(read_video("o.mp4"))) == 9
    Path("frames/5.png").write_bytes(b"spoilt")
    before = files()
    assert run("follow frames --points p.csv -o t.npz") == 1
    assert "5.png" in error_line(capfd) and files() == before


@pytest.mark.parametrize(("number", "status"), [(signal.SIGINT, 130), (signal.SIGTERM, 143)])
def test_a_signal_leaves_earlier_files_untouched(witness, number, status):
    assert run(f"{FOLLOW} -o t.npz --video o.mp4 --stop 8") == 0
    before, witness.on_step = files(), lambda frame: frame == 5 and signal.raise_signal(number)
    try:
        assert run(f"{FOLLOW} -o t.npz --video o.mp4") == status
    except SystemExit as end:
        assert end.code == status
    assert files() == before


def test_the_tracks_outlive_a_failed_overlay(witness, capfd, monkeypatch):
    def full(*_):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(VideoWriter, "add", full)
    before = set(files())
    assert run(f"{FOLLOW} -o t.npz --video o.mp4") == 1
    assert "cannot write o.mp4: No space" in error_line(capfd)
    assert set(files()) - before == {Path("t.npz")} and len(load_tracks("t.npz")) == FRAMES
