"""Options and checks that several commands share."""

import argparse
from collections.abc import Callable, Sequence
from pathlib import Path

from tracker._trackfile.atomic import check_writable


def add_backend(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--backend",
        choices=("auto", "cuda", "cpu"),
        help="where to track (default: $TRACKER_BACKEND, or else auto)",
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
