"""The CUDA back end: a launcher for each kernel file, and the plans that compose them."""

from tracker.cuda.detection import detect_corners
from tracker.cuda.flow import track_points
from tracker.cuda.tracking import create_engine

__all__ = ["create_engine", "detect_corners", "track_points"]
