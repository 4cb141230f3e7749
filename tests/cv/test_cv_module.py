"""`tracker.cv` as a module: its names, its objects, `install` and the command."""

import functools
import gc
import importlib
import os
import pickle
import subprocess
import sys
from pathlib import Path

import cv2
import numpy as np
import pytest

import tracker.cv
from tests.cv.test_cv_calls import FIRST, POINTS, QUERY, SECOND, TRAIN
from tests.support.dropin import agree, assert_same, places
from tracker import corner_response, detect_corners, detect_fast, detect_orb, track_points
from tracker._opencv import objects
from tracker.cv import _stand_ins

ROOT = Path(__file__).parents[2]
REPLACED = {
    *("goodFeaturesToTrack", "goodFeaturesToTrackWithQuality", "calcOpticalFlowPyrLK"),
    *("cornerHarris", "cornerMinEigenVal", "cornerSubPix", "calcOpticalFlowFarneback"),
    *(
        name + ending
        for name in (
            "ORB",
            "FastFeatureDetector",
            "BFMatcher",
            "DescriptorMatcher",
            "FarnebackOpticalFlow",
            "DISOpticalFlow",
        )
        for ending in ("", "_create")
    ),
}


def differences(names):
    return {name for name, value in names.items() if value is not getattr(cv2, name)}


def test_every_other_name_is_cv2s():
    starred = {}
    exec("from tracker.cv import *", starred)
    del starred["__builtins__"]
    assert "imread" in starred and differences(starred) == REPLACED
    public = {name: getattr(tracker.cv, name) for name in dir(cv2) if name[0] != "_"}
    assert differences(public) == REPLACED
    assert set(dir(tracker.cv)) - set(dir(cv2)) == set(tracker.cv._OWN_NAMES)
    assert tracker.cv.__version__ == cv2.__version__ and not hasattr(tracker.cv, "no_such_name")
    assert all(
        getattr(tracker.cv, name).__doc__ == getattr(cv2, name).__doc__
        for name in ("ORB", "cornerHarris")
    )


def test_it_is_an_attribute_of_the_package_before_it_is_imported(monkeypatch):
    module = tracker.cv
    monkeypatch.delattr(tracker, "cv")
    assert tracker.cv is module and not hasattr(tracker, "cv2")


def test_it_follows_cv2s_modules_files_and_patches(monkeypatch):
    assert importlib.import_module("tracker.cv.detail") is cv2.detail
    assert tracker.cv.__file__ == cv2.__file__
    with monkeypatch.context() as patched:
        patched.setattr(cv2, "imshow", print)
        assert tracker.cv.imshow is print
    assert tracker.cv.imshow is cv2.imshow


def test_a_programs_subclass_is_one_of_cv2s_class():
    class Own(tracker.cv.BFMatcher):  # never made: cv2 crashes as it frees one
        def match(self):
            return super().match()

    assert Own.__bases__ == (cv2.BFMatcher,) and type(Own) is type
    assert issubclass(tracker.cv.BFMatcher, tracker.cv.DescriptorMatcher)


def test_functions_behave_as_built_in_ones(gpu):
    class Program:
        find, make = tracker.cv.goodFeaturesToTrack, tracker.cv.ORB_create

    assert_same(Program().find(FIRST, 30, 0.01, 10), POINTS)
    assert Program().make(7).getMaxFeatures() == 7
    sent = pickle.dumps(functools.partial(tracker.cv.goodFeaturesToTrack, maxCorners=3))
    assert pickle.loads(sent).func is tracker.cv.goodFeaturesToTrack
    assert pickle.loads(pickle.dumps(tracker.cv.ORB.create)) is tracker.cv.ORB_create


def test_objects_are_cv2s_own_kind(gpu):
    orb, matcher = tracker.cv.ORB.create(), tracker.cv.BFMatcher(cv2.NORM_HAMMING)
    for module in (cv2, tracker.cv):
        assert isinstance(orb, module.ORB) and isinstance(cv2.ORB_create(), module.ORB)
        assert isinstance(orb, module.Feature2D) and isinstance(matcher, module.DescriptorMatcher)
        assert not isinstance(matcher, module.ORB) and issubclass(type(matcher), module.BFMatcher)
    with pytest.raises((TypeError, cv2.error), match="nfeatures"):
        tracker.cv.ORB_create(500.5)
    assert_same(
        matcher.radiusMatch(QUERY, TRAIN, 30), cv2.BFMatcher(6).radiusMatch(QUERY, TRAIN, 30)
    )


def test_cv2s_own_functions_take_the_objects():
    def through_cpp(cv):
        return cv.detail.computeImageFeatures2(cv.ORB_create(40), FIRST).getKeypoints()

    assert len(through_cpp(cv2)) > 20
    assert_same(through_cpp(tracker.cv), through_cpp(cv2))


def test_objects_can_be_dropped_and_collected():
    for _ in range(2000):
        cycle = [tracker.cv.ORB_create(), tracker.cv.BFMatcher(6), tracker.cv.BFMatcher_create()]
        cycle.append(cycle)
    gc.collect()
    assert not any(map(gc.is_tracked, cycle[:3])) and cycle[0].getNLevels() == 8


def test_an_object_of_a_static_type_can_be_adopted():
    """As those of a cv2 that was built from source are."""
    kind = _stand_ins.subtype(bytearray, {"hex": lambda self: "ours"})
    references = sys.getrefcount(kind)
    adopted = _stand_ins.adopt(bytearray(b"abc"), kind)
    assert type(adopted) is kind and adopted == b"abc"
    del adopted
    assert sys.getrefcount(kind) == references


