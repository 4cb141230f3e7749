"""Remember which outputs are finished. docs/many-videos.md specifies the format."""

from __future__ import annotations

import hashlib
import json
import os
from pathlib import Path
from typing import Any

from tracker._jobs.recipe import Recipe
from tracker._trackfile.npz_format import checksums

FORMAT_VERSION = 1

_CHUNK_BYTES = 2**20


def request(source: Path, stamp: str, recipe: Recipe, output: Path) -> dict[str, Any]:
    """Return the fields of a record that a later run must match."""
    return {
        "format_version": FORMAT_VERSION,
        "input": os.path.realpath(source),
        "input_stamp": stamp,
        "output": output.name,
        "settings": recipe.settings,
        "decoder": recipe.decoder,
        "max_frames": recipe.max_frames,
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


def finished(
    record: Path, asked: dict[str, Any], output: Path, backend: str
) -> tuple[int, int] | None:
    """Return the output's numbers of frames and tracks, if it is whole and is what was asked."""
    try:
        saved = json.loads(record.read_bytes())
        if (
            all(saved[name] == value for name, value in asked.items())
            and backend in ("auto", saved["backend"])
            and saved["digest"] == _digest(output, True)
        ):
            return int(saved["frames"]), int(saved["tracks"])
    except (OSError, ValueError, KeyError, TypeError, OverflowError):
        pass
    return None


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
