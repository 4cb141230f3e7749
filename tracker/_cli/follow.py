"""``feature-tracker follow``: from a video and a file of chosen points to a track file."""

import argparse
import time
from pathlib import Path
from typing import Any

import numpy as np

from tracker._api import backends
from tracker._api.clip import follow
from tracker._api.clip_frames import Filed, FrameReader, Passing, of_video
from tracker._api.progress import Progress
from tracker._cli.files import (
    check_earlier_outputs,
    check_one_video,
    check_outputs,
    read_source,
    same_file,
)
from tracker._cli.options import add_backend, add_decoder, add_slice, add_value_range
from tracker._cli.overlay import OVERLAY_SUFFIXES, open_overlay
from tracker._cli.patterns import one_input
from tracker._cli.process import say
from tracker._contract.ranges import explicit_range
from tracker._draw.canvas import Canvas
from tracker._draw.drawing import draw_paths
from tracker._draw.trails import recent_part
from tracker._inputs.queries import Queries
from tracker._jobs.inputs import read_path
from tracker._jobs.job import one_line
from tracker._jobs.recipe import read_recipe
from tracker._results.paths import Paths
from tracker._results.plurals import plural
from tracker._runtime.text import printable
from tracker._trackfile import Recording
from tracker._trackfile.csv_points import ChosenPoints, read_points_file
from tracker._trackfile.followed import write_paths
from tracker._video.reader import read_video

SUMMARY = "Follow the points that you chose in any frames to both ends of a video, and save them."

_MAX_LABELS = 50  # more would hide the picture


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "input",
        type=one_input,
        metavar="VIDEO",
        help="video file, TIFF stack, folder of images, or as for track",
    )
    parser.add_argument(
        "--points",
        type=one_input,
        required=True,
        metavar="FILE",
        help="CSV with the columns x and y, and optionally frame (from 0), id and name",
    )
    parser.add_argument("-o", "--output", required=True, metavar="FILE", help=".npz or .csv file")
    parser.add_argument(
        "--video", metavar="FILE", help=f"also draw the points: {' '.join(OVERLAY_SUFFIXES)}"
    )
    parser.add_argument(
        "--keep-hidden",
        action="store_true",
        help="also save a best guess where a point is hidden, and a column 'visible'",
    )
    add_slice(parser)
    add_value_range(parser)
    add_backend(parser)
    add_decoder(parser)
    parser.add_argument("--overwrite", action="store_true", help="replace a file of another kind")
    parser.add_argument("-q", "--quiet", action="store_true", help="print errors only")


def run(args: argparse.Namespace) -> int:
    source = _check_paths(args)
    options = {"backend": args.backend, "value_range": args.value_range}
    recipe = read_recipe(options, args.decoder, None, slice(args.start, args.stop, args.step))
    chosen = read_points_file(args.points)
    backend, engines = backends.choose(recipe.backend)
    reader = FrameReader("bgr", explicit_range(args.value_range), backend)
    progress, started = False if args.quiet else None, time.perf_counter()
    faults: list[Exception] = []

    part: dict[str, Any] = recipe.part
    with read_video(source, **part, decoder=args.decoder) as video, of_video(video, reader) as clip:
        if isinstance(clip, Filed):
            video.close()
        elif args.video:
            raise ValueError("--video needs an input that can be read again; record it to a file")
        if not args.overwrite:
            check_earlier_outputs(args.output, args.video)
        paths = follow(clip, _queries(chosen, clip, args.points), engines, progress, faults.append)

        fps = video.fps and video.fps / clip.numbers.step
        settings = options | {"backend": backend}
        recording = Recording(reader.size, fps, settings, args.decoder, chosen.names)
        numbers = clip.numbers if part["start"] or part["step"] else None
        write_paths(
            args.output, paths, chosen.ids, recording, clip.times, numbers, args.keep_hidden
        )
        length = paths.visible.shape[1]
        rate = length / (time.perf_counter() - started)
        if args.video and isinstance(clip, Filed):
            _write_overlay(args, clip, paths, chosen, recording)

    outputs = printable(f"{args.output} and {args.video}" if args.video else args.output)
    if faults:
        raise RuntimeError(
            f"{one_line(faults[0])}; the first {length} frames are saved in {outputs}"
        ) from faults[0]
    if not args.quiet:
        say(
            f"{plural(len(paths), 'point')} through {plural(length, 'frame')}, "
            f"{paths.visible.mean():.1%} visible ({backend}, {rate:,.1f} frames/s) "
            f"saved in {outputs}"
        )
    return 0


def _check_paths(args: argparse.Namespace) -> str | int:
    """Turn the options into paths, and return the source."""
    for name in "points", "output", "video":
        if (given := getattr(args, name)) is not None:
            setattr(args, name, read_path(f"--{name}", given))
    if not args.points.is_file():
        cause = "it is not an ordinary file" if args.points.exists() else "no such file"
        raise OSError(f"cannot read the points in {args.points}: {cause}")
    for output in filter(None, (args.output, args.video)):
        if same_file(output, args.points):
            raise ValueError(f"cannot write {output}: it is the points file")
    source, path = read_source(args.input)
    check_outputs(args.output, args.video, path)
    check_one_video(source, path)
    return source


def _queries(chosen: ChosenPoints, clip: Filed | Passing, path: Path) -> Queries:
    """The file's frame numbers are the video's own, whichever part of it is taken."""

    def name(row: int) -> str:
        return f"{printable(path)}: the point on line {chosen.lines[row]}"

    frames = (
        np.full(len(chosen.ids), clip.numbers.start) if chosen.frames is None else chosen.frames
    )
    return Queries(np.column_stack([frames, chosen.points]), name, clip.numbers)


def _write_overlay(
    args: argparse.Namespace, clip: Filed, paths: Paths, chosen: ChosenPoints, recording: Recording
) -> None:
    names, length = chosen.names or {}, paths.visible.shape[1]
    few = chosen.ids.tolist() if len(paths) <= _MAX_LABELS else []
    labels = [names.get(each) or str(each) for each in few]
    assert recording.frame_size is not None
    with (
        open_overlay(args.video, recording.frame_size, recording.fps) as writer,
        clip.footage.forward(0, length) as frames,
        Progress(length, False if args.quiet else None, "overlay") as bar,
    ):
        for index, frame in enumerate(frames):
            canvas = Canvas.from_image("frame", frame, "bgr", args.value_range)
            draw_paths(canvas, *recent_part(paths, index, None), chosen.ids, labels=labels)
            writer.add(canvas.pixels, frames.time)
            bar.advance()
