"""Small scenes for robust mode, and a tracker that checks its own bookkeeping."""

import numpy as np

from tests.support import oracle, scenes
from tracker import FeatureTracker

SHAPE = (96, 128)
# Far enough apart that a patch around one can be covered alone.
SPOTS = np.float32([[x, y] for y in (28, 68) for x in (24, 64, 104)])
NOWHERE = np.zeros(SHAPE, bool)  # as a mask, it leaves a tracker with the points it was given
BLACK = np.zeros(SHAPE, np.uint8)


def view(x=0, y=0, shape=SHAPE, name="gravel"):
    """The camera is at (x, y), so the content has moved by minus that."""
    return scenes.photo(name)[100 + y :, 100 + x :][: shape[0], : shape[1]].copy()


def covered(frame, points, radius=14):
    frame = frame.copy()
    for x, y in np.rint(np.reshape(points, (-1, 2))).astype(int):
        frame[max(y - radius, 0) : y + radius + 1, max(x - radius, 0) : x + radius + 1] = 120
    return frame


def misses(first, tracks, shift=(0, 0)):
    """For each of `first` that is in `tracks`, its distance from where `shift` takes it."""
    _, before, now = np.intersect1d(first.ids, tracks.ids, return_indices=True)
    return np.hypot(*(tracks.points[now] - first.points[before] - shift).T)


class Audited(FeatureTracker):
    """Reads each result, and asserts what must hold between it and all those before."""

    def __init__(self, max_features, **options):
        super().__init__(max_features, mode="robust", **options)
        self.capacity, self.options = max_features, options
        self.frame, self.births, self.last_seen = 0, {}, {}
        self.live, self.remembered, self.given = set(), set(), set()
        self.own = []

    def add(self, points):
        ids = super().add(points)
        self.given |= set(ids.tolist())
        self.own += ids.tolist()
        self.births |= dict.fromkeys(ids.tolist(), max(self.frame - 1, 0))
        return ids

    def drop(self, ids):
        super().drop(ids)
        self.remembered -= set(np.ravel(ids).tolist())

    def reset(self):
        super().reset()
        self.frame, self.live, self.remembered, self.given = 0, set(), set(), set()

    def update(self, frame, **extras):
        tracks = super().update(frame, **extras)
        self._check_rows(tracks, frame)
        self._check_history(tracks)
        self.frame += 1
        return tracks

    def _check_rows(self, tracks, frame):
        assert max(len(tracks), len(tracks.remembered_ids)) <= self.capacity
        assert (np.diff(tracks.ids) > 0).all() and (np.diff(tracks.remembered_ids) > 0).all()
        assert oracle.inside(tracks.points, frame).all() and np.isfinite(tracks.previous).all()
        assert (tracks.scores <= 1).all() and (tracks.scores[tracks.ages == 0] == 1).all()
        assert (tracks.scores >= np.float32(self.options.get("min_score", 0))).all()
        own = np.isin(tracks.ids, self.own)
        apart = oracle.distances(tracks.points, tracks.points)[np.triu(~np.outer(own, own), 1)]
        assert (apart >= self.options.get("min_distance", 10) / 2 - 1e-3).all()

    def _check_history(self, tracks):
        ids, lost, remembered = (
            set(column.tolist()) for column in (tracks.ids, tracks.lost_ids, tracks.remembered_ids)
        )
        returned, new = set(tracks.ids[tracks.returned].tolist()), ids - self.births.keys()
        assert returned == ids - new - self.live - self.given and returned <= self.remembered
        assert not new or min(new) > max(self.births, default=-1)
        assert self.live - ids <= lost <= (self.live | self.given) - ids
        assert len(lost) == len(tracks.lost_ids) and remembered <= (self.remembered | lost) - ids
        self.births |= dict.fromkeys(new, self.frame)
        assert tracks.ages.tolist() == [self.frame - self.births[i] for i in tracks.ids.tolist()]
        self.last_seen |= dict.fromkeys(ids, self.frame)
        gaps = [self.frame - self.last_seen.get(i, self.births[i]) for i in remembered]
        assert max(gaps, default=0) <= self.options.get("max_missing", np.inf)
        self.live, self.remembered, self.given = ids, remembered, set()


def on_spots(max_features=6, **options):
    """Return a tracker that has found one corner near each of SPOTS, and its second result."""
    klt, mask = Audited(max_features, **{"min_distance": 14} | options), NOWHERE.copy()
    for x, y in SPOTS.astype(int):
        mask[y - 4 : y + 5, x - 4 : x + 5] = True
    klt.update(view(), mask=mask)
    tracks = klt.update(view(), mask=NOWHERE)
    assert tracks.ids.tolist() == [0, 1, 2, 3, 4, 5]
    return klt, tracks
