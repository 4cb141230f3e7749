"""Feature detection, matching and tracking on the GPU, with OpenCV's answers.

The names in ``__all__`` and `tracker.cv` are the public API; every other module is private.
Importing this package starts no CUDA.
"""

import importlib as _importlib
import typing as _typing

from tracker._batch import BatchTracker
from tracker._batch_results import BatchTracks
from tracker._boxes import Boxes, BoxTracker
from tracker._camera import Camera
from tracker._corners import corner_response, detect_corners
from tracker._drawing import draw_boxes, draw_keypoints, draw_matches, draw_tracks
from tracker._errors import CudaError
from tracker._fast import detect_fast
from tracker._flow import track_points
from tracker._jobs import VideoResult, track_videos
from tracker._matches import KnnMatches, Matches
from tracker._matching import knn_match, match_descriptors
from tracker._memory import (
    MemoryStats,
    memory_stats,
    pinned_empty,
    release_memory,
    reserve_memory,
    set_memory_limit,
)
from tracker._motion import Motion, estimate_motion
from tracker._orb import describe_orb, detect_orb
from tracker._results import Flow, Keypoints, Tracks
from tracker._sample import sample_video
from tracker._trackfile import TrackHistory, load_tracks
from tracker._tracking import FeatureTracker
from tracker._version import __version__
from tracker._video import read_video
from tracker._warm_up import warm_up

__all__ = [
    "BatchTracker",
    "BatchTracks",
    "BoxTracker",
    "Boxes",
    "Camera",
    "CudaError",
    "FeatureTracker",
    "Flow",
    "Keypoints",
    "KnnMatches",
    "Matches",
    "MemoryStats",
    "Motion",
    "TrackHistory",
    "Tracks",
    "VideoResult",
    "__version__",
    "corner_response",
    "describe_orb",
    "detect_corners",
    "detect_fast",
    "detect_orb",
    "draw_boxes",
    "draw_keypoints",
    "draw_matches",
    "draw_tracks",
    "estimate_motion",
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

if not _typing.TYPE_CHECKING:  # which would take any misspelt name for an attribute

    def __getattr__(name: str) -> object:
        if name == "cv":
            return _importlib.import_module("tracker.cv")
        raise AttributeError(f"module 'tracker' has no attribute {name!r}")
