"""The CPU back end: the same operations on OpenCV, NumPy and SciPy."""

from tracker.cpu.corners import detect_corners
from tracker.cpu.flow import track_points
from tracker.cpu.tracking import create_engine

__all__ = ["create_engine", "detect_corners", "track_points"]
