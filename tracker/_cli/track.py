"""``feature-tracker track``: from a video to a track file."""

from __future__ import annotations

import argparse
import contextlib
import inspect
import itertools
import os
import signal
import time
from collections.abc import Callable, Iterator
from pathlib import Path

from tqdm import tqdm

from tracker import _robust
from tracker._cli.options import add_backend, add_mode, check_output
from tracker._cli.overlay import CODECS, write_overlay
from tracker._cli.process import INTERRUPTED, handling, say
from tracker._image_folder import Frame
from tracker._prefetch import interrupt
from tracker._results import Tracks
from tracker._trackfile import SUFFIXES, Recording, write_tracks
from tracker._tracking import FeatureTracker
from tracker._video import VideoFrames, describe_frame, read_video

SUMMARY = "Track a video, a camera or a folder of images, and save the tracks."


def _grid(text: str) -> tuple[int, int]:
    try:
        columns, rows = map(int, text.lower().replace(",", "x").split("x"))
    except ValueError:
        raise argparse.ArgumentTypeError(f"give columns and rows, as 8x6, not {text!r}") from None
    return columns, rows


# FeatureTracker's argument: (type, help). The defaults and the checks are the tracker's own.
_SETTINGS: dict[str, tuple[Callable[[str], object], str]] = {
    "max_features": (int, "most tracks alive at once"),
    "detector": (str, "corner measure: shi-tomasi, harris or fast"),
    "fast_threshold": (int, "least contrast of a corner for --detector fast, in grey levels"),
    "grid": (_grid, "spread new corners evenly over these cells, such as 8x6"),
    "min_distance": (float, "least distance from a new corner to any other, in pixels"),
    "quality": (float, "weakest corner taken, as a fraction of the strongest still free"),
    "block_size": (int, "side of the corner measure's window, in pixels"),
    "window": (int, "side of the Lucas-Kanade window, in pixels"),
    "max_level": (int, "pyramid levels above the frame; more follow faster motion"),
    "max_backward_error": (float, "classic: how far tracking back may miss its start, in pixels"),
    "min_correlation": (float, "classic: how alike a track's windows must be; -1 turns this off"),
    "min_score": (float, "robust: least correlation of a track with its stored patch, 0 to 1"),
    "max_uncertainty": (float, "robust: greatest standard error of a position, in pixels"),
    "max_missing": (int, "robust: frames for which a lost track may return; 0 for none"),
}
# What the tracker takes for block_size=None. A file records the number, which outlasts a default.
_BLOCK_SIZES = {"classic": 3, "robust": _robust.BLOCK_SIZE}
_METAVARS = {int: "N", float: "X", str: "NAME", _grid: "COLSxROWS"}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Declare the command's arguments."""
    parser.add_argument("input", metavar="INPUT", help="video file, folder, or camera index")
    parser.add_argument(
        "-o", "--output", type=Path, required=True, metavar="FILE", help=".npz or .csv file"
    )
    parser.add_argument(
        "--video", type=Path, metavar="FILE", help=f"also draw the tracks: {' '.join(CODECS)}"
    )
    parser.add_argument("--max-frames", type=int, metavar="N", help="stop after N frames")
    add_mode(parser)
    add_backend(parser)
    parser.add_argument("-q", "--quiet", action="store_true", help="print errors only")
    group = parser.add_argument_group("tracker settings")
    parameters = inspect.signature(FeatureTracker).parameters
    by_mode = ", ".join(f"{size} in {mode} mode" for mode, size in _BLOCK_SIZES.items())
    for name, (kind, text) in _SETTINGS.items():
        group.add_argument(
            f"--{name.replace('_', '-')}",
            type=kind,
            default=parameters[name].default,
            metavar=_METAVARS[kind],
            help=f"{text} (default: {by_mode if name == 'block_size' else '%(default)s'})",
        )


def run(args: argparse.Namespace) -> int:
    """Run the command, and return its exit status."""
    source = _source(args.input)
    _check_arguments(args, source)
    settings = {name: getattr(args, name) for name in ("mode", *_SETTINGS)}
    if args.block_size is None:
        settings["block_size"] = _BLOCK_SIZES[args.mode]
    klt = FeatureTracker(**settings, backend=args.backend)
    settings["backend"] = klt.backend

    started = time.perf_counter()
    with read_video(source) as frames:
        job = _Job(klt, frames, args.max_frames)
        # An exception could land between two columns of a frame, so Ctrl-C ends the input instead.
        with handling(signal.SIGINT, job.interrupt):
            track_count = _save(job, args, settings)

    outputs = f"{args.output} and {args.video}" if args.video else str(args.output)
    if job.failure is not None:
        raise RuntimeError(
            f"{job.failure}; the first {job.frame_count} frames are saved in {outputs}"
        ) from job.failure
    if not args.quiet:
        rate = job.frame_count / (time.perf_counter() - started)
        say(
            f"{'Interrupted: ' if job.interrupted else ''}{track_count:,} tracks in "
            f"{job.frame_count:,} frames ({klt.backend}, {rate:,.1f} frames/s) saved in {outputs}"
        )
    # Ctrl-C is how a camera run ends, but it leaves a file's tracks incomplete.
    is_camera = isinstance(source, int) or Path(source).is_char_device()
    return INTERRUPTED if job.interrupted and not is_camera else 0


