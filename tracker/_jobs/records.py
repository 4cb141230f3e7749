"""Remember which outputs are finished. docs/command.md specifies the format."""

import contextlib
import errno
import hashlib
import itertools
import json
import os
from pathlib import Path
from typing import Any

from tracker._jobs.inputs import Input, holds_stacks, public
from tracker._jobs.recipe import Recipe
from tracker._trackfile.npz_format import checksums
from tracker._video.image_folder import list_images

FORMAT_VERSION = 1

_CHUNK_BYTES = 2**20
_ABSENT = errno.ENOENT, errno.ENOTDIR, errno.EINVAL  # the last for a name that Windows forbids


def stamp(path: Input) -> str:
    """Digest the size and modification time of a video, or of each image in a folder."""
    if isinstance(path, str):  # an address has neither
        return ""
    try:
        path.stat()  # `exists` would hide any other cause, from Python 3.14 on
    except OSError as error:
        if error.errno not in _ABSENT:
            raise
        raise FileNotFoundError(f"{public(path)}: no such file or folder") from None
    if path.is_dir():
        files = [(image.name, image.stat()) for image in list_images(path)]
    elif path.is_file():
        files = [("", path.stat())]
    else:
        raise ValueError(f"{path} is not an ordinary file; track it alone, into a file")
    lines = "".join(f"{name}/{stat.st_size}/{stat.st_mtime_ns}\n" for name, stat in files)
    if holds_stacks(path):  # of which release 0.1.0 tracked only the first pages
        lines += "stacks\n"
    return hashlib.sha256(os.fsencode(lines)).hexdigest()


def request(source: Input, stamp: str, recipe: Recipe, output: Path) -> dict[str, Any]:
    """Return the fields of a record that a later run must match."""
    return {
        "format_version": FORMAT_VERSION,
        "input": public(source) if isinstance(source, str) else os.path.realpath(source),
        "input_stamp": stamp,
        "output": output.name,
        "settings": recipe.settings,
        "decoder": recipe.decoder,
        "max_frames": recipe.max_frames,
        **recipe.part,
    }


def encode(asked: dict[str, Any], written: Path, backend: str, frames: int, tracks: int) -> bytes:
    """Return the record of a finished file."""
    found = {
        "backend": backend,
        "frames": frames,
        "tracks": tracks,
        "digest": _digest(written, False),
    }
    return json.dumps(asked | found, indent=1, sort_keys=True).encode() + b"\n"


def encode_unfinished(written: Path) -> bytes:
    """Return the record of a file that ends at a fault. It serves only to notice an edit."""
    found = {"digest": _digest(written, False), "format_version": FORMAT_VERSION}
    return json.dumps(found, indent=1).encode() + b"\n"


def describing(record: Path, output: Path) -> dict[str, Any]:
    """Return the record's fields, or none if the output is not the file that it describes."""
    with contextlib.suppress(OSError, ValueError, KeyError, TypeError):
        saved = json.loads(record.read_bytes())
        is_readable = saved["format_version"] == FORMAT_VERSION and output.is_file()
        if is_readable and _digest(output, True) == saved["digest"]:
            return dict(saved)
    return {}


def finished(
    record: Path, asked: dict[str, Any], output: Path, backend: str
) -> tuple[int, int] | None:
    """Return the output's numbers of frames and tracks, if it is whole and is what was asked."""
    saved = describing(record, output)
    with contextlib.suppress(ValueError, KeyError, TypeError, OverflowError):
        is_asked = all(saved.get(name) == value for name, value in asked.items())
        if is_asked and backend in ("auto", saved["backend"]):
            return int(saved["frames"]), int(saved["tracks"])
    return None


def set_aside(output: Path, record: Path) -> None:
    """Move a file that someone may have edited to a new name beside its record."""
    names = (record.with_name(f"changed-{number}{output.suffix}") for number in itertools.count(1))
    kept = next(name for name in names if not os.path.lexists(name))
    if output.is_symlink():  # what it leads to is not ours to move, and its path may be relative
        kept.symlink_to(os.path.realpath(output))
        output.unlink()
    else:
        output.rename(kept)


def kept_aside(output: Path, record: Path) -> set[Path]:
    """Return all that `set_aside` has kept of an output."""
    return set(record.parent.glob(f"changed-*{output.suffix}"))


def _digest(path: Path, verified: bool) -> str:
    digest = hashlib.sha256()
    if path.suffix == ".npz":  # it has checksums already, so a new one need not be read again
        for name, size, checksum in checksums(path, verified):
            digest.update(f"{name}/{size}/{checksum}\n".encode())
        return digest.hexdigest()
    with path.open("rb") as file:
        while chunk := file.read(_CHUNK_BYTES):
            digest.update(chunk)
    return digest.hexdigest()
