"""One video of many: what a worker is sent, what it does, and what it answers."""

import filecmp
import secrets
import time
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

import cv2

from tracker._api.tracker import FeatureTracker
from tracker._jobs import records
from tracker._jobs.inputs import Input, public
from tracker._jobs.recipe import Recipe
from tracker._jobs.video import VideoRun
from tracker._runtime.text import printable
from tracker._trackfile.atomic import check_writable, move_into_place

ATTEMPTS = 3  # at a video whose worker dies
# What bad input, a full disk or a failing GPU can raise. Anything else is a bug.
EXPECTED = (OSError, ValueError, RuntimeError, MemoryError, ImportError, cv2.error)


@dataclass(frozen=True)
class VideoResult:
    """What `track_videos` did with one video.

    Attributes
    ----------
    input : pathlib.Path or str
        A string is an address, without its login and query.
    output : pathlib.Path or None
        The track file. After a failure it has the frames before the fault; None if there are none,
        or if a finished file from an earlier run was kept in their place.
    status : "tracked", "skipped" or "failed"
        "skipped" means that the output was finished already.
    error : str or None
        The cause of a failure, in one line.
    frames, tracks : int
        How many the output holds.
    seconds : float
        The time that tracking took; 0 if skipped.
    """

    input: Path | str
    output: Path | None
    status: Literal["tracked", "skipped", "failed"]
    error: str | None = None
    frames: int = 0
    tracks: int = 0
    seconds: float = 0.0


@dataclass(frozen=True)
class Job:
    """Its paths are absolute, since a worker may have any current folder."""

    source: Input = field(repr=False)
    output: Path
    record: Path
    scratch: Path
    recipe: Recipe
    request: dict[str, Any]
    overwrite: bool = False

    def failed(self, error: str) -> VideoResult:
        return VideoResult(public(self.source), None, "failed", printable(error))


def run_job(job: Job, device: int | None = None) -> tuple[VideoResult, bool]:
    """Return the result, and whether the process is surely still fit for another job."""
    started = time.perf_counter()
    draft = job.scratch / f"{secrets.token_hex(6)}{job.output.suffix}"
    try:
        check_writable(job.output)
        if job.output.exists() and not job.record.exists():
            raise FileExistsError(f"{job.output} was not written for this video; move it away")
        klt = FeatureTracker(**job.recipe.settings, backend=job.recipe.backend, device=device)
        with VideoRun(klt, job.source, job.recipe, device) as run:
            run.save(draft)
        counts = run.frame_count, run.track_count
        draft_record = draft.with_suffix(".json")
        earlier = records.describing(job.record, job.output)
        if run.failure is None:
            # The digest is the draft's: by now another run may have replaced the output. With it
            # a record fits no other file, so a kill between the two renames does no harm.
            draft_record.write_bytes(records.encode(job.request, draft, klt.backend, *counts))
        elif "frames" in earlier:
            raise run.failure  # a part must not take a finished output's place
        else:
            draft_record.write_bytes(records.encode_unfinished(draft))
        if not earlier and _is_worth_keeping(job, draft, run.failure is None):
            records.set_aside(job.output, job.record)
        if not job.record.exists():
            job.record.touch()  # even an empty record says that the output is this video's
        move_into_place(draft, job.output)
        draft_record.replace(job.record)
    except Exception as error:  # even a bug must cost only its own video
        message = _describe(error).replace(printable(draft), printable(job.output))
        return job.failed(message), _is_harmless(error)

    seconds, source = time.perf_counter() - started, public(job.source)
    if run.failure is None:
        return VideoResult(source, job.output, "tracked", None, *counts, seconds), True
    result = VideoResult(source, job.output, "failed", _describe(run.failure), *counts, seconds)
    return result, _is_harmless(run.failure)


def _is_worth_keeping(job: Job, draft: Path, is_whole: bool) -> bool:
    """Judge an output that its record does not describe."""
    if not job.output.exists():
        return False
    if job.output.is_symlink():  # which may lead to anything, such as the video
        return True
    return not ((job.overwrite and is_whole) or filecmp.cmp(draft, job.output, shallow=False))


def one_line(error: BaseException | str) -> str:
    """Return an error's message without its errno, line breaks or control characters."""
    message = str(error) or type(error).__name__
    if isinstance(error, OSError) and error.strerror:
        message = f"{error.filename}: {error.strerror}" if error.filename else error.strerror
    if not isinstance(error, OSError | ValueError):  # in those, a break is part of a file's name
        message = " ".join(line.strip() for line in message.strip().split("\n"))
    return printable(message)


def _describe(error: Exception) -> str:
    kind = "" if isinstance(error, EXPECTED) else f"{type(error).__name__}: "
    return kind + one_line(error)


def _is_harmless(error: Exception) -> bool:
    """Bad input and a full disk are. After anything else, the CUDA context may be broken."""
    return isinstance(error, OSError | ValueError)
