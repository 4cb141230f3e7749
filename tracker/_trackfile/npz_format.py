"""Track files in NumPy's .npz format."""

import contextlib
import json
import math
import os
import shutil
import tempfile
import zipfile
import zlib
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from tokenize import TokenError
from typing import IO, Any, BinaryIO

import numpy as np
from numpy.typing import NDArray

from tracker._trackfile.history import MAX_FRAMES, Columns, Recording, TrackHistory

# Raise this only when an older reader would misread the file; a new array needs no new version.
FORMAT_VERSION = 1

# name: (dtype, shape of one item)
_ALWAYS = {"frames": ("<i4", ()), "ids": ("<i8", ()), "points": ("<f4", (2,)), "ages": ("<i4", ())}
_ROBUST = {"scores": ("<f4", ()), "returned": ("|b1", ())}
_FOLLOWED = {"confidences": ("<f4", ()), "visible": ("|b1", ())}
_BY_FRAME = {"times": ("<f8", ()), "source_frames": ("<i8", ())}
_COLUMNS: dict[str, tuple[str, tuple[int, ...]]] = {**_ALWAYS, **_ROBUST, **_FOLLOWED, **_BY_FRAME}

_COPY_BYTES = 2**18
_UNIX = 3  # in the ZIP format
# An archive may unpack to this many times its size, or to this many bytes if that is more.
_MAX_RATIO, _ALWAYS_UNPACKED = 100, 2**27

# What zipfile raises for a bad archive, then what NumPy's parser raises for a bad array header.
_DAMAGE = (zipfile.BadZipFile, zlib.error, EOFError, OSError, RuntimeError, SyntaxError, TokenError)


class NpzWriter(contextlib.ExitStack):
    """Collects each column on disk, since an array's header needs its final length."""

    def __init__(self, folder: Path) -> None:
        super().__init__()
        self._folder = folder
        self._counts = 0, 0  # of frames and rows
        self._spools = {name: self._new_spool() for name in _ALWAYS}

    def add(self, columns: Columns) -> None:
        """Append the next frame, whole or not at all."""
        frame, rows = self._counts
        frames = np.full(len(columns["ids"]), frame)
        try:
            for name, column in {"frames": frames, **columns}.items():
                if name not in self._spools:
                    self._spools[name] = self._new_spool()
                self._spools[name].write(np.asarray(column, _COLUMNS[name][0]).tobytes())
            self._counts = frame + 1, rows + len(frames)
        except BaseException:
            for name, spool in self._spools.items():
                size = math.prod(self._shape(name)) * np.dtype(_COLUMNS[name][0]).itemsize
                spool.truncate(spool.seek(size))
            raise

    def save(self, file: BinaryIO, recording: Recording) -> None:
        """Write the archive."""
        details = {
            "format_version": np.array(FORMAT_VERSION, "<i8"),
            "frame_count": np.array(self._counts[0], "<i8"),
            "frame_size": np.array(recording.frame_size or (0, 0), "<i8"),
            "fps": np.array(recording.fps or math.nan, "<f8"),
            "settings": np.array(json.dumps(dict(recording.settings), sort_keys=True)),
            "decoder": np.array(recording.decoder or ""),
        }
        if recording.names:
            details["named_ids"] = np.array(list(recording.names), "<i8")
            details["names"] = np.array(list(recording.names.values()))
        # The disk takes each column while the next is copied, which shortens the wait at the end.
        with ThreadPoolExecutor(1) as disk, zipfile.ZipFile(file, "w") as archive:
            syncs = []
            for name, value in details.items():
                with _new_member(archive, name) as member:
                    np.save(member, value, allow_pickle=False)
            for name, spool in self._spools.items():
                dtype, shape = _COLUMNS[name][0], self._shape(name)
                header = {"descr": dtype, "fortran_order": False, "shape": shape}
                # Closing each spool frees its disk space for the next column.
                with _new_member(archive, name) as member, spool:
                    np.lib.format.write_array_header_1_0(member, header)
                    spool.seek(0)
                    shutil.copyfileobj(spool, member, _COPY_BYTES)
                syncs.append(disk.submit(os.fsync, file.fileno()))
        for sync in syncs:
            sync.result()  # the system reports a failed write only once

    def _new_spool(self) -> IO[bytes]:
        # Not in the system's temporary folder, which is often memory.
        return self.enter_context(tempfile.TemporaryFile(dir=self._folder))

    def _shape(self, name: str) -> tuple[int, ...]:
        return _shape(name, *self._counts)


def _shape(name: str, frames: int, rows: int) -> tuple[int, ...]:
    return frames if name in _BY_FRAME else rows, *_COLUMNS[name][1]


def _new_member(archive: zipfile.ZipFile, name: str) -> IO[bytes]:
    # With ZipInfo's fixed date and one system's mark, the same tracks give the same bytes anywhere.
    entry = zipfile.ZipInfo(f"{name}.npy")
    entry.create_system = _UNIX
    return archive.open(entry, "w", force_zip64=True)


def checksums(path: Path, verified: bool) -> list[tuple[str, int, int]]:
    """Return each array's name, size and CRC-32 as the archive states them, or as `verified`."""
    with _reporting_damage(), zipfile.ZipFile(path) as archive:
        if verified:
            _verify(archive, path)
        return [(each.filename, each.file_size, each.CRC) for each in archive.infolist()]


