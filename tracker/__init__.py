"""Feature detection, matching, tracking and dense flow on the GPU, with OpenCV's answers.

The names in ``__all__`` and `tracker.cv` are the public API; every other module is private.
Importing this package starts no CUDA.
"""

from tracker import _startup  # noqa: F401

# isort: split
import importlib as _importlib
import typing as _typing

from tracker._api.batch import BatchTracker
from tracker._api.boxes import BoxTracker
from tracker._api.clip import follow_points
from tracker._api.corners import corner_response, detect_corners
from tracker._api.dense_flow import dense_flow
from tracker._api.fast import detect_fast
from tracker._api.flow import track_points
from tracker._api.flow_field import FlowField
from tracker._api.matching import knn_match, match_descriptors
from tracker._api.memory import (
    MemoryStats,
    memory_stats,
    pinned_empty,
    release_memory,
    reserve_memory,
    set_memory_limit,
)
from tracker._api.motion import estimate_motion
from tracker._api.orb import describe_orb, detect_orb
from tracker._api.tracker import FeatureTracker
from tracker._api.warm_up import warm_up
from tracker._colmap.export import ColmapProject, export_colmap
from tracker._contract.losses import LostReason
from tracker._draw.drawing import draw_boxes, draw_keypoints, draw_matches, draw_tracks
from tracker._draw.wheel import draw_flow
from tracker._inputs.camera import Camera
from tracker._jobs import VideoResult, track_videos
from tracker._results.base import Flow, Keypoints
from tracker._results.batch import BatchTracks
from tracker._results.boxes import Boxes
from tracker._results.matches import KnnMatches, Matches
from tracker._results.motion import Motion
from tracker._results.paths import Paths
from tracker._results.pickles import name_publicly as _name_publicly
from tracker._results.tracks import Tracks
from tracker._runtime.errors import CudaError
from tracker._runtime.version import __version__
from tracker._trackfile import TrackHistory, TrackWriter, load_tracks
from tracker._trackfile.history import FrameTracks
from tracker._video.reader import read_video
from tracker._video.sample import sample_video

__all__ = [
    "BatchTracker",
    "BatchTracks",
    "BoxTracker",
    "Boxes",
    "Camera",
    "ColmapProject",
    "CudaError",
    "FeatureTracker",
    "Flow",
    "FlowField",
    "FrameTracks",
    "Keypoints",
    "KnnMatches",
    "LostReason",
    "Matches",
    "MemoryStats",
    "Motion",
    "Paths",
    "TrackHistory",
    "TrackWriter",
    "Tracks",
    "VideoResult",
    "__version__",
    "corner_response",
    "dense_flow",
    "describe_orb",
    "detect_corners",
    "detect_fast",
    "detect_orb",
    "draw_boxes",
    "draw_flow",
    "draw_keypoints",
    "draw_matches",
    "draw_tracks",
    "estimate_motion",
    "export_colmap",
    "follow_points",
    "knn_match",
    "load_tracks",
    "match_descriptors",
    "memory_stats",
    "pinned_empty",
    "read_video",
    "release_memory",
    "reserve_memory",
    "sample_video",
    "set_memory_limit",
    "track_points",
    "track_videos",
    "warm_up",
]

_name_publicly(globals())

if not _typing.TYPE_CHECKING:  # which would take any misspelt name for an attribute

    def __getattr__(name: str) -> object:
        if name == "cv":
            return _importlib.import_module("tracker.cv")
        raise AttributeError(f"module 'tracker' has no attribute {name!r}")
