"""Add the kernel of docs/contributing.md to a copy of the project, and run its new tests."""

import shutil
import subprocess
import sys

from tests.emulator.compiler import CACHE
from tests.support import pages
from tests.support.pages import ROOT


def test_the_pages_files_make_a_working_operation(gpu, tmp_path):
    project = tmp_path / "project"
    for folder in ("kernels", "tracker", "tests"):
        shutil.copytree(ROOT / folder, project / folder)
    shutil.copy(ROOT / "pyproject.toml", project)
    CACHE.mkdir(parents=True, exist_ok=True)
    (project / "build").symlink_to(CACHE.parent)
    (project / ".venv").symlink_to(ROOT / ".venv")  # for the oldest NVRTC
    for block in pages.blocks(ROOT / "docs" / "contributing.md"):
        if block.file:
            with (project / block.file).open("a", encoding="utf-8") as file:
                file.write(block.code)

    # The page's test on this rig and on the CPU, and NVRTC for two architectures.
    wanted = f"brightness and (cpu or {gpu.name} or nvrtc)"
    files = ["tests/image/test_brightness.py", "tests/runtime/test_compile.py"]
    done = subprocess.run(
        [sys.executable, "-m", "pytest", "-q", "-k", wanted, *files],
        cwd=project,
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0 and "\n4 passed" in done.stdout, done.stdout + done.stderr
