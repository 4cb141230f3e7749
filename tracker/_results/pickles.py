"""The names under which results and trackers are pickled.

A pickle names its class's module, and private modules move. So these classes claim the module
`tracker`, and the modules that release 0.1.0 wrote into its pickles lead to them.
"""

import sys
from collections.abc import Mapping
from types import ModuleType
from typing import Any

# The module in which release 0.1.0 had each class. New classes have None.
_PICKLED: dict[str, str | None] = {
    "BatchTracker": None,
    "BatchTracks": "_batch_results",
    "BoxTracker": None,
    "Boxes": "_boxes",
    "Camera": "_camera",
    "ColmapProject": None,
    "CudaError": "_errors",
    "FeatureTracker": None,
    "Flow": "_results",
    "FlowField": None,
    "FrameTracks": "_trackfile.history",
    "Keypoints": "_results",
    "KnnMatches": "_matches",
    "LostReason": None,
    "Matches": "_matches",
    "MemoryStats": "_memory",
    "Motion": "_motion",
    "Paths": None,
    "TrackHistory": "_trackfile.history",
    "Tracks": "_results",
    "VideoResult": "_jobs.job",
}
_FORMER_NAMES = {"BatchTracks": "_restored"}  # a function with the constructor's arguments


def name_publicly(public: Mapping[str, Any]) -> None:
    """`public` is the namespace of `tracker`."""
    for name, former in _PICKLED.items():
        public[name].__module__ = "tracker"
        if former:
            module = sys.modules.setdefault(f"tracker.{former}", ModuleType(f"tracker.{former}"))
            setattr(module, _FORMER_NAMES.get(name, name), public[name])
