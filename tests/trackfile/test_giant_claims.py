"""Small files that claim to be huge."""

import io
import subprocess
import sys
import zipfile

import numpy as np
import pytest

from tests.trackfile.test_trackfile import save
from tracker import load_tracks

LOAD_EACH = """
import sys, psutil, tracker
if sys.platform != "win32":
    import resource
    cap = psutil.Process().memory_info().vms + 2**26
    resource.setrlimit(resource.RLIMIT_AS, (cap, cap))
for name in sys.argv[1:]:
    try:
        print(len(tracker.load_tracks(name)))
    except ValueError as error:
        print(error)
"""


def header(descr, *shape):
    file = io.BytesIO()
    fields = {"descr": descr, "fortran_order": False, "shape": shape}
    np.lib.format.write_array_header_1_0(file, fields)
    return file.getvalue()


def test_each_is_refused_by_name_under_a_memory_cap(tmp_path):
    with zipfile.ZipFile(save(tmp_path / "good.npz")) as archive:
        good = {name.removesuffix(".npy"): archive.read(name) for name in archive.namelist()}

    def npz(method=zipfile.ZIP_STORED, **changes):
        file = io.BytesIO()
        with zipfile.ZipFile(file, "w", method) as archive:
            for name, content in (good | changes).items():
                archive.writestr(f"{name}.npy", content)
        return file.getvalue()

    many, rows = np.int64(10**12).tobytes(), 2**25 + 1
    cases = {
        "rows.npz": (npz(frames=header("<i4", 10**11)), "claims the shape"),
        "more.npz": (npz(frames=header("<i4", 10**30)), "claims the shape"),
        "points.npz": (npz(points=header("<f4", 10**11, 2)), "must be float32"),
        "times.npz": (npz(times=header("<f8", 10**12)), "must be float64"),
        "text.npz": (npz(settings=header("<U500000000")), "claims the shape"),
        "count.npz": (npz(frame_count=header("<i8") + many), "the limit is"),
        "frame.npz": (npz(frames=header("<i8", 6) + many * 6), "too large"),
        "bomb.npz": (
            npz(zipfile.ZIP_DEFLATED, frames=header("<i4", rows) + bytes(4 * rows)),
            "claim to unpack",
        ),
        "bzip2.npz": (npz(zipfile.ZIP_BZIP2), "NumPy does not write"),
        "frame.csv": (b"frame,id,x,y,age\n1000000000000,1,2,3,0\n", "out of range"),
    }
    for name, (content, _) in cases.items():
        (tmp_path / name).write_bytes(content)
    command = [sys.executable, "-c", LOAD_EACH, *(tmp_path / name for name in cases)]
    lines = subprocess.run(command, capture_output=True, text=True, check=True).stdout.splitlines()
    for line, (name, (_, cause)) in zip(lines, cases.items(), strict=True):
        assert line.startswith(f"{tmp_path / name}: ") and cause in line

    (tmp_path / "compressed.npz").write_bytes(npz(zipfile.ZIP_DEFLATED))
    assert len(load_tracks(tmp_path / "compressed.npz").ids) == 6


def test_a_csv_with_too_many_frames_for_its_times_loads_without_them(tmp_path):
    (tmp_path / "time.csv").write_text("frame,id,x,y,age,time\n2000000000,1,2,3,0,1\n")
    with pytest.warns(UserWarning, match="frames have no row"):
        history = load_tracks(tmp_path / "time.csv")
    assert history.frames.tolist() == [2_000_000_000] and history.times is None
