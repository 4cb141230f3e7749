"""The report of `make bench`, from saved runs."""

import json
import re
import shutil
import subprocess
import sys
from xml.etree import ElementTree

import pytest
from packaging.version import Version

from tests.support.pages import ROOT

pytest.importorskip("matplotlib")

from tests.benchmarks.report import __main__ as report
from tests.benchmarks.report.tables import TABLES

MACHINE = {"gpu": "NVIDIA T4", "host": "Xeon, 4 cores", "versions": "cv2 5.0", "threads": 4}
ROW = "Tracker frame, 1080p, 1,000"


def cell(table, row, column, micro, **more):
    times = {"median": micro / 1e6, "p99": 2 * micro / 1e6, "rounds": 50}
    return {"group": table, "extra_info": {"row": row, "column": column, **times, **more}}


MAIN = [
    cell("main", ROW, "cv2, 1 thread", 90_000),
    cell("main", ROW, "cv2, all threads", 60_000),
    cell("main", ROW, "NumPy", 300, origin="1080p from `IMAGES`"),
    cell("main", ROW, "On the GPU", 150),
]


@pytest.fixture
def docs(tmp_path, monkeypatch):
    (tmp_path / "docs" / "images").mkdir(parents=True)
    shutil.copy(ROOT / "docs" / "performance.md", tmp_path / "docs")
    monkeypatch.setattr(report, "DOCS", tmp_path / "docs")
    return tmp_path / "docs"


@pytest.fixture
def run(tmp_path, docs):
    def run(benchmarks, *options, **machine):
        saved = {
            "machine": MACHINE | machine,
            "machine_info": {"node": "secret-host"},
            "benchmarks": [each | {"fullname": "/secret/test.py"} for each in benchmarks],
        }
        (tmp_path / "run.json").write_text(json.dumps(saved))
        return report.main([str(tmp_path / "run.json"), f"--output={tmp_path / 'out'}", *options])

    return run


def page(docs):
    return (docs / "performance.md").read_text(encoding="utf-8")


def outside(text, name):
    return re.sub(rf"<!-- bench {name} -->.*?<!-- end -->", "", text, flags=re.S)


def test_by_default_the_docs_are_left_alone(run, docs, tmp_path, capsys):
    before = page(docs)
    assert run(MAIN) == 0
    figures = "90,000 (180,000) | 60,000 (120,000) | 300 (600)"
    line = f"| {ROW} | {figures} | 150 (300) | 200× | 400× |"
    printed = capsys.readouterr().out
    assert line in printed and line in (tmp_path / "out" / "tables.md").read_text(encoding="utf-8")
    assert all(fact in printed for fact in ("NVIDIA T4", "Xeon, 4 cores", "cv2 5.0", "`IMAGES`"))
    assert (tmp_path / "out" / "speed.svg").exists()
    assert page(docs) == before and not list((docs / "images").iterdir())


def test_names_stay_text_and_the_host_stays_out(run, docs):
    name = r"<b>$x_\1$ [a](b) | <!-- end -->"
    before = page(docs)
    for _ in range(2):
        assert run(MAIN, "--publish", gpu=name) == 0
    assert outside(page(docs), "main") == outside(before, "main")
    assert r"&lt;b&gt;\$x\_\\1\$ \[a\](b) \| &lt;!-- end --&gt;" in page(docs)
    picture = (docs / "images" / "speed.svg").read_text(encoding="utf-8")
    assert name in "".join(ElementTree.fromstring(picture).itertext())
    assert "secret" not in page(docs) + picture


def test_a_partial_run_replaces_only_its_own_regions(run, docs):
    before = page(docs)
    modes = [cell("robust", "A", "Classic", 100), cell("robust", "A", "Robust", 125, failed=True)]
    interrupted = {"group": "batch", "extra_info": {}}
    assert run([*modes, cell("robust", "B", "Robust", 9), interrupted], "--publish", gpu="") == 0
    assert "| A | 100 (200) | 125 (250) ‡ | 1.25× |\n| B |  | 9 (18) |  |" in page(docs)
    assert "with no GPU" in page(docs) and "‡ Its check" in page(docs)
    assert outside(page(docs), "robust") == outside(before, "robust")
    assert not list((docs / "images").iterdir())


def test_every_table_has_a_region_and_survives_missing_figures(run, docs):
    assert sorted(re.findall(r"^<!-- bench (.+) -->$", page(docs), re.M)) == sorted(TABLES)
    columns = {"clip": "Median", "batch": "Call", "cpu": "CPU back end", "drop-in": "4K: cv2"}
    failed = [cell(name, "Lone", columns.get(name, "One"), 5, failed=True) for name in TABLES]
    assert run(failed, "--publish") == 0
    assert len(re.findall(r"^\| Lone \|.*‡", page(docs), re.M)) == len(TABLES)


def test_faults_are_one_line_and_change_nothing(run, docs, tmp_path, capsys):
    broken = re.sub(r"(<!-- bench main -->.*?)<!-- end -->", r"\1", page(docs), flags=re.S)
    (docs / "performance.md").write_text(broken, encoding="utf-8")
    (tmp_path / "other.json").write_text("[]")
    statuses = [run([]), run(MAIN, "--publish")]
    statuses += [report.main([str(tmp_path / name)]) for name in ("other.json", "absent.json")]
    assert statuses == [1] * 4 and len(capsys.readouterr().err.splitlines()) == 4
    assert page(docs) == broken


def test_the_suite_saves_what_the_report_reads(tmp_path, monkeypatch, capsys):
    plugin = pytest.importorskip("pytest_benchmark")
    monkeypatch.setenv("TRACKER_BACKEND", "cpu")
    monkeypatch.setenv("OPENBLAS_NUM_THREADS", "1")  # whose idle threads spin at each start
    monkeypatch.delenv("PYTEST_XDIST_WORKER", raising=False)  # which would turn the timing off
    saved = tmp_path / "new" / "run.json"
    if Version(plugin.__version__) < Version("5.3"):  # it refuses a missing folder before we run
        saved.parent.mkdir()
    options = ["-k", "test_main and fast and 480p", "--effort=0.01", f"--benchmark-json={saved}"]
    command = [sys.executable, "-m", "pytest", "-p", "no:cacheprovider", "tests/benchmarks"]
    subprocess.run([*command, *options], cwd=ROOT, check=True)
    assert report.main([str(saved), f"--output={tmp_path}"]) == 0
    assert re.search(
        r"\| `detect_fast`, 752×480 \|( [\d,]+ \(.+?\) \|){3}", capsys.readouterr().out
    )