class _Job:
    """Tracks frames until they end, and keeps any failure until the results so far are saved."""

    def __init__(self, klt: FeatureTracker, frames: VideoFrames, limit: int | None) -> None:
        self._klt, self._frames, self._limit = klt, frames, limit
        self.fps = frames.fps
        self.expected = min(filter(None, (frames.frame_count, limit)), default=None)
        self.frame_count = 0
        self.failure: Exception | None = None
        self.interrupted = False

    def interrupt(self) -> None:
        self.interrupted = True
        interrupt(self._frames)

    def results(self) -> Iterator[tuple[Frame, Tracks]]:
        """Yield each frame's result once the next is queued, so the GPU works while we write."""
        try:
            for item, _ in itertools.pairwise(itertools.chain(self._queued(), [None])):
                assert item is not None
                item[1].wait()
                self.frame_count += 1
                yield item
        except Exception as error:
            self.failure = error

    def _queued(self) -> Iterator[tuple[Frame, Tracks]]:
        size = None
        try:
            for index, frame in enumerate(itertools.islice(self._frames, self._limit)):
                size = size or _size(frame)
                if _size(frame) != size:
                    raise ValueError(
                        "{} is {}x{}, but the frames before it are {}x{}".format(
                            describe_frame(self._frames, index), *_size(frame), *size
                        )
                    )
                yield frame, self._klt.update(frame)
        except Exception as error:
            self.failure = error


def _save(job: _Job, args: argparse.Namespace, settings: dict[str, object]) -> int:
    """Write the job's results as they come, and return the number of tracks."""
    results = job.results()
    first = next(results, None)
    if first is None:
        raise job.failure or KeyboardInterrupt
    size = _size(first[0])

    track_count = 0
    with contextlib.ExitStack() as stack:
        # The stack unwinds in reverse, so the tracks are safe before the overlay can fail.
        overlay = None
        if args.video is not None:
            overlay = stack.enter_context(write_overlay(args.video, size, job.fps))
        stack.enter_context(_blaming(args.output))
        writer = stack.enter_context(write_tracks(args.output, Recording(size, job.fps, settings)))
        hidden = True if args.quiet else None  # None: shown on a terminal only
        bar = stack.enter_context(
            tqdm(total=job.expected, unit="frame", leave=False, disable=hidden)
        )
        for frame, tracks in itertools.chain([first], results):
            writer.add(tracks)
            if overlay is not None:
                overlay.add(frame, tracks)
            track_count += int((tracks.ages == 0).sum())
            bar.update()
    return track_count


@contextlib.contextmanager
def _blaming(path: Path) -> Iterator[None]:
    """Name the output in write errors, which name no file or a temporary one."""
    try:
        yield
    except OSError as error:
        if error.strerror is None:
            raise
        raise OSError(f"cannot write {path}: {error.strerror}") from error


def _source(text: str) -> str | int:
    # Data sets have folders named "00", so a path that exists wins over a camera.
    return int(text) if text.isdecimal() and not Path(text).exists() else text


def _check_arguments(args: argparse.Namespace, source: str | int) -> None:
    if args.max_frames is not None and args.max_frames < 1:
        raise ValueError(f"--max-frames must be 1 or more, not {args.max_frames}")
    for output, suffixes in ((args.output, SUFFIXES), (args.video, tuple(CODECS))):
        if output is not None:
            if isinstance(source, str) and _same_file(output, Path(source)):
                raise ValueError(f"cannot write {output}: it is the input")
            check_output(output, suffixes)
    if args.video is not None and _same_file(args.video, args.output):
        raise ValueError(f"--video and --output are the same file, {args.output}")


def _same_file(first: Path, second: Path) -> bool:
    if first.exists() and second.exists():
        return first.samefile(second)
    return os.path.realpath(first) == os.path.realpath(second)


def _size(frame: Frame) -> tuple[int, int]:
    return frame.shape[1], frame.shape[0]
