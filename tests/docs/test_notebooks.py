"""Execute the notebooks, and check the outputs that are stored in them."""

import re

import pytest

pytest.importorskip("nbclient")

import nbformat
from nbformat.v4 import new_code_cell, new_notebook

from notebooks import refresh

MAX_BYTES = 400_000
each_notebook = pytest.mark.parametrize("path", refresh.NOTEBOOKS, ids=lambda path: path.stem)

# These follow a cell tagged "parameters".
SMALL = "SIZE = (192, 128); FRAMES = 3; FEATURES = CORNERS = 20; KEYPOINTS = 100; SECONDS = 0"
SMALL += "; ANGLES = range(0, 40, 4)"

EMULATE = """
import sys
sys.path.append("..")
from tests.emulator import EmulatedDriver
from tracker._runtime import gpus
gpus.install(gpus.Gpus(EmulatedDriver()))
"""

# A widget shows its callback's error and carries on, so count the calls that return.
MOVE_SLIDERS = """
import ipywidgets

def move_sliders(panel):
    callback, returned = panel.f, []
    panel.f = lambda **values: returned.append(callback(**values))
    for control in panel.kwargs_widgets:
        if hasattr(control, "min"):
            values = control.max, control.min
        else:
            values = getattr(control, "options", (False, True))[1:]
        for value in values:
            returned.clear()
            control.value = value
            assert returned, f"{callback.__name__} failed at {control.description}={value}"

panels = {each for each in list(globals().values()) if isinstance(each, ipywidgets.interactive)}
for panel in panels:
    move_sliders(panel)
print(len(panels), "panels work")
"""


@pytest.fixture(autouse=True)
def on_the_cpu(monkeypatch):
    monkeypatch.setenv("TRACKER_BACKEND", "cpu")
    for name in ("OPENBLAS_NUM_THREADS", "OPENCV_FOR_THREADS_NUM"):  # idle threads spin
        monkeypatch.setenv(name, "1")


def read(path):
    return nbformat.read(path, as_version=4)


def outputs(notebook):
    return [output for cell in notebook.cells for output in cell.get("outputs", [])]


def text_of(notebook):
    return "".join(
        output.get("text", "") + output.get("data", {}).get(kind, "")
        for output in outputs(notebook)
        for kind in ("text/plain", "text/html")
    )


def pictures(notebook):
    kinds = [kind for output in outputs(notebook) for kind in output.get("data", {})]
    return sum(kind.startswith("image/") for kind in kinds)


def run_small(path, first="", last=""):
    notebook = read(path)
    cells = [new_code_cell(first)]
    for cell in notebook.cells:
        cells.append(cell)
        if "parameters" in cell.metadata.get("tags", ()):
            cells.append(new_code_cell(SMALL))
    notebook.cells = [*cells, new_code_cell(last)]
    refresh.execute(notebook)
    return notebook


@each_notebook
def test_it_runs_without_a_gpu_and_says_so(path):
    if "import pycolmap" in path.read_text(encoding="utf-8"):
        pytest.importorskip("pycolmap")
    panels = path.read_text(encoding="utf-8").count("= interactive(")
    notebook = run_small(path, last=MOVE_SLIDERS if panels else "")
    assert "Back end: cpu. No GPU is in use" in text_of(notebook)
    assert not panels or f"{panels} panels work" in text_of(notebook)
    assert pictures(notebook) > 0


def test_the_arena_notebook_runs_its_gpu_cells_on_the_emulator(monkeypatch):
    monkeypatch.setenv("TRACKER_BACKEND", "cuda")
    notebook = run_small(refresh.FOLDER / "3-arena-and-threads.ipynb", first=EMULATE)
    for line in ("Back end: cuda", "MemoryError: ", "20 of 20 tracks carry on", "are identical"):
        assert line in text_of(notebook)
    assert "Not shown" not in text_of(notebook) and pictures(notebook) == 2


@each_notebook
def test_the_stored_file_is_small_and_holds_one_clean_run(path):
    notebook = read(path)
    nbformat.validate(notebook)
    assert path.stat().st_size < MAX_BYTES
    counts = [cell.execution_count for cell in notebook.cells if cell.cell_type == "code"]
    assert counts == list(range(1, len(counts) + 1)), "run `make notebooks`"
    assert "Back end: " in text_of(notebook) and pictures(notebook) > 0
    assert "error" not in [output.output_type for output in outputs(notebook)]
    assert not re.search(r"/(home|root|tmp|usr|opt|Users)/|site-packages|:\\", text_of(notebook))
    refresh.strip(notebook)
    assert notebook == read(path), "it has paths, timestamps or widgets: run `make notebooks`"


def test_refreshing_stores_clean_outputs_and_leaves_a_failing_notebook_alone(tmp_path, capsys):
    good, bad = tmp_path / "good.ipynb", tmp_path / "bad.ipynb"
    code = """
import ipywidgets, sys
print("in /home/me/clip.mp4, 1/2/3")
print("a warning", file=sys.stderr)
"""
    widget = new_code_cell("ipywidgets.interactive(lambda x: print(x), x=1)")
    nbformat.write(new_notebook(cells=[new_code_cell(code), widget]), good)
    nbformat.write(new_notebook(cells=[new_code_cell("1 / 0")]), bad)
    before = bad.read_bytes()
    assert refresh.main([str(bad), str(good)]) == 1
    assert bad.read_bytes() == before
    assert re.search("(?s)ZeroDivisionError.*a warning", capsys.readouterr().err)
    assert [output.text for output in outputs(read(good))] == ["in .../clip.mp4, 1/2/3\n"]
    assert read(good).metadata == refresh.METADATA and not read(good).cells[0].metadata
