"""What a time depends on. Nothing here names the host or a path."""

import contextlib
import platform
import re
from pathlib import Path

import cv2
import numpy as np

from tracker._api.backends import gpu_description
from tracker._jobs.pool import cores
from tracker._results.plurals import plural
from tracker._runtime.version import __version__


def describe(backend: str) -> dict[str, str]:
    """Return the GPU, which is empty on the CPU back end, the host and the versions."""
    versions = {
        "gpu-feature-tracker": __version__,
        "Python": platform.python_version(),
        "NumPy": np.__version__,
        "cv2": cv2.__version__,
    }
    if backend == "cuda":
        with contextlib.suppress(ImportError):  # the emulator needs none
            import cupy

            versions["CuPy"] = cupy.__version__
    return {
        "gpu": gpu_description() if backend == "cuda" else "",
        "host": f"{_processor()}, {plural(cores(), 'core')}",
        "versions": ", ".join(f"{name} {version}" for name, version in versions.items()),
    }


def _processor() -> str:
    with contextlib.suppress(OSError):
        text = Path("/proc/cpuinfo").read_text(encoding="utf-8", errors="replace")
        # A sandbox may hide the model.
        if model := re.search(r"^model name\s*: (?!unknown)(.+)", text, re.MULTILINE):
            return " ".join(model[1].split())
    return platform.processor() or platform.machine()
