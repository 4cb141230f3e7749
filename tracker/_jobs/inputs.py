"""List the videos that a caller means, and tell when one has changed."""

from __future__ import annotations

import hashlib
import os
import re
import warnings
from collections.abc import Collection, Iterable
from pathlib import Path

from tracker._image_folder import IMAGE_SUFFIXES, VIDEO_SUFFIXES, list_images

Name = str | os.PathLike[str]


def list_inputs(inputs: Name | Iterable[Name]) -> list[Path]:
    """Return one path for each video, with folders of videos spelt out."""
    lone = isinstance(inputs, str | bytes | os.PathLike) or not isinstance(inputs, Iterable)
    paths = []
    for given in [inputs] if lone else inputs:  # type: ignore[union-attr]
        if _is_camera(given):
            raise ValueError(f"{given} is a camera, which is tracked alone, into a file")
        path = read_path("each input", given)
        paths += _videos_in(path) or [path]
    return paths


def warn_of_videos_left_out(paths: Iterable[Path]) -> None:
    """A folder that `list_inputs` did not spell out is a sequence of images."""
    for path in paths:
        if videos := _files_in(path, VIDEO_SUFFIXES):
            warnings.warn(
                f"{path} is read as one sequence of images, without {videos[0].name} and any other "
                "video in it; name those to track them",
                stacklevel=3,
            )


def read_path(name: str, given: object) -> Path:
    if not isinstance(given, str | bytes | os.PathLike):
        raise TypeError(f"{name} must be a path, not {type(given).__name__}")
    if not os.fspath(given):
        raise ValueError(f"{name} must be a path, not an empty string")
    return Path(os.fsdecode(given))


def stamp(path: Path) -> str:
    """Digest the size and modification time of a video, or of each image in a folder."""
    if not path.exists():
        raise FileNotFoundError(f"{path}: no such file or folder")
    if path.is_dir():
        files = [(image.name, image.stat()) for image in list_images(path)]
    elif path.is_file():
        files = [("", path.stat())]
    else:
        raise ValueError(f"{path} is not an ordinary file; track it alone, into a file")
    lines = "".join(f"{name}/{stat.st_size}/{stat.st_mtime_ns}\n" for name, stat in files)
    return hashlib.sha256(os.fsencode(lines)).hexdigest()


def _is_camera(given: object) -> bool:
    if not isinstance(given, str | os.PathLike):
        return isinstance(given, int)
    try:
        # With a leading zero it is more likely a data set's folder, which fails alone if missing.
        is_index = isinstance(given, str) and re.fullmatch(r"0|[1-9]\d*", given) is not None
        return (is_index and not Path(given).exists()) or Path(given).is_char_device()
    except OSError:  # which is reported as this input's own failure
        return False


def _videos_in(folder: Path) -> list[Path]:
    videos = _files_in(folder, VIDEO_SUFFIXES)
    # Videos may each have a thumbnail, and a sequence of images may have a preview.
    thumbnails = {path.stem for path in videos} | {path.name for path in videos}
    images = sum(path.stem not in thumbnails for path in _files_in(folder, IMAGE_SUFFIXES))
    return videos if len(videos) >= images else []


def _files_in(folder: Path, suffixes: Collection[str]) -> list[Path]:
    try:
        named = (path for path in folder.iterdir() if path.suffix.lower() in suffixes)
        return sorted(path for path in named if path.name[0] != "." and not path.is_dir())
    except (OSError, ValueError):
        return []
