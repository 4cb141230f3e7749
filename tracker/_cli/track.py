"""``feature-tracker track``: from videos to track files."""

import argparse
import contextlib
import functools
import os
import signal
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from tqdm import tqdm

from tracker._api.tracker import FeatureTracker
from tracker._cli import many
from tracker._cli.files import check_earlier_outputs, check_one_video, check_outputs, read_source
from tracker._cli.options import add_backend, add_decoder, add_mode, add_slice, add_value_range
from tracker._cli.overlay import OVERLAY_SUFFIXES, write_overlay
from tracker._cli.patterns import expand
from tracker._cli.process import INTERRUPTED, UsageError, handling, say
from tracker._jobs.inputs import read_path
from tracker._jobs.job import one_line
from tracker._jobs.many import FORMATS
from tracker._jobs.recipe import BLOCK_SIZES, DEFAULTS, read_recipe
from tracker._jobs.video import VideoRun, Watcher
from tracker._results.tracks import Tracks
from tracker._runtime.text import printable
from tracker._trackfile import SUFFIXES
from tracker._video.addresses import SCHEMES, is_address
from tracker._video.image_folder import VIDEO_SUFFIXES

SUMMARY = "Track videos, streams, a camera, stacks or folders of images, and save the tracks."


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
_METAVARS = {int: "N", float: "X", str: "NAME", _grid: "COLSxROWS"}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "inputs",
        nargs="*",
        metavar="INPUT",
        help="video file, TIFF stack, folder, rtsp:// or http(s):// address, or camera index",
    )
    parser.add_argument(
        "-o",
        "--output",
        required=True,
        metavar="PATH",
        help=".npz or .csv file for one input, or a folder for any number",
    )
    parser.add_argument(
        "--video",
        metavar="FILE",
        help=f"also draw the tracks: {' '.join(OVERLAY_SUFFIXES)}",
    )
    parser.add_argument("--max-frames", type=int, metavar="N", help="stop after N frames")
    add_slice(parser)
    add_mode(parser)
    add_backend(parser)
    add_decoder(parser)
    parser.add_argument(
        "--overwrite",
        action="store_true",
        help="replace a file of another kind; in a folder, track finished videos again",
    )
    parser.add_argument("-q", "--quiet", action="store_true", help="print errors only")

    group = parser.add_argument_group("into a folder")
    group.add_argument("--jobs", type=int, metavar="N", help="track in N worker processes")
    group.add_argument(
        "--ray",
        nargs="?",
        const=True,
        default=False,
        metavar="ADDRESS",
        help="track on a Ray cluster, or with no address in worker processes on this machine",
    )
    group.add_argument(
        "--gpu-fraction",
        type=float,
        metavar="X",
        help="with --ray, each video's part of a GPU (default: 0.25, or what --jobs needs)",
    )
    group.add_argument("--format", choices=FORMATS, help="of the track files (default: npz)")

    group = parser.add_argument_group("tracker settings")
    add_value_range(group)
    by_mode = ", ".join(f"{size} in {mode} mode" for mode, size in BLOCK_SIZES.items())
    for name, (kind, text) in _SETTINGS.items():
        group.add_argument(
            f"--{name.replace('_', '-')}",
            type=kind,
            default=DEFAULTS[name],
            metavar=_METAVARS[kind],
            help=f"{text} (default: {by_mode if name == 'block_size' else '%(default)s'})",
        )


def run(args: argparse.Namespace) -> int:
    # In "--ray a.mp4 b.mp4", the parser takes the first video for an address.
    if isinstance(args.ray, str) and _is_input(expand(args.ray)[0]):
        args.inputs, args.ray = [args.ray, *args.inputs], True
    args.inputs = [path for word in args.inputs for path in expand(word)]
    if not args.inputs:
        raise UsageError("the following arguments are required: INPUT")
    for option, path in ("--output", args.output), ("--video", args.video):
        if path is not None:
            read_path(option, path)
    if args.max_frames is not None and args.max_frames < 1:
        raise ValueError(f"--max-frames must be 1 or more, not {args.max_frames}")
    options = {name: getattr(args, name) for name in ("mode", "backend", "value_range", *_SETTINGS)}
    if not _writes_a_folder(args):
        return _track_one(args, options)
    if args.video is not None:
        raise ValueError("--video is for one input and one track file, not for a folder of them")
    return many.run(args, options)


