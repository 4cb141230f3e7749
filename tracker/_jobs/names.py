"""Give each input a name in the output folder, which stays its own in every later run.

The empty file `_STORE/NAME/ID.owner` says that NAME belongs to the input with that ID, so damage to
the records beside it never hands the name to another video.
"""

import functools
import hashlib
import itertools
import os
import re
import sys
import unicodedata
from collections import Counter
from collections.abc import Iterable, Iterator
from pathlib import Path, PurePosixPath
from urllib.parse import unquote

from tracker._jobs.inputs import Input, public
from tracker._trackfile import SUFFIXES
from tracker._trackfile.atomic import RESERVED

_STORE = ".feature-tracker"
_STEM_BYTES = 120  # leaves room for the endings within eCryptfs's 143, the least of common limits
_TAG_DIGITS = 8
_SECRET_ROUNDS = 100_000
_DEVICE = re.compile(r"(con(in\$|out\$)?|prn|aux|nul|(com|lpt)[0-9¹²³]) *(\.|$)", re.IGNORECASE)


def identity(source: Input) -> str:
    """Return what all the ways to spell one input's path have in common."""
    if isinstance(source, str):
        return _address_identity(source)
    return hashlib.sha256(os.fsencode(os.path.realpath(source))).hexdigest()[:32]


@functools.cache
def _address_identity(address: str) -> str:
    """Only the whole address tells two videos apart, so a password in it gets a password's hash."""
    shown = str(public(address))
    rounds = 1 if shown == address else _SECRET_ROUNDS
    return hashlib.pbkdf2_hmac("sha256", os.fsencode(address), os.fsencode(shown), rounds, 16).hex()


def claim_names(folder: Path, scratch: Path, paths: Iterable[Input]) -> dict[str, Path]:
    """Map each input's identity to its claim, whose folder bears the output's name."""
    store = folder / _STORE
    store.mkdir(exist_ok=True)
    stems = dict(sorted(((identity(path), _stem(path)) for path in paths), reverse=True))
    sharing = Counter(map(_folded, stems.values()))
    claims = {claim.stem: claim for claim in sorted(store.glob("*/*.owner"))}
    taken = {_folded(path.name) for path in store.iterdir()}
    taken |= {_folded(path.stem) for path in folder.iterdir() if path.suffix.lower() in SUFFIXES}

    for key, stem in stems.items():
        if key not in claims:
            names = _candidates(stem, key, shared=sharing[_folded(stem)] > 1)
            options = (
                store / name / f"{key}.owner" for name in names if _folded(name) not in taken
            )
            claims[key] = next(claim for claim in options if _take(claim, scratch))
            taken.add(_folded(claims[key].parent.name))
    return claims


def _take(claim: Path, scratch: Path) -> bool:
    """A folder cannot be renamed over one that holds a file, so of two runs only one wins."""
    draft = scratch / claim.stem
    draft.mkdir(exist_ok=True)
    (draft / claim.name).touch()
    try:
        draft.rename(claim.parent)
    except OSError:
        if not os.path.lexists(claim.parent):
            raise
    return claim.exists()


def _candidates(stem: str, key: str, shared: bool) -> Iterator[str]:
    if not shared:
        yield stem
    tagged = f"{stem}-{key[:_TAG_DIGITS]}"
    yield tagged
    yield from (f"{tagged}-{number}" for number in itertools.count(2))


def _stem(path: Input) -> str:
    if isinstance(path, str):
        host, _, rest = str(public(path)).partition("://")[2].partition("/")
        name = PurePosixPath(unquote(rest)).stem or host
    else:
        if path.name in ("", ".."):
            path = path.resolve()
        name = path.name if path.is_dir() else path.stem
    safe = "".join(c if c.isprintable() and c not in RESERVED else "_" for c in name)
    short = safe.encode()[:_STEM_BYTES].decode(errors="ignore")
    stem = re.sub(r"^\.+|[. ]+$", "", short) or "video"
    return f"_{stem}" if sys.platform == "win32" and _DEVICE.match(stem) else stem


def _folded(name: str) -> str:
    """Some file systems ignore case, and how an accent is encoded."""
    return unicodedata.normalize("NFKD", name).casefold()
