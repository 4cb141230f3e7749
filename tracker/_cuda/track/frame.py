"""The plan of a tracker's frame. Launcher of tracks.cu."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from tracker._contract.stereo import SEARCH
from tracker._contract.tracker import TRUSTED_ERROR, Extras
from tracker._cuda.common.plan import Plan, Scattered, Table
from tracker._cuda.detect.corners import spacing
from tracker._cuda.detect.orb import add_track_descriptors
from tracker._cuda.flow.window import add_lucas_kanade
from tracker._cuda.image.ingest import (
    MaskInput,
    PixelFormat,
    finish_frame,
    frame_input,
    image_input,
)
from tracker._cuda.image.samples import Samples, step_gaps
from tracker._cuda.motion.lens import add_undistortion
from tracker._cuda.track.covariance import add_covariances
from tracker._cuda.track.edits import EDIT_KERNEL
from tracker._cuda.track.layout import pick, result_layout
from tracker._cuda.track.predict import PredictionInput, PredictionSignature
from tracker._cuda.track.reject import add_inliers, add_rejection
from tracker._cuda.track.workspace import Workspace
from tracker._runtime.graph import Buffer, Node

_HIDDEN_PIXELS = 100_000  # whose response a multiprocessor can work out beside the tracking


class Refill(NamedTuple):
    """How a frame starts new tracks."""

    wanted: bool
    barring: bool  # there may be barred places, which are followed in either case


class FramePlan(Plan):
    """One frame, into the pyramid `current`; the other holds the frame before.

    ingest -> pyramid -> Lucas-Kanade -> drop -> candidates -> refill -> publish
                    `-> corner response -------^

    Options add: predict before the pyramid; reject before drop; barred places beside it; and
    their own columns at the end. With `samples`, the ingest is: read -> summarise -> tone -> gaps.
    With no detector, or no refill wanted, there is no response, candidates or refill.
    """

    def __init__(
        self,
        space: Workspace,
        current: int,
        refill: Refill,
        pixel_format: PixelFormat,
        mask_dtype: np.dtype[Any] | None,
        foreign: bool,
        predicted: PredictionSignature | None = None,
        right: PixelFormat | None = None,
        batch: Scattered | None = None,
    ) -> None:
        super().__init__(space.runtime, batch)
        graph, settings = self.graph, space.settings
        pyramids, capacity, tracks = space.pyramids, settings.corners.max_features, space.tracks
        grey, barred = pyramids.frame(current), space.barred if refill.barring else None
        table = Table(result_layout(settings, right is not None), space.table.buffer)

        graph.foresee(EDIT_KERNEL)
        if space.barred:
            space.barred.foresee(graph)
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
        # A new tone curve changes the last frame too. Robust mode seldom reads its pyramid.
        reads_both = not space.robust or space.robust.looks or barred
        pyramids.build(graph, None if samples and reads_both else current)
        built = idle = graph.tail

        guesses, moved = self.predicted.guesses if self.predicted else None, space.moved
        robust, gaps = space.robust, step_gaps(samples)
        if robust:
            idle = robust.track(graph, current, self.input_flags, guesses, moved, gaps[0], toned)
        else:
            self._track(space, current, guesses, gaps)
        outliers = settings.reject and add_rejection(
            graph, settings.reject, space.lenses, capacity, table.fields, moved
        )
        judged = graph.tail
        if robust:
            robust.keep(graph, current, self.input_flags, moved, space.wanted)
        else:
            self._drop(space)
        corners = space.corners if refill.wanted else None
        # A small GPU is never idle, and robust mode often has no row to refill.
        responds_late = robust and math.prod(space.size) > graph.to_fill(_HIDDEN_PIXELS)
        if corners and responds_late:
            corners.respond(graph, grey, wanted=space.wanted)
        # Started earlier these would hold up the pyramid; the slowest point leaves the GPU idle.
        with graph.branch(idle):
            if barred:
                barred.follow(graph, pyramids, current)
            if corners and not responds_late:
                corners.respond(graph, grey)
            if barred:
                graph.tail += judged if outliers else ()
                barred.settle(graph, self.input_flags, outliers)
        if corners:
            self._refill(space, current, barred is not None)
        self._add_optional_columns(space, current, table, samples[0] if samples else None, built)
        self.publish(table)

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

    def _refill(self, space: Workspace, current: int, barring: bool) -> None:
        assert space.corners
        robust, tracks, fields = space.robust, space.tracks, space.table.fields
        occupied = robust.occupied(current) if robust else pick(tracks, ("points", "count"))
        barred = {
            name: fields[name] if barring else None for name in ("barred_points", "barred_count")
        }
        mask = space.mask if self.mask or space.samples else None
        space.corners.select(self.graph, mask, tracks, occupied | barred | {"wanted": space.wanted})

    def _add_optional_columns(
        self,
        space: Workspace,
        current: int,
        table: Table,
        samples: Samples | None,
        ingested: tuple[Node, ...],
    ) -> None:
        """Each stage reads the final tracks, and writes columns of its own."""
        graph, settings, fields = self.graph, space.settings, table.fields
        grey, capacity = space.pyramids.frame(current), settings.corners.max_features
        if settings.covariance:
            add_covariances(graph, settings, fields, space.pyramids.frame(1 - current), grey)
        if space.lenses:
            lists = fields["count"], fields["points"], fields["undistorted"]
            add_undistortion(graph, space.lenses, capacity, *lists, bearings=fields["bearings"])
        if settings.reject:
            add_inliers(graph, capacity, fields)
        if settings.describe and space.blurred:
            add_track_descriptors(
                graph, settings.describe, capacity, fields, grey, space.blurred, samples, ingested
            )
        if self.right:
            space.stereo().match(graph, settings, fields, grey, self.right.samples, ingested)
