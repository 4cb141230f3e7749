"""The ``feature-tracker`` command. A subcommand's `run` returns the exit status."""

import argparse
import contextlib
import re
import signal
import sys
import threading
import traceback
import warnings
from collections.abc import Sequence
from typing import Any, NoReturn

from tqdm import tqdm

from tracker import __version__
from tracker._cli import colmap, demo, follow, info, track
from tracker._cli.bench import command as bench
from tracker._cli.process import (
    INTERRUPTED,
    PROGRAM,
    UsageError,
    handling,
    native_messages_hidden,
    say,
)
from tracker._jobs.job import EXPECTED, one_line
from tracker._runtime.text import printable
from tracker._startup import end_of_imports
from tracker._video.addresses import without_secrets


class _Parser(argparse.ArgumentParser):
    def __init__(self, **options: Any) -> None:
        super().__init__(**options)
        self._negative_number_matcher = re.compile(r"-\.?\d")  # argparse's own misses -1e3

    def error(self, message: str) -> NoReturn:
        message = re.sub(r"\w+://\S+", lambda address: without_secrets(address[0]), message)
        self.exit(2, f"{PROGRAM}: error: {printable(message)} (see '{self.prog} --help')\n")


def main(argv: Sequence[str] | None = None) -> int:
    """Run the command on `argv` (default: the process's arguments), and return its exit status."""
    try:
        args = _parse(argv)
    except SystemExit as done:
        return int(done.code or 0)

    try:
        end_of_imports()
        # Its own lock is a semaphore, of which a helper process warns if this one is killed.
        tqdm.set_lock(threading.RLock())
        with contextlib.ExitStack() as stack:
            # Dying by an exception lets unfinished outputs be removed.
            stack.enter_context(handling(signal.SIGTERM, lambda: sys.exit(128 + signal.SIGTERM)))
            if not args.verbose:
                stack.enter_context(native_messages_hidden())
                stack.enter_context(warnings.catch_warnings())
                warnings.showwarning = _show_warning
            return int(args.run(args))
    except KeyboardInterrupt:
        say(f"{PROGRAM}: interrupted", sys.stderr)
        return INTERRUPTED
    except UsageError as error:
        say(f"{PROGRAM}: error: {error} (see '{PROGRAM} track --help')", sys.stderr)
        return 2
    except EXPECTED as error:
        if args.verbose:
            sys.excepthook = _show_traceback
            raise
        say(f"{PROGRAM}: error: {one_line(error)}", sys.stderr)
        return 1


def _parse(argv: Sequence[str] | None) -> argparse.Namespace:
    parser = _parser()
    # The parser takes one run of inputs, and leaves any that follow a later option.
    args, rest = parser.parse_known_args(argv)
    end = rest.index("--") if "--" in rest else len(rest)  # of the words that may be options
    if rest and (args.run is not track.run or any(word.startswith("-") for word in rest[:end])):
        parser.error(f"unrecognized arguments: {' '.join(map(without_secrets, rest))}")
    if rest:
        args.inputs += rest[:end] + rest[end + 1 :]
    return args


def _parser() -> argparse.ArgumentParser:
    parser = _Parser(prog=PROGRAM, description="Track feature points through video, on the GPU.")
    parser.add_argument("--version", action="version", version=f"{PROGRAM} {__version__}")
    commands = parser.add_subparsers(
        title="commands",
        metavar="{track,follow,colmap,demo,bench,info}",
        required=True,
        parser_class=_Parser,
    )
    modules = {
        "track": track,
        "follow": follow,
        "colmap": colmap,
        "demo": demo,
        "bench": bench,
        "info": info,
    }
    for name, module in modules.items():
        # Abbreviations would break users' scripts whenever an option is added.
        command = commands.add_parser(
            name, help=module.SUMMARY, description=module.SUMMARY, allow_abbrev=False
        )
        if module is not info:
            module.add_arguments(command)
        command.add_argument(
            "--verbose", action="store_true", help="show the decoders' messages, and tracebacks"
        )
        command.set_defaults(run=module.run)
    return parser


def _show_warning(message: Warning | str, *_: object, **__: object) -> None:
    say(f"{PROGRAM}: warning: {one_line(message)}", sys.stderr)


def _show_traceback(_: object, error: BaseException, __: object) -> None:
    for line in "".join(traceback.format_exception(error)).rstrip().split("\n"):
        say(line, sys.stderr)
