"""Write and load track files. docs/track-files.md specifies both formats."""

import contextlib
import os
from collections.abc import Iterator
from pathlib import Path

from tracker._trackfile.atomic import replacing
from tracker._trackfile.csv_format import CsvWriter, has_track_header, read_csv
from tracker._trackfile.history import Recording, TrackHistory
from tracker._trackfile.npz_format import NpzWriter, has_track_arrays, read_npz

__all__ = ["SUFFIXES", "Recording", "TrackHistory", "is_track_file", "load_tracks", "write_tracks"]

SUFFIXES = (".npz", ".csv")


def load_tracks(path: str | os.PathLike[str]) -> TrackHistory:
    """Load a file written by ``feature-tracker track``.

    Parameters
    ----------
    path : str or path-like
        A ``.npz`` or ``.csv`` track file. A CSV may have been saved again by a spreadsheet.

    Returns
    -------
    TrackHistory
        Every observation as flat arrays, and a sequence with one item for each frame.

    Raises
    ------
    OSError
        If the file cannot be opened.
    ValueError
        If it is not a track file, is damaged or ambiguous, or has a newer format version.

    Examples
    --------
    >>> history = load_tracks("tracks.npz")
    >>> history[10].points                  # all tracks in frame 10
    >>> history.points[history.ids == 7]    # track 7 in the frames that have it
    """
    path = Path(path)
    with path.open("rb") as file:
        is_zip = file.read(2) == b"PK"
    try:
        return read_npz(path) if is_zip or path.suffix.lower() == ".npz" else read_csv(path)
    except ValueError as error:
        raise ValueError(f"{path}: {error}") from None


def is_track_file(path: Path) -> bool:
    """Whether a file begins as a track file does, in either format."""
    return has_track_arrays(path) or has_track_header(path)


@contextlib.contextmanager
def write_tracks(path: Path, recording: Recording) -> Iterator[NpzWriter | CsvWriter]:
    """Yield a writer to `add` each frame's tracks to; `path` changes only if nothing is raised."""
    if path.suffix.lower() not in SUFFIXES:
        raise ValueError(f"{path}: a track file's name must end in {' or '.join(SUFFIXES)}")
    with replacing(path) as partial, partial.open("wb") as file:
        if path.suffix.lower() == ".csv":
            yield CsvWriter(file)
        else:
            with NpzWriter(partial.parent) as writer:
                yield writer
                writer.save(file, recording)
