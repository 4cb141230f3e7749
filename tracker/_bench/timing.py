"""Time a piece of work, round by round."""

import contextlib
import dataclasses
import time
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import cv2
import numpy as np

from tracker._bench.agreement import Agreement

FEWEST_ROUNDS = 5
_WARM_SHARE = 0.2  # of the time that the timed rounds take


@dataclasses.dataclass(frozen=True)
class Trial:
    """A round is `prepare`, then `call`, which alone is timed. `check` takes the last result."""

    call: Callable[[], Any]
    check: Callable[[Any], Agreement]
    prepare: Callable[[], None] = lambda: None
    cold_rounds: int = 4  # that may compile a kernel or build a graph


class Timing(NamedTuple):
    """Seconds. With 100 rounds or fewer, `p99` is the slowest."""

    median: float
    p99: float
    rounds: int


def summary(seconds: Sequence[float]) -> Timing:
    p99 = np.percentile(seconds, 99, method="higher")
    return Timing(float(np.median(seconds)), float(p99), len(seconds))


def one_round(trial: Trial) -> tuple[float, Any]:
    """Return the seconds that the call took, and its result."""
    trial.prepare()
    started = time.perf_counter()
    result = trial.call()
    return time.perf_counter() - started, result


def warm(trial: Trial, seconds: float) -> int:
    """Run some rounds untimed, and return how many more fit in `seconds`."""
    for _ in range(trial.cold_rounds):
        _held = one_round(trial)  # as a loop holds one result while it makes the next
    marks = [time.perf_counter()]
    while len(marks) < 2 or marks[-1] - marks[0] < _WARM_SHARE * seconds:
        _held = one_round(trial)
        marks.append(time.perf_counter())
    return max(FEWEST_ROUNDS, int(seconds / np.median(np.diff(marks))))


def run_trial(trial: Trial, seconds: float) -> tuple[Timing, Agreement]:
    """Time a trial for about so long, and check it."""
    times = []
    for _ in range(warm(trial, seconds)):
        elapsed, result = one_round(trial)
        times.append(elapsed)
    return summary(times), trial.check(result)


@contextlib.contextmanager
def opencv_threads(count: int) -> Iterator[None]:
    """Give cv2 so many threads, for the length of the block."""
    before = cv2.getNumThreads()
    cv2.setNumThreads(count)
    try:
        yield
    finally:
        cv2.setNumThreads(before)