def has_track_arrays(path: Path) -> bool:
    with contextlib.suppress(ValueError), _reporting_damage(), zipfile.ZipFile(path) as archive:
        return all(_has(archive, name) for name in ("format_version", *_ALWAYS))
    return False


def read_npz(path: Path) -> TrackHistory:
    """Load and check an .npz track file."""
    if not zipfile.is_zipfile(path):
        raise ValueError("it is truncated, or is not an .npz file")
    with _reporting_damage(), zipfile.ZipFile(path) as archive:
        # NumPy reads only as much as a header says, so it can stop short of the checksum.
        _verify(archive, path)
        return _history(archive)


def _verify(archive: zipfile.ZipFile, path: Path) -> None:
    members, size = archive.infolist(), path.stat().st_size
    unpacked = sum(each.file_size for each in members)
    if unpacked > max(_MAX_RATIO * size, _ALWAYS_UNPACKED):
        raise ValueError(
            f"its {size:,} bytes claim to unpack to {unpacked:,}, over {_MAX_RATIO} times as many; "
            "if they are tracks, save them uncompressed, with numpy.savez"
        )
    for each in members:
        # zipfile unpacks the other methods without a bound.
        if each.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
            raise ValueError(f"{each.filename} is compressed in a way that NumPy does not write")
        with archive.open(each) as member:
            while member.read(_COPY_BYTES):  # the last read checks the CRC
                pass


@contextlib.contextmanager
def _reporting_damage() -> Iterator[None]:
    try:
        yield
    except _DAMAGE as error:
        raise ValueError(f"the file is damaged ({error})") from None


def _history(archive: zipfile.ZipFile) -> TrackHistory:
    if not _has(archive, "format_version"):
        raise ValueError(
            "not a track file (it has no format_version); use an .npz or .csv of tracks"
        )
    version = int(_array(archive, "format_version", "<i8", ()))
    if version > FORMAT_VERSION:
        raise ValueError(
            f"its format version is {version}, and this release reads up to {FORMAT_VERSION}; "
            "upgrade gpu-feature-tracker"
        )

    frames = _array(archive, "frames", "<i4", None)
    frame_count = int(_array(archive, "frame_count", "<i8", ()))
    if np.any(frames[1:] < frames[:-1]) or np.any(frames[:1] < 0):
        raise ValueError("'frames' must be in rising order, from 0 or more")
    if frame_count <= frames.max(initial=-1):
        raise ValueError(f"'frame_count' is {frame_count}, which is too few for 'frames'")
    if frame_count > MAX_FRAMES:
        raise ValueError(f"'frame_count' is {frame_count:,}, and the limit is {MAX_FRAMES:,}")
    columns = {
        name: _array(archive, name, dtype, _shape(name, frame_count, len(frames)))
        for name, (dtype, _) in _COLUMNS.items()
        if name != "frames" and (name in _ALWAYS or _has(archive, name))
    }
    width, height = _array(archive, "frame_size", "<i8", (2,)).tolist()
    fps = float(_array(archive, "fps", "<f8", ()))
    settings = json.loads(str(_array(archive, "settings", "U", ())))
    if not isinstance(settings, dict):
        raise ValueError("'settings' must be a JSON object")
    decoder = str(_array(archive, "decoder", "U", ())) if _has(archive, "decoder") else "opencv"
    return TrackHistory(
        frames=frames,
        **columns,
        frame_count=frame_count,
        frame_size=(width, height) if width else None,
        fps=None if math.isnan(fps) else fps,
        settings=settings,
        decoder=decoder or None,
        names=_names(archive) if _has(archive, "names") and _has(archive, "named_ids") else None,
    )


def _names(archive: zipfile.ZipFile) -> dict[int, str]:
    ids = _array(archive, "named_ids", "<i8", None)
    return dict(zip(ids.tolist(), _array(archive, "names", "U", ids.shape).tolist(), strict=True))


def _has(archive: zipfile.ZipFile, name: str) -> bool:
    return f"{name}.npy" in archive.namelist()


def _array(
    archive: zipfile.ZipFile, name: str, dtype: str, shape: tuple[int, ...] | None
) -> NDArray[Any]:
    """Fetch an array of the given shape; None stands for one dimension of any length."""
    if not _has(archive, name):
        raise ValueError(f"the array {name!r} is missing")
    npy, entry = np.lib.format, archive.getinfo(f"{name}.npy")
    with archive.open(entry) as member:
        is_first = npy.read_magic(member) == (1, 0)
        read_header = npy.read_array_header_1_0 if is_first else npy.read_array_header_2_0
        stated, _, kind = read_header(member)
        shape = (math.prod(stated),) if shape is None else shape
        if kind.hasobject:
            raise ValueError(f"{name!r} is a pickle, which is never loaded")
        if stated != shape or not np.can_cast(kind, dtype, "same_kind"):
            raise ValueError(
                f"{name!r} is {kind} {stated}, but must be {np.dtype(dtype).name} {shape}"
            )
        # NumPy would allocate for the header's shape before it read a byte.
        if not 0 <= math.prod(shape) * kind.itemsize <= entry.file_size:
            raise ValueError(f"{name!r} claims the shape {shape} in {entry.file_size:,} bytes")
        member.seek(0)
        stored = npy.read_array(member, allow_pickle=False)
    array = stored.astype(dtype, copy=False)
    if array is not stored and array.dtype.kind == "i" and np.any(array != stored):
        raise ValueError(f"{name!r} has values too large for {array.dtype.name}")
    return array
