"""The rules of ``mode="robust"``, which both back ends take from here."""

from typing import Any, NamedTuple

from tracker._contract import checks
from tracker._contract.settings import FlowSettings
from tracker._runtime.kernels import constant

MAX_MISSING = constant("track/rules.cuh", "MAX_MISSING")
# A corner of this scale predicts a patch that can be located; one of 3 often not.
ROBUST_BLOCK_SIZE = 5
NEAR_LEVELS = 2  # of the normalised pyramid, for a search from the global motion
_LARGE_SIDE = 900  # pixels; in a frame this large, a look starts at half size


class Rules(NamedTuple):
    """`Rules` in kernels/track/rules.cuh. The first three are the caller's."""

    min_score: float
    max_uncertainty: float
    max_missing: int

    # Aligning a template.
    shape_prior: float = 0.1  # against the patch's variance; it damps what the patch leaves open
    blur_prior: float = 0.003  # likewise
    min_mismatch: float = 0.001  # added to 1 - score, so that a clean edge is still uncertain
    abort_correlation: float = 0.2  # a plain correlation below this ends an alignment
    reach: float = 4.0  # pixels that an alignment may move a point
    median_factor: float = 1.8  # the limit on uncertainty is at least this times the frame's median

    # Renewing it: replacing it with the last frame's patch.
    renewal_score: float = 0.95  # below this, the last frame's patch is tried as well
    renewal_floor: float = 0.7  # unless it is below this: a sudden change is an occluder
    renewal_shift: float = 1.5  # pixels within which the two must agree
    renewal_gain: float = 0.5  # it wins if its mismatch is below this share of the template's
    renewal_stretch: float = 1.6  # or if the template has grown or shrunk by this factor

    # Repeated patterns.
    copy_share: float = 0.25  # of a period: so near to a place, a match is the copy that is there
    max_unproven_step: float = 0.4  # of a period; it also has to be as predicted
    # A match is distinct if its mismatch is below this share of its best lookalike's, which is
    # counted from `max_likeness`, since a lookalike is measured only roughly.
    distinct_ratio: float = 0.25
    max_likeness: float = 0.95
    doubtful_score: float = 0.85  # the most, for a track that may be on another copy

    # Lost tracks.
    min_residual: float = 0.4  # pixels a frame; less than this, against the scene, is noise
    drift_share: float = 0.25  # of the part of a lost track's path that was not measured
    max_drift: float = 6.0  # pixels; beyond this a neighbour could be taken for it
    return_score: float = 0.85  # or `min_score`, if that is higher
    adrift_score: float = 0.95  # in its place past `max_drift`, where only the caller's are sought
    prediction_score: float = 0.92  # a match this good at the prediction beats Lucas-Kanade's
    max_slip: float = 2.0  # pixels that a track may move against the scene, and count as still
    blocking_score: float = 0.3  # no new track starts where a lost one scores this well
    reserved_share: float = 0.07  # of `max_features`, at most, is kept free for them
    reserved_frames: float = 2.0  # frames for which a place is kept, per frame of a track's life

    @property
    def holds(self) -> bool:
        """Whether the caller's points are held by their looks, which prove no more than that."""
        return self.min_score <= self.doubtful_score


def robust_rules(min_score: Any, max_uncertainty: Any, max_missing: Any) -> Rules:
    return Rules(
        checks.number("min_score", min_score, 0, 1),
        checks.number("max_uncertainty", max_uncertainty, 0, 100, open_low=True),
        checks.integer("max_missing", max_missing, 0, MAX_MISSING),
    )


def coarse_shift_reach(size: tuple[int, int]) -> tuple[int, int]:
    """How far each way the search for a coarse shift goes, in a top level of this size."""
    limit = constant("track/rules.cuh", "MAX_COARSE_SHIFT")
    return min(size[0] // 4, limit), min(size[1] // 4, limit)


def block_grid(size: tuple[int, int]) -> tuple[int, int]:
    """The columns and rows of the cells that each may have a block matched."""
    side, most = (constant("track/blocks.cuh", name) for name in ("MIN_CELL_SIDE", "MAX_CELLS"))
    return min(max(size[0] // side, 1), most), min(max(size[1] // side, 1), most)


def look_levels(size: tuple[int, int], top_level: int) -> list[int]:
    """The pyramid levels of a point's look, the finest first. A low pyramid repeats its top."""
    first = int(min(size) >= _LARGE_SIDE and top_level > 2)
    return [min(first + level, top_level) for level in range(3)]


def start_flow(flow: FlowSettings) -> FlowSettings:
    """Lucas-Kanade only has to bring a point within reach of its template.

    It skips a level whose normalised contrast is only noise, as on one too coarse for a pattern.
    """
    return flow._replace(
        max_iterations=min(flow.max_iterations, 15),
        epsilon=max(flow.epsilon, 0.03),
        min_eigenvalue=max(flow.min_eigenvalue, 0.01),
    )
