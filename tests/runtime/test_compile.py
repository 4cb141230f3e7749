"""NVRTC rejects things that g++ accepts, and it needs no GPU."""

import ctypes
import locale
import os
import platform
from types import SimpleNamespace

import pytest

from tests.platforms import nvrtc
from tests.support.motions import MODELS
from tracker._contract.boxes import FLOW
from tracker._contract.settings import MAX_BLOCK_SIZE, MAX_SUBPIXEL_WINDOW, MAX_WINDOW, MIN_WINDOW
from tracker._contract.stereo import REFINEMENT, SEARCH
from tracker._cuda.flow.window import geometry
from tracker._runtime import kernels, subgrids
from tracker._runtime.locales import locale_kept

VARIANTS = {
    "detect/response.cu": [{"BLOCK": block} for block in (6, MAX_BLOCK_SIZE)],
    "detect/strip_response.cu": [{"BLOCK": block} for block in (2, 3, 5)],
    "detect/scales.cu": [{"SHRINK_ROWS": 2}],
    "detect/subpixel.cu": [{"HALF": reach} for reach in (1, 5, MAX_SUBPIXEL_WINDOW // 2)],
    "match/search.cu": [{"CHUNKS": c, "RESTRICTED": r} for c, r in ((1, 0), (2, 1), (16, 1))],
    "motion/ransac.cu": [{"MODEL": model.upper()} for model in MODELS],
    "image/convert.cu": [{"TYPE": "F16"}, {"TYPE": "U8"}],
    "image/samples.cu": [{"TYPE": -1}],
    "paths/colours.cu": [{"TYPE": "F16"}],
    "flow/points.cu": [
        geometry((side, side), channels).defines()
        for side, channels in ((MIN_WINDOW, 1), (21, 1), (MAX_WINDOW, 1), (49, 4))
    ],
    "flow/dense/densify.cu": [{"STRIDE": 3}],
    "flow/dense/expansion.cu": [{"REACH": 15}],
    "flow/dense/farneback.cu": [
        {"SIDE": side, "RADIUS": radius, "IS_BOX": is_box}
        for side, radius, is_box in ((32, 7, 1), (64, 15, 0))
    ],
    "flow/dense/halving.cu": [{"PIXEL": pixel} for pixel in ("uchar", "float")],
    "flow/dense/refinement.cu": [{"SIDE": 32}],
    "flow/dense/scales.cu": [{"PIXEL": "uchar"}],
    "track/align.cu": [
        geometry((side, side)).defines() | {"PART": part}
        for side, part in ((21, "TRACKING"), (21, "ALIGNING"), (MAX_WINDOW, "WHOLE"))
    ],
    "track/probe.cu": [geometry((side, side)).defines() for side in (21, MAX_WINDOW)],
    "flow/stereo.cu": [geometry(flow.window).defines() for flow in (SEARCH, REFINEMENT)],
    "boxes/chroma.cu": [{"TYPE": "F16"}],
    "boxes/flow.cu": [geometry(FLOW.window).defines()],
}
FILES = sorted(path.relative_to(kernels.FOLDER).as_posix() for path in kernels.FOLDER.rglob("*.cu"))
# The oldest NVRTC builds every variant for the oldest GPUs, which have the least room. The
# installed one builds one variant for the newest.
MODULES = [
    pytest.param(file, defines, target, id=f"{file}-{next(iter(defines.values()), '')}-{target}")
    for file in FILES
    for target, count in (("sm_75", None), ("sm_120", 1))
    for defines in VARIANTS.get(file, [{}])[:count]
]
assert VARIANTS.keys() <= set(FILES)


@pytest.mark.parametrize(("file", "defines", "architecture"), MODULES)
def test_nvrtc_compiles_without_warnings(file, defines, architecture):
    source = kernels.source(file, defines)
    assert_compiles(source, architecture)
    for name in kernels.kernel_names(source):
        assert 0 < ctypes.sizeof(kernels.signature(file, name)) <= 4096


@pytest.mark.parametrize("architecture", ["sm_87", "sm_90"])
@pytest.mark.parametrize("file", ["match/search.cu", "detect/fast.cu", "image/pyramid.cu"])
def test_nvrtc_compiles_the_code_for_other_gpus_and_in_subgrids(file, architecture):
    source = kernels.source(file, VARIANTS.get(file, [{}])[0])
    assert_compiles(subgrids.variant(source), architecture)


def assert_compiles(source, architecture):
    is_old = architecture != "sm_120" and nvrtc.OLDEST.exists()
    with locale_kept():
        built = nvrtc.build(nvrtc.oldest() if is_old else nvrtc.installed(), source, architecture)
    assert (built.status, built.log) == (0, "") and built.cubin


@pytest.mark.skipif(
    not os.environ.get("CI") or platform.machine() != "x86_64", reason="is for CI on x86-64"
)
def test_ci_has_the_oldest_nvrtc():
    major, minor = ctypes.c_int(), ctypes.c_int()
    nvrtc.oldest().nvrtcVersion(ctypes.byref(major), ctypes.byref(minor))
    assert (major.value, minor.value) == (12, 0)


@pytest.mark.skipif(not nvrtc.OLDEST.exists(), reason="needs the oldest NVRTC")
def test_an_old_nvrtc_leaves_the_locale_as_it_was():
    device = SimpleNamespace(
        compile=lambda text: nvrtc.build(nvrtc.oldest(), text, "sm_75"),
        function=lambda built, name: built.status,
    )
    before = locale.setlocale(locale.LC_ALL)
    locale.setlocale(locale.LC_ALL, "C.UTF-8")
    try:
        assert kernels.Kernels(device).get([("__global__ void idle() {}", "idle")]) == [0]
        assert locale.nl_langinfo(locale.CODESET) == "UTF-8"
        assert locale.setlocale(locale.LC_ALL) == "C.UTF-8"
    finally:
        locale.setlocale(locale.LC_ALL, before)


def test_every_window_fits_a_block_and_its_border():
    for width in range(MIN_WINDOW, MAX_WINDOW + 1):
        for height in range(MIN_WINDOW, MAX_WINDOW + 1, 7):
            shape = geometry((width, height))
            assert shape.fits and (max(width, height) > 49 or geometry((width, height), 4).fits)
            assert shape.border >= max(width, height) + shape.margin


def test_the_source_holds_its_headers_so_the_cache_key_does():
    source = kernels.source("track/tracks.cu", {})
    assert "#include" not in source and source.count("struct Batched") == 1


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"capacity": 1.5}, "select_corners.capacity takes an integer"),
        ({"capacity": 1 << 31}, "select_corners.capacity takes an integer that fits"),
        ({"spacing": {"distance": "1", "squared": 1}}, "spacing.distance takes a float"),
        ({"spacing": {"distance": 1}}, "select_corners.spacing takes"),
        ({"points": 4096}, "select_corners.points takes"),
        ({"capcity": 1}, "capcity"),
    ],
)
def test_arguments_are_checked_against_the_kernel(change, message):
    signature = kernels.signature("detect/selection.cu", "select_corners")
    arguments = dict.fromkeys(name for name, _ in signature._fields_)
    assert kernels.marshal(signature, arguments | {"capacity": 7}, "select_corners").capacity == 7
    with pytest.raises(TypeError, match=message):
        kernels.marshal(signature, arguments | change, "select_corners")


def test_python_reads_a_kernels_constants(tmp_path, monkeypatch):
    monkeypatch.setattr(kernels, "FOLDER", tmp_path)
    (tmp_path / "constants.cuh").write_text(
        "// constexpr int SIDE = 1;\n"
        "constexpr int HALF_SIDE = 4, SIDE = 9, AREA = 9 * SIDE, NONE = -1;\n"
        "constexpr float SHARE = 0.3f, TINY = 2e-5f, WHOLE = 70;\n"
        "enum Step { FIRST, SECOND };\n"
    )
    assert [kernels.constant("constants.cuh", name) for name in ("SIDE", "NONE")] == [9, -1]
    floats = [kernels.float_constant("constants.cuh", name) for name in ("SHARE", "TINY", "WHOLE")]
    assert floats == [0.3, 2e-5, 70.0]
    assert kernels.enumerators("constants.cuh", "Step") == {"FIRST": 0, "SECOND": 1}
    for name in ("AREA", "SHARE", "ABSENT"):
        with pytest.raises(LookupError, match=name):
            kernels.constant("constants.cuh", name)
