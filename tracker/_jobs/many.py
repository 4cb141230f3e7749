"""Track many videos into a folder."""

import contextlib
import dataclasses
import os
import warnings
from collections.abc import Callable, Generator, Iterable, Sequence
from pathlib import Path
from typing import Any

from tracker._contract import checks
from tracker._jobs import records
from tracker._jobs.inputs import (
    Name,
    list_videos,
    public,
    read_inputs,
    read_path,
    warn_of_stacks_joined,
    warn_of_videos_left_out,
)
from tracker._jobs.job import Job, VideoResult, one_line, run_job
from tracker._jobs.names import claim_names, identity
from tracker._jobs.recipe import read_recipe, start_backend
from tracker._jobs.scratch import scratch_in
from tracker._runtime.text import printable
from tracker._trackfile import SUFFIXES

FORMATS = tuple(suffix.removeprefix(".") for suffix in SUFFIXES)

_MAX_JOBS = 100_000

_Results = Generator[tuple[Job, VideoResult], None, None]


def track_videos(
    inputs: Name | Iterable[Name],
    folder: Name,
    *,
    jobs: int | None = None,
    ray: bool | str = False,
    gpu_fraction: float | None = None,
    format: str = "npz",
    decoder: str = "opencv",
    max_frames: int | None = None,
    start: int | None = None,
    stop: int | None = None,
    step: int | None = None,
    overwrite: bool = False,
    progress: Callable[[VideoResult], object] | None = None,
    **options: Any,
) -> list[VideoResult]:
    """Track each video into a file of its own, and skip those that are finished already.

    A bad video fails alone, and raises nothing: look at each result's ``status``.

    Parameters
    ----------
    inputs : a path, or an iterable of paths
        Video files, TIFF stacks, folders of images, folders of videos, or ``rtsp://`` and
        ``http(s)://`` addresses as strings.
    folder : path
        Where the track files go; it is made if need be. ``clip.mp4`` gives ``clip.npz``, with a tag
        added if that name is not its alone.
    jobs : int, optional
        The number of worker processes, which take the visible GPUs in turn. By default, this
        process tracks one video after another. With `ray`, the most videos at once.
    ray : bool or str
        A Ray cluster's address, or True for as many worker processes as suit this machine. If the
        caller has initialised Ray, that one is used in either case, and left running.
    gpu_fraction : float, above 0 and at most 1, optional
        With `ray`, the part of a GPU that each video takes. By default a quarter, or as much as
        spreads `jobs` videos over the GPUs.
    format : "npz" or "csv"
    decoder : "opencv" or "nvdec"
        As for `read_video`. "nvdec" needs the CUDA back end.
    max_frames : int, optional
        Stop each video after this many frames.
    start, stop, step : int, optional
        As for `read_video`. The file then has each frame's number, in ``source_frames``.
    overwrite : bool
        Track the finished videos again too.
    progress : callable, optional
        Called with each `VideoResult` as soon as it is known, in the caller's thread.
    **options
        Any argument of `FeatureTracker` but ``device`` and ``stream``, such as ``value_range``. Of
        the results, a file holds only ids, points and ages, and robust mode's scores and returned
        flags.

    Returns
    -------
    list of VideoResult
        One for each video, in the order of `inputs`.

    Raises
    ------
    ValueError
        For a bad setting or a camera, before any work.
    OSError
        If the folder cannot be written, or the Ray cluster cannot be reached.
    RuntimeError
        If no worker can start, or the CUDA back end is asked for and there is none.
    ImportError
        If `ray` is an address and Ray is not installed.

    Examples
    --------
    >>> for result in track_videos(Path("videos").glob("*.mp4"), "tracks", jobs=4):
    ...     print(result.input, result.status, result.error or result.output)
    """
    recipe = read_recipe(options, decoder, max_frames, slice(start, stop, step))
    checks.choice("format", format, FORMATS)
    overwrite = checks.flag("overwrite", overwrite)
    if not (progress is None or callable(progress)):
        raise TypeError(f"progress must be a function that takes a result, not {progress!r}")
    run = _runner(jobs, ray, gpu_fraction)
    given, folder = read_inputs(inputs), read_path("folder", folder)
    warn_of_videos_left_out(given)
    warn_of_stacks_joined(given)
    paths = list_videos(given)
    _make_folder(folder)

    results: dict[int, VideoResult] = {}

    def report(index: int, result: VideoResult) -> None:
        output = result.output and folder / result.output.name
        results[index] = dataclasses.replace(result, input=public(paths[index]), output=output)
        if progress is not None:
            progress(results[index])

    stamps = {}
    for index, path in enumerate(paths):
        try:
            stamps[index] = records.stamp(path)
        except (OSError, ValueError) as error:
            report(index, VideoResult(path, None, "failed", one_line(error)))

    with scratch_in(folder.absolute()) as scratch:
        claims = claim_names(scratch.parent, scratch, (paths[index] for index in stamps))
        indices_of: dict[Path, list[int]] = {}  # a video may be given more than once
        for index in stamps:
            record = claims[identity(paths[index])].with_name(f"{format}.json")
            indices_of.setdefault(record, []).append(index)

        def finish(job: Job, result: VideoResult) -> None:
            for index in indices_of[job.record]:
                report(index, result)
                if result.status == "tracked":
                    result = dataclasses.replace(result, status="skipped", seconds=0.0)

        unfinished = []
        for record, (index, *_) in indices_of.items():
            output = scratch.parent / f"{record.parent.name}.{format}"
            request = records.request(paths[index], stamps[index], recipe, output)
            source = path if isinstance(path := paths[index], str) else path.absolute()
            job = Job(source, output, record, scratch, recipe, request, overwrite)
            if result := None if overwrite else _skipped(job):
                finish(job, result)
            else:
                unfinished.append(job)
        kept = {job.record: records.kept_aside(job.output, job.record) for job in unfinished}
        if unfinished:
            with contextlib.closing(run(unfinished)) as answers:
                for job, result in answers:
                    for path in records.kept_aside(job.output, job.record) - kept[job.record]:
                        _warn_of_change(job.output, path)
                    finish(job, result)
    return [results[index] for index in range(len(paths))]


