"""A tracker's frame, until its points are read, beside the loop on cv2."""

import dataclasses
import functools
import time
from collections.abc import Callable, Sequence
from typing import Any

from tracker._api.flow import track_points
from tracker._api.tracker import FeatureTracker
from tracker._cli.bench.agreement import Agreement, common_rows, same_places, same_steps
from tracker._cli.bench.opencv_loop import OpenCVTracker
from tracker._cli.bench.scene import Scene, back_and_forth, placed
from tracker._cli.bench.timing import Trial

DROP_EVERY = 20  # tracks, so that the refill runs on frames that lose none by themselves
PAUSE = 1 / 30  # seconds


@dataclasses.dataclass(frozen=True)
class Tracking:
    """The scene's frames, played back and forth. With `drop`, 5% of the tracks end before each.

    If `paced`, each comes after a camera's pause, in which caches go cold and threads go to sleep.
    """

    scene: Scene
    drop: bool
    mode: str = "classic"
    paced: bool = False

    def trial(self, place: str, backend: str | None = None) -> Trial:
        klt = FeatureTracker(self.scene.features, mode=self.mode, backend=backend)
        frames = [placed(frame, place) for frame in self.scene.frames]
        return self._trial(klt, frames, functools.partial(same_steps, mode=self.mode))

    def opencv_trial(self, backend: str | None = None, place: str = "numpy") -> Trial:
        def compare(first: Any, second: Any, before: Any, after: Any) -> Agreement:
            earlier, later = common_rows(before, after)
            ours = track_points(first, second, before.points[earlier], backend=backend)
            return same_places(ours.points, after.points[later])

        frames = [placed(frame, place) for frame in self.scene.frames]
        trial = self._trial(OpenCVTracker(self.scene.features), frames, compare)
        return dataclasses.replace(trial, warm_rounds=1)

    def _trial(self, klt: Any, frames: Sequence[Any], compare: Callable[..., Agreement]) -> Trial:
        """`compare` takes the last two grey frames, and the tracker's results for them."""
        order = back_and_forth(len(frames))
        previous = current = next(order)
        before = after = klt.update(frames[current])

        def prepare() -> None:
            nonlocal previous, current, before
            previous, current, before = current, next(order), after
            if self.drop:
                klt.drop(before.ids[::DROP_EVERY])
            if self.paced:
                time.sleep(PAUSE)

        def call() -> Any:
            nonlocal after
            after = klt.update(frames[current])
            return after.points

        def check(_: Any) -> Agreement:
            return compare(self.scene.frames[previous], self.scene.frames[current], before, after)

        return Trial(call, check, prepare)
