"""The tables that results and loaded tracks show in Jupyter."""

import dataclasses
import html
from xml.etree import ElementTree

import numpy as np
import pytest

import tracker
from tests.support import scenes
from tests.trackfile.test_trackfile import save


def parsed(result):
    """Return the lines of text and the table's rows. The markup must be well formed."""
    markup = result._repr_html_()
    assert len(markup) < 2500
    root = ElementTree.fromstring(markup.replace("&hellip;", html.unescape("&hellip;")))
    rows = [[cell.text or "" for cell in row] for row in root.iter("tr")]
    return ["".join(line.itertext()) for line in root.iter("p")], rows


def every_result(first, second):
    orb = tracker.detect_orb(first, 50)
    matches = tracker.match_descriptors(orb, tracker.detect_orb(second, 50))
    return {
        "points responses angles sizes octaves descriptors valid": orb,
        "points responses": tracker.detect_corners(first, 20),
        "points found errors": tracker.track_points(first, second, orb.points[:8]),
        "ids points previous ages": tracker.FeatureTracker(20).update(first),
        "pairs distances query_points train_points": matches,
        "indices distances": tracker.knn_match(orb, orb, 16),
    }, tracker.estimate_motion(matches)


def test_a_result_shows_its_summary_and_first_rows(rig):
    results, motion = every_result(*(frame[:120, :160] for frame in scenes.pan(2)))
    for fields, result in results.items():
        lines, (head, *rows, rest) = parsed(result)
        assert lines == [repr(result).strip("<>")]
        assert head[1:] == fields.split() and len(rows) == 5
        assert rest == [f"… of {len(result)} rows"]
        shown = [float(value) for value in rows[4][1].strip("(), …").split(",")]
        np.testing.assert_allclose(shown, np.ravel(getattr(result, head[1])[4])[:4], rtol=1e-5)
    matrix = np.array(parsed(motion)[1][1:], float)[:, 1:]
    np.testing.assert_allclose(matrix, motion.matrix, rtol=1e-5)


def test_an_empty_result_shows_its_summary_alone(monkeypatch):
    monkeypatch.setenv("TRACKER_BACKEND", "cpu")
    results, motion = every_result(*np.zeros((2, 80, 80), np.uint8))
    for result in (*results.values(), motion):
        assert parsed(result) == ([repr(result).strip("<>")], [])


def test_a_failed_result_shows_why(gpu):
    result = tracker.detect_corners(gpu.to_device(scenes.refused(scenes.noise((40, 40)))))
    (title, reason), rows = parsed(result)
    assert (title, rows) == ("Keypoints: failed", []) and "varies too little" in reason


@pytest.fixture
def history(tmp_path):
    return tracker.load_tracks(save(tmp_path / "tracks.npz"))


def test_loaded_tracks_show_their_rows_and_details(history):
    (title, note), rows = parsed(history)
    assert title == "TrackHistory: 4 frames, 6 observations"
    assert "(640, 480)" in note and "29.97" in note and "harris" in note
    assert rows[3] == ["2", "1", str(2**40), "(1200.12, 4)", "0"]
    assert parsed(history[2])[1][1] == ["0", "5", "(2.5, 3.25)", "(1.5, 2.25)", "1"]


def test_text_from_a_file_is_escaped_and_cut_short(history):
    settings = {"source": "<b>a & b</b>.mp4", "notes": "long " * 10_000}
    note = parsed(dataclasses.replace(history, settings=settings))[0][1]
    assert "<b>a & b</b>.mp4" in note and note.endswith("…")
