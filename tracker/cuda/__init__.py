"""The CUDA back end: a launcher for each kernel file, and the plans that compose them."""

from tracker.cuda.batch import create_batch_engine
from tracker.cuda.boxes import create_box_engine
from tracker.cuda.detection import corner_response, detect_corners
from tracker.cuda.fast import detect_fast
from tracker.cuda.flow import track_points
from tracker.cuda.matching import knn_match, match_descriptors
from tracker.cuda.motion import estimate_motion
from tracker.cuda.orb import describe_orb, detect_orb
from tracker.cuda.tracking import create_engine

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
