"""The CPU back end: the same operations on OpenCV, NumPy and SciPy."""

from tracker._cpu.boxes.tracker import CpuBoxEngine as create_box_engine
from tracker._cpu.detect.corners import corner_response, detect_corners
from tracker._cpu.detect.fast import detect_fast
from tracker._cpu.detect.orb import describe_orb, detect_orb
from tracker._cpu.flow.dense import dense_flow, sample_field
from tracker._cpu.flow.lucas_kanade import track_points
from tracker._cpu.match.search import knn_match, match_descriptors
from tracker._cpu.motion.ransac import estimate_motion
from tracker._cpu.paths.engine import CpuPathEngine as create_path_engine
from tracker._cpu.track.batch import CpuBatchEngine as create_batch_engine
from tracker._cpu.track.tracker import CpuEngine as create_engine

__all__ = [
    "corner_response",
    "create_batch_engine",
    "create_box_engine",
    "create_engine",
    "create_path_engine",
    "dense_flow",
    "describe_orb",
    "detect_corners",
    "detect_fast",
    "detect_orb",
    "estimate_motion",
    "knn_match",
    "match_descriptors",
    "sample_field",
    "track_points",
]
