"""The input and outputs of a command that turns one video into a track file and an overlay."""

import os
from pathlib import Path

from tracker._cli.options import check_output, check_replaceable
from tracker._cli.overlay import OVERLAY_SUFFIXES, is_overlay
from tracker._jobs.inputs import videos_in, warn_of_videos_left_out
from tracker._trackfile import SUFFIXES, is_track_file
from tracker._video.addresses import is_address
from tracker._video.image_folder import IMAGE_SUFFIXES


def read_source(text: str) -> tuple[str | int, Path | None]:
    """Return what `read_video` takes, and its path if it is no camera's index or address."""
    # Data sets have folders named "00", so a path that exists wins over a camera.
    if text.isdecimal() and not Path(text).exists():
        return int(text), None
    return text, Path(text) if text and not is_address(text) else None


def check_one_video(source: str | int, path: Path | None, hint: str = "") -> None:
    """`hint` ends the message for a folder of videos."""
    if path is not None:
        if videos_in(path):
            raise ValueError(f"{source} holds videos; name one{hint}")
        warn_of_videos_left_out([path])


def check_outputs(output: Path, overlay: Path | None, source: Path | None, hint: str = "") -> None:
    """Refuse what not even --overwrite allows. `hint` ends the message for a wrong suffix."""
    for each in filter(None, (output, overlay)):
        if source is not None and _is_read(each, source):
            raise ValueError(f"cannot write {each}: it is the input")
    check_output(output, SUFFIXES, hint)
    if overlay is not None:
        if same_file(overlay, output):
            raise ValueError(f"--video and --output are the same file, {output}")
        check_output(overlay, OVERLAY_SUFFIXES)


def check_earlier_outputs(output: Path, overlay: Path | None) -> None:
    check_replaceable(overlay, "an overlay", is_overlay)
    check_replaceable(output, "a track file", is_track_file)


def same_file(first: Path, second: Path) -> bool:
    if first.exists() and second.exists():
        return first.samefile(second)
    return os.path.realpath(first) == os.path.realpath(second)


def _is_read(output: Path, source: Path) -> bool:
    """Whether it is the input or one of its images, by any path or link."""
    if source.is_dir() and output.exists():
        images = (path for path in source.iterdir() if path.suffix.lower() in IMAGE_SUFFIXES)
        return any(same_file(output, image) for image in images)
    return same_file(output, source)