def _is_input(text: str) -> bool:
    is_stream = is_address(text) and text.partition(":")[0].lower() in SCHEMES
    return is_stream or Path(text).suffix.lower() in VIDEO_SUFFIXES or os.path.lexists(text)


def _writes_a_folder(args: argparse.Namespace) -> bool:
    output = Path(args.output)
    if args.output.endswith(("/", os.sep)) or output.is_dir():
        return True
    given = args.jobs is not None or args.ray is not False or args.gpu_fraction is not None
    if len(args.inputs) == 1 and not given:
        return not output.suffix and not output.exists()
    if output.suffix.lower() in SUFFIXES:
        raise ValueError(
            f"-o {output} names one track file, but with several inputs, --jobs or --ray "
            "it must name a folder"
        )
    return True


def _track_one(args: argparse.Namespace, options: dict[str, Any]) -> int:
    (source, path), args.output = read_source(args.inputs[0]), Path(args.output)
    args.video = args.video and Path(args.video)
    _check_outputs(args, path)
    check_one_video(source, path, ", or track them all into a folder")
    part = slice(args.start, args.stop, args.step)
    recipe = read_recipe(options, args.decoder, args.max_frames, part)
    klt = FeatureTracker(**recipe.settings, backend=recipe.backend)

    started = time.perf_counter()
    # An exception could land between two columns of a frame, so Ctrl-C ends the input instead.
    with VideoRun(klt, source, recipe) as job, handling(signal.SIGINT, job.interrupt):
        if not args.overwrite:
            check_earlier_outputs(args.output, args.video)
        job.save(args.output, functools.partial(_watching, job, args))

    outputs = printable(f"{args.output} and {args.video}" if args.video else args.output)
    if job.failure is not None:
        raise RuntimeError(
            f"{one_line(job.failure)}; the first {job.frame_count} frames are saved in {outputs}"
        ) from job.failure
    if not args.quiet:
        rate = job.frame_count / (time.perf_counter() - started)
        say(
            f"{'Interrupted: ' if job.interrupted else ''}{job.track_count:,} tracks in "
            f"{job.frame_count:,} frames ({klt.backend}, {rate:,.1f} frames/s) saved in {outputs}"
        )
    # Ctrl-C is how a live run ends, but it leaves a file's tracks incomplete.
    is_live = path.is_char_device() if path else isinstance(source, int) or job.is_endless
    return INTERRUPTED if job.interrupted and not is_live else 0


@contextlib.contextmanager
def _watching(job: VideoRun, args: argparse.Namespace, size: tuple[int, int]) -> Iterator[Watcher]:
    """Yield what draws the overlay and moves the progress bar."""
    hidden = True if args.quiet else None  # None: shown on a terminal only
    film = (
        write_overlay(args.video, size, job.fps, args.value_range)
        if args.video
        else contextlib.nullcontext()
    )
    with film as draw, tqdm(total=job.expected, unit="frame", leave=False, disable=hidden) as bar:

        def watch(frame: Any, tracks: Tracks, seconds: float | None) -> None:
            if draw is not None:
                draw(frame, tracks, seconds)
            bar.update()

        yield watch


def _check_outputs(args: argparse.Namespace, source: Path | None) -> None:
    check_outputs(args.output, args.video, source, ", or in / for a folder")
    if args.format and args.output.suffix.lower() != f".{args.format}":
        raise ValueError(f"--format is {args.format}, but the output is {args.output}")
