"""Robust mode's memory and stages. Launcher of its kernels in kernels/track."""

import copy
from typing import Any

from tracker._contract.robust import (
    NEAR_LEVELS,
    block_grid,
    coarse_shift_reach,
    look_levels,
    start_flow,
)
from tracker._contract.tracker import TrackerSettings
from tracker._cuda.common.geometry import Size
from tracker._cuda.detect.corners import Allocate, Fields
from tracker._cuda.flow.window import add_lucas_kanade, geometry
from tracker._cuda.image.contrast import add_contrast_normalisation
from tracker._cuda.image.pyramid import Pyramids
from tracker._cuda.track.crowding import MANY_TRACKS, CrowdThinning, point_grid, thinning
from tracker._cuda.track.layout import ROBUST_FIELDS, TRACK_FIELDS, pick
from tracker._runtime.graph import Buffer, Graph, Node
from tracker._runtime.kernels import constant, enumerators, signature, threads
from tracker._runtime.sizes import ceil_div

_ATTEMPTS = enumerators("track/align.cu", "Attempt")
_WARP = constant("common/common.cuh", "WARP")
_INSPECTING_BLOCKS = 384  # about as many as a large GPU runs at once; this affects only speed
_RESIDENT = 12  # one-warp blocks that align: as many as a multiprocessor has shared memory for
_RESIDENT_TRACKING = 16
_HOLD_KERNEL, _RESIDENT_HOLDING = "track/hold.cu:hold_points", 4
_MAX_HELD = 512  # by one block
# Of a multiprocessor, for one track at worst.
_INSPECT_MICROSECONDS, _ALIGN_MICROSECONDS, _HOLD_MICROSECONDS = 4, 50, 20
_ADVANCED = {"codes": 4, "places": 8, "added": 1, "reports": 16}  # bytes; from lifecycle.cu


