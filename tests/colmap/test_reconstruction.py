"""Projects of rendered walks, against their true poses."""

import cv2
import numpy as np
import pycolmap
import pytest

from tests.colmap.projects import (
    CAMERA,
    ROOM,
    SIZE,
    database_of,
    epipolar_misses,
    error_of,
    matches_of,
    model_of,
    saved,
    seen_from,
    short_walk,
)
from tests.support import walks
from tests.support.media import encode
from tracker import Camera, FeatureTracker, export_colmap
from tracker._colmap import geometry
from tracker._colmap.chain import View
from tracker._colmap.lenses import model_of as colmap_lens
from tracker._colmap.pairs import choose_pairs


@pytest.mark.parametrize("rig", ["cpu", "cuda"], indirect=True)
def test_a_walk_with_gaps_is_one_model_and_its_loop_closes(rig):
    angles = [angle for angle in range(0, 360, 10) if angle % 120 < 100]  # three gaps of 30 degrees
    frames, poses = [seen_from(angle) for angle in angles], walks.around(angles)
    klt = FeatureTracker()
    klt.update(frames[9])
    assert (klt.update(frames[10]).ages > 0).sum() < 30, "too few tracks for COLMAP cross a gap"

    project = export_colmap(saved(frames), "out", camera=CAMERA, map=True)
    assert project.placed == (len(project.names),) and set(project.shots) == {0}
    model = model_of(project)
    assert error_of(model, project, poses) < 0.001
    assert model.cameras[1].params.tolist() == [288, 288, 160, 120]
    ends = 0, len(project.names) - 1
    closing = matches_of(project)[ends]
    misses = epipolar_misses(closing, [poses[project.frames[end]] for end in ends], CAMERA.matrix)
    assert len(misses) >= 20 and np.median(np.abs(misses)) < 0.3
    tracks = ({each.image_id - 1 for each in p.track.elements} for p in model.points3D.values())
    assert sum(track >= set(ends) for track in tracks) >= 15


def test_a_place_that_is_seen_again_joins_the_shots_around_a_cut():
    angles = [0, 6, 12, 180, 186, 192, 9, 15, 21]
    with pytest.warns(UserWarning, match=r"cut.* frame 2 \(02.png\) and frame 3 .* All 2 shots"):
        project = export_colmap(saved(map(seen_from, angles)), "out", every=1, camera=CAMERA)
    assert project.shots == (0, 0, 0, 1, 1, 1, 0, 0, 0)
    poses = walks.around(angles)
    for pair, pixels in matches_of(project).items():
        misses = epipolar_misses(pixels, [poses[index] for index in pair], CAMERA.matrix)
        assert np.median(np.abs(misses)) < 0.3, pair


def test_keypoints_of_a_shrunk_frame_have_colmaps_origin(monkeypatch):
    """The second view is upside down, which doubles an error in the origin."""
    monkeypatch.setattr(geometry, "_MAX_PIXELS", 320 * 240)
    size, poses = (640, 480), walks.around([0, 8])
    poses[1] = poses[1]._replace(rotation=np.diag([-1, -1, 1]) @ poses[1].rotation)
    project = export_colmap(saved(walks.render(ROOM, pose, size) for pose in poses), "out", every=1)
    misses = epipolar_misses(matches_of(project)[0, 1], poses, walks.matrix_for(size))
    assert len(misses) > 200 and abs(np.median(misses)) < 0.1


def test_an_unknown_lens_is_measured_and_the_whole_project_undistorted():
    angles, lens = range(0, 60, 6), np.array([-0.15, 0, 0, 0])
    grid = np.indices(SIZE[::-1], np.float32)[::-1].reshape(2, -1).T
    wide = walks.matrix_for((400, 300), 0.72)
    sources = cv2.undistortPoints(grid[:, None], CAMERA.matrix, lens, P=wide).reshape(240, 320, 2)
    poses = walks.around(angles)
    frames = (walks.render(ROOM, pose, (400, 300), wide) for pose in poses)
    encode("walk.mp4", [cv2.remap(frame, sources, None, cv2.INTER_CUBIC) for frame in frames])

    project = export_colmap("walk.mp4", "out", every=1, map=True)
    model = model_of(project)
    camera = model.cameras[1]
    assert project.placed == (10,) and error_of(model, project, poses) < 0.003
    assert camera.model.name == "PINHOLE" and camera.params[0] == pytest.approx(288, rel=0.03)
    assert model.compute_mean_reprojection_error() < 0.4
    with database_of(project) as database:
        assert database.read_camera(1).params.tolist() == camera.params.tolist()
        keypoints = [point.xy for point in model.images[1].points2D]
        np.testing.assert_allclose(database.read_keypoints(1)[:, :2], keypoints, atol=1e-3)
    matrix = camera.calibration_matrix() - [[0, 0, 0.5], [0, 0, 0.5], [0, 0, 0]]
    matrix[0, 0] = matrix[1, 1] = 288
    truth = walks.render(ROOM, poses[0], (camera.width, camera.height), matrix)
    assert cv2.PSNR(cv2.imread("out/images/000000.jpg"), truth) > 23


