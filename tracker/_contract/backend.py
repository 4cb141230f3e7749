"""The calls that every back end provides."""

from collections.abc import Sequence
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from tracker._contract.batch import BatchEngine
from tracker._contract.boxes import BoxEngine, BoxSettings
from tracker._contract.dense import DenseSettings, Field
from tracker._contract.inputs import GivenKeypoints, Image, Output, Points
from tracker._contract.matching import MatchSettings, Pairing
from tracker._contract.motion import MotionSettings, PointPairs
from tracker._contract.paths import PathEngine
from tracker._contract.settings import (
    CornerSettings,
    FastSettings,
    FlowSettings,
    OrbSettings,
    PatchSettings,
)
from tracker._contract.tracker import Engine, TrackerSettings
from tracker._runtime.arrays import Array


class Backend(Protocol):
    """What the packages `_cpu` and `_cuda` both provide.

    `capacity` is the number of rows that a result's `gpu` fields are padded to.
    """

    def detect_corners(
        self, image: Image, mask: Array | None, settings: CornerSettings
    ) -> Output: ...
    def corner_response(self, image: Image, settings: CornerSettings) -> Any: ...
    def detect_fast(self, image: Image, mask: Array | None, settings: FastSettings) -> Output: ...
    def detect_orb(self, image: Image, mask: Array | None, settings: OrbSettings) -> Output: ...
    def describe_orb(
        self,
        image: Image,
        keypoints: GivenKeypoints,
        capacity: int,
        settings: PatchSettings,
        default_angle: float | None,
    ) -> Output: ...
    def track_points(
        self,
        previous: Image,
        current: Image,
        points: Points,
        initial: Points | None,
        capacity: int,
        settings: FlowSettings,
    ) -> Output: ...
    def dense_flow(
        self,
        previous: Image,
        current: Image,
        initial: Field | None,
        settings: DenseSettings,
        check: bool,
    ) -> Output: ...
    def sample_field(self, field: Any, points: Points, capacity: int) -> Output: ...
    def match_descriptors(self, pairing: Pairing, settings: MatchSettings) -> Output: ...
    def knn_match(self, pairing: Pairing, k: int) -> Output: ...
    def estimate_motion(
        self, pairs: PointPairs, capacity: int, settings: MotionSettings, seed: int
    ) -> Output: ...
    def create_engine(self, settings: TrackerSettings) -> Engine: ...
    def create_batch_engine(self, settings: Sequence[TrackerSettings]) -> BatchEngine: ...
    def create_box_engine(self, settings: BoxSettings) -> BoxEngine: ...
    def create_path_engine(self, queries: NDArray[np.float32], length: int) -> PathEngine: ...
