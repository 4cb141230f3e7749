"""The CUDA back end: a launcher for each kernel file, and the plans that compose them."""

from tracker._cuda.boxes.tracker import CudaBoxEngine as create_box_engine
from tracker._cuda.detect.detection import corner_response, detect_corners
from tracker._cuda.detect.fast import detect_fast
from tracker._cuda.detect.orb import describe_orb, detect_orb
from tracker._cuda.flow.dense.field import dense_flow, sample_field
from tracker._cuda.flow.points import track_points
from tracker._cuda.image.staging import fetched
from tracker._cuda.match.select import knn_match, match_descriptors
from tracker._cuda.motion.ransac import estimate_motion
from tracker._cuda.paths.engine import CudaPathEngine as create_path_engine
from tracker._cuda.track.batch import CudaBatchEngine as create_batch_engine
from tracker._cuda.track.tracker import CudaEngine as create_engine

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
    "fetched",
    "knn_match",
    "match_descriptors",
    "sample_field",
    "track_points",
]
