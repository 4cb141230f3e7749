"""The wheel holds everything that the package reads as it runs."""

import zipfile
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]


def test_the_wheel_holds_the_code_kernels_data_and_type_marker(tmp_path, monkeypatch):
    build = pytest.importorskip("hatchling.build")
    monkeypatch.chdir(ROOT)
    with zipfile.ZipFile(tmp_path / build.build_wheel(str(tmp_path))) as wheel:
        shipped = {name for name in wheel.namelist() if ".dist-info/" not in name}

    code = [*ROOT.glob("tracker/**/*.py"), *ROOT.glob("tracker/_data/*")]
    expected = {path.relative_to(ROOT).as_posix() for path in code}
    expected |= {
        f"tracker/{path.relative_to(ROOT).as_posix()}" for path in ROOT.glob("kernels/**/*.cu*")
    }
    assert shipped == expected | {"tracker/py.typed"}
