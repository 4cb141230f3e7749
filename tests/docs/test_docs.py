"""The manual's examples run as printed, and its links lead somewhere. See contributing.md."""

import importlib.util
import os
import re
import shlex

import pytest

from tests.support import pages
from tests.support.pages import PAGES, ROOT
from tracker import _cli
from tracker._opencv import opencv_threads

GPU_LIBRARIES = {"cupy", "torch", "jax", "PyNvVideoCodec"}
NEEDS = {"cuda", "gpu", "camera", "pandas", "matplotlib", "IPython", "pycolmap", *GPU_LIBRARIES}


def commands(block):
    """Return the arguments of each `feature-tracker` line of a shell block."""
    code = block.code.replace("\\\n", "") if block.language == "sh" else ""
    lines = re.findall(r"^feature-tracker (.*)", code, re.MULTILINE)
    return [shlex.split(line, comments=True) for line in lines]


def runs():
    """The emulator is slow, so it gets only the pages that have something for it alone."""
    for page in PAGES:
        blocks = [block for block in pages.blocks(page) if not block.file]
        if any(block.language == "python" or commands(block) for block in blocks):
            emulated = any("cuda" in block.needs for block in blocks)
            for rig in ["cpu", "emulator", "cuda"] if emulated else ["cpu", "cuda"]:
                yield pytest.param(page, rig, id=f"{page.stem}-{rig}")


def is_met(need, rig):
    if need == "camera":
        return False
    if need == "cuda":
        return rig.name != "cpu"
    if need in ("gpu", *GPU_LIBRARIES) and rig.name != "cuda":
        return False
    return need == "gpu" or importlib.util.find_spec(need) is not None


def compiled(page, block):
    """Keep the page's line numbers, for tracebacks."""
    return compile("\n" * block.line + block.code, str(page), "exec")


@pytest.fixture
def one_thread():
    """cv2's idle threads spin, which takes time from the other workers."""
    with opencv_threads(1):
        yield


@pytest.mark.usefixtures("one_thread")
@pytest.mark.parametrize(("page", "rig"), list(runs()), indirect=["rig"])
def test_the_examples_run(page, rig, tmp_path, monkeypatch, caplog):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PYTHONPATH", str(ROOT), prepend=os.pathsep)  # for an example's subprocess
    monkeypatch.setenv("MPLBACKEND", "agg")
    monkeypatch.setenv("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    namespace = {"__name__": "__main__"}
    for block in pages.blocks(page):
        if block.file or not all(is_met(need, rig) for need in block.needs):
            continue
        if rig.name == "emulator":
            monkeypatch.setenv("TRACKER_BACKEND", "cuda" if "cuda" in block.needs else "cpu")
        if block.language == "python":
            exec(compiled(page, block), namespace)
        for arguments in commands(block):
            assert _cli.main(arguments) == 0, arguments
    # A callback's exception is only logged.
    assert not [record for record in caplog.records if record.exc_info]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_no_block_escapes_the_checks(page):
    assert "```" not in pages.prose(page), "a fence is indented or unclosed"
    assert not re.search(r"^<!-- *(needs|file)", pages.prose(page), re.M), "a marker has no block"
    for block in pages.blocks(page):
        assert block.needs <= NEEDS, f"line {block.line}: correct the marker, or add to NEEDS"
        assert block.language in ("", "python", "sh", "cuda"), f"line {block.line}"
        if block.language == "python":
            compiled(page, block)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_links_resolve(page):
    for link in pages.relative_links(page):
        path, _, anchor = link.partition("#")
        target = page.parent / path if path else page
        assert target.exists(), link
        assert not anchor or anchor in pages.anchors(target), link


def test_the_readme_lists_every_page():
    listed = {ROOT / link for link in pages.relative_links(ROOT / "README.md")}
    assert set(PAGES[1:]) <= listed