def _skipped(job: Job) -> VideoResult | None:
    """Return the result of a video that is finished already."""
    counts = records.finished(job.record, job.request, job.output, job.recipe.backend)
    return counts and VideoResult(job.source, job.output, "skipped", None, *counts)


def _warn_of_change(output: Path, kept: Path) -> None:
    text = f"{output} has changed, or has no record to tell by, so it is made again"
    earlier = "link" if kept.is_symlink() else "earlier file"
    warnings.warn(printable(f"{text}; the {earlier} is now {kept}"), stacklevel=3)


def _runner(
    jobs: int | None, ray: bool | str, gpu_fraction: float | None
) -> Callable[[Sequence[Job]], _Results]:
    """Check how the jobs are to be run."""
    from tracker._jobs import on_ray, pool  # which `import tracker` should not wait for

    limit = None if jobs is None else checks.integer("jobs", jobs, 1, _MAX_JOBS)
    if gpu_fraction is not None:
        gpu_fraction = checks.number("gpu_fraction", gpu_fraction, 0, 1, open_low=True)
    if isinstance(ray, str):
        on_ray.endpoint(ray)
        on_ray.import_ray()
        return lambda work: on_ray.run_on_ray(work, ray, limit, gpu_fraction)
    if ray is not None and checks.flag("ray", ray):
        if on_ray.is_connected():
            return lambda work: on_ray.run_on_ray(work, None, limit, gpu_fraction)
        # Ray's public API cannot start a cluster that keeps off the network.
        return lambda work: pool.run_in_pool(
            work, limit or pool.default_size(work[0].recipe.backend, gpu_fraction)
        )
    if gpu_fraction is not None:
        raise ValueError("gpu_fraction is for Ray; without it, jobs sets how many share a GPU")
    return _run_here if limit is None else lambda work: pool.run_in_pool(work, limit)


def _run_here(jobs: Sequence[Job]) -> _Results:
    start_backend(jobs[0].recipe)
    for job in jobs:
        yield job, run_job(job)[0]


def _make_folder(folder: Path) -> None:
    if folder.exists() and not folder.is_dir():
        raise NotADirectoryError(f"cannot write into {printable(folder)}: it is not a folder")
    folder.mkdir(parents=True, exist_ok=True)
    if not os.access(folder, os.W_OK | os.X_OK):
        raise PermissionError(f"cannot write into {printable(folder)}: it is read-only")
