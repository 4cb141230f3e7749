"""Footage and arguments that cannot give a model."""

import sys
from pathlib import Path

import cv2
import numpy as np
import pycolmap
import pytest

from tests.colmap.projects import CAMERA, ROOM, SIZE, model_of, saved, seen_from, short_walk
from tests.support import walks
from tracker import Camera, export_colmap


def noisy(frames, sigma=2):
    chance = np.random.default_rng(0)
    return [np.uint8(np.clip(f + chance.normal(0, sigma, f.shape), 0, 255)) for f in frames]


def turning():
    poses = (walks.looking((3.6, -0.7, 0), (0, 0, side)) for side in (0, 0.3, 0.6, 0.9))
    return [walks.render(ROOM, pose, SIZE) for pose in poses]


def wall():
    return noisy([np.tile(np.linspace(90, 160, 320), (240, 1))] * 4)


@pytest.mark.parametrize("options", [{}, {"every": 1, "camera": CAMERA}], ids=["chosen", "every"])
@pytest.mark.parametrize(
    ("frames", "cause"),
    [
        (lambda: [seen_from(0)] * 3, "no parallax: the camera stands still"),
        (lambda: noisy([seen_from(0)] * 3), "no parallax: the camera stands still"),
        (turning, "no parallax: the camera only turns"),
        (wall, "too little texture: 4 of its 4 frames"),
        (lambda: [seen_from(0), seen_from(180)], "has a cut between each"),
        (lambda: [seen_from(0)] * 2 + [seen_from(180)] * 2, "cut"),
        (lambda: [seen_from(0)], "only one frame"),
        (lambda: [seen_from(0), seen_from(6)[:200]], "01.png is 320x200"),
    ],
    ids=["frozen", "still", "turning", "wall", "cuts", "slides", "one", "sizes"],
)
def test_the_cause_is_named_and_nothing_is_written(frames, cause, options):
    with pytest.raises(ValueError, match=cause):
        export_colmap(saved(frames()), "new/out", **options)
    assert not Path("new").exists()


def test_a_zoom_is_refused_unless_a_known_lens_may_be_nearing_a_flat_surface():
    zooms = (cv2.getRotationMatrix2D((160, 120), 0, zoom) for zoom in (1, 1.06, 1.12, 1.18))
    frames = saved([cv2.warpAffine(seen_from(0), zoom, SIZE) for zoom in zooms])
    with pytest.raises(ValueError, match="no parallax: the camera only turns and zooms"):
        export_colmap(frames, "out")
    with pytest.warns(UserWarning, match="no parallax: .* only for a flat surface"):
        assert len(export_colmap(frames, "out", every=1, camera=CAMERA).names) == 4


def test_each_shot_of_a_cut_gets_a_model_and_the_largest_is_first():
    frames = saved(map(seen_from, [180, 186, 192, 198, 0, 6, 12, 18, 24, 30]))
    with pytest.warns(UserWarning) as caught:
        project = export_colmap(frames, "out", every=1, map=True)
    cut, unplaced = (str(each.message) for each in caught)
    assert (
        "between frame 3 (03.png) and frame 4 (04.png)" in cut and "lacks 4 of the 10" in unplaced
    )
    assert {each.filename for each in caught} == {__file__}
    assert project.placed == (6, 4)
    for number, ids in enumerate([range(5, 11), range(1, 5)]):
        model = model_of(project, number)
        assert sorted(model.reg_image_ids()) == list(ids)
        assert model.cameras[1].model.name == "PINHOLE"
        assert model.compute_mean_reprojection_error() < 0.5


@pytest.mark.parametrize(("every", "shots"), [(None, (0, 0, 0, 0)), (1, (0, 0, -1, 0, 0))])
def test_a_blank_frame_is_reported_and_bridged(every, shots):
    frames = [seen_from(0), seen_from(6), np.zeros((240, 320, 3), np.uint8)]
    with pytest.warns(UserWarning, match="1 of the 5 frames .* too little texture.* frame 2"):
        project = export_colmap(saved([*frames, seen_from(12), seen_from(18)]), "out", every=every)
    assert project.shots == shots


def test_a_frame_of_something_else_is_bypassed():
    frames = [*map(seen_from, (0, 6)), cv2.flip(seen_from(200), 0), *map(seen_from, (12, 18))]
    with pytest.warns(UserWarning, match="cut"):
        assert export_colmap(saved(frames), "out", every=1).shots == (0, 0, 1, 0, 0)


def test_a_mapper_that_finds_nothing_is_an_error(monkeypatch):
    monkeypatch.setattr(pycolmap, "incremental_mapping", lambda *_, **__: {})
    with pytest.raises(RuntimeError, match="mapper found no pair"):
        export_colmap(short_walk(), "out", map=True)
    assert not Path("out").exists()


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"every": 0}, "every must be"),
        ({"start": 9}, "no frame"),
        ({"camera": Camera(walks.matrix_for((1280, 720)))}, "camera is for frames of about"),
        ({"camera": [[4, 0, 160], [0, 4, 120], [0, 0, 1]]}, "give them in pixels"),
        ({"camera": [[288, 1, 160], [0, 288, 120], [0, 0, 1]]}, "skew"),
        ({"camera": Camera(CAMERA.matrix, [0] * 8 + [0.1] * 4)}, "prism or tilt"),
        ({"camera": Camera(CAMERA.matrix, [-0.2, 0.6], "double-sphere")}, "no double-sphere"),
    ],
)
def test_bad_arguments(options, cause):
    with pytest.raises(ValueError, match=cause):
        export_colmap(short_walk(), "out", **options)
    assert not Path("out").exists()


def test_a_centre_that_may_be_a_crops_gets_a_warning():
    frames = saved(seen_from(angle)[:, 100:] for angle in (0, 6))
    with pytest.warns(UserWarning, match="far from the middle of frames of 220x240"):
        project = export_colmap(frames, "out", camera=[[288, 0, 59.5], [0, 288, 119.5], [0, 0, 1]])
    assert project.shots == (0, 0)


def test_without_pycolmap_the_extra_is_named_before_any_work(monkeypatch):
    monkeypatch.setitem(sys.modules, "pycolmap", None)
    with pytest.raises(ImportError, match="'colmap' extra"):
        export_colmap("missing.mp4", "out")
