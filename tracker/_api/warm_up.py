"""Do a call's one-time work ahead of the first real frame."""

from collections.abc import Callable
from typing import Any

import numpy as np

from tracker._api.boxes import BoxTracker
from tracker._api.clip import follow_points
from tracker._api.corners import corner_response, detect_corners
from tracker._api.dense_flow import dense_flow
from tracker._api.fast import detect_fast
from tracker._api.flow import track_points
from tracker._api.flow_field import FlowField
from tracker._api.matching import knn_match, match_descriptors
from tracker._api.motion import estimate_motion
from tracker._api.orb import describe_orb, detect_orb
from tracker._api.tracker import FeatureTracker
from tracker._contract.dense import MIN_SIDE
from tracker._inputs.images import example_frames
from tracker._results.base import Result

_POINTS = np.zeros((1, 2), np.float32)
_QUERIES = np.array([[0, 0, 0], [1, 0, 0]], np.float32)  # one for each direction
_DESCRIPTORS = np.zeros((1, 32), np.uint8)

# What each call needs to run on a frame.
_ARGUMENTS: dict[Callable[..., Any], Callable[[Any], tuple[Any, ...]]] = {
    detect_corners: lambda frame: (frame,),
    corner_response: lambda frame: (frame,),
    detect_fast: lambda frame: (frame,),
    detect_orb: lambda frame: (frame,),
    describe_orb: lambda frame: (frame, _POINTS),
    track_points: lambda frame: (frame, frame, _POINTS),
    dense_flow: lambda frame: (frame, frame),
    follow_points: lambda frame: ([frame, frame], _QUERIES),
    match_descriptors: lambda frame: (_DESCRIPTORS, _DESCRIPTORS),
    knn_match: lambda frame: (_DESCRIPTORS, _DESCRIPTORS),
    estimate_motion: lambda frame: (_POINTS, _POINTS),
}
_EXAMPLES = {"mask", "predicted", "right", "refill"}  # arguments of a tracker's `update`
_SHARED_SETTINGS = {"device", "stream", "backend"}


def warm_up(frame: Any, call: Callable[..., Any] | None = None, /, **settings: Any) -> None:
    """Compile kernels and take memory now, so that a live stream meets neither.

    Compiled kernels serve every thread and image size. On the CPU back end there is little to gain.

    Parameters
    ----------
    frame : (width, height), or an example image
        A size stands for uint8 frames. For another type, give an example.
    call : one of the library's calls, `FeatureTracker` or `BoxTracker`, optional
        By default, every one at its default settings. A tracker's own `warm_up` does more.
        `dense_flow` and `follow_points` take their memory, which is much, only if they are named.
    **settings
        The keyword arguments that `call` will be given. Without `call`, only `device`, `stream`
        and `backend`.

    Examples
    --------
    >>> warm_up((1920, 1080))
    >>> warm_up((1920, 1080), track_points, window=31)
    >>> warm_up(float_tensor, detect_orb, max_features=2000, channels="rgb")
    """
    if call is None:
        if unshared := sorted(settings.keys() - _SHARED_SETTINGS):
            raise TypeError(f"warm_up needs to know which call {unshared[0]} is a setting of")
        for each in (*_ARGUMENTS, FeatureTracker, BoxTracker):
            is_large = each in (dense_flow, follow_points)
            warm_up((MIN_SIDE, MIN_SIDE) if is_large else frame, each, **settings)
    elif call is FeatureTracker:
        examples = {name: settings.pop(name) for name in settings.keys() & _EXAMPLES}
        FeatureTracker(**settings).warm_up(frame, **examples)
    elif call is BoxTracker:
        BoxTracker(**settings).warm_up(frame)
    elif callable(call) and call in _ARGUMENTS:
        settings |= _per_row_settings(call, settings)
        if call is follow_points:
            settings["progress"] = False
        # Twice, since a loop holds its last result while it makes the next.
        for example in 2 * example_frames(frame, settings.get("channels", "bgr")):
            result = call(*_ARGUMENTS[call](example), **settings)
            if isinstance(result, FlowField):
                result.sample(_POINTS, stream=settings.get("stream")).wait()
            if isinstance(result, Result):
                result.wait()
    else:
        names = ", ".join(each.__name__ for each in (*_ARGUMENTS, FeatureTracker, BoxTracker))
        raise ValueError(f"call must be one of the functions {names}, not {call!r}")


def _per_row_settings(call: Callable[..., Any], settings: dict[str, Any]) -> dict[str, Any]:
    """Stand-ins of one row, like the points and descriptors that the call is given."""
    if call is dense_flow:  # whose `initial` fits the frame
        return {}
    given = {name for name, value in settings.items() if value is not None}
    if "radius" in given:
        given |= {"positions", "train_points"}
    names = given & {"initial", "positions", "query_points", "train_points"}
    stand_ins: dict[str, Any] = dict.fromkeys(names, _POINTS)
    if "mask" in given and call in (match_descriptors, knn_match):
        stand_ins["mask"] = np.ones((1, 1), np.uint8)
    return stand_ins
