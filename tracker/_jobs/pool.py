"""Run jobs in long-lived worker processes on this machine.

The standard library's pools do not serve: they fork, or run the caller's script again in each
worker, and one worker's death fails every job.
"""

import contextlib
import os
import pickle
import signal
import subprocess
import sys
import threading
import warnings
from collections import deque
from collections.abc import Generator, Sequence
from pathlib import Path
from queue import SimpleQueue
from typing import Any, cast

from tracker._jobs.job import ATTEMPTS, Job, VideoResult, one_line
from tracker._jobs.worker import Setup

VIDEOS_PER_GPU = 4  # by default

# Ctrl-C is for the parent to act on, and whatever a library prints must stay out of the replies.
_BOOTSTRAP = """\
import os, signal; signal.signal(signal.SIGINT, signal.SIG_IGN)
replies = os.fdopen(os.dup(1), "wb"); os.dup2(2, 1)
from tracker._jobs.worker import serve; serve(replies)
"""
_COUNT_GPUS = "from tracker._jobs.worker import usable_gpus; print(len(usable_gpus()))"
_EXIT_SECONDS = 2.0  # for a worker that has closed its pipe to leave its own exit status


def cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def default_size(backend: str, gpu_fraction: float | None) -> int:
    """Return a worker for each core, or as many as may share the GPUs if that is fewer."""
    if backend == "cpu":
        return cores()
    # A child counts them, so that this process starts no CUDA. The workers report any fault.
    answer = subprocess.run(_python(_COUNT_GPUS), capture_output=True, check=False)
    gpus = 0 if answer.returncode else int(answer.stdout.split()[-1])
    sharing = int(min(1 / gpu_fraction, cores())) if gpu_fraction else VIDEOS_PER_GPU
    return min(cores(), gpus * sharing) or cores()


def _python(script: str) -> list[str]:
    """Return the command of a process that finds this very copy of the package."""
    root, path = str(Path(__file__).parents[2]), [str(entry) for entry in sys.path if entry]
    path = path if root in path else [root, *path]
    return [sys.executable, "-c", f"import sys; sys.path[:] = sys.argv[1:]\n{script}", *path]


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
            event = events.get()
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


class _WorkerDied(RuntimeError):
    pass


class _Supervisor(threading.Thread):
    """Feeds one worker, and replaces it when it dies or may be broken.

    Its events are a (job, result) pair, the text of a warning, or the error for which it gives up.
    """

    def __init__(self, setup: Setup, waiting: deque[Job], events: SimpleQueue[Any]) -> None:
        super().__init__(name="tracker-worker", daemon=True)
        self._setup, self._waiting, self._events = setup, waiting, events
        self._process: subprocess.Popen[bytes] | None = None
        self._lock, self._ending = threading.Lock(), False

    def stop(self) -> None:
        with self._lock:
            self._ending = True
            if self._process is not None:
                self._process.kill()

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
            self._kill_worker()

    def _track(self, job: Job) -> VideoResult:
        for _ in range(ATTEMPTS):
            try:
                self._ensure_worker()
                result, is_healthy = self._ask(job)
            except _WorkerDied as error:
                cause = f"{error}, on the last of {ATTEMPTS} attempts"
            except Exception as error:
                return job.failed(f"its worker died, and no other starts: {one_line(error)}")
            else:
                if not is_healthy:
                    self._kill_worker()
                return cast(VideoResult, result)
        return job.failed(cause)

    def _ensure_worker(self) -> None:
        for attempts_left in reversed(range(ATTEMPTS)):
            try:
                if self._process is None:
                    self._start_worker()
                return
            except _WorkerDied:
                if not attempts_left:
                    raise

    def _start_worker(self) -> None:
        limits = dict.fromkeys(
            ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS"), f"{self._setup.threads}"
        )
        with self._lock:
            if self._ending:
                raise RuntimeError("the run has ended")
            self._process = subprocess.Popen(
                _python(_BOOTSTRAP),
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                env={**limits, **os.environ},
            )
        problem, notices = self._ask(self._setup)
        for notice in notices:
            self._events.put(notice)
        if problem is not None:
            self._kill_worker()
            raise problem

    def _ask(self, message: Setup | Job) -> Any:
        process = self._process
        assert process and process.stdin and process.stdout
        try:
            process.stdin.write(pickle.dumps(message))
            process.stdin.flush()
            return pickle.load(process.stdout)
        except (OSError, EOFError, pickle.UnpicklingError):
            with contextlib.suppress(subprocess.TimeoutExpired):
                process.wait(_EXIT_SECONDS)
            self._kill_worker()
            code = process.returncode
            how = f"signal {-code}" if code < 0 else f"exit status {code}"
            raise _WorkerDied(f"a worker process died ({how})") from None

    def _kill_worker(self) -> None:
        with self._lock:
            process, self._process = self._process, None
        if process is not None:
            # It is dead before its pipe closes, which it would take for the parent's death.
            with contextlib.suppress(BrokenPipeError), process:
                process.kill()
                process.wait()
