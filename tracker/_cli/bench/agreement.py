"""Whether the library's results are cv2's. docs/opencv.md has the grounds for the bars."""

from collections import Counter
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tracker._cli.bench.opencv_loop import track_both_ways
from tracker._contract.orb_tables import level_top_k
from tracker._results.base import Keypoints

BAR = 0.995
TOLERANCE = 0.01  # pixels

# Robust mode measures against a track's first patch. Most of its steps are near cv2's, but under
# blur or fast rotation only a third to a half, so this bar catches no more than a broken tracker.
_ROBUST_BAR, _ROBUST_TOLERANCE = 0.25, 1.0
_FIELD_TOLERANCE = 0.05
# DIS is as accurate as cv2's, but wherever neither is right they differ, so this bar is as coarse.
_DIS_BAR, _DIS_TOLERANCE = 0.4, 2.0
_MAX_FLIPS = 2  # roundings at a threshold, which a share of a short list has no room for


class Agreement(NamedTuple):
    """Of `total` results, `same` are cv2's; a share of `bar` must be."""

    same: int
    total: int
    bar: float = BAR

    @property
    def share(self) -> float:
        return self.same / self.total if self.total else 1.0

    @property
    def holds(self) -> bool:
        few_flips = self.bar < 1 and self.total - self.same <= _MAX_FLIPS
        return self.share >= self.bar or few_flips


def same_rows(ours: Any, theirs: Any, bar: float = BAR) -> Agreement:
    """Compare rows in any order."""
    a, b = ({tuple(row) for row in np.asarray(rows).tolist()} for rows in (ours, theirs))
    return Agreement(len(a & b), max(len(a), len(b)), bar)


def same_orb(ours: Keypoints, theirs: tuple[Any, Any], cap: int) -> Agreement:
    """Compare places, levels and descriptors with those of `detectAndCompute` at its defaults.

    cv2 also keeps what ties for a level's last place, and the library does not.
    """
    keypoints, descriptors = theirs
    rows = [(*each.pt, each.octave, *descriptors[row]) for row, each in enumerate(keypoints)]
    same = same_rows(np.column_stack([ours.points, ours.octaves, ours.descriptors]), rows).same
    counts = Counter(each.octave for each in keypoints)
    due = sum(min(counts[level], k) for level, k in enumerate(level_top_k(cap, 1.2, 8)))
    return Agreement(same, max(len(ours), min(due, cap)))


def same_places(ours: Any, theirs: Any, within: float = TOLERANCE, bar: float = BAR) -> Agreement:
    """Compare points row by row. A NaN row is never the same."""
    return Agreement(int((np.linalg.norm(ours - theirs, axis=1) <= within).sum()), len(ours), bar)


def same_fields(ours: Any, theirs: Any, method: str) -> Agreement:
    """Compare two flow fields pixel by pixel."""
    bars = (_DIS_TOLERANCE, _DIS_BAR) if method == "dis" else (_FIELD_TOLERANCE, BAR)
    return same_places(ours.reshape(-1, 2), theirs.reshape(-1, 2), *bars)


def common_rows(before: Any, after: Any) -> tuple[NDArray[Any], NDArray[Any]]:
    """Return the rows, in each of two frames' results, of the tracks that are in both."""
    _, earlier, later = np.intersect1d(before.ids, after.ids, return_indices=True)
    return earlier, later


def same_steps(
    first: Any, second: Any, before: Any, after: Any, mode: str = "classic"
) -> Agreement:
    """Compare a tracker's step between two grey frames with cv2's from the same points."""
    ends, kept = track_both_ways(first, second, np.array(before.points))
    earlier, later = common_rows(before, after)
    ours, theirs = after.points[later], np.where(kept[:, None], ends, np.nan)[earlier]
    if mode == "classic":
        found = same_places(ours, theirs)
    else:  # which keeps tracks that cv2 loses
        both = kept[earlier]
        found = same_places(ours[both], theirs[both], _ROBUST_TOLERANCE, _ROBUST_BAR)
    # The tracker's other checks end some tracks, and at a cut all, but not most of a good step's.
    min_total = int(kept.sum()) // 4 if 2 * kept.sum() > len(kept) else 0
    return found._replace(total=max(found.total, min_total))
