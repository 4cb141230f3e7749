"""The stage that keeps a refill from the places of ended tracks. Launcher of barred.cu."""

from tracker._contract.tracker import TrackerSettings
from tracker._cuda.detect.corners import Allocate, Fields
from tracker._cuda.flow.points import ERROR_KINDS, TRACK_POINTS
from tracker._cuda.flow.window import add_lucas_kanade, geometry
from tracker._cuda.image.pyramid import Pyramids
from tracker._cuda.track.layout import barred_fields
from tracker._runtime.graph import Buffer, Graph

_KERNEL = "track/barred.cu:bar_places"


class BarredPlaces:
    """Follows the barred places of a table."""

    def __init__(self, allocate: Allocate, settings: TrackerSettings, fields: Fields) -> None:
        self._flow, self._barred = settings.barred_flow, barred_fields(fields)
        capacity = self._capacity = settings.corners.max_features
        sizes = {"points": 8, "found": 1, "errors": 4, "status": 1}
        self._followed = {name: allocate(size * capacity) for name, size in sizes.items()}

    def foresee(self, graph: Graph) -> None:
        graph.foresee(TRACK_POINTS, geometry(self._flow.window).defines())
        graph.foresee(_KERNEL)

    def follow(self, graph: Graph, pyramids: Pyramids, current: int) -> None:
        starts = self._barred["points"]
        arguments = {
            "pyramids": pyramids,
            "current": current,
            "error_kind": ERROR_KINDS["WHERE_FOUND"],
            "first": None,
            "second": None,
            "count": self._barred["count"],
            "starts": starts,
            "guesses": starts,
            **self._followed,
        }
        add_lucas_kanade(graph, TRACK_POINTS, self._capacity, self._flow, arguments)

    def settle(self, graph: Graph, flags: Buffer | None, outliers: Buffer | None) -> None:
        """Write the table's places, from those that were followed and this frame's outliers."""
        arguments = {
            "input_flags": flags,
            "capacity": self._capacity,
            "barred": self._barred,
            "followed": self._followed["points"],
            "found": self._followed["found"],
            "outliers": outliers,
        }
        graph.add(_KERNEL, (1, 1), arguments)
