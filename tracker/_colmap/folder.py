"""A project's folder, which changes all at once or not at all."""

import contextlib
import csv
import os
import secrets
import shutil
from collections.abc import Iterator, Sequence
from pathlib import Path

from tracker._colmap.chain import View
from tracker._runtime.text import printable
from tracker._trackfile.atomic import blaming
from tracker._trackfile.csv_cells import as_given, inert
from tracker._video.image_folder import list_images

DATABASE, IMAGES, MODELS, KEYFRAMES = "database.db", "images", "sparse", "keyframes.csv"
_FILES = (DATABASE, f"{DATABASE}-wal", f"{DATABASE}-shm", KEYFRAMES)
_MODEL_PARTS = ("cameras", "images", "points3D", "rigs", "frames")
# A splatting tool keeps its copy of the points as .ply, and would go on with the old ones.
_MODEL_FILES = [f"{part}.{kind}" for part in _MODEL_PARTS for kind in ("bin", "txt", "ply")]
_PARTIAL = ".partial-"


def check_folder(folder: Path, source: Path | None, overwrite: bool) -> None:
    """Refuse now what could not be written, or should not be."""
    refusal = f"cannot write a project in {printable(folder)}"
    nearest = next(path for path in (folder, *folder.absolute().parents) if os.path.lexists(path))
    if not nearest.is_dir():
        raise NotADirectoryError(f"{refusal}: {printable(nearest)} is not a folder")
    if not os.access(nearest, os.W_OK | os.X_OK):
        raise PermissionError(f"{refusal}: {printable(nearest)} is read-only")
    if not folder.exists():
        return
    if source is not None and source.exists():
        written = [(folder / name).resolve() for name in (IMAGES, MODELS, *_FILES)]
        for path in [source, *(list_images(source) if source.is_dir() else [])]:
            if any(map(path.resolve().is_relative_to, written)):
                raise ValueError(
                    f"{refusal}: that would replace the input, {printable(path)}; "
                    "choose another folder"
                )
    if not overwrite and any(not path.name.startswith(_PARTIAL) for path in folder.iterdir()):
        raise FileExistsError(
            f"{refusal}: it is not empty; choose another folder, or replace the project in it "
            "with --overwrite (overwrite=True)"
        )


def write_keyframes(folder: Path, views: Sequence[View]) -> None:
    with (folder / KEYFRAMES).open("w", encoding="utf-8", newline="") as file:
        rows = [(inert(view.name), view.number, view.time) for view in views]
        csv.writer(file, lineterminator="\n").writerows([("name", "frame", "time"), *rows])


@contextlib.contextmanager
def building(folder: Path) -> Iterator[Path]:
    """Yield a hidden project, which takes the folder's place if the block raises nothing."""
    scratch = folder / f"{_PARTIAL}{secrets.token_hex(6)}"
    earlier = folder / f"{scratch.name}-earlier"  # apart, so that a failed undo cannot lose it
    with contextlib.ExitStack() as undo:
        with blaming(folder):
            _make_folders(folder, undo)
            undo.callback(shutil.rmtree, scratch, ignore_errors=True)
            (scratch / IMAGES).mkdir(parents=True)
        yield scratch
        with blaming(folder):
            new = _files_of(scratch)
            _make_folders(earlier, undo)
            for number, path in enumerate({*_files_of(folder), *new}):
                if (folder / path).is_dir():
                    raise IsADirectoryError(f"cannot write {printable(folder / path)}: a folder")
                if os.path.lexists(folder / path):
                    _move(folder / path, earlier / f"{number}-{path.name}", undo)
            for path in new:
                _make_folders(folder / path.parent, undo)
                _move(scratch / path, folder / path, undo)
        undo.pop_all()
    for done in scratch, earlier:
        shutil.rmtree(done, ignore_errors=True)
    for emptied in *folder.glob(f"{MODELS}/[0-9]*"), folder / MODELS:
        _remove_if_empty(emptied)


def _files_of(project: Path) -> list[Path]:
    """What is the project's own, from its folder. Other images and files there are the user's."""
    paths = [project / name for name in _FILES]
    for model in project.glob(f"{MODELS}/[0-9]*"):
        paths += [model / name for name in _MODEL_FILES if model.name.isdecimal()]
    with (
        contextlib.suppress(OSError, ValueError, csv.Error),
        (project / KEYFRAMES).open(encoding="utf-8", newline="") as file,
    ):
        names = [as_given(row.get("name") or "") for row in csv.DictReader(file)]
        paths += [project / IMAGES / name for name in names if name == Path(name).name]
    return [path.relative_to(project) for path in paths if os.path.isfile(path)]  # noqa: PTH113


def _make_folders(folder: Path, undo: contextlib.ExitStack) -> None:
    for path in reversed([path for path in (folder, *folder.parents) if not path.exists()]):
        undo.callback(_remove_if_empty, path)
        path.mkdir(exist_ok=True)


def _remove_if_empty(folder: Path) -> None:
    with contextlib.suppress(OSError):
        folder.rmdir()


def _move(source: Path, target: Path, undo: contextlib.ExitStack) -> None:
    def back() -> None:
        if not os.path.lexists(source):
            shutil.move(target, source)

    undo.callback(back)
    shutil.move(source, target)
