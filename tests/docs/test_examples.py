"""examples/boxes.py and examples/stabilise.py, against known motion."""

import runpy
import sys
from itertools import islice, pairwise

import cv2
import numpy as np
import pytest

from tests.support import films, scenes
from tests.support.box_scenes import iou
from tests.support.pages import ROOT
from tracker import read_video

sys.path.append(str(ROOT / "examples"))  # as it is for a script there
BOXES, STABILISE = (
    runpy.run_path(str(ROOT / "examples" / name)) for name in ("boxes.py", "stabilise.py")
)

pytestmark = [
    pytest.mark.parametrize("rig", ["cpu", "cuda"], indirect=True),
    pytest.mark.usefixtures("rig"),
]


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def shifts(frames):
    """Between each frame and the next, by cv2's phase correlation."""
    greys = [np.atleast_3d(frame)[..., 0].astype(np.float32) for frame in frames]
    window = cv2.createHanningWindow(greys[0].shape[::-1], cv2.CV_32F)
    pairs = pairwise(greys)
    return np.array([cv2.phaseCorrelate(a * window, b * window)[0] for a, b in pairs])


def test_boxes_stay_on_the_staged_objects():
    frames, truths = zip(*BOXES["staged_scene"](50), strict=True)
    results = [found for _, found in BOXES["follow"](frames)]
    ids = set()
    for found, truth in zip(results[20:], truths[20:], strict=True):
        overlaps = iou(np.array(truth)[:, None], found.boxes)
        assert overlaps.max(axis=1).min() > 0.8 and not found.lost.any()
        ids.add(tuple(found.ids[overlaps.argmax(axis=1)]))
    assert len(ids) == 1


def test_boxes_with_no_arguments(capsys):
    BOXES["main"]([])
    assert "Followed 2 objects" in capsys.readouterr().out
    assert sum(1 for _ in read_video("boxes.mp4")) == 80


def test_the_shake_falls_and_the_pan_stays(tmp_path):
    random, pan = np.random.default_rng(0), 2
    (tmp_path / "shaky").mkdir()
    for time in range(40):
        matrix = cv2.getRotationMatrix2D((250, 250), random.normal(0, 0.5), 1)
        matrix[:, 2] += random.normal(0, 3, 2) - (60 + pan * time, 100)
        cv2.imwrite(f"shaky/{time}.png", cv2.warpAffine(scenes.photo(), matrix, (320, 240)))
    STABILISE["main"](["shaky", "--zoom", "1.1", "-o", "out.mp4"])
    before, after = shifts(read_video("shaky")), shifts(read_video("out.mp4"))
    assert len(after) == 39 and before.std(axis=0).min() > 3 and after.std(axis=0).max() < 0.3
    np.testing.assert_allclose(after.mean(axis=0), [-1.1 * pan, 0], atol=0.25)


def test_stabilise_with_no_arguments():
    STABILISE["main"]([])
    before, after = (
        shifts(frame[100:300, 200:500] for frame in islice(clip, 20)).std(axis=0)
        for clip in (STABILISE["shaken_sample"](), read_video("steady.mp4"))
    )
    assert (after < before / 8).all()


def test_blank_clips_and_bad_paths(tmp_path):
    blank = np.zeros((32, 32), np.uint8)
    for count in (1, 3):
        steady = STABILISE["stabilise"](lambda count=count: [blank] * count)
        np.testing.assert_array_equal(list(steady), [blank] * count)
    cv2.imwrite("1.png", blank)
    for example in (BOXES, STABILISE):
        with pytest.raises(OSError, match="no such file"):
            example["main"](["missing.mp4"])
        with pytest.raises(OSError, match="cannot write"):
            example["main"]([".", "-o", "no/folder.mp4"])
        with pytest.raises(SystemExit):
            example["main"](["1.png", "-o", str(tmp_path / "1.png")])


@pytest.mark.parametrize(
    ("name", "video_start", "sound_start"), [("a.mp4", 0, 0), ("a.mkv", 2, 1.7), ("a.mkv", 1, 1.2)]
)
def test_the_steady_video_has_the_times_and_the_sound(tmp_path, name, video_start, sound_start):
    STABILISE["main"]([films.write_uneven(name, video_start, sound_start)])
    films.assert_suits_a_browser(tmp_path / "steady.mp4")
    np.testing.assert_allclose(films.frame_times("steady.mp4"), films.TIMES, atol=0.001)
    assert films.beep_time("steady.mp4") == pytest.approx(films.BEEP, abs=0.005)


@pytest.mark.parametrize("example", [BOXES, STABILISE], ids=["boxes", "stabilise"])
def test_an_example_replaces_only_its_own_video(tmp_path, example):
    footage = tmp_path / films.write_uneven("p.mp4")
    before, arguments = footage.read_bytes(), ["-o", "p.mp4", films.write_uneven("q.mp4")]
    with pytest.raises(SystemExit):
        example["main"](arguments)
    assert footage.read_bytes() == before
    for more in ["--overwrite"], []:
        example["main"](arguments + more)
    films.assert_suits_a_browser(footage)
    np.testing.assert_allclose(films.frame_times(footage), films.TIMES, atol=0.001)
