"""Options and checks that several commands share."""

import argparse
from collections.abc import Callable, Sequence
from pathlib import Path

from tracker._trackfile.atomic import check_writable
from tracker._video.reader import DECODERS


def add_backend(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--backend",
        choices=("auto", "cuda", "cpu"),
        help="where to track (default: $TRACKER_BACKEND, or else auto)",
    )


def add_decoder(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--decoder",
        choices=DECODERS,
        default="opencv",
        help="nvdec decodes video files on the GPU (default: %(default)s)",
    )


def add_slice(parser: argparse.ArgumentParser) -> None:
    for name, text in (
        ("start", "begin at frame N, counted from 0, or from the end if negative"),
        ("stop", "end before frame N"),
        ("step", "take every Nth frame"),
    ):
        parser.add_argument(f"--{name}", type=int, metavar="N", help=text)


def add_value_range(parser: argparse._ActionsContainer) -> None:
    parser.add_argument(
        "--value-range",
        type=float,
        nargs=2,
        metavar=("LOW", "HIGH"),
        help="the pixel values that count as black and white (default: chosen from the frames)",
    )


def add_mode(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--mode",
        choices=("classic", "robust"),
        default="classic",
        help="classic tracks from frame to frame; robust resists drift and finds lost tracks again "
        "(default: %(default)s)",
    )


def check_output(path: Path, suffixes: Sequence[str], hint: str = "") -> None:
    """Refuse an output path now, if writing it would fail after the work."""
    check_writable(path)
    if path.suffix.lower() not in suffixes:
        choices = f"{', '.join(suffixes[:-1])} or {suffixes[-1]}"
        raise ValueError(f"cannot write {path}: its name must end in {choices}{hint}")


def check_replaceable(path: Path | None, kind: str, is_kind: Callable[[Path], bool]) -> None:
    """Refuse to replace anything but an earlier output, as a slip or a shell's pattern may ask."""
    if path and path.exists() and path.stat().st_size and not is_kind(path):
        raise FileExistsError(
            f"cannot write {path}: it exists, and is not {kind} made by this command; "
            "choose another name, or replace it with --overwrite"
        )
