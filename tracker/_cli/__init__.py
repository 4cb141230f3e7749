"""The ``feature-tracker`` command."""

from __future__ import annotations

import argparse
import contextlib
import signal
import sys
import warnings
from collections.abc import Sequence
from typing import NoReturn

import cv2

from tracker import __version__
from tracker._cli import demo, info, track
from tracker._cli.process import INTERRUPTED, PROGRAM, handling, native_messages_hidden, say

# What bad input, a full disk or a failing GPU can raise. Anything else is a bug, with a traceback.
_EXPECTED = (OSError, ValueError, RuntimeError, MemoryError, cv2.error)


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(2, f"{PROGRAM}: error: {message} (see '{self.prog} --help')\n")


def main(argv: Sequence[str] | None = None) -> int:
    """Run the command on `argv` (default: the process's arguments), and return its exit status."""
    try:
        args = _parser().parse_args(argv)
    except SystemExit as done:
        return int(done.code or 0)

    try:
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
    except _EXPECTED as error:
        if args.verbose:
            raise
        say(f"{PROGRAM}: error: {_one_line(error)}", sys.stderr)
        return 1


def _parser() -> argparse.ArgumentParser:
    parser = _Parser(prog=PROGRAM, description="Track feature points through video, on the GPU.")
    parser.add_argument("--version", action="version", version=f"{PROGRAM} {__version__}")
    commands = parser.add_subparsers(
        title="commands", metavar="{track,demo,info}", required=True, parser_class=_Parser
    )
    for name, module in (("track", track), ("demo", demo), ("info", info)):
        # Abbreviations would break users' scripts whenever an option is added.
        command = commands.add_parser(
            name, help=module.SUMMARY, description=module.SUMMARY, allow_abbrev=False
        )
        module.add_arguments(command)
        command.add_argument(
            "--verbose", action="store_true", help="show the decoders' messages, and tracebacks"
        )
        command.set_defaults(run=module.run)
    return parser


def _show_warning(message: Warning | str, *_: object, **__: object) -> None:
    say(f"{PROGRAM}: warning: {_one_line(message)}", sys.stderr)


def _one_line(error: BaseException | str) -> str:
    message = str(error) or type(error).__name__
    if isinstance(error, OSError) and error.strerror:
        message = f"{error.filename}: {error.strerror}" if error.filename else error.strerror
    return " ".join(line.strip() for line in message.strip().splitlines())
