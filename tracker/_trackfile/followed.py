"""Save a `Paths` as a track file."""

import math
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tracker._results.paths import Paths
from tracker._trackfile.history import Recording
from tracker._trackfile.writer import write_tracks


class _Rows(NamedTuple):
    ids: NDArray[np.int64]
    points: NDArray[np.float32]
    ages: NDArray[np.int32]
    confidences: NDArray[np.float32]
    returned: NDArray[np.bool_] | None
    visible: NDArray[np.bool_] | None


def write_paths(
    path: Path,
    paths: Paths,
    ids: NDArray[np.int64],
    recording: Recording,
    times: Sequence[float],  # NaN where unknown
    source_frames: range | None,
    keep_hidden: bool,
) -> None:
    """A point has a row where it is visible, or with `keep_hidden` in every frame."""
    has_row = np.broadcast_to(True, paths.visible.shape) if keep_hidden else paths.visible
    births = has_row.argmax(axis=1)
    with write_tracks(path, recording) as writer:
        for frame in range(has_row.shape[1]):
            rows = np.flatnonzero(has_row[:, frame])
            ages = (frame - births[rows]).astype(np.int32)
            seen = _Rows(
                ids[rows],
                paths.points[rows, frame],
                ages,
                paths.confidences[rows, frame],
                returned=None if keep_hidden else (ages > 0) & ~has_row[rows, frame - 1],
                visible=paths.visible[:, frame] if keep_hidden else None,
            )
            time = None if math.isnan(times[0]) else times[frame]
            writer.add(seen, time, source_frames[frame] if source_frames else None)
