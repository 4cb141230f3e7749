"""Launcher of covariance.cu."""

from collections.abc import Mapping

from tracker._contract.tracker import TrackerSettings
from tracker._cuda.common.geometry import Bordered
from tracker._cuda.track.layout import TRACK_FIELDS, pick
from tracker._runtime.graph import Buffer, Graph
from tracker._runtime.kernels import float_constant

_FILE = "track/covariance.cu"


def add_covariances(
    graph: Graph,
    settings: TrackerSettings,
    fields: Mapping[str, Buffer],
    previous: Bordered,
    current: Bordered,
) -> None:
    """Write "covariances" for the final tracks of a table."""
    factor = "ROBUST_NOISE_FACTOR" if settings.robust else "NOISE_FACTOR"
    arguments = {
        "previous": previous,
        "current": current,
        "noise_factor": float_constant(_FILE, factor),
        "tracks": pick(fields, TRACK_FIELDS),
        "covariances": fields["covariances"],
    }
    graph.add(f"{_FILE}:estimate_covariances", (settings.corners.max_features, 1), arguments)
