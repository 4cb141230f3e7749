"""Small rendered clips, and what a project made of one holds."""

import contextlib
import functools
from pathlib import Path

import cv2
import numpy as np
import pycolmap

from tests.support import walks
from tracker import Camera

SIZE = (320, 240)
CAMERA = Camera(walks.matrix_for(SIZE))
ROOM = walks.room()


@functools.cache
def seen_from(degrees):
    return walks.render(ROOM, *walks.around([degrees]), SIZE)


def saved(frames, folder="in", names=None):
    Path(folder).mkdir(parents=True)
    for index, frame in enumerate(frames):
        name = names[index] if names else f"{index:02}.png"
        Path(folder, name).write_bytes(cv2.imencode(Path(name).suffix, frame)[1])
    return Path(folder)


def short_walk(folder="in", count=3):
    return saved([seen_from(6 * step) for step in range(count)], folder)


@contextlib.contextmanager
def database_of(project):
    database = pycolmap.Database.open(project.folder / "database.db")
    try:
        yield database
    finally:
        database.close()


def matches_of(project):
    """The pixels of each pair of keyframes, as COLMAP has them."""
    with database_of(project) as database:
        found = {}
        for pair_id, geometry in zip(*database.read_two_view_geometries(), strict=True):
            ids = pycolmap.pair_id_to_image_pair(pair_id)
            found[ids[0] - 1, ids[1] - 1] = [
                database.read_keypoints(image)[rows, :2]
                for image, rows in zip(ids, geometry.inlier_matches.T, strict=True)
            ]
        return found


def model_of(project, number=0):
    return pycolmap.Reconstruction(project.folder / "sparse" / str(number))


def error_of(model, project, poses):
    ids = sorted(model.reg_image_ids())
    found = np.array([model.images[each].projection_center() for each in ids])
    return walks.path_error(found, np.array([poses[project.frames[n - 1]].centre for n in ids]))


def epipolar_misses(pixels, poses, matrix):
    """The signed distances of the second pixels from their true lines, for COLMAP's pixels."""
    first, second = (np.column_stack([each - 0.5, np.ones(len(each))]) for each in pixels)
    inverse, (a, b) = np.linalg.inv(matrix), poses
    normals = np.cross(b.centre - a.centre, first @ inverse.T @ a.rotation)
    lines = normals @ b.rotation.T @ inverse
    return (lines * second).sum(axis=1) / np.hypot(*lines[:, :2].T)
