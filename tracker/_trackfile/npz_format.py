"""Track files in NumPy's .npz format."""

import contextlib
import json
import math
import os
import shutil
import tempfile
import zipfile
import zlib
from collections.abc import Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from tokenize import TokenError
from typing import IO, Any, BinaryIO

import numpy as np
from numpy.typing import NDArray

from tracker._trackfile.history import Observations, Recording, TrackHistory

# Raise this only when an older reader would misread the file; a new array needs no new version.
FORMAT_VERSION = 1

# name: (dtype, shape of one row)
_COLUMNS = {"frames": ("<i4", ()), "ids": ("<i8", ()), "points": ("<f4", (2,)), "ages": ("<i4", ())}

_COPY_BYTES = 2**18

# What zipfile raises for a bad archive, then what NumPy's parser raises for a bad array header.
_DAMAGE = (zipfile.BadZipFile, zlib.error, EOFError, OSError, RuntimeError, SyntaxError, TokenError)


class NpzWriter(contextlib.ExitStack):
    """Collects each column on disk, since an array's header needs its final length."""

    def __init__(self, folder: Path) -> None:
        super().__init__()
        self._frame_count = 0
        self._rows = 0
        # Not in the system's temporary folder, which is often memory.
        self._spools = {
            name: self.enter_context(tempfile.TemporaryFile(dir=folder))  # noqa: SIM115
            for name in _COLUMNS
        }

    def add(self, tracks: Observations) -> None:
        """Append the next frame."""
        frames = np.full(len(tracks.ids), self._frame_count)
        for name, (dtype, _) in _COLUMNS.items():
            column = frames if name == "frames" else getattr(tracks, name)
            self._spools[name].write(np.asarray(column, dtype).tobytes())
        self._frame_count += 1
        self._rows += len(frames)

    def save(self, file: BinaryIO, recording: Recording) -> None:
        """Write the archive."""
        details = {
            "format_version": np.array(FORMAT_VERSION, "<i8"),
            "frame_count": np.array(self._frame_count, "<i8"),
            "frame_size": np.array(recording.frame_size, "<i8"),
            "fps": np.array(recording.fps or math.nan, "<f8"),
            "settings": np.array(json.dumps(dict(recording.settings), sort_keys=True)),
            "decoder": np.array(recording.decoder),
        }
        # The disk takes each column while the next is copied, which shortens the wait at the end.
        with ThreadPoolExecutor(1) as disk, zipfile.ZipFile(file, "w") as archive:
            syncs = []
            for name, value in details.items():
                with _new_member(archive, name) as member:
                    np.save(member, value, allow_pickle=False)
            for name, (dtype, row) in _COLUMNS.items():
                header = {"descr": dtype, "fortran_order": False, "shape": (self._rows, *row)}
                # Closing each spool frees its disk space for the next column.
                with _new_member(archive, name) as member, self._spools[name] as spool:
                    np.lib.format.write_array_header_1_0(member, header)
                    spool.seek(0)
                    shutil.copyfileobj(spool, member, _COPY_BYTES)
                syncs.append(disk.submit(os.fsync, file.fileno()))
        for sync in syncs:
            sync.result()  # the system reports a failed write only once


def _new_member(archive: zipfile.ZipFile, name: str) -> IO[bytes]:
    # ZipInfo's default date is fixed, so the same tracks give the same bytes.
    return archive.open(zipfile.ZipInfo(f"{name}.npy"), "w", force_zip64=True)


def checksums(path: Path, verified: bool) -> list[tuple[str, int, int]]:
    """Return each array's name, size and CRC-32 as the archive states them, or as `verified`."""
    with _reporting_damage(), zipfile.ZipFile(path) as archive:
        if verified:
            _verify(archive)
        return [(each.filename, each.file_size, each.CRC) for each in archive.infolist()]


def has_track_arrays(path: Path) -> bool:
    with contextlib.suppress(ValueError), _reporting_damage(), zipfile.ZipFile(path) as archive:
        return {f"{name}.npy" for name in ("format_version", *_COLUMNS)} <= set(archive.namelist())
    return False


def read_npz(path: Path) -> TrackHistory:
    """Load and check an .npz track file."""
    if not zipfile.is_zipfile(path):
        raise ValueError("it is truncated, or is not an .npz file")
    with _reporting_damage(), path.open("rb") as file, np.load(file, allow_pickle=False) as arrays:
        # NumPy reads only as much as a header says, so it can stop short of the checksum.
        _verify(arrays.zip)
        return _history(arrays)


def _verify(archive: zipfile.ZipFile) -> None:
    if member := archive.testzip():
        raise zipfile.BadZipFile(f"{member} fails its checksum")


@contextlib.contextmanager
def _reporting_damage() -> Iterator[None]:
    try:
        yield
    except _DAMAGE as error:
        raise ValueError(f"the file is damaged ({error})") from None


def _history(arrays: Mapping[str, NDArray[Any]]) -> TrackHistory:
    if "format_version" not in arrays:
        raise ValueError(
            "not a track file (it has no format_version); use an .npz or .csv of tracks"
        )
    version = int(_array(arrays, "format_version", "<i8", ()))
    if version > FORMAT_VERSION:
        raise ValueError(
            f"its format version is {version}, and this release reads up to {FORMAT_VERSION}; "
            "upgrade gpu-feature-tracker"
        )

    frames = _array(arrays, "frames", "<i4", None)
    frame_count = int(_array(arrays, "frame_count", "<i8", ()))
    if np.any(frames[1:] < frames[:-1]) or np.any(frames[:1] < 0):
        raise ValueError("'frames' must be in rising order, from 0 or more")
    if frame_count <= frames.max(initial=-1):
        raise ValueError(f"'frame_count' is {frame_count}, which is too few for 'frames'")
    width, height = _array(arrays, "frame_size", "<i8", (2,)).tolist()
    fps = float(_array(arrays, "fps", "<f8", ()))
    return TrackHistory(
        frames=frames,
        ids=_array(arrays, "ids", "<i8", (len(frames),)),
        points=_array(arrays, "points", "<f4", (len(frames), 2)),
        ages=_array(arrays, "ages", "<i4", (len(frames),)),
        frame_count=frame_count,
        frame_size=(width, height),
        fps=None if math.isnan(fps) else fps,
        settings=json.loads(str(_array(arrays, "settings", "U", ()))),
        decoder=str(_array(arrays, "decoder", "U", ())) if "decoder" in arrays else "opencv",
    )


def _array(
    arrays: Mapping[str, NDArray[Any]], name: str, dtype: str, shape: tuple[int, ...] | None
) -> NDArray[Any]:
    """Fetch an array of the given shape; None stands for one dimension of any length."""
    if name not in arrays:
        raise ValueError(f"the array {name!r} is missing")
    array = np.asarray(arrays[name])
    shape = (array.size,) if shape is None else shape
    if array.shape != shape or not np.can_cast(array.dtype, dtype, "same_kind"):
        raise ValueError(
            f"{name!r} is {array.dtype} {array.shape}, but must be {np.dtype(dtype).name} {shape}"
        )
    return array.astype(dtype, copy=False)
