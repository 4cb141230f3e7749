"""cv2's own forms of the names that `tracker.cv.install` replaces, and cv2's threads."""

import contextlib
from collections.abc import Iterator

import cv2

# These are taken before `install` can run.
from cv2 import ORB as ORB
from cv2 import BFMatcher as BFMatcher
from cv2 import DescriptorMatcher as DescriptorMatcher
from cv2 import DISOpticalFlow as DISOpticalFlow
from cv2 import FarnebackOpticalFlow as FarnebackOpticalFlow
from cv2 import FastFeatureDetector as FastFeatureDetector
from cv2 import calcOpticalFlowFarneback as calcOpticalFlowFarneback
from cv2 import calcOpticalFlowPyrLK as calcOpticalFlowPyrLK
from cv2 import cornerHarris as cornerHarris
from cv2 import cornerMinEigenVal as cornerMinEigenVal
from cv2 import cornerSubPix as cornerSubPix
from cv2 import goodFeaturesToTrack as goodFeaturesToTrack
from cv2 import goodFeaturesToTrackWithQuality as goodFeaturesToTrackWithQuality

# The threads that are decoding a file as fast as they can. cv2's would take cores from them.
busy_decoders: set[object] = set()


@contextlib.contextmanager
def opencv_threads(count: int) -> Iterator[None]:
    """Give cv2 so many threads, for the length of the block."""
    before = cv2.getNumThreads()
    cv2.setNumThreads(count)
    try:
        yield
    finally:
        cv2.setNumThreads(before)
