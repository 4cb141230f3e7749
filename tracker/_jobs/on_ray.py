"""Run jobs as Ray tasks."""

import contextlib
import dataclasses
import itertools
import logging
import math
import os
import pickle
import signal
import socket
import sys
import threading
from collections.abc import Callable, Collection, Generator, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, wait
from typing import Any
from urllib.parse import urlsplit

from tracker._jobs.job import ATTEMPTS, Job, VideoResult, one_line, run_job
from tracker._jobs.pool import VIDEOS_PER_GPU
from tracker._opencv import opencv_threads
from tracker._runtime.version import __version__
from tracker._video.prefetch import POLL_SECONDS

_GPU_STEPS = 10_000  # Ray counts a GPU in these
_CONNECT_SECONDS = 10
_CLIENT_PORT = 10001  # Ray's default for ray://HOST
# Ray's setting for how long to wait for a head node. Its default takes minutes to give up.
_WAIT_VARIABLE = "RAY_gcs_server_port_wait_time_s"


def is_connected() -> bool:
    """Whether the program has called `ray.init`."""
    ray = sys.modules.get("ray")
    return ray is not None and bool(ray.is_initialized())


def import_ray() -> Any:
    try:
        import ray
    except ImportError as error:
        raise ImportError(
            f'Ray is not installed ({error}); run `pip install ".[ray]"` in the '
            "gpu-feature-tracker source folder"
        ) from error
    return ray


def endpoint(address: str) -> tuple[str, int] | None:
    """Return an address's host and port; None for "auto", which Ray looks up."""
    if address == "auto":
        return None
    with contextlib.suppress(ValueError):
        url = urlsplit(address if "://" in address else f"//{address}")
        port = url.port or (_CLIENT_PORT if url.scheme == "ray" else None)
        if url.hostname and port:
            return url.hostname, port
    raise ValueError(f"a Ray address is HOST:PORT, ray://HOST:PORT or auto, not {address!r}")


def run_on_ray(
    jobs: Sequence[Job], address: str | None, limit: int | None, gpu_fraction: float | None
) -> Generator[tuple[Job, VideoResult], None, None]:
    """Yield each result as it comes. Closing the generator cancels the tasks."""
    ray = import_ray()
    with contextlib.ExitStack() as stack:
        if address is not None and not is_connected():
            stack.callback(ray.shutdown)
            _connect(ray, address)
        nodes = [node["Resources"] for node in ray.nodes() if node["Alive"]]
        share = gpu_share(nodes, jobs[0].recipe.backend, limit, gpu_fraction)
        recipe = dataclasses.replace(jobs[0].recipe, backend="cuda" if share else "cpu")
        # A process is bound to the first GPU that it uses, so one that has had a GPU is not reused.
        task = ray.remote(
            num_cpus=1, num_gpus=share, max_retries=ATTEMPTS - 1, max_calls=1 if share else 0
        )(_task())

        waiting = iter(jobs)
        running: dict[Future[Any], tuple[Any, Job]] = {}
        try:
            while True:
                for job in itertools.islice(waiting, (limit or len(jobs)) - len(running)):
                    sent = pickle.dumps(dataclasses.replace(job, recipe=recipe))
                    reference = task.remote(__version__, sent)
                    running[reference.future()] = reference, job
                if not running:
                    return
                done = _first_done(running)
                _, job = running.pop(done)
                try:
                    answer = done.result()
                except ray.exceptions.WorkerCrashedError:
                    answer = f"a worker process died, on the last of {ATTEMPTS} attempts"
                except ray.exceptions.RayError as error:
                    answer = f"Ray: {one_line(getattr(error, 'cause', None) or error)}"
                yield job, job.failed(answer) if isinstance(answer, str) else answer
        finally:
            for unfinished, _ in running.values():
                ray.cancel(unfinished, force=True)


def _first_done(futures: Collection[Future[Any]]) -> Future[Any]:
    """`ray.wait` would turn what a signal's handler raises into an exit of its own."""
    while not (done := wait(futures, POLL_SECONDS, FIRST_COMPLETED).done):
        pass
    return done.pop()


def gpu_share(
    nodes: Sequence[dict[str, float]], backend: str, limit: int | None, fraction: float | None
) -> float:
    """Return the part of a GPU that each task asks for, and never what no node has."""
    usable = [node for node in nodes if node.get("CPU", 0) >= 1]
    if not usable:
        raise RuntimeError("no node of the Ray cluster offers a CPU")
    gpus = sum(node.get("GPU", 0) for node in usable)
    if backend == "cuda" and not gpus:
        raise RuntimeError("the CUDA back end needs a GPU, and no node of the Ray cluster has one")
    if backend == "cpu" or not gpus:
        return 0
    sharing = math.ceil(limit / gpus) if limit else VIDEOS_PER_GPU
    return max(int(fraction * _GPU_STEPS if fraction else _GPU_STEPS / sharing), 1) / _GPU_STEPS


def _task() -> Callable[[str, bytes], VideoResult | str]:
    """Ray sends an inner function whole, so it runs even where the package is wrong or missing."""

    def track_video(version: str, job: bytes) -> VideoResult | str:
        worker = f"the Ray worker on {socket.gethostname()}"
        try:
            import tracker

            if (found := getattr(tracker, "__version__", None)) != version:
                return f"{worker} has gpu-feature-tracker {found}, but this run needs {version}"
            from tracker._jobs.on_ray import work
        except ImportError as error:
            return f"{worker} cannot import gpu-feature-tracker ({error}); install it on every node"
        return work(pickle.loads(job), worker)

    return track_video


def work(job: Job, worker: str) -> VideoResult | str:
    """Do a job in a Ray worker, or say why it cannot be done there."""
    # Only this run has that scratch folder, so a local folder of the same name does not pass.
    for needed, shown, access, verb in (
        (job.source, job.source, os.R_OK, "read"),
        (job.scratch, job.output.parent, os.W_OK, "write to"),
    ):
        if not isinstance(needed, str) and not os.access(needed, access):
            return f"{worker} cannot {verb} {shown}; every node needs it at that path"
    with opencv_threads(1):  # the task has one CPU
        return run_job(job)[0]


def _connect(ray: Any, address: str) -> None:
    """Join a cluster, and leave the environment and the SIGTERM handler as they were."""
    handler, was_set = signal.getsignal(signal.SIGTERM), _WAIT_VARIABLE in os.environ
    os.environ.setdefault(_WAIT_VARIABLE, "1")
    try:
        if where := endpoint(address):  # sooner than Ray, and with the system's own reason
            socket.create_connection(where, _CONNECT_SECONDS).close()
        ray.init(address, logging_level=logging.ERROR, log_to_driver=False)
    except OSError as error:
        raise ConnectionError(f"cannot reach Ray at {address}: {one_line(error)}") from error
    finally:
        if not was_set:
            os.environ.pop(_WAIT_VARIABLE, None)
        if handler is not None and threading.current_thread() is threading.main_thread():
            signal.signal(signal.SIGTERM, handler)
