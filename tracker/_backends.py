"""Choose between the CUDA and CPU back ends."""

import functools
import importlib
import os
import sys
import warnings
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, Protocol, cast

from tracker import _settings
from tracker._batch_inputs import BatchEngine
from tracker._box_inputs import BoxEngine, BoxSettings
from tracker._descriptors import MatchSettings, Pairing
from tracker._inputs import Extras, GivenKeypoints, Image, Output, Points, TrackState
from tracker._motion_inputs import MotionSettings, PointPairs
from tracker._placement import read_place
from tracker._settings import (
    CornerSettings,
    FastSettings,
    FlowSettings,
    OrbSettings,
    PatchSettings,
    TrackerSettings,
)
from tracker.runtime import gpus
from tracker.runtime.arrays import Array
from tracker.runtime.gpus import Place

_NAMES = ("auto", "cuda", "cpu")
_VARIABLE = "TRACKER_BACKEND"
_ENCODED_VARIABLE = os.fsencode(_VARIABLE) if os.supports_bytes_environ else _VARIABLE
_decoded: Callable[[Any], str] = functools.lru_cache(maxsize=8)(os.fsdecode)


class Engine(Protocol):
    """One tracker's frames and tracks. Its caller serialises access."""

    def update(
        self, frame: Image, mask: Array | None, stream: Any, extras: Extras | None = None
    ) -> Output: ...

    def remember(self, given: Any, frame: Image) -> None:
        """Note that the latest frame, which came alone, is what the checks made of `given`."""

    def update_again(self, given: Any) -> Output | None:
        """Track into a frame of a remembered form, unchecked; or else return None."""

    def count(self) -> int: ...
    def get_state(self) -> TrackState: ...
    def set_state(self, state: TrackState) -> None: ...
    def forget_frame(self) -> None: ...

    def twin(self) -> "Engine":
        """Return a new engine of the same settings, on the same GPU."""


class Backend(Protocol):
    """What the packages `tracker.cpu` and `tracker.cuda` both provide.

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
    def match_descriptors(self, pairing: Pairing, settings: MatchSettings) -> Output: ...
    def knn_match(self, pairing: Pairing, k: int) -> Output: ...
    def estimate_motion(
        self, pairs: PointPairs, capacity: int, settings: MotionSettings, seed: int
    ) -> Output: ...
    def create_engine(self, settings: TrackerSettings) -> Engine: ...
    def create_batch_engine(self, settings: Sequence[TrackerSettings]) -> BatchEngine: ...
    def create_box_engine(self, settings: BoxSettings) -> BoxEngine: ...


if TYPE_CHECKING:
    from tracker import cpu, cuda

    _BOTH_PROVIDE_IT: tuple[Backend, Backend] = cpu, cuda


class _Placed:
    """The CUDA back end, on the caller's GPU or stream."""

    def __init__(self, place: Place) -> None:
        self._place, process = place, gpus.get()
        if place.gpu is not None:
            process.checked(place.gpu)

    def __getattr__(self, name: str) -> Any:
        return functools.partial(getattr(_load("cuda"), name), place=self._place)


def default() -> str:
    """Return the name, still unchecked, of the back end for a call that gives none."""
    # `os.environ` takes microseconds, most of all for an unset name; the dict behind it does not.
    try:
        value = os.environ._data.get(_ENCODED_VARIABLE)  # type: ignore[attr-defined]
    except AttributeError:
        value = os.environ.get(_VARIABLE)
    return _decoded(value) if value else "auto"


def choose(name: str | None, device: Any = None, stream: Any = None) -> tuple[str, Backend]:
    """Turn a call's `backend`, `device` and `stream` into "cuda" or "cpu", and what to call."""
    argument = "backend"
    if name is None:
        argument, name = _VARIABLE, default()
    if type(name) is not str or name not in _NAMES:
        _settings.choice(argument, name, _NAMES)
    if device is not None or stream is not None:
        place = read_place(device, stream)
        if name == "cpu":
            given = "stream" if device is None else "device"
            raise ValueError(f"{given} is for a GPU, but {argument} is 'cpu'")
        return "cuda", _Placed(place)
    if name != "cpu":
        problem = gpus.problem()
        if problem is None:
            return "cuda", _load("cuda")
        if name == "cuda":
            gpus.get()  # which raises
        if problem.has_gpu:
            warn_once(problem.reason)
    return "cpu", _load("cpu")


@functools.cache
def _load(name: str) -> Backend:
    return cast(Backend, importlib.import_module(f"tracker.{name}"))


def cuda_problem() -> str | None:
    """Say why CUDA cannot be used, or None if it can."""
    problem = gpus.problem()
    return None if problem is None else problem.reason


def gpu_description() -> str:
    return gpus.get().runtime().device.description


@functools.cache
def warn_once(reason: str) -> None:
    level, frame = 1, sys._getframe()
    while frame.f_back and frame.f_globals.get("__name__", "").startswith("tracker._"):
        level, frame = level + 1, frame.f_back
    message = f"tracking on the CPU although there is an NVIDIA GPU: {reason}"
    warnings.warn(message, RuntimeWarning, stacklevel=level)
