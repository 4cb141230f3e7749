"""A tracker's memory, and the plan of one frame. Launcher of tracks.cu."""

import functools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from tracker._contract.stereo import SEARCH
from tracker._contract.tracker import TRUSTED_ERROR, Extras, TrackerSettings, TrackState
from tracker._cuda.common.geometry import Bordered, Size
from tracker._cuda.common.plan import Plan, Scattered, Table
from tracker._cuda.detect.corners import corner_stages, spacing
from tracker._cuda.detect.orb import add_track_descriptors, descriptor_column
from tracker._cuda.flow.stereo import Stereo
from tracker._cuda.flow.window import add_lucas_kanade, geometry
from tracker._cuda.image.ingest import (
    MaskInput,
    PixelFormat,
    finish_frame,
    frame_input,
    image_input,
)
from tracker._cuda.image.pyramid import Pyramids
from tracker._cuda.image.samples import Samples, step_gaps
from tracker._cuda.motion.lens import add_undistortion, upload_lenses
from tracker._cuda.track.crowding import MANY_TRACKS, CrowdThinning
from tracker._cuda.track.predict import PredictionInput, PredictionSignature
from tracker._cuda.track.reject import add_rejection
from tracker._cuda.track.robust import ROBUST_SCALARS, RobustStages, robust_columns
from tracker._cuda.track.states import pack_state
from tracker._runtime import gpus
from tracker._runtime.fences import Fence
from tracker._runtime.graph import Buffer, Node
from tracker._runtime.runtime import Runtime
from tracker._runtime.table import Column, Layout

_HIDDEN_PIXELS = 100_000  # whose response a multiprocessor can work out beside the tracking
EDIT_KERNEL = "track/edits.cu:edit_tracks"


def track_layout(capacity: int, robust: bool = False) -> Layout:
    """`Tracks` in common/tracks.cuh, and then robust mode's part."""
    return Layout(
        {"next_id": np.int64}
        | dict.fromkeys(("count", "lost_count", "removed_count", "started"), np.int32)
        | (ROBUST_SCALARS if robust else {}),
        {
            "ids": Column(np.int64, (capacity,)),
            "points": Column(np.float32, (capacity, 2)),
            "previous": Column(np.float32, (capacity, 2)),
            "ages": Column(np.int32, (capacity,)),
            "added": Column(np.bool_, (capacity,)),
            "lost_ids": Column(np.int64, (2 * capacity,), "lost_count"),
        }
        | (robust_columns(capacity) if robust else {}),
    )


def result_layout(state: Layout, settings: TrackerSettings, stereo: bool) -> Layout:
    """The state's columns at their own offsets, and then those that each frame writes anew."""
    capacity, columns = settings.corners.max_features, dict(state.columns)
    points, flags = Column(np.float32, (capacity, 2)), Column(np.bool_, (capacity,))
    if settings.lens:
        columns["undistorted"] = points
    if settings.describe:
        columns |= {"descriptors": descriptor_column(capacity), "described": flags}
    if stereo:
        columns |= {"right_points": points, "right_found": flags}
    return Layout(state.scalars, columns)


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
        self.pyramids = Pyramids(
            allocate, size, settings.flow, geometry(settings.flow.window).border
        )
        self.corners = self.mask = None
        if settings.detects:
            self.corners = corner_stages(allocate, size, settings.corners)
            self.mask = Bordered.over(allocate(Bordered.nbytes(size, 0)), size, 0)
        self.moved, self.wanted = allocate(8 * settings.corners.max_features), allocate(4)
        self.tracks = {name: table.fields[name] for name in track_layout(0).offsets}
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
            self._stereo = Stereo(self._allocate, self.size, self.settings.corners.max_features)
        return self._stereo

    def write(self, state: TrackState, after: Fence | None, camera: int) -> Fence:
        """Queue a new state for one camera."""
        data, buffer = pack_state(self.table.layout, state), self.table.buffer
        with gpus.get().runtime(self.gpu).context() as context:
            return context.write(buffer.block, data, after, camera * buffer.stride)


def _new_table(runtime: Runtime, settings: TrackerSettings, states: Sequence[TrackState]) -> Table:
    layout = track_layout(settings.corners.max_features, bool(settings.robust))
    data = np.zeros((len(states), result_layout(layout, settings, True).nbytes), np.uint8)
    data[:, : layout.nbytes] = [pack_state(layout, state) for state in states]
    block = runtime.upload(data)
    return Table(layout, Buffer(block.address, data.shape[1], block))


