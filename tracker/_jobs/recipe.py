"""Everything but the video that decides what a track file holds."""

import inspect
import json
import sys
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from tracker._api import backends
from tracker._api.tracker import FeatureTracker
from tracker._contract import checks
from tracker._contract.robust import ROBUST_BLOCK_SIZE
from tracker._inputs.camera import Camera, arguments_of
from tracker._video.reader import DECODERS

DEFAULTS = {
    name: each.default for name, each in inspect.signature(FeatureTracker).parameters.items()
}
# What the tracker takes for block_size=None. A file records the number, which outlasts a default.
BLOCK_SIZES = {"classic": 3, "robust": ROBUST_BLOCK_SIZE}

_MAX_NUMBER = 10**12  # of a frame

# The command's options. The other arguments are recorded only where they are not the default.
_ALWAYS_RECORDED = frozenset(
    {"mode", "max_features", "detector", "fast_threshold", "grid", "min_distance", "quality"}
    | {"block_size", "window", "max_level", "max_backward_error", "min_correlation"}
    | {"min_score", "max_uncertainty", "max_missing"}
)


@dataclass(frozen=True)
class Recipe:
    settings: dict[str, Any]  # FeatureTracker's arguments as JSON has them, without `backend`
    backend: str
    decoder: str
    max_frames: int | None
    part: dict[str, int | None]  # `read_video`'s start, stop and step, with None for a default


def read_recipe(
    options: Mapping[str, Any], decoder: str, max_frames: int | None, part: slice = slice(None)
) -> Recipe:
    """Check `FeatureTracker`'s options and the rest, without starting CUDA."""
    given = dict(options)
    for name in ("device", "stream"):
        if given.pop(name, None) is not None:
            raise ValueError(f"{name} cannot be given; choose GPUs with CUDA_VISIBLE_DEVICES")
    if given.get("detector", "") is None:
        raise ValueError(
            "detector=None follows only points from add, so a file would have no tracks"
        )
    argument, backend = "backend", given.pop("backend", None)
    if backend is None:
        argument, backend = "TRACKER_BACKEND", backends.default()
    checks.choice(argument, backend, ("auto", "cuda", "cpu"))
    if checks.choice("decoder", decoder, DECODERS) == "nvdec":
        if backend == "cpu":
            raise ValueError(f"the nvdec decoder needs the CUDA back end, but {argument} is 'cpu'")
        backend = "cuda"
    if max_frames is not None:
        max_frames = checks.integer("max_frames", max_frames, 1, sys.maxsize)
    FeatureTracker(**given, backend="cpu")

    every = json.loads(json.dumps(DEFAULTS | given, default=_plain))
    if every["block_size"] is None:
        every["block_size"] = BLOCK_SIZES[every["mode"]]
    settings = {
        name: value
        for name, value in every.items()
        if name in _ALWAYS_RECORDED or value != DEFAULTS[name]
    }
    return Recipe(settings, backend, decoder, max_frames, _read_part(part))


def _read_part(part: slice) -> dict[str, int | None]:
    def read(name: str, low: int, default: int | None) -> int | None:
        value = getattr(part, name)
        return None if value in (None, default) else checks.integer(name, value, low, _MAX_NUMBER)

    start, stop = read("start", -_MAX_NUMBER, 0), read("stop", -_MAX_NUMBER, None)
    if stop is not None and (stop == 0 or (stop <= (start or 0) and stop * (start or 1) > 0)):
        raise ValueError(f"start is {start or 0} and stop is {stop}, which leaves no frames")
    return {"start": start, "stop": stop, "step": read("step", 1, 1)}


def start_backend(recipe: Recipe) -> str:
    """Return the back end's name, or raise once the error that every video would meet here."""
    name, _ = backends.choose(recipe.backend)
    if recipe.decoder == "nvdec":
        from tracker._video import nvdec  # which loads the CUDA back end

        nvdec.load_library()
    return name


def _plain(value: Any) -> Any:
    if isinstance(value, Camera):
        return arguments_of(value)
    if hasattr(value, "tolist"):  # an array, or one of its scalars
        return value.tolist()
    return list(value) if isinstance(value, Iterable) else float(value)