class RobustStages:
    """What takes the place of classic mode's Lucas-Kanade and drop.

    contrast ---> align -> fit -> coarse shift -> align -> fit -> align -----------------> keep
    lookalikes -^     `-> blocks --------------------------^  `-> reacquire -> confirm -^

    With no detector, the scene is probed beside each of the first two alignments. Once
    there are `looks`, the caller's points are held just before the keep.
    """

    def __init__(
        self, allocate: Allocate, raw: Pyramids, settings: TrackerSettings, fields: Fields
    ) -> None:
        self._raw, self._flow, self._allocate = raw, start_flow(settings.flow), allocate
        self.looks: list[Buffer] = []  # for each state buffer
        capacity = self._capacity = settings.corners.max_features
        skipped = min(raw.top_level, 1)  # at full size, the template does better
        self._shrink = 0.5**skipped
        first = raw.levels[skipped]
        flow = settings.flow._replace(max_level=raw.top_level - skipped)
        self._normalised = Pyramids(allocate, (first.width, first.height), flow, first.border)
        self._buffers = [_state_buffer(allocate, 2 * capacity) for _ in range(2)]
        top = raw.levels[-1]
        reach_x, reach_y = coarse_shift_reach((top.width, top.height))
        self._shift_rows = 2 * reach_y + 1
        shifts = {"rows": allocate(8 * self._shift_rows), "scale": 2**raw.top_level}
        words = "uncertainties", "slots", "ages", "ambiguities", "requests"
        early = {name: allocate(4 * capacity) for name in words}
        early |= {name: allocate(8 * capacity) for name in ("points", "steps")}
        frame = raw.levels[0]
        columns, rows = block_grid((frame.width, frame.height))
        self._blocks = columns * rows
        matches = allocate(self._blocks * constant("track/blocks.cuh", "BLOCK_MATCH_BYTES"))
        blocks = {"columns": columns, "rows": rows, "width": frame.width, "height": frame.height}
        crowding = settings.corners.min_distance / 2
        self._fixed: dict[str, Any] = {
            "robust": pick(fields, ROBUST_FIELDS),
            "tracks": pick(fields, TRACK_FIELDS),
            "rules": settings.robust,
            "capacity": capacity,
            "index": {
                "places": point_grid(allocate, capacity, crowding),
                "longest": allocate(4 * constant("track/live_index.cuh", "PERIODS")),
            },
            "advanced": {name: allocate(2 * capacity * size) for name, size in _ADVANCED.items()},
            "shifts": shifts | {"reach_x": reach_x, "reach_y": reach_y},
            "early": early,
            "blocks": blocks | {"matches": matches},
            "lookalikes": allocate(8 * capacity),
            "matched": allocate(4 * capacity),
        }
        self._cells = constant("track/global_motion.cu", "CELLS")  # a side
        self._fixed["probes"] = None if settings.detects else allocate(16 * self._cells**2)
        many = capacity >= MANY_TRACKS
        self._crowd = CrowdThinning(allocate, 2 * capacity, crowding) if many else None
        self._fixed["thinning"] = None if many else thinning(allocate, 2 * capacity, crowding)

    def keep_looks(self) -> None:
        """From now on. Until then, a tracker of detected corners spends nothing on them."""
        if not self.looks:
            nbytes = 2 * self._capacity * constant("track/look.cuh", "LOOK_BYTES")
            self.looks = [self._allocate(nbytes) for _ in range(2)]

    def occupied(self, current: int) -> Fields:
        """The points that a refill keeps away from."""
        return {
            "points": self._fixed["advanced"]["places"],
            "count": self._buffers[current]["count"],
        }

    def track(
        self,
        graph: Graph,
        current: int,
        flags: Buffer | None,
        guesses: Buffer | None,
        moved: Buffer,
        gaps: dict[str, Any] | None,
        ingested: tuple[Node, ...],
    ) -> tuple[Node, ...]:
        """Fill `moved` for the live tracks, and look for the remembered ones.

        Returns the point after which most of the GPU is idle.
        """
        normalised, shrink, capacity = self._normalised, self._shrink, self._capacity
        add_contrast_normalisation(graph, self._raw, normalised, current)
        pool = self._arguments(current, flags, moved) | {"guesses": guesses, "gaps": gaps}
        frames = {"previous": self._raw.frame(1 - current), "current": pool["frame"]}
        pool["frames"] = frames | {"gaps": gaps, "index": current, "shrink": shrink}
        levels = [frames["previous"]]
        if shrink < 1:
            levels += [normalised.frame(1 - current, n) for n in range(len(normalised.levels))][:2]
        pool["levels"] = {"at": levels, "count": len(levels)}
        inspectors = max(
            min(capacity, _INSPECTING_BLOCKS // graph.cameras), ceil_div(capacity, _WARP)
        )
        with graph.branch(ingested):
            cost = capacity / inspectors * _INSPECT_MICROSECONDS
            _add(graph, "track/lookalikes.cu:find_lookalikes", (inspectors | 1, 1), pool, cost)

        def align(attempt: str, pyramids: Pyramids) -> None:
            kernel = "track/align.cu:align_tracks"
            own = {"attempt": _ATTEMPTS[attempt], "pyramids": pyramids}
            arguments = _select(kernel, pool) | own
            many = attempt == "PREDICTION" and capacity > graph.to_fill(_RESIDENT)
            for part in ("TRACKING", "ALIGNING") if many else ("WHOLE",):
                defines: dict[str, object] = {"PART": part}
                if geometry(self._flow.window).warps == 1:
                    defines["RESIDENT_BLOCKS"] = (
                        _RESIDENT_TRACKING if part == "TRACKING" else _RESIDENT
                    )
                add_lucas_kanade(graph, kernel, capacity, self._flow, arguments, defines=defines)

        def search(attempt: str) -> None:
            start = graph.tail
            align(attempt, normalised)
            if pool["probes"] is not None:
                kernel, cells = "track/probe.cu:probe_scene", self._cells
                own = {"again": attempt != "PREDICTION", "pyramids": normalised}
                arguments = _select(kernel, pool) | own | {"index": current, "shrink": shrink}
                with graph.branch(start):
                    add_lucas_kanade(graph, kernel, cells, self._flow, arguments, cells)

        search("PREDICTION")
        idle = graph.tail
        _add(graph, "track/global_motion.cu:fit_global_motion", (1, 1), pool | {"again": False})
        pool["previous"] = normalised.frame(1 - current, -1)
        pool["current"] = normalised.frame(current, -1)
        blocks = self._shift_rows, 1
        _add(graph, "track/coarse_shift.cu:find_coarse_shift", blocks, pool)
        search("COARSE_SHIFT")
        with graph.branch(idle):
            pool["previous"] = frames["previous"]
            _add(graph, "track/blocks.cu:match_blocks", (self._blocks, 1), pool)
        _add(graph, "track/global_motion.cu:fit_global_motion", (1, 1), pool | {"again": True})
        fitted, near = graph.tail, copy.copy(normalised)
        near.top_level = min(normalised.top_level, NEAR_LEVELS - 1)
        align("GLOBAL_MOTION", near)
        with graph.branch(fitted):
            kernel, defines = "track/reacquire.cu:reacquire_tracks", {"RESIDENT_BLOCKS": _RESIDENT}
            own = _select(kernel, pool)
            graph.add(kernel, (capacity, 1), own, defines, block_microseconds=_ALIGN_MICROSECONDS)
            _add_threads(graph, "track/confirm.cu:confirm_returns", capacity, pool)
        if self.looks:
            self._hold(graph, current, pool)
        else:
            graph.foresee(_HOLD_KERNEL)
        return idle

    def keep(
        self, graph: Graph, current: int, flags: Buffer | None, moved: Buffer, wanted: Buffer
    ) -> None:
        """Write the table's survivors, and `occupied` and `wanted` for the refill."""
        pool = self._arguments(current, flags, moved)
        if self._crowd:
            advanced, count = pool["advanced"], pool["buffer"]["count"]
            _add_threads(graph, "track/lifecycle.cu:advance_tracks", 2 * self._capacity, pool)
            self._crowd.add(graph, count, advanced["places"], advanced["added"])
            pool["moved"] = None
        _add(graph, "track/lifecycle.cu:keep_tracks", (1, 1), pool | {"wanted": wanted})

    def _hold(self, graph: Graph, current: int, pool: dict[str, Any]) -> None:
        raw, frame = self._raw, pool["frame"]
        chosen = look_levels((frame.width, frame.height), raw.top_level)
        levels = {
            name: [{"image": raw.frame(index, level), "scale": 2**level} for level in chosen]
            for name, index in (("previous", 1 - current), ("current", current))
        }
        own = {
            "levels": levels,
            "previous": raw.frame(1 - current),
            "last_looks": self.looks[1 - current],
            "looks": self.looks[current],
        }
        slots = 2 * self._capacity
        blocks = max(min(slots, graph.to_fill(_RESIDENT_HOLDING)), slots // _MAX_HELD)
        _add(graph, _HOLD_KERNEL, (blocks, 1), pool | own, slots / blocks * _HOLD_MICROSECONDS)

    def _arguments(self, current: int, flags: Buffer | None, moved: Buffer) -> dict[str, Any]:
        """A name means the same to all of robust mode's kernels, and each takes those it needs."""
        return self._fixed | {
            "last": self._buffers[1 - current],
            "buffer": self._buffers[current],
            "frame": self._raw.frame(current),
            "input_flags": flags,
            "moved": moved,
        }


def _state_buffer(allocate: Allocate, room: int) -> dict[str, Any]:
    """`StateBuffer` in track_state.cuh."""
    planes = allocate(room * constant("track/track_state.cuh", "STATE_BYTES"))
    return {
        "states": {"planes": planes, "room": room},
        "templates": allocate(room * 4 * constant("track/template.cuh", "TEMPLATE_WORDS")),
        "count": allocate(4),
        "motion": allocate(constant("track/track_state.cuh", "GLOBAL_MOTION_BYTES")),
    }


def _select(kernel: str, pool: dict[str, Any]) -> dict[str, Any]:
    parameters = signature(*kernel.split(":"))
    return {name: value for name, value in pool.items() if hasattr(parameters, name)}


def _add(graph: Graph, kernel: str, blocks: Size, pool: dict[str, Any], cost: float = 0) -> None:
    graph.add(kernel, blocks, _select(kernel, pool), block_microseconds=cost)


def _add_threads(graph: Graph, kernel: str, count: int, pool: dict[str, Any]) -> None:
    _add(graph, kernel, (ceil_div(count, threads(*kernel.split(":"))), 1), pool)
