"""Expand patterns such as *.mp4 among the inputs, on Windows, whose shells leave that to us.

No name there can hold a * or a ?, so those are always wildcards, and a bracket is always itself.
"""

import argparse
import glob
import sys

from tracker._video.addresses import is_address


def expand(word: str) -> list[str]:
    """Return the paths that match, in order; as a POSIX shell does, the word itself if none do."""
    if sys.platform != "win32" or is_address(word) or not {"*", "?"} & set(word):
        return [word]
    return sorted(glob.glob(word.replace("[", "[[]"))) or [word]  # noqa: PTH207 (it may be absolute)


def one_input(word: str) -> str:
    """The parser's type for an argument that takes a single input."""
    first, *others = expand(word)
    if others:
        raise argparse.ArgumentTypeError(f"{word} matches {1 + len(others)} paths; name one")
    return first
