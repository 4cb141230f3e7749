"""One hidden folder holds all of a run's unfinished files, whichever process writes them."""

import contextlib
import os
import secrets
import shutil
import socket
import zlib
from collections.abc import Iterator
from pathlib import Path

_LOCK = "lock"
_NO_LOCK = OSError, NotImplementedError  # another run has it, or the file system has none


@contextlib.contextmanager
def scratch_in(folder: Path) -> Iterator[Path]:
    """Yield a new folder, and remove it afterwards. Remove those of killed runs first."""
    from filelock import FileLock  # which `import tracker` should not wait for

    # A network file system may keep its locks to each machine, so only this one's runs are judged.
    prefix = f".partial-{zlib.crc32(os.fsencode(socket.gethostname())):08x}-"
    for other in list(folder.glob(f"{prefix}*")):
        with contextlib.suppress(*_NO_LOCK):
            # A run that has written nothing else may be just about to take its lock.
            if any(path.name != _LOCK for path in other.iterdir()):
                with FileLock(other / _LOCK, timeout=0):
                    pass  # Windows removes no open file
                shutil.rmtree(other)

    scratch = folder / f"{prefix}{secrets.token_hex(6)}"
    scratch.mkdir()  # tempfile's would be private, and a cluster's workers may be another user
    try:
        with contextlib.ExitStack() as held:
            with contextlib.suppress(*_NO_LOCK):
                held.enter_context(FileLock(scratch / _LOCK, timeout=0))
                (scratch / "begun").touch()
            yield scratch
    finally:
        shutil.rmtree(scratch, ignore_errors=True)
        # A Ray task may have added a file just before it was cancelled.
        shutil.rmtree(scratch, ignore_errors=True)
