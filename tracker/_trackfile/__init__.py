"""Write and load track files. docs/track-files.md specifies both formats."""

import os
from pathlib import Path

from tracker._runtime.text import printable
from tracker._trackfile.csv_format import has_track_header, read_csv
from tracker._trackfile.history import Recording, TrackHistory
from tracker._trackfile.npz_format import has_track_arrays, read_npz
from tracker._trackfile.writer import SUFFIXES, TrackWriter, VideoTrackWriter, write_tracks

__all__ = [
    "SUFFIXES",
    "Recording",
    "TrackHistory",
    "TrackWriter",
    "VideoTrackWriter",
    "is_track_file",
    "load_tracks",
    "write_tracks",
]


def load_tracks(path: str | os.PathLike[str]) -> TrackHistory:
    """Load a file written by ``feature-tracker``, `track_videos` or `TrackWriter`.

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
        raise ValueError(printable(f"{path}: {error}")) from None


def is_track_file(path: Path) -> bool:
    """Whether a file is laid out as a track file, in either format."""
    return has_track_arrays(path) or has_track_header(path)
