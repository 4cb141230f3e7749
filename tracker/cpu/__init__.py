"""The CPU back end: the same operations on OpenCV, NumPy and SciPy."""

from tracker.cpu.batch import create_batch_engine
from tracker.cpu.boxes import create_box_engine
from tracker.cpu.corners import corner_response, detect_corners
from tracker.cpu.fast import detect_fast
from tracker.cpu.flow import track_points
from tracker.cpu.matching import knn_match, match_descriptors
from tracker.cpu.motion import estimate_motion
from tracker.cpu.orb import describe_orb, detect_orb
from tracker.cpu.tracking import create_engine

__all__ = [
    "corner_response",
    "create_batch_engine",
    "create_box_engine",
    "create_engine",
    "describe_orb",
    "detect_corners",
    "detect_fast",
    "detect_orb",
    "estimate_motion",
    "knn_match",
    "match_descriptors",
    "track_points",
]
