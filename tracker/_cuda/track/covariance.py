"""Launcher of covariance.cu."""

from collections.abc import Mapping

from tracker._contract.tracker import TrackerSettings
from tracker._cuda.common.geometry import Bordered
from tracker._cuda.track.layout import TRACK_FIELDS, pick
from tracker._runtime.graph import Buffer, Graph


def add_covariances(
    graph: Graph,
    settings: TrackerSettings,
    fields: Mapping[str, Buffer],
    previous: Bordered,
    current: Bordered,
) -> None:
    """Write "covariances" for the final tracks of a table."""
    arguments = {
        "previous": previous,
        "current": current,
        "robust": bool(settings.robust),
        "tracks": pick(fields, TRACK_FIELDS),
        "covariances": fields["covariances"],
    }
    blocks = settings.corners.max_features, 1
    graph.add("track/covariance.cu:estimate_covariances", blocks, arguments)
