"""Find out whether CUDA can be used, and if not, what the user can do about it."""

import ctypes
import os
import sys
import tempfile
from pathlib import Path
from typing import NamedTuple

_OLDEST_DRIVER = 12000  # CUDA 12.0
OLDEST_GPU = (7, 5)
LIBRARY = "nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1"
_NO_DEVICE, _STUB_LIBRARY = 100, 34
_CAPABILITY_MAJOR, _CAPABILITY_MINOR = 75, 76


class Problem(NamedTuple):
    reason: str
    has_gpu: bool


def capability(index: int) -> tuple[int, int]:
    driver, major, minor = ctypes.CDLL(LIBRARY), ctypes.c_int(), ctypes.c_int()
    driver.cuDeviceGetAttribute(ctypes.byref(major), _CAPABILITY_MAJOR, index)
    driver.cuDeviceGetAttribute(ctypes.byref(minor), _CAPABILITY_MINOR, index)
    return major.value, minor.value


def too_old(name: str, has: tuple[int, int]) -> str:
    return "{} has compute capability {}.{}, and {}.{} is needed".format(name, *has, *OLDEST_GPU)


def driver_version() -> int | Problem:
    """Ask the driver itself, so that the answer does not depend on any Python package."""
    try:
        driver = ctypes.CDLL(LIBRARY)
    except OSError:
        return Problem("no NVIDIA driver is installed", has_gpu=False)
    status = driver.cuInit(0)
    if status in (_NO_DEVICE, _STUB_LIBRARY):
        return Problem("the NVIDIA driver sees no GPU", has_gpu=False)
    if status:
        return Problem(
            f"the NVIDIA driver failed to start (CUDA error {status}); after a fork, "
            "use the 'spawn' start method",
            has_gpu=True,
        )
    version, count = ctypes.c_int(), ctypes.c_int()
    driver.cuDriverGetVersion(ctypes.byref(version))
    driver.cuDeviceGetCount(ctypes.byref(count))
    if (newest := max(map(capability, range(count.value)), default=(0, 0))) < OLDEST_GPU:
        return Problem(too_old("the GPU", newest), has_gpu=True)
    if version.value < _OLDEST_DRIVER:
        return Problem("the NVIDIA driver is older than CUDA 12; update it", has_gpu=True)
    return version.value


def avoid_unwritable_cache() -> None:
    """CuPy makes its cache folder on import, and fails in a read-only home."""
    folder = Path(os.environ.get("CUPY_CACHE_DIR") or "~/.cupy/kernel_cache")
    try:
        folder.expanduser().mkdir(parents=True, exist_ok=True)
    except (OSError, RuntimeError):
        os.environ["CUPY_CACHE_IN_MEMORY"] = "1"
        os.environ["CUPY_CACHE_DIR"] = tempfile.gettempdir()  # must exist; stays unused
