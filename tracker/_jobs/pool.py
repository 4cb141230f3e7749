"""Share jobs among long-lived worker processes on this machine."""

import contextlib
import os
import signal
import subprocess
import sys
import threading
import warnings
from collections import deque
from collections.abc import Generator, Sequence
from queue import Empty, SimpleQueue
from typing import Any, cast

from tracker._jobs.job import ATTEMPTS, Job, VideoResult, one_line
from tracker._jobs.worker import Setup
from tracker._jobs.worker_process import WorkerDied, WorkerProcess, python_command
from tracker._video.prefetch import POLL_SECONDS

VIDEOS_PER_GPU = 4  # by default

_COUNT_GPUS = "from tracker._jobs.worker import usable_gpus; print(len(usable_gpus()))"


def cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def default_size(backend: str, gpu_fraction: float | None) -> int:
    """Return a worker for each core, or as many as may share the GPUs if that is fewer."""
    if backend == "cpu":
        return cores()
    # A child counts them, so that this process starts no CUDA. The workers report any fault.
    answer = subprocess.run(
        python_command(_COUNT_GPUS), input=b"", capture_output=True, check=False
    )
    gpus = 0 if answer.returncode else int(answer.stdout.split()[-1])
    sharing = int(min(1 / gpu_fraction, cores())) if gpu_fraction else VIDEOS_PER_GPU
    return min(cores(), gpus * sharing) or cores()


def run_in_pool(jobs: Sequence[Job], size: int) -> Generator[tuple[Job, VideoResult], None, None]:
    """Yield each result as it comes. Closing the generator kills the workers."""
    size = min(size, len(jobs))
    waiting, events = deque(jobs), SimpleQueue[Any]()
    threads = max(cores() // size, 1)
    supervisors = [
        _Supervisor(Setup(number, threads, jobs[0].recipe, jobs[0].scratch), waiting, events)
        for number in range(size)
    ]
    unanswered, warned, problems = len(jobs), set(), []
    try:
        for supervisor in supervisors:
            supervisor.start()
        while unanswered:
            try:
                event = events.get(timeout=POLL_SECONDS)
            except Empty:
                continue
            if isinstance(event, tuple):
                unanswered -= 1
                yield event
            elif isinstance(event, Exception):
                problems.append(event)
                if len(problems) == size:
                    raise event
            elif event not in warned:
                warned.add(event)
                warnings.warn(event, RuntimeWarning, stacklevel=3)
        if problems:
            text = f"{len(problems)} of {size} workers did not start: {one_line(problems[0])}"
            warnings.warn(text, RuntimeWarning, stacklevel=3)
    finally:
        for supervisor in supervisors:
            supervisor.stop()
        for supervisor in supervisors:
            if supervisor.is_alive():
                supervisor.join()


class _Supervisor(threading.Thread):
    """Feeds one worker, and replaces it when it dies or may be broken.

    Its events are a (job, result) pair, the text of a warning, or the error for which it gives up.
    """

    def __init__(self, setup: Setup, waiting: deque[Job], events: SimpleQueue[Any]) -> None:
        super().__init__(name="tracker-worker", daemon=True)
        self._setup, self._waiting, self._events = setup, waiting, events
        self._worker: WorkerProcess | None = None
        self._lock, self._ending = threading.Lock(), False

    def stop(self) -> None:
        with self._lock:
            self._ending = True
            if self._worker is not None:
                self._worker.kill()

    def run(self) -> None:
        if sys.platform != "win32":  # a worker inherits this, which covers Python's own start
            signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])
        try:
            while self._waiting:
                # A job is taken only once there is a worker, so one that fails to start, as for
                # want of GPU memory, leaves its share to the others.
                self._ensure_worker()
                try:
                    job = self._waiting.popleft()
                except IndexError:
                    break
                self._events.put((job, self._track(job)))
        except Exception as error:
            self._events.put(error)
        finally:
            self._drop_worker()

    def _track(self, job: Job) -> VideoResult:
        for _ in range(ATTEMPTS):
            try:
                result, is_healthy = self._ensure_worker().ask(job)
            except WorkerDied as error:
                self._drop_worker()
                cause = f"{error}, on the last of {ATTEMPTS} attempts"
            except Exception as error:
                return job.failed(f"its worker died, and no other starts: {one_line(error)}")
            else:
                if not is_healthy:
                    self._drop_worker()
                return cast(VideoResult, result)
        return job.failed(cause)

    def _ensure_worker(self) -> WorkerProcess:
        for _ in range(ATTEMPTS - 1):
            with contextlib.suppress(WorkerDied):
                return self._worker or self._start_worker()
        return self._worker or self._start_worker()

    def _start_worker(self) -> WorkerProcess:
        with self._lock:
            if self._ending:
                raise RuntimeError("the run has ended")
            worker = self._worker = WorkerProcess(self._setup.threads)
        try:
            problem, notices = worker.ask(self._setup)
            for notice in notices:
                self._events.put(notice)
            if problem is not None:
                raise problem
        except Exception:
            self._drop_worker()
            raise
        return worker

    def _drop_worker(self) -> None:
        with self._lock:
            worker, self._worker = self._worker, None
        if worker is not None:
            worker.close()
