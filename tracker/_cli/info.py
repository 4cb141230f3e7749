"""``feature-tracker info``: what is installed, and which back end it gives."""

import argparse
import platform
import re
import warnings
from importlib import metadata

import cv2
import numpy as np

from tracker import __version__
from tracker._api.backends import choose, cuda_problem, gpu_description
from tracker._cli import self_test
from tracker._cli.process import say

SUMMARY = "Print the back end, the GPU and the versions in use, and try the GPU."

_OPENCV_WHEEL = r"opencv(-contrib)?-python(-headless)?"
_NVRTC_WHEEL = r"nvidia-cuda-nvrtc(-cu\d+)?"
_CUPY_WHEEL = r"cupy(-cuda\d+x?)?"


def run(args: argparse.Namespace) -> int:
    installed = _installed()
    starts = (problem := cuda_problem()) is None
    problem = problem or self_test.fault()
    opencv, cupy = _matching(installed, _OPENCV_WHEEL), _matching(installed, _CUPY_WHEEL)
    nvrtc = _matching(installed, _NVRTC_WHEEL)
    rows = {
        "gpu-feature-tracker": __version__,
        "Back end": _default_backend(),
        "GPU": gpu_description() if starts else "none in use",
        "CUDA": "available" if problem is None else f"unavailable: {problem}",
        "Python": f"{platform.python_version()} ({platform.system()} {platform.machine()})",
        "NumPy": np.__version__,
        "SciPy": installed.get("scipy", "not installed"),
        "cv2": f"{cv2.__version__} ({', '.join(opencv) or 'not from a wheel'})",
        "CuPy": ", ".join(f"{installed[name]} ({name})" for name in cupy) or "not installed",
        "cuda-bindings": installed.get("cuda-bindings", "not installed"),
        "NVRTC": ", ".join(installed[name] for name in nvrtc) or "not from a wheel",
    }
    for label, value in rows.items():
        say(f"{label:<21}{value}")
    for library, wheels in (("OpenCV", opencv), ("CuPy", cupy)):
        if len(wheels) > 1:
            say(
                f"\nClash: {len(wheels)} {library} wheels are installed, and they overwrite each "
                f"other's files.\nRun 'pip uninstall {' '.join(wheels)}', then install one of them."
            )
    return 0


def _default_backend() -> str:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # the CUDA row gives the reason for a fallback
        try:
            return choose(None)[0]
        except (ValueError, RuntimeError) as error:
            return f"none: {error}"


def _installed() -> dict[str, str]:
    """Map package names to versions, without importing packages that may be broken."""
    versions: dict[str, str] = {}
    for distribution in metadata.distributions():
        details = distribution.metadata
        if details and "Name" in details:  # an aborted install leaves a record without one
            versions.setdefault(re.sub(r"[-_.]+", "-", details["Name"]).lower(), details["Version"])
    return versions


def _matching(installed: dict[str, str], pattern: str) -> list[str]:
    return sorted(name for name in installed if re.fullmatch(pattern, name))
