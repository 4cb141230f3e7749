"""The plan of `detect_fast`. Launcher of raster.cu."""

import functools

import numpy as np

from tracker._contract.inputs import Image
from tracker._contract.settings import FAST_REACH, FastSettings, lowest_threshold
from tracker._cuda.common.geometry import tiles
from tracker._cuda.common.plan import zeroed
from tracker._cuda.detect.detector import DetectorPlan, Inputs, corner_layout, detect
from tracker._cuda.detect.levels import Levels
from tracker._cuda.image.ingest import InPlaceInput
from tracker._runtime.arrays import Array
from tracker._runtime.gpus import Place
from tracker._runtime.kernels import constant
from tracker._runtime.runtime import Runtime
from tracker._runtime.sizes import ceil_div
from tracker._runtime.table import DeviceTable

_FAST, _RASTER = "detect/fast.cu", "detect/raster.cu"


class FastPlan(DetectorPlan):
    """ingest, if need be -> corner mask -> raster order -> publish

    With a cap or a grid, corners are listed by cell, and only the chosen enter the mask.
    """

    shrinks = True

    def __init__(self, runtime: Runtime, inputs: Inputs, settings: FastSettings) -> None:
        super().__init__(runtime)
        graph, (_, nonmax, max_features, grid) = self.graph, settings
        table = self.table(corner_layout(settings.capacity(inputs.size)))
        levels = Levels(graph, inputs.size, [np.float32(1)], [max_features or 0], grid, nonmax)
        allowed = self.ingest(inputs, levels.grey, FAST_REACH)
        mask = allowed.origin if allowed else None

        rules = {"nonmax": nonmax, "margin": 0}
        across, bands = tiles(_FAST, inputs.size)
        band_words = across * constant(_FAST, "TILE_WIDTH") * constant(_FAST, "TILE_HEIGHT") // 32
        bit_words, mask_words = bands * band_words, bands * (band_words + across)
        choosing = max_features or grid
        words = (
            zeroed(graph, mask_words + levels.counter_words)
            if choosing
            else graph.buffer(4 * mask_words)
        )
        corners = {
            "bits": words,
            "scores": graph.buffer(32 * bit_words),
            "totals": words.at(4 * bit_words),
            "across": across,
        }
        if choosing:
            lists, lowest = levels.list_corners(mask, rules, words.at(4 * mask_words))
            node = levels.choose("top_k_fast", lists, {"threshold": None, "corners": corners})
            self.thresholds = [lowest, graph.parameter(node, "threshold")]
        else:
            arguments = {
                "image": levels.grey,
                "mask": mask,
                "threshold": None,
                "rules": rules,
                "corners": corners,
                "output": None,
                "forwarded": self.forward_output() if inputs.in_place else None,
            }
            node = graph.add(f"{_FAST}:fast_corner_mask", (across, bands), arguments)
            self.thresholds = [graph.parameter(node, "threshold")]
            if inputs.in_place:
                self.image = InPlaceInput(graph, node)
        threads = constant(_RASTER, "THREADS")
        blocks = ceil_div(band_words, threads), bands
        graph.add(f"{_RASTER}:list_corners", blocks, {"corners": corners, **table.fields})
        self.publish(table)


def detect_fast(
    image: Image, mask: Array | None, settings: FastSettings, place: Place | None = None
) -> DeviceTable:
    built_for, thresholds, every_corner = _split(settings)
    return detect(FastPlan, image, mask, built_for, thresholds, place, every_corner)


@functools.lru_cache(maxsize=64)
def _split(settings: FastSettings) -> tuple[FastSettings, tuple[int, ...], bool]:
    """Return what a plan is built for, the thresholds, and whether it keeps every corner.

    Users adapt the threshold from frame to frame.
    """
    thresholds = lowest_threshold(settings.threshold, settings.grid), settings.threshold
    return settings._replace(threshold=0), thresholds, not (settings.max_features or settings.grid)
