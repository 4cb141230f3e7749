"""Launchers of response.cu and candidates.cu, and the arguments of a selection."""

import math
from collections.abc import Callable
from typing import Any

from tracker._settings import CornerSettings
from tracker.cuda.geometry import Bordered, Size, round_up, tiles
from tracker.runtime.graphs import Buffer, Graph
from tracker.runtime.kernels import constant

_RESPONSE, _CANDIDATES = "response.cu", "candidates.cu"
_MOST_GRID_SLOTS = 1 << 18  # one block clears them


def spacing(distance: float, *, whole_pixels: bool = False) -> dict[str, float]:
    """`Spacing` in corners.cuh."""
    if whole_pixels:  # cv2 compares with a double; for integers, its ceiling gives the same answer
        squared = math.ceil(distance * distance)
        return {"distance": distance, "squared": squared if squared > 1 else 0}
    return {"distance": distance, "squared": distance * distance}


class CornerStages:
    """The scratch memory of corner detection at one size, and the stages that use it."""

    def __init__(
        self, allocate: Callable[[int], Buffer], size: Size, settings: CornerSettings
    ) -> None:
        width, height = self._size = size
        self._settings = settings
        self._tiles = tiles(_CANDIDATES, size)
        self._threads = constant(_CANDIDATES, "THREADS")
        pitch = round_up(width, 4)
        values = allocate(4 * pitch * height)
        self.response = {"values": values, "pitch": pitch, "width": width, "height": height}
        self._tally = allocate(4 * constant(_RESPONSE, "TALLY_WORDS"))
        self._flags = allocate(2 * self._threads * math.prod(self._tiles))
        # On a plateau every pixel is a candidate, and none may be dropped for want of room.
        self._keys, spare = allocate(8 * width * height), allocate(4 * width * height)
        slots = min(2 << (settings.max_features - 1).bit_length(), _MOST_GRID_SLOTS)
        self.selection: dict[str, Any] = {
            "candidates": {
                "keys": self._keys,
                "spare": spare,
                "tally": self._tally,
                "response": self.response,
            },
            "spacing": spacing(settings.min_distance, whole_pixels=True),
            "grid": {
                "heads": allocate(4 * slots),
                "next": allocate(4 * settings.max_features),
                "slots": slots,
            },
        }

    def respond(self, graph: Graph, image: Bordered) -> None:
        settings = self._settings
        graph.add(
            f"{_RESPONSE}:corner_response",
            tiles(_RESPONSE, self._size),
            constant(_RESPONSE, "THREADS"),
            {
                "image": image,
                "harris": settings.harris,
                "harris_k": settings.harris_k,
                "response": self.response,
                "tally": self._tally,
            },
            {"BLOCK": settings.block_size},
        )

    def list_candidates(
        self,
        graph: Graph,
        mask: Bordered | None,
        survivors: dict[str, Buffer] | None,
    ) -> None:
        shared = {
            "response": self.response,
            "quality": self._settings.quality,
            "flags": self._flags,
            "tally": self._tally,
        }
        limits = {
            "mask": mask,
            "survivors": survivors,
            "spacing": spacing(self._settings.min_distance),
        }
        graph.add(f"{_CANDIDATES}:find_candidates", self._tiles, self._threads, shared | limits)
        graph.add(
            f"{_CANDIDATES}:bucket_candidates",
            self._tiles,
            self._threads,
            shared | {"wanted": survivors and survivors["wanted"], "keys": self._keys},
        )
