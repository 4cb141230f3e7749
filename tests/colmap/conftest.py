import os

import pytest

if not os.environ.get("CI"):
    pytest.importorskip("pycolmap")


@pytest.fixture(autouse=True)
def workplace(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("TRACKER_BACKEND", "cpu")
