"""``feature-tracker colmap``: from a video to a project for COLMAP's mapper."""

import argparse
import time

from tracker._cli.files import check_one_video, read_source
from tracker._cli.options import add_backend, add_slice, add_value_range
from tracker._cli.patterns import one_input
from tracker._cli.process import say
from tracker._colmap.export import export_colmap
from tracker._inputs.camera import Camera
from tracker._jobs.inputs import read_path
from tracker._results.plurals import plural

SUMMARY = "Turn a video into keyframes and matches for COLMAP, and on request into camera poses."


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "input",
        type=one_input,
        metavar="INPUT",
        help="video file, TIFF stack, folder of images, or as for track",
    )
    parser.add_argument(
        "-o", "--output", required=True, metavar="FOLDER", help="gets database.db and images/"
    )
    parser.add_argument(
        "--every",
        type=int,
        metavar="N",
        help="make every Nth frame a keyframe (default: sharp frames, chosen by parallax)",
    )
    parser.add_argument(
        "--map", action="store_true", help="also run the mapper, and write its model in sparse/0"
    )
    parser.add_argument(
        "--intrinsics",
        type=float,
        nargs=4,
        metavar=("FX", "FY", "CX", "CY"),
        help="of a pinhole, in pixels as OpenCV has them (default: left to the mapper)",
    )
    add_slice(parser)
    add_value_range(parser)
    add_backend(parser)
    parser.add_argument(
        "--overwrite",
        action="store_true",
        help="write in a folder that is not empty, in place of any earlier project",
    )
    parser.add_argument("-q", "--quiet", action="store_true", help="print no summary")


def run(args: argparse.Namespace) -> int:
    source, path = read_source(args.input)
    check_one_video(source, path)
    camera = None
    if args.intrinsics:
        fx, fy, cx, cy = args.intrinsics
        camera = Camera([[fx, 0, cx], [0, fy, cy], [0, 0, 1]])
    passed_on = "every", "map", "start", "stop", "step", "overwrite", "value_range", "backend"
    started = time.perf_counter()
    project = export_colmap(
        source,
        read_path("--output", args.output),
        camera=camera,
        progress=False if args.quiet else None,
        **{name: getattr(args, name) for name in passed_on},
    )
    if not args.quiet:
        models = "".join(f", {count:,} in sparse/{n}" for n, count in enumerate(project.placed))
        say(
            f"{plural(len(project.names), 'keyframe')}{models} "
            f"({time.perf_counter() - started:,.1f} s) saved in {project.folder}"
        )
    return 0