class FramePlan(Plan):
    """One frame, into the pyramid `current`; the other holds the frame before.

    ingest -> pyramid -> Lucas-Kanade -> drop -> candidates -> refill -> publish
                    `-> corner response -------^

    Options add: predict before the pyramid; reject before drop; undistort, describe and stereo
    after the refill. With `samples`, the ingest is: read -> summarise -> tone -> gaps. With no
    detector there is no response, candidates or refill.
    """

    def __init__(
        self,
        space: Workspace,
        current: int,
        pixel_format: PixelFormat,
        mask_dtype: np.dtype[Any] | None,
        foreign: bool,
        predicted: PredictionSignature | None = None,
        right: PixelFormat | None = None,
        batch: Scattered | None = None,
    ) -> None:
        super().__init__(space.runtime, batch)
        graph, settings = self.graph, space.settings
        pyramids, corners = space.pyramids, space.corners
        capacity, tracks = settings.corners.max_features, space.tracks
        grey = pyramids.frame(current)

        graph.foresee(EDIT_KERNEL)
        samples = space.samples[:: -1 if current else 1]  # this frame's first
        self.image = frame_input(self, pixel_format, grey, samples, self.scattered.get("frame"))
        self.mask = self.right = None
        if mask_dtype is not None:
            assert space.mask
            self.mask = MaskInput(graph, mask_dtype, space.mask, self.scattered.get("mask"))
        if right:
            self.right = image_input(
                self, right, space.stereo().right, SEARCH.reach, self.scattered.get("right")
            )
        self.predicted = PredictionInput(self, predicted, tracks, capacity) if predicted else None
        self.ingested = graph.tail
        if foreign:
            graph.signal_inputs_read()
        finish_frame(self, (grey, pyramids.frame(1 - current)), samples, tracks["started"])
        if samples:
            samples[0].mark_gaps(graph, space.mask, self.mask is not None)
        toned = graph.tail
        # A new tone curve changes the last frame too. In robust mode, only looks read its pyramid.
        reads_both = not space.robust or space.robust.looks
        pyramids.build(graph, None if samples and reads_both else current)
        built = idle = graph.tail

        guesses, moved = self.predicted.guesses if self.predicted else None, space.moved
        robust, gaps = space.robust, step_gaps(samples)
        if robust:
            idle = robust.track(graph, current, self.input_flags, guesses, moved, gaps[0], toned)
        else:
            self._track(space, current, guesses, gaps)
        if settings.reject:
            add_rejection(graph, settings.reject, space.lenses, capacity, tracks, moved)
        if robust:
            robust.keep(graph, current, self.input_flags, moved, space.wanted)
        else:
            self._drop(space)
        if corners:
            # Started earlier it would hold up the pyramid; the slowest point leaves the GPU idle.
            # A small GPU is never idle, and robust mode often has no row to refill.
            if robust and math.prod(space.size) > graph.to_fill(_HIDDEN_PIXELS):
                corners.respond(graph, grey, wanted=space.wanted)
            else:
                with graph.branch(idle):
                    corners.respond(graph, grey)
            occupied = (
                robust.occupied(current)
                if robust
                else {name: tracks[name] for name in ("points", "count")}
            )
            mask = space.mask if self.mask or samples else None
            corners.select(graph, mask, tracks, occupied | {"wanted": space.wanted})
        self.publish(
            self._add_optional_columns(space, grey, samples[0] if samples else None, built)
        )

    def set_extras(self, extras: Extras, right: Any, *predicted: Any) -> None:
        """The arrays are what the stream context made of those of `extras`."""
        if self.right and extras.right:
            self.right.set(right, extras.right.rgb)
        if self.predicted and extras.predicted:
            self.predicted.set(extras.predicted, *predicted)

    def _track(
        self, space: Workspace, current: int, guesses: Buffer | None, gaps: Sequence[Any]
    ) -> None:
        settings = space.settings
        checks = {
            "backward_squared": settings.max_backward_error**2,
            "trusted_error": TRUSTED_ERROR,
            "min_correlation": settings.min_correlation,
        }
        arguments = {"pyramids": space.pyramids, "current": current, "checks": checks}
        arguments |= {"tracks": space.tracks, "guesses": guesses, "moved": space.moved}
        arguments |= {"gaps": gaps[0], "last_gaps": gaps[1]}
        capacity = settings.corners.max_features
        add_lucas_kanade(
            self.graph, "flow/points.cu:track_forward_backward", capacity, settings.flow, arguments
        )

    def _drop(self, space: Workspace) -> None:
        corners = space.corners  # with none, every track is the caller's, and none is crowded out
        distance = space.settings.corners.min_distance / 2 if corners else 0
        if space.thinning:
            space.thinning.add(
                self.graph, space.tracks["count"], space.moved, space.tracks["added"]
            )
        arguments = {
            "moved": space.moved,
            "input_flags": self.input_flags,
            "capacity": space.settings.corners.max_features,
            "crowding": spacing(0 if space.thinning else distance),
            "grid": corners and corners.kept_grid,
            "tracks": space.tracks,
            "kept": self.graph.buffer(8 * space.settings.corners.max_features),
            "wanted": space.wanted,
        }
        self.graph.add("track/tracks.cu:drop_tracks", (1, 1), arguments)

    def _add_optional_columns(
        self, space: Workspace, grey: Bordered, samples: Samples | None, ingested: tuple[Node, ...]
    ) -> Table:
        """Each stage reads the final tracks, and writes columns of its own."""
        graph, settings = self.graph, space.settings
        layout = result_layout(space.table.layout, settings, self.right is not None)
        table, capacity = Table(layout, space.table.buffer), settings.corners.max_features
        fields = table.fields
        if space.lenses:
            lists = fields["count"], fields["points"], fields["undistorted"]
            add_undistortion(graph, space.lenses, capacity, *lists)
        if settings.describe:
            add_track_descriptors(
                graph, settings.describe, capacity, fields, grey, samples, ingested
            )
        if self.right:
            space.stereo().match(graph, settings, fields, grey, self.right.samples, ingested)
        return table
