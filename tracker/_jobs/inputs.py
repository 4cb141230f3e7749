"""List the videos that a caller means."""

import contextlib
import os
import re
import warnings
from collections.abc import Collection, Iterable
from pathlib import Path

from tracker._runtime.text import printable
from tracker._trackfile import SUFFIXES
from tracker._video.addresses import is_address, without_secrets
from tracker._video.image_folder import IMAGE_SUFFIXES, TIFF_SUFFIXES, VIDEO_SUFFIXES
from tracker._video.reader import read_video

Name = str | os.PathLike[str]
Input = Path | str  # a string is an address, which may hold a password

# The last two are of Thumbs.db and desktop.ini, which Windows hides without a dot.
_KNOWN_SUFFIXES = IMAGE_SUFFIXES | VIDEO_SUFFIXES | {*SUFFIXES, ".db", ".ini"}
_HEADER_BYTES = 1024  # a video has a zero among them, and text has none


def read_inputs(inputs: Name | Iterable[Name]) -> list[Input]:
    """Check the paths and addresses that the caller gave."""
    lone = isinstance(inputs, str | bytes | os.PathLike) or not isinstance(inputs, Iterable)
    paths: list[Input] = []
    for given in [inputs] if lone else inputs:  # type: ignore[union-attr]
        if _is_camera(given):
            raise ValueError(f"{printable(given)} is a camera, which is tracked alone, into a file")
        paths.append(str(given) if is_address(given) else read_path("each input", given))
    return paths


def public(source: Input) -> Input:
    """Return an input as it may be shown or saved."""
    return type(source)(without_secrets(str(source)))


def list_videos(inputs: Iterable[Input]) -> list[Input]:
    """Return one path or address for each video, with folders of videos spelt out."""
    videos: list[Input] = []
    for source in inputs:
        videos += (isinstance(source, Path) and videos_in(source)) or [source]
    return videos


def videos_in(folder: Path) -> list[Path]:
    """Return the videos that a folder stands for; none if it is a sequence of images."""
    files = _files_in(folder)
    videos = _with_suffix(files, VIDEO_SUFFIXES)
    # Videos may each have a thumbnail, and a sequence of images may have a preview.
    thumbnails = {path.stem for path in videos} | {path.name for path in videos}
    images = sum(path.stem not in thumbnails for path in _with_suffix(files, IMAGE_SUFFIXES))
    if not videos or len(videos) < images:
        return []
    return sorted(videos + list(filter(is_stack, files)))


def warn_of_videos_left_out(inputs: Iterable[Input]) -> None:
    """Name the first file in each folder that is not tracked, though it may be a video."""
    for path in inputs:
        if isinstance(path, str):
            continue
        files = _files_in(path)
        if videos_in(path):
            if other := next(filter(_may_be_a_rare_video, files), None):
                _warn(
                    f"{path} is read without {other.name} and any other file that lacks a common "
                    "video extension; if those are videos, name them to track them"
                )
        elif videos := _with_suffix(files, VIDEO_SUFFIXES):
            _warn(
                f"{path} is read as one sequence of images, without {videos[0].name} and any other "
                "video in it; name those to track them"
            )


def warn_of_stacks_joined(inputs: Iterable[Input]) -> None:
    """A folder's stacks may be the parts of one recording, or be unrelated."""
    for path in inputs:
        if isinstance(path, Path) and holds_stacks(path) and not videos_in(path):
            _warn(
                f"the stacks in {path} are read as the parts of one recording; "
                "name them to track each alone"
            )


def holds_stacks(folder: Path) -> bool:
    """Whether it has several images, and begins with a stack. Opening all would be slow."""
    images = _with_suffix(_files_in(folder), IMAGE_SUFFIXES)
    return len(images) > 1 and is_stack(images[0])


def is_stack(path: Path) -> bool:
    if path.suffix.lower() in TIFF_SUFFIXES and path.is_file():
        with contextlib.suppress(OSError, ValueError), read_video(path) as frames:
            return frames.frame_count != 1
    return False


def _warn(text: str) -> None:
    warnings.warn(printable(text), stacklevel=4)


def read_path(name: str, given: object) -> Path:
    if not isinstance(given, str | bytes | os.PathLike):
        raise TypeError(f"{name} must be a path, not {type(given).__name__}")
    if not os.fspath(given):
        raise ValueError(f"{name} must be a path, not an empty string")
    if is_address(given):
        raise ValueError(f"{name} must be a path, not the address {public(str(given))}")
    return Path(os.fsdecode(given))


def _is_camera(given: object) -> bool:
    if not isinstance(given, str | os.PathLike):
        return isinstance(given, int)
    try:
        # With a leading zero it is more likely a data set's folder, which fails alone if missing.
        is_index = isinstance(given, str) and re.fullmatch(r"0|[1-9]\d*", given) is not None
        return (is_index and not Path(given).exists()) or Path(given).is_char_device()
    except OSError:  # which is reported as this input's own failure
        return False


def _may_be_a_rare_video(path: Path) -> bool:
    """Whether a file is of no known kind, and is not text."""
    if path.suffix.lower() in _KNOWN_SUFFIXES or not path.is_file():
        return False
    try:
        with path.open("rb") as file:
            return b"\0" in file.read(_HEADER_BYTES)
    except OSError:
        return True


def _files_in(folder: Path) -> list[Path]:
    try:
        return sorted(p for p in folder.iterdir() if p.name[0] != "." and not p.is_dir())
    except (OSError, ValueError):
        return []


def _with_suffix(files: Iterable[Path], suffixes: Collection[str]) -> list[Path]:
    return [path for path in files if path.suffix.lower() in suffixes]
