"""Results pickle under their public names, and those that release 0.1.0 pickled still load.

That release wrote the files of tests/data/pickles-0.1.0, and what `contents` made of each object.
They stand for users' stored data, so never write them again.
"""

import dataclasses
import io
import json
import pickle
import subprocess
import sys
import typing
from pathlib import Path

import numpy as np
import pytest

import tracker

ROOT = Path(__file__).parents[2]
FOLDER = ROOT / "tests" / "data" / "pickles-0.1.0"
EXPECTED = json.loads((FOLDER / "contents.json").read_text())
IS_NUMPY_1 = np.__version__.startswith("1.")


def contents(value):
    """All that a program can read from a value, as JSON."""
    kind = type(value).__name__
    if isinstance(value, np.ndarray):
        return [value.dtype.str, list(value.shape), value.tobytes().hex()]
    if kind == "BatchTracks":
        return [kind, [*map(contents, value)], contents(value.gpu.points)]
    if hasattr(value, "gpu"):
        fields = [name for name in dir(value.gpu) if name != "count"]
        pairs = {name: (getattr(value, name), getattr(value.gpu, name)) for name in fields}
        return [kind, {name: [*map(contents, pair)] for name, pair in pairs.items()}]
    if dataclasses.is_dataclass(value):
        return [kind, {name: contents(field) for name, field in vars(value).items()}]
    return repr(value)


class Stored(pickle.Unpickler):
    """The files were made beside NumPy 2, which has another name for its core."""

    def find_class(self, module, name):
        return super().find_class(module.replace("._core", ".core") if IS_NUMPY_1 else module, name)


def stored(name):
    return Stored(io.BytesIO((FOLDER / f"{name}.pickle").read_bytes())).load()


@pytest.mark.parametrize("name", EXPECTED)
def test_what_the_first_release_pickled_loads_whole(name):
    assert contents(stored(name)) == EXPECTED[name]


@pytest.mark.skipif(IS_NUMPY_1, reason="NumPy 1.24 cannot unpickle the arrays of NumPy 2")
def test_a_program_that_has_not_imported_the_library_can_load_them():
    code = "import pickle, sys; print(pickle.load(open(sys.argv[1], 'rb')))"
    command = [sys.executable, "-c", code, FOLDER / "batch.pickle"]
    shown = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, check=True).stdout
    assert shown == f"{stored('batch')}\n"


@pytest.mark.parametrize("name", EXPECTED)
def test_a_new_pickle_names_nothing_private(name):
    named = []

    class Reader(pickle.Unpickler):
        def find_class(self, module, name):
            named.append(f"{module}.{name}")
            return super().find_class(module, name)

    assert contents(Reader(io.BytesIO(pickle.dumps(stored(name)))).load()) == EXPECTED[name]
    ours = [each for each in named if each.startswith("tracker")]
    assert ours and not [each for each in ours if "._" in each]


@pytest.mark.parametrize("kind", [tracker.TrackHistory, tracker.VideoResult, tracker.MemoryStats])
def test_annotations_resolve_under_the_public_name(kind):
    assert list(typing.get_type_hints(kind)) == [field.name for field in dataclasses.fields(kind)]