def test_an_object_whose_header_is_laid_out_otherwise_is_left_alone(monkeypatch):
    monkeypatch.setattr(_stand_ins, "_TYPE_OFFSET", 0)
    kind = _stand_ins.subtype(bytearray, {"hex": lambda self: "ours"})
    references = sys.getrefcount(kind)
    kept = _stand_ins.adopt(bytearray(b"abc"), kind)
    assert type(kept) is bytearray and kept.hex() == "616263"
    assert sys.getrefcount(kind) == references


@pytest.mark.parametrize("maker", [objects.KEYPOINTS, objects.MATCHES])
def test_objects_are_the_same_in_bulk_and_one_by_one(gpu, maker, monkeypatch):
    def chain(cv):
        keypoints, bits = cv.ORB_create().compute(
            FIRST, cv.FastFeatureDetector_create().detect(FIRST)
        )
        return keypoints, cv.BFMatcher(cv.NORM_HAMMING).knnMatch(bits, TRAIN, 2)

    assert maker.in_bulk
    monkeypatch.setattr(maker, "in_bulk", False)
    agree(chain)


@pytest.mark.parametrize(
    ("fields", "holder"),
    [
        ({"a": "i4", "b": "i4", "c": "i4", "d": "i4"}, "MatchesInfo"),
        ({"a": "i4", "b": "i4", "c": "f4"}, "MatchesInfo"),
        ({"a": "i4", "b": "i4", "c": "i4", "d": "f4"}, "NoSuchClass"),
    ],
)
def test_an_unknown_layout_is_never_written_to(fields, holder):
    assert not objects._Objects(cv2.DMatch, fields, holder, "matches").in_bulk


def test_install_patches_cv2_until_its_last_use_ends(gpu):
    before = dict(vars(cv2))
    with pytest.raises(KeyError), tracker.cv.install():
        with tracker.cv.install():
            assert differences(before) == REPLACED
        places()
        assert_same(cv2.goodFeaturesToTrack(FIRST, 30, 0.01, 10), POINTS)
        cv2.BFMatcher(cv2.NORM_HAMMING).match(QUERY, TRAIN)
        assert places() == {"cuda"}
        cv2.cornerHarris(FIRST, 2, 5, 0.04)
        assert places() == {"cv2"}
        raise KeyError
    assert not differences(before)
    tracker.cv.install()
    gc.collect()
    with tracker.cv.install():
        pass
    assert differences(before) == REPLACED
    for _ in range(2):
        tracker.cv.uninstall()
        assert not differences(before)


def test_the_cpu_back_end_stays_on_the_cpu_under_install(gpu):
    launches = gpu.spy.calls["launch"]
    places()
    with tracker.cv.install():
        corners = detect_corners(FIRST, subpixel=True, backend="cpu")
        assert track_points(FIRST, SECOND, corners, backend="cpu").found.any()
        assert len(detect_fast(FIRST, backend="cpu")) and len(detect_orb(FIRST, backend="cpu"))
        assert len(detect_orb(FIRST, grid=(2, 2), backend="cpu"))
        for method in ("harris", "shi-tomasi"):
            assert corner_response(FIRST, method=method, backend="cpu").any()
    assert not places() and gpu.spy.calls["launch"] == launches


PROGRAM = """
import atexit, os, pickle, sys, cv2, numpy, tracker
from cv2 import cornerHarris
class Own: pass
atexit.register(pickle.dumps, Own())
cornerHarris(numpy.eye(200, dtype="uint8"), 2, 3, 0.04)
print(__name__, sys.argv[1:], os.path.isabs(__file__), tracker.NAME)
sys.exit(7)
"""


def command(*arguments, folder, start=("-m", "tracker.cv")):
    environment = os.environ | {"PYTHONPATH": str(ROOT)}
    line = [sys.executable, *start, *arguments]
    return subprocess.run(line, cwd=folder, env=environment, capture_output=True, text=True)


@pytest.mark.parametrize("form", ["script", "folder", "module"])
def test_the_command_runs_a_program_as_python_does(tmp_path, form):
    folder = tmp_path / "my app"
    folder.mkdir()
    (folder / "tracker.py").write_text("NAME = 'their own'")
    for name in ("app.py", "__main__.py"):
        (folder / name).write_text(PROGRAM)
    options, theirs = ("--report", "--backend", "auto"), ("-h", "--", "--report")
    if form == "module":  # as `feature-tracker-cv` starts
        (tmp_path / "entry.py").write_text("from tracker.cv.__main__ import main; main()")
        done = command(*options, "-m", "app", *theirs, folder=folder, start=["../entry.py"])
    else:
        program = "my app/app.py" if form == "script" else "my app"
        done = command(*options, program, *theirs, folder=tmp_path)
    assert (done.returncode, done.stdout) == (7, f"__main__ {list(theirs)} True their own\n")
    assert done.stderr.startswith("tracker.cv: 1 calls\n        1  cornerHarris on ")


def test_the_command_names_a_missing_script(tmp_path):
    done = command("absent.py", folder=tmp_path)
    assert done.returncode == 2 and "cannot open absent.py" in done.stderr
    assert "Traceback" not in done.stderr


def test_arrays_of_keypoints_are_read_whole():
    keypoints = [cv2.KeyPoint(row, -row, 1, 2, 3, 4, row) for row in range(5000)][::-3]
    records = objects.KEYPOINTS.read(keypoints)
    np.testing.assert_array_equal(records["y"], [keypoint.pt[1] for keypoint in keypoints])
    assert_same(objects.KEYPOINTS.build(records), tuple(keypoints))
