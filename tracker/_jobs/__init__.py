"""Track videos into files: one video in `video`, and many, on any of three runners, in `many`."""

from tracker._jobs.job import VideoResult
from tracker._jobs.many import track_videos

__all__ = ["VideoResult", "track_videos"]
