"""``feature-tracker track`` with a folder for its output."""

import argparse
import io
import sys
import time
from collections import Counter
from pathlib import Path
from typing import Any

from tqdm import tqdm

from tracker._cli.process import PROGRAM, say
from tracker._jobs import VideoResult, on_ray, track_videos
from tracker._jobs.inputs import list_videos, read_inputs
from tracker._results.plurals import plural
from tracker._runtime.text import printable


def run(args: argparse.Namespace, options: dict[str, Any]) -> int:
    """Track the inputs, with a line for each and a summary, and return the exit status."""
    paths, started = read_inputs(args.inputs), time.perf_counter()
    total = len(list_videos(paths))
    counts: Counter[str] = Counter()
    if args.ray is True and not (args.quiet or on_ray.is_connected()):
        say(f"{PROGRAM}: --ray has no address, so worker processes track here", sys.stderr)
    out = sys.stdout
    hidden = True if args.quiet else None  # None: shown on a terminal only
    bar = tqdm(total=total, unit="video", leave=False, disable=hidden)

    def report(result: VideoResult) -> None:
        counts[result.status] += 1
        bar.clear()
        if result.status == "failed":
            say(f"{PROGRAM}: error: {_failure(result)}", sys.stderr)
        elif not args.quiet:
            held = f"{result.tracks:,} tracks in {result.frames:,} frames"
            say(f"{result.status} {result.input} -> {result.output} ({held})", out)
        bar.update()
        bar.refresh()

    # Ray prints its own notices on standard output, from a thread.
    sys.stdout = sys.stderr if args.verbose else io.StringIO()
    try:
        track_videos(
            paths,
            args.output,
            jobs=args.jobs,
            ray=args.ray,
            gpu_fraction=args.gpu_fraction,
            format=args.format or "npz",
            decoder=args.decoder,
            max_frames=args.max_frames,
            start=args.start,
            stop=args.stop,
            step=args.step,
            overwrite=args.overwrite,
            progress=report,
            **options,
        )
    finally:
        sys.stdout = out
        bar.close()
        if counts and not args.quiet:
            say(_summary(counts, total, time.perf_counter() - started))
    return 1 if counts["failed"] else 0


def _failure(result: VideoResult) -> str:
    error = result.error or ""
    # Most messages open with the video's path already, which for a worker is the absolute one.
    for name in (printable(Path(result.input).absolute()), printable(result.input)):
        if error.startswith((f"{name} ", f"{name}:")):
            line = f"{result.input}{error.removeprefix(name)}"
            break
    else:
        line = f"{result.input}: {error}"
    if result.output is not None:
        line += f"; the first {result.frames} frames are saved in {result.output}"
    return line


def _summary(counts: Counter[str], total: int, seconds: float) -> str:
    parts = [f"{counts[status]:,} {status}" for status in ("tracked", "skipped", "failed")]
    if (left := total - sum(counts.values())) > 0:
        parts.append(f"{left:,} not done")
    return f"{plural(total, 'video')} in {seconds:,.1f} s: {', '.join(parts)}"