def test_keyframes_are_sharp_and_follow_the_parallax():
    """The camera waits, and then walks. Two frames in three are blurred."""
    angles = [0] * 9 + list(range(1, 22))
    frames = [cv2.blur(seen_from(a), (7 if n % 3 != 1 else 1, 1)) for n, a in enumerate(angles)]
    project = export_colmap(saved(frames), "out", camera=CAMERA)
    assert {number % 3 for number in project.frames} == {1}
    assert sum(number < 9 for number in project.frames) == 1 and len(project.frames) > 4


def test_a_thing_that_moves_gets_no_matches():
    frames = [seen_from(2 * step).copy() for step in range(4)]
    for step, frame in enumerate(frames):
        frame[150 + 6 * step :][:50, 20:80] = seen_from(200)[80:130, 130:190]
    project, poses = export_colmap(saved(frames), "out", every=1), walks.around([0, 2, 4, 6])
    for pair, pixels in matches_of(project).items():
        misses = epipolar_misses(pixels, [poses[index] for index in pair], CAMERA.matrix)
        assert len(misses) > 200 and np.mean(np.abs(misses) > 2) < 0.02


def test_no_pair_of_a_drive_offers_the_mapper_a_wrong_start():
    """Most points are far away, and the rest lie on the road."""
    chance, camera = np.random.default_rng(0), Camera(walks.matrix_for((800, 400)))
    far = chance.uniform([-60, -6, 100], [60, 0, 200], (500, 3))
    points = np.vstack([far, chance.uniform([-5, 1.6, 14], [5, 1.6, 40], (300, 3))])
    views = [
        View("", step, None, np.arange(800), np.float32(camera.project(points - [0, 0, step])))
        for step in range(6)
    ]
    for view in views:
        view.points += chance.normal(0, 0.1, (800, 2))
    lens = pycolmap.Camera(model="PINHOLE", width=800, height=400, params=colmap_lens(camera)[1])
    options = pycolmap.TwoViewGeometryOptions(compute_relative_pose=True)
    options.ransac.random_seed = 0

    def misleads(pair, rows):
        first, second = (views[index].points + 0.5 for index in pair[:2])
        matches = np.uint32(rows.T)
        found = pycolmap.estimate_calibrated_two_view_geometry(
            lens, first, lens, second, matches, options
        )
        move = found.cam2_from_cam1.translation
        can_start = len(matches) >= 100 and np.degrees(found.tri_angle) > 1
        return can_start and abs(move[2]) < 0.9 * np.linalg.norm(move)

    pairs = choose_pairs(views, [], geometry.Optics(camera, (800, 400)))
    assert any(misleads(pair, pair.rows) for pair in pairs)
    assert not any(misleads(pair, pair.chosen) for pair in pairs)


@pytest.mark.parametrize(
    ("model", "terms", "name"),
    [
        ("pinhole", None, "PINHOLE"),
        ("pinhole", [-0.2, 0.05, 0.01, -0.02, 0], "OPENCV"),
        ("pinhole", [-0.2, 0.05, 0.01, -0.02, 0.03], "FULL_OPENCV"),
        ("pinhole", [-0.2, 0.05, 0.01, -0.02, 0.03, 0.1, 0.02, 0.01], "FULL_OPENCV"),
        ("fisheye", [0.1, -0.02, 0.01, 0.003], "OPENCV_FISHEYE"),
        ("extended-unified", [0.6, 1.1], "EUCM"),
    ],
)
def test_colmap_projects_as_the_camera_does(model, terms, name):
    if not hasattr(pycolmap.CameraModelId, name):
        pytest.skip(f"this pycolmap has no {name}")
    camera = Camera([[288, 0, 158], [0, 290, 121], [0, 0, 1]], terms, model)
    with database_of(export_colmap(short_walk(count=2), "out", camera=camera)) as database:
        written = database.read_camera(1)
    rays = np.array([[0.4, -0.3, 1], [-0.1, 0.2, 1]])
    assert written.model.name == name and written.has_prior_focal_length
    np.testing.assert_allclose(written.img_from_cam(rays), camera.project(rays) + 0.5, atol=1e-6)
