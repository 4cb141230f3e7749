"""Replace a file all at once or not at all."""

import contextlib
import os
import secrets
import shutil
import stat
import sys
from collections.abc import Iterator
from pathlib import Path

from tracker._runtime.text import printable

RESERVED = '<>:"/\\|?*'  # in a name on Windows, and so on many shared and removable disks


def check_writable(path: Path) -> None:
    """Raise an error that names the cause if `replacing(path)` could not succeed."""
    target, name = Path(os.path.realpath(path)), printable(path)
    if not target.parent.is_dir():
        raise FileNotFoundError(
            f"cannot write {name}: there is no folder {printable(target.parent)}"
        )
    if sys.platform == "win32" and (marks := set(RESERVED) & set(target.name)):
        raise OSError(f"cannot write {name}: on Windows, a name cannot hold {min(marks)}")
    # `exists` would hide a name that is too long, from Python 3.14 on.
    with blaming(path), contextlib.suppress(FileNotFoundError):
        _check_replaceable(target, name)
    if not os.access(target.parent, os.W_OK | os.X_OK):
        raise PermissionError(f"cannot write {name}: its folder is read-only")


def _check_replaceable(target: Path, name: str) -> None:
    if not stat.S_ISREG(mode := target.stat().st_mode):
        kind = "a folder" if stat.S_ISDIR(mode) else "not an ordinary file"
        raise OSError(f"cannot write {name}: it is {kind}")
    if not os.access(target, os.W_OK):
        raise PermissionError(f"cannot write {name}: it is read-only")
    if sys.platform == "win32":
        try:
            target.rename(target)  # which, like replacing it, is refused while it is open
        except PermissionError:
            raise PermissionError(f"cannot write {name}: it is open in a program") from None


@contextlib.contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield an empty file beside `path`, which takes its place if the block raises nothing."""
    check_writable(path)
    target = Path(os.path.realpath(path))  # write through a link, as open() does
    # The suffix stays because video encoders choose the container by it.
    partial = target.with_name(f".partial-{secrets.token_hex(6)}{path.suffix}")
    partial.touch(exist_ok=False)  # tempfile's files would be private to their owner
    try:
        yield partial
        with partial.open("r+b") as file:
            os.fsync(file.fileno())
        _rename(partial, target)
    finally:
        partial.unlink(missing_ok=True)


@contextlib.contextmanager
def blaming(path: Path) -> Iterator[None]:
    """Name the output in write errors, which name no file or a temporary one."""
    try:
        yield
    except OSError as error:
        if error.strerror is None:
            raise
        raise OSError(f"cannot write {printable(path)}: {error.strerror}") from error


def move_into_place(finished: Path, path: Path) -> None:
    """As `replacing`, for a file that is on the disk of `path`'s folder already."""
    if path.is_symlink():  # which may lead to another disk
        with replacing(path) as partial:
            shutil.move(finished, partial)
    else:
        _rename(finished, path)


def _rename(finished: Path, target: Path) -> None:
    with contextlib.suppress(OSError):  # no earlier file, or a file system without modes
        shutil.copymode(target, finished)
    finished.replace(target)
