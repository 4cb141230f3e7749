"""A worker process of `pool`. Messages in both directions are pickles."""

import os
import pickle
import shutil
import threading
import warnings
from pathlib import Path
from queue import SimpleQueue
from typing import BinaryIO, NamedTuple

import cv2

from tracker._jobs.job import EXPECTED, Job, run_job
from tracker._jobs.recipe import Recipe, start_backend
from tracker._runtime import gpus, probe


class Setup(NamedTuple):
    """The first message to a worker. It answers with an error or None, and its warnings."""

    number: int
    threads: int
    recipe: Recipe
    scratch: Path


def serve(requests: BinaryIO, replies: BinaryIO) -> None:
    """Answer jobs until `requests` closes."""
    setup: Setup = pickle.load(requests)
    jobs: SimpleQueue[Job] = SimpleQueue()
    threading.Thread(target=_listen, args=(requests, jobs, setup.scratch), daemon=True).start()
    cv2.setNumThreads(setup.threads)

    device, problem = None, None
    with warnings.catch_warnings(record=True) as caught:
        try:
            device = choose_gpu(setup.number, setup.recipe)
        except EXPECTED as error:
            problem = error
    reply: object = problem, [str(warning.message) for warning in caught]
    while True:
        replies.write(pickle.dumps(reply))
        replies.flush()
        reply = run_job(jobs.get(), device)


def choose_gpu(number: int, recipe: Recipe) -> int | None:
    """Start the back end. Of several visible GPUs, return the one whose turn it is."""
    if start_backend(recipe) == "cpu" or gpus.get().driver.count == 1:
        return None
    usable = usable_gpus()
    return usable[number % len(usable)]


def usable_gpus() -> list[int]:
    visible = range(0 if gpus.problem() else gpus.get().driver.count)
    return [index for index in visible if probe.capability(index) >= probe.OLDEST_GPU]


def _listen(requests: BinaryIO, jobs: SimpleQueue[Job], scratch: Path) -> None:
    """The pipe closes only if the parent dies, and then this process ends at once."""
    try:
        while True:
            jobs.put(pickle.load(requests))
    finally:
        shutil.rmtree(scratch, ignore_errors=True)
        os._exit(1)
