"""A BatchTracker on the GPU: its cameras' state, and the one launch of each frame."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from tracker._contract.batch import Batch, BatchOutput, Views
from tracker._contract.inputs import Image
from tracker._contract.tracker import TrackerSettings
from tracker._cuda.image.ingest import PixelFormat, source_words
from tracker._cuda.image.staging import staged_stack
from tracker._cuda.track import batch_plan
from tracker._cuda.track.batch_plan import PRESENT, SKIPPED, BatchPlan, BatchSignature
from tracker._cuda.track.cameras import Cameras
from tracker._cuda.track.frame import Refill
from tracker._cuda.track.predict import (
    PredictionSignature,
    no_prediction,
    prediction_arrays,
    prediction_words,
)
from tracker._cuda.track.scatter import Words
from tracker._cuda.track.workspace import Workspace
from tracker._runtime.arena import Block
from tracker._runtime.arrays import DeviceArray, rows_of
from tracker._runtime.context import StreamContext
from tracker._runtime.device import Event
from tracker._runtime.gpus import Place

# For a camera that brings nothing: every pixel or point is read from one of these words. The
# second is not zero as a mask of any type, and is NaN as a float.
_FILLERS = np.array([0, -1], np.int64)


class CudaBatchEngine(Cameras):
    def __init__(self, settings: Sequence[TrackerSettings], place: Place | None = None) -> None:
        super().__init__(settings, place, batch_plan.GROUP)
        self._gates: list[Event] = []
        self._fillers: Block | None = None

    def update(self, batch: Batch, stream: Any) -> BatchOutput:
        given, ends = self._inputs(batch)
        context = self._context(stream, given)
        frames = batch.frames
        if isinstance(frames.stack, (np.ndarray, list)) and not frames.value_range:
            with context:
                stack = staged_stack(context, frames.stack, frames.rgb)
            if stack is not frames.stack:
                given, ends = self._inputs(batch._replace(frames=frames._replace(stack=stack)))
        # Every camera may be skipped.
        size = batch.frames.size or (self._spaces[0].size if self._spaces else (1, 1))
        if not self._suits(context, size):
            self._set_up(context, size)
        if _format_of(frames).needs_samples:
            self._keep_samples()
        plan = self._plan_for(batch, given, context)
        gates = list(zip(ends, self._gates, strict=True)) if plan.gated else ()

        def prepare() -> BatchPlan:
            arrays = iter(context.inputs(*given, gates=gates))
            for records, group in zip(plan.records, self._groups, strict=True):
                records.set(self._parts_of(batch, group, arrays))
            for name, cameras, formats in plan.formats:
                images = getattr(batch, name).images[cameras]
                formats.set(*(word for each in images for word in _words_of(each)))
            return plan

        outputs: list[BatchOutput] = []
        self._launch(context, prepare, lambda whole: outputs.append(plan.split(whole)))
        # Nothing is called from here on, since Ctrl-C may raise in any call.
        cameras: Any = outputs[0].cameras
        self._states, self._current = cameras[:], 1 - self._current
        return outputs[0]

    def twin(self) -> "CudaBatchEngine":
        return CudaBatchEngine(self._settings, self._twin_place())

    def _inputs(self, batch: Batch) -> tuple[list[Any], list[int]]:
        """Return every group's arrays, and where each group's end."""
        given: list[Any] = []
        ends = []
        for group in self._groups:
            given += _arrays_of(batch, group)
            ends.append(len(given))
        return given, ends

    def _take(self, spaces: list[Workspace]) -> None:
        runtime = spaces[0].runtime
        self._gates = [runtime.fences.lend_event(space) for space in spaces]
        self._fillers = runtime.upload(_FILLERS)
        super()._take(spaces)

    def _plan_for(self, batch: Batch, given: list[Any], context: StreamContext) -> BatchPlan:
        frames, masks, right, predicted = batch.frames, batch.masks, batch.right, batch.predicted
        kinds = set(map(type, given))
        signature = BatchSignature(
            Refill(batch.refill, self._barring),
            _format_of(frames),
            masks.dtype if masks else None,
            _format_of(right) if right else None,
            max(map(PredictionSignature.of, filter(None, predicted))) if predicted else None,
            DeviceArray in kinds,
            (np.ndarray in kinds or list in kinds or not given) and len(self._groups) > 1,
        )
        plan: BatchPlan | None = self._plans.get((self._current, signature))
        if plan is None:
            with context.runtime:
                plan = BatchPlan(self._spaces, self._gates, self._current, signature)
            plan.graph.hold(self._fillers)
            self._plans[self._current, signature] = plan
        return plan

    def _parts_of(self, batch: Batch, group: range, arrays: Iterator[Any]) -> list[list[Words]]:
        """`BatchSignature.parts` for each camera, from what the context made of `_arrays_of`."""
        assert self._fillers is not None
        zeros, ones = self._fillers.address, self._fillers.address + 8
        present = batch.present[group.start : group.stop]
        parts: list[list[Words]] = [[PRESENT if each else SKIPPED for each in present]]
        for views, filler in (batch.frames, zeros), (batch.masks, ones), (batch.right, zeros):
            if views:
                parts.append(_sources(views, group, arrays, (filler, 0, 0, 0, 0)))
        if batch.predicted:
            is_homography = next(filter(None, batch.predicted)).is_homography
            nothing = no_prediction(is_homography, ones, self._settings[0].corners.max_features)
            parts.append(
                [
                    prediction_words(each, next(arrays), next(arrays)) if each else nothing
                    for each in rows_of(batch.predicted, group)
                ]
            )
        return parts


def _format_of(views: Views) -> PixelFormat:
    return PixelFormat(views.name, views.dtype, views.value_range)


def _words_of(image: Image | None) -> tuple[float, ...]:
    return (PixelFormat.of(image) if image else PixelFormat("", None, None)).words


def _arrays_of(batch: Batch, group: range) -> list[Any]:
    """What must be on the device for a group's work."""
    arrays: list[Any] = []
    for views in batch.frames, batch.masks, batch.right:
        if views and views.stack is not None:
            arrays.append(rows_of(views.stack, group))
        elif views:
            arrays += [image.pixels for image in rows_of(views.images, group) if image]
    if batch.predicted:
        for prediction in filter(None, rows_of(batch.predicted, group)):
            arrays += prediction_arrays(prediction)
    return arrays


def _sources(views: Views, group: range, arrays: Iterator[Any], nothing: Words) -> list[Words]:
    if views.stack is None:
        images = rows_of(views.images, group)
        return [_source(next(arrays), image.rgb) if image else nothing for image in images]
    address, _, strides, *_ = next(arrays)
    return [source_words(address, strides[1:], views.rgb, strides[0])] * len(group)


def _source(pixels: DeviceArray, rgb: bool) -> Words:
    return source_words(pixels.address, pixels.strides, rgb)
