"""Start, ask and kill one worker process. `worker` is its other side.

multiprocessing forks, or runs the caller's script again in each worker. loky does neither, but it
imports from the current folder, refuses a daemonic caller, and leaves helper processes, which warn
of leaked semaphores if the caller is killed.
"""

import contextlib
import os
import pickle
import subprocess
import sys
from pathlib import Path
from typing import Any

from tracker._jobs.job import Job
from tracker._jobs.worker import Setup

# Ctrl-C is for the parent to act on. The pipes leave the standard streams before any library loads:
# what one prints must stay out of the replies, and on Windows a DLL that looks at standard input as
# it loads, as SciPy's do, waits for as long as another thread is reading it.
_BOOTSTRAP = """\
import os, signal; signal.signal(signal.SIGINT, signal.SIG_IGN)
requests, replies = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
os.dup2(os.open(os.devnull, os.O_RDONLY), 0); os.dup2(2, 1)
from tracker._jobs.worker import serve; serve(requests, replies)
"""
# On Windows, this keeps Ctrl-C from a process even while Python starts.
_CREATION_FLAGS = getattr(subprocess, "CREATE_NEW_PROCESS_GROUP", 0)
_EXIT_SECONDS = 2.0  # for a worker that has closed its pipe to leave its own exit status


class WorkerDied(RuntimeError):
    pass


def python_command(script: str) -> list[str]:
    """Return the command of a process that finds this very copy of the package."""
    root, path = str(Path(__file__).parents[2]), [str(entry) for entry in sys.path if entry]
    path = path if root in path else [root, *path]
    return [sys.executable, "-c", f"import sys; sys.path[:] = sys.argv[1:]\n{script}", *path]


class WorkerProcess:
    def __init__(self, threads: int) -> None:
        limits = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS"), f"{threads}")
        self._process = subprocess.Popen(
            python_command(_BOOTSTRAP),
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            env={**limits, **os.environ},
            creationflags=_CREATION_FLAGS,
        )

    def ask(self, message: Setup | Job) -> Any:
        """Return the reply, or raise `WorkerDied`."""
        process = self._process
        assert process.stdin and process.stdout
        try:
            process.stdin.write(pickle.dumps(message))
            process.stdin.flush()
            return pickle.load(process.stdout)
        except (OSError, EOFError, pickle.UnpicklingError):
            with contextlib.suppress(subprocess.TimeoutExpired):
                process.wait(_EXIT_SECONDS)
            process.kill()
            raise WorkerDied(f"a worker process died ({_cause(process.wait())})") from None

    def kill(self) -> None:
        """End any `ask`, from another thread."""
        self._process.kill()

    def close(self) -> None:
        process = self._process
        assert process.stdout
        # Closing flushes what a dead worker did not take, which is EPIPE, or on Windows EINVAL.
        with contextlib.suppress(OSError), process:
            # It is dead before its pipe closes, which it would take for the parent's death. In a
            # virtual environment on Windows, `process` is only its launcher, so `wait` cannot tell.
            process.kill()
            process.stdout.read()


def _cause(status: int) -> str:
    if status < 0:
        return f"signal {-status}"
    # Windows names a crash by its code in hexadecimal.
    return f"exit status {status}" if status < 256 else f"exit status 0x{status:X}"
