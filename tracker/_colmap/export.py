"""`export_colmap`, which checks its arguments and fills the folder."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tracker._api import backends
from tracker._colmap.library import log_hidden, pycolmap
from tracker._contract import checks
from tracker._contract.ranges import explicit_range
from tracker._inputs.camera import read_camera
from tracker._jobs.inputs import read_path
from tracker._video.reader import read_video


@dataclass(frozen=True)
class ColmapProject:
    """What `export_colmap` wrote.

    Attributes
    ----------
    folder : pathlib.Path
    names : tuple of str
        The keyframes in ``folder/images``, in the video's order. Their ids in the database count
        from 1.
    frames : tuple of int
        The number of each in the source.
    shots : tuple of int
        The same for keyframes that matches join, so all are 0 unless there is a cut. A keyframe
        with too little texture has -1.
    placed : tuple of int
        The keyframes in each model, from ``folder/sparse/0`` on. Empty without `map`.
    """

    folder: Path
    names: tuple[str, ...]
    frames: tuple[int, ...]
    shots: tuple[int, ...]
    placed: tuple[int, ...]


def export_colmap(
    source: str | os.PathLike[str] | int,
    folder: str | os.PathLike[str],
    *,
    every: int | None = None,
    camera: Any = None,
    map: bool = False,
    start: int | None = None,
    stop: int | None = None,
    step: int | None = None,
    overwrite: bool = False,
    progress: bool | None = None,
    value_range: tuple[float, float] | None = None,
    backend: str | None = None,
) -> ColmapProject:
    """Turn a video into keyframes and a database of verified matches, ready for COLMAP's mapper.

    It needs the ``colmap`` extra. After an error or Ctrl-C, the folder is as it was. A cut, and
    frames with too little texture, get a warning.

    Parameters
    ----------
    source : str, path-like or int
        As for `read_video`. A folder's images keep their names.
    folder : str or path-like
        Gets ``database.db``, ``images/`` and ``keyframes.csv``. It is made if it is missing.
    every : int, optional
        Make every Nth frame that is read a keyframe. By default, sharp ones are chosen by parallax.
    camera : Camera, a matrix (3, 3) or a (matrix, distortion) pair, optional
        In OpenCV's conventions. Without it, the mapper estimates a focal length and a radial term.
    map : bool
        Also run the mapper, and write its models from ``sparse/0`` on, the largest first. Unless
        the lens is a fisheye, the whole project is then undistorted to a pinhole.
    start, stop, step : int, optional
        As for `read_video`. A camera or a live stream needs a `stop`.
    overwrite : bool
        Write in a folder that is not empty, in place of any earlier project. Other files stay.
    progress : bool, optional
        Whether to show bars on standard error. By default, only if that is a terminal.
    value_range, backend
        As for `detect_corners`. The images are written with 8 bits, as they were tracked.

    Returns
    -------
    ColmapProject

    Raises
    ------
    ValueError
        If the footage has no parallax or too little texture, or COLMAP has no such lens. Also as
        for `read_video`.
    FileExistsError
        If the folder is not empty, without `overwrite`.
    RuntimeError
        If the mapper finds no model.
    ImportError
        If pycolmap is missing.

    Examples
    --------
    >>> project = export_colmap("walk.mp4", "scene", map=True)
    >>> model = pycolmap.Reconstruction(project.folder / "sparse" / "0")
    """
    pycolmap()
    from tracker._colmap.folder import building, check_folder  # only now: these load SciPy
    from tracker._colmap.frames import Tracking
    from tracker._colmap.lenses import model_of
    from tracker._colmap.project import Project

    folder = read_path("folder", folder)
    every = None if every is None else checks.integer("every", every, 1, 2**31)
    if camera is not None:
        model_of(camera := read_camera(camera))
    checks.flag("map", map)
    shown = None if progress is None else checks.flag("progress", progress)
    explicit_range(value_range)
    backend, _ = backends.choose(backend)
    path = Path(source) if isinstance(source, str | os.PathLike) and os.fspath(source) else None
    check_folder(folder, path, checks.flag("overwrite", overwrite))

    with read_video(source, start=start, stop=stop, step=step) as video, log_hidden():
        tracking = Tracking(video, camera, value_range, backend)
        with building(folder) as scratch:
            project = Project(scratch, folder, tracking, shown)
            project.follow(every)
            project.match()
            shots = project.diagnose(every)
            project.write()
            placed = project.map(shots) if map else ()
    numbers = tuple(view.number for view in project.views)
    return ColmapProject(folder, tuple(project.names), numbers, tuple(shots), placed)
