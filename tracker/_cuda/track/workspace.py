"""A tracker's memory on the GPU."""

import functools
from collections.abc import Sequence

import numpy as np

from tracker._contract.tracker import TrackerSettings, TrackState
from tracker._cuda.common.geometry import Bordered, Size
from tracker._cuda.common.lens import upload_lenses
from tracker._cuda.common.plan import Table
from tracker._cuda.detect.corners import corner_stages
from tracker._cuda.flow.stereo import Stereo, upload_rigs
from tracker._cuda.flow.window import geometry
from tracker._cuda.image.pyramid import Pyramids
from tracker._cuda.image.samples import Samples
from tracker._cuda.track.barred import BarredPlaces
from tracker._cuda.track.crowding import MANY_TRACKS, CrowdThinning
from tracker._cuda.track.layout import TRACK_FIELDS, pick, result_layout, state_layout
from tracker._cuda.track.robust import RobustStages
from tracker._cuda.track.states import pack_state
from tracker._runtime import gpus
from tracker._runtime.fences import Fence
from tracker._runtime.graph import Buffer
from tracker._runtime.runtime import Runtime


class Workspace:
    """A tracker's memory at one frame size, which all its plans share.

    It is for one camera, or for several whose settings differ only in the lens. The buffer of
    `table` has room for every `result_layout` that those plans publish.
    """

    def __init__(
        self,
        runtime: Runtime,
        size: Size,
        each: Sequence[TrackerSettings],
        states: Sequence[TrackState],
    ) -> None:
        settings, cameras = each[0], len(each)
        allocate = self._allocate = functools.partial(Buffer.allocate, runtime, cameras=cameras)
        self.runtime, self.gpu = runtime, runtime.device.index
        self.size, self.settings, self.cameras = size, settings, cameras
        table = self.table = _new_table(runtime, settings, states)
        lenses = [one.lens for one in each if one.lens]
        self.lenses = upload_lenses(runtime, lenses) if lenses else None
        self._rigs = upload_rigs(runtime, each)
        self.pyramids = Pyramids(
            allocate, size, settings.flow, geometry(settings.flow.window).border
        )
        self.corners = self.mask = self.barred = None
        if settings.detects:
            self.corners = corner_stages(allocate, size, settings.corners)
            self.mask = Bordered.over(allocate(Bordered.nbytes(size, 0)), size, 0)
            self.barred = BarredPlaces(allocate, settings, table.fields)
        image = self.pyramids.levels[0]
        self.blurred = allocate(image.pitch * image.height) if settings.describe else None
        self.moved, self.wanted = allocate(8 * settings.corners.max_features), allocate(4)
        self.tracks = pick(table.fields, TRACK_FIELDS)
        self.robust = None
        if settings.robust:
            self.robust = RobustStages(allocate, self.pyramids, settings, table.fields)
            if not settings.detects or any(state.added.any() for state in states):
                self.robust.keep_looks()
        self.thinning = None  # in classic mode, which for a few tracks does that as it drops them
        capacity = settings.corners.max_features
        if self.corners and not self.robust and capacity >= MANY_TRACKS:
            self.thinning = CrowdThinning(allocate, capacity, settings.corners.min_distance / 2)
        self._stereo: Stereo | None = None
        self.samples: list[Samples] = []  # of each pyramid's frame

    def keep_samples(self) -> None:
        """From now on, for frames of every format, so that the last frame's are never stale."""
        shape = self.size, self.settings.reach, self.cameras
        self.samples = self.samples or [
            Samples(self.runtime, self._allocate, *shape) for _ in range(2)
        ]

    def stereo(self) -> Stereo:
        """Its memory is taken at the first right image."""
        if self._stereo is None:
            capacity = self.settings.corners.max_features
            self._stereo = Stereo(self._allocate, self.size, capacity, self._rigs)
        return self._stereo

    def write(self, state: TrackState, after: Fence | None, camera: int) -> Fence:
        """Queue a new state for one camera."""
        data, buffer = pack_state(self.table.layout, state), self.table.buffer
        with gpus.get().runtime(self.gpu).context() as context:
            return context.write(buffer.block, data, after, camera * buffer.stride)


def _new_table(runtime: Runtime, settings: TrackerSettings, states: Sequence[TrackState]) -> Table:
    layout = state_layout(settings)
    data = np.zeros((len(states), result_layout(settings, True).nbytes), np.uint8)
    data[:, : layout.nbytes] = [pack_state(layout, state) for state in states]
    block = runtime.upload(data)
    return Table(layout, Buffer(block.address, data.shape[1], block))
