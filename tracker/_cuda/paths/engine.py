"""Follow points through a clip on the GPU: a graph for each frame, which writes into the result."""

import itertools
import weakref

import numpy as np
from numpy.typing import NDArray

from tracker._contract.inputs import Image
from tracker._contract.paths import grown
from tracker._cuda.common.geometry import planned_rows
from tracker._cuda.image.ingest import PixelFormat
from tracker._cuda.paths.plans import ResizePlan, StepPlan, paths_layout, paths_words
from tracker._runtime import gpus
from tracker._runtime.arena import Block
from tracker._runtime.context import StreamContext
from tracker._runtime.fences import Fence
from tracker._runtime.gpus import Place
from tracker._runtime.kernels import constant
from tracker._runtime.table import MIRROR_BYTES, DeviceTable, Layout, Slot

_FOLLOWER_BYTES = constant("paths/state.cuh", "FOLLOWER_BYTES")
_MIN_PLANNED = 16  # points


class CudaPathEngine:
    _plan: StepPlan
    _state: DeviceTable  # the followers, and then the queries

    def __init__(
        self, queries: NDArray[np.float32], length: int, place: Place | None = None
    ) -> None:
        self._queries, self._length, self._place = queries, length, place
        self._earliest, self._direction = int(queries[:, 0].min()), 1
        self._result: DeviceTable | None = None

    def step(self, frame: Image, number: int) -> None:
        if number >= self._length:
            self._resize(grown(number), number)
        with gpus.context(self._place, (frame.pixels, self._result)) as context:
            result = self._result or self._begin(context, frame)
            plan, count, state = self._plan, len(self._queries), self._state
            pixels, *_ = context.inputs(frame.pixels, result, state)
            for image in plan.images:
                image.set(pixels, frame.rgb)
            queries = state.start + count * _FOLLOWER_BYTES
            for step in plan.steps:
                step.set(state.start, queries, count, number, self._direction)
            plan.paths.set(*paths_words(result))
            plan.last_work = result.fence = state.fence = context.launch(plan, plan.last_work).fence

    def turn(self, length: int) -> None:
        if length != self._length:
            self._resize(length, length)
        self._direction = -1

    def finish(self) -> DeviceTable:
        assert self._result is not None
        self._plan.user = None
        return self._result

    def _begin(self, context: StreamContext, frame: Image) -> DeviceTable:
        count = len(self._queries)
        key = frame.size, PixelFormat.of(frame), planned_rows(count, _MIN_PLANNED)
        plans = (context.plans.get(StepPlan, *key, seat) for seat in itertools.count())
        self._plan = next(plan for plan in plans if plan.user is None or plan.user() is None)
        self._plan.user = weakref.ref(self)

        nbytes, queries = count * _FOLLOWER_BYTES, self._queries.ravel().view(np.uint8)
        block = context.runtime.arena.allocate(nbytes + queries.nbytes)
        fence = context.write(block, queries, None, nbytes)
        self._state = _table(context, Layout({}, {}), block, fence)
        self._result = self._blank(context, self._length)
        return self._result

    def _blank(self, context: StreamContext, length: int) -> DeviceTable:
        layout = paths_layout(len(self._queries), length)
        block = context.runtime.arena.allocate(layout.nbytes)
        # A small table is read back whole, so the gaps between its columns are cleared too.
        cleared = layout.nbytes if layout.nbytes <= MIRROR_BYTES else layout.header_bytes
        fence = context.write(block, np.zeros(cleared, np.uint8), None)
        table = _table(context, layout, block, fence)
        table.checks = self._plan.checks
        return table

    def _resize(self, length: int, stop: int) -> None:
        """Keep the frames before `stop`."""
        old = self._result
        assert old is not None
        with gpus.context(self._place, (old,)) as context:
            new, plan = self._blank(context, length), context.plans.get(ResizePlan)
            context.inputs(old, new)
            plan.set(old, new, len(self._queries), range(self._earliest, stop))
            new.fence = context.launch(plan).fence
        self._result, self._length = new, length


def _table(context: StreamContext, layout: Layout, block: Block, fence: Fence) -> DeviceTable:
    """A table that no launch has made, and that has no mirror."""
    return DeviceTable(
        context.runtime, layout, (), block, Slot(), fence, context.in_flight, context.callers_stream
    )
