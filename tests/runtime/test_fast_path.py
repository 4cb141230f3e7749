"""A call that repeats a signature skips its checks, and must differ in nothing else."""

import itertools
import re
import sys
import types
import weakref
from pathlib import Path

import numpy as np
import pytest

import tracker
from tests.support import oracle, scenes
from tests.support.calls import SMALL, digest, in_threads, pinned
from tracker import FeatureTracker, detect_corners, detect_fast, track_points
from tracker._cuda.common.points import POINT_SOURCE
from tracker._cuda.track.frame import FramePlan
from tracker._cuda.track.tracker import CudaEngine
from tracker._runtime import bindings, kernels
from tracker._runtime.graph import Graph

FRAMES = scenes.pan(6, shape=(80, 96))
POINTS = np.random.default_rng(0).uniform(30, 50, (6, 12, 2)).astype(np.float32)
ROWS = scenes.noise((6 * 40, 32)).reshape(6, 40, 32)
LEARNING = 2  # calls: one may start the stream context, and one is recorded

# Each is a call, its settings, and six values for each of its arrays.
CALLS = {
    "corners": (detect_corners, {"max_features": 20}, FRAMES),
    "fast": (detect_fast, {}, FRAMES),
    "capped fast": (detect_fast, {"max_features": 9}, FRAMES),
    "orb": (tracker.detect_orb, {"max_features": 30, "levels": 2}, FRAMES),
    "rgb": (detect_fast, {"channels": "rgb"}, [np.dstack([f, ~f, f // 2]) for f in FRAMES]),
    "float": (detect_fast, {}, [frame / 255 for frame in FRAMES]),
    "flow": (track_points, {"max_level": 1}, FRAMES, FRAMES[::-1], POINTS),
    "dense": (tracker.dense_flow, {"method": "farneback"}, FRAMES, FRAMES[::-1]),
    "match": (tracker.match_descriptors, {"cross_check": True}, ROWS, ROWS[::-1]),
    "knn": (tracker.knn_match, {"k": 3}, ROWS[:, :, :20], ROWS[::-1, :, :20]),
}


@pytest.fixture
def taken(monkeypatch):
    """A list that gains an item each time that a call or a tracker takes the fast path."""
    seen, bind, again = [], bindings.Binding.bind, CudaEngine.update_again

    def noted(binding, addresses):
        seen.extend(["call"] * (not isinstance(binding.plan, FramePlan)))
        return bind(binding, addresses)

    def noted_frame(engine, frame, refill):
        result = again(engine, frame, refill)
        seen.extend(["frame"] * (result is not None))
        return result

    monkeypatch.setattr(bindings.Binding, "bind", noted)
    monkeypatch.setattr(CudaEngine, "update_again", noted_frame)
    return seen


def learn(call, *arguments, **named):
    for _ in range(LEARNING):
        call(*arguments, **named).wait()


def assert_fast(found, image, threshold=20):
    np.testing.assert_array_equal(found.points, oracle.fast(image, threshold)[0])


@pytest.mark.parametrize("name", CALLS)
def test_other_arrays_of_one_signature_give_their_own_results(fresh, taken, name):
    call, settings, *columns = CALLS[name]
    rounds = list(zip(*columns, strict=True))
    held = [[fresh.to_device(np.ascontiguousarray(a)) for a in arrays] for arrays in rounds]
    results = [call(*arrays, **settings) for arrays in held]
    assert len(taken) >= len(rounds) - LEARNING
    expected = [digest(call(*arrays, **settings)) for arrays in rounds]
    assert list(map(digest, results)) == expected and len(set(expected)) == len(rounds)


def test_the_same_array_is_read_anew_and_may_be_overwritten_at_once(fresh, taken):
    image, sources = fresh.to_device(FRAMES[0]), [fresh.to_device(frame) for frame in FRAMES]
    learn(detect_fast, image)
    image[...] = sources[0]
    results = []
    with fresh.new_stream(), fresh.stalled():
        for source in sources[:3]:
            image[...] = source
            results.append(detect_fast(image))
        image.fill(0)
        assert not results[0].done() and len(taken) >= 3
    for found, frame in zip(results, FRAMES, strict=False):
        assert_fast(found, frame)


def test_signatures_that_share_a_plan_keep_their_own_settings_and_layouts(fresh, taken):
    wide = np.ascontiguousarray(np.tile(FRAMES[0], (1, 2)))
    flat = fresh.to_device(wide).reshape(-1)
    views = {
        lambda a: a[: 80 * 96].reshape(80, 96): 20,  # read in place
        lambda a: a[3 : 3 + 80 * 96].reshape(80, 96): 20,  # not aligned for that
        lambda a: a[16 : 16 + 80 * 96].reshape(80, 96): 40,
        lambda a: a.reshape(80, 192)[:, 7:103]: 20,
        lambda a: a.reshape(80, 192)[::-1, ::-2]: 9,
    }
    for _ in range(LEARNING + 1):
        for view, threshold in views.items():
            expected = np.ascontiguousarray(view(wide.reshape(-1)))
            assert_fast(detect_fast(view(flat), threshold), expected, threshold)
    assert len(taken) >= len(views)


def test_one_array_given_twice_is_not_taken_for_two(fresh, taken):
    first, second, points = map(fresh.to_device, (*FRAMES[:2], POINTS[0]))
    expected = digest(track_points(*FRAMES[:2], POINTS[0]))
    learn(track_points, first, first, points)
    assert {digest(track_points(first, second, points)) for _ in range(3)} == {expected}
    np.testing.assert_allclose(track_points(second, second, points).points, POINTS[0], atol=1e-3)
    assert taken


def test_results_chain_without_a_wait(fresh, taken):
    frames = [fresh.to_device(frame) for frame in FRAMES]

    def chain(images):
        results = [detect_corners(images[0], 15)]
        for before, after in itertools.pairwise(images):
            results.append(track_points(before, after, results[-1], max_level=1))
        return results

    results = chain(frames)
    assert taken and digest(*results) == digest(*chain(FRAMES))


def test_a_failed_input_still_fails_the_call_that_reads_it(fresh, taken):
    good, bad = map(fresh.to_device, (FRAMES[0] / 255, scenes.refused(FRAMES[0])))
    pair = [fresh.to_device(frame) for frame in FRAMES[:2]]
    learn(lambda: track_points(*pair, detect_corners(good, 9)))
    taken.clear()
    found = detect_corners(bad, 9)
    with pytest.raises(ValueError, match="failed"):
        track_points(*pair, found).wait()
    with pytest.raises(ValueError, match="varies too little"):
        found.wait()
    assert len(taken) == 2


@pytest.mark.parametrize(
    ("known", "refused"),
    [
        ({"max_features": 1}, {"max_features": True}),
        ({"grid": (1, 1)}, {"grid": (True, True)}),
        ({"quality": 0.5}, {"quality": 0.5, "colour": 1}),
        ({"max_features": 5}, {"max_features": [5]}),
    ],
)
def test_what_only_looks_like_a_known_signature_is_still_refused(fresh, known, refused):
    image = fresh.to_device(FRAMES[0])
    learn(detect_corners, image, **known)
    with pytest.raises((TypeError, ValueError), match=list(refused)[-1]):
        detect_corners(image, **refused)


def test_arguments_that_can_change_are_read_each_time(fresh):
    image, mask = fresh.to_device(FRAMES[0]), np.ones(FRAMES[0].shape, bool)
    learn(detect_fast, image, mask=mask)
    learn(detect_fast, image=image)
    assert_fast(detect_fast(image, mask=memoryview(mask)), FRAMES[0])  # which has no hash
    mask[:] = False
    assert len(detect_fast(image, mask=mask)) == 0 < len(detect_fast(image=image))


def test_the_back_end_may_change_between_calls(fresh, taken, monkeypatch):
    image = fresh.to_device(FRAMES[0])
    learn(detect_fast, image)
    monkeypatch.setenv("TRACKER_BACKEND", "cpu")
    fresh.spy.calls.clear()
    learn(detect_fast, image)
    assert_fast(detect_fast(image), FRAMES[0])
    assert fresh.spy.calls["launch"] == 0


def test_a_binding_holds_no_array_and_goes_with_its_plan(fresh, taken):
    image = fresh.to_device(FRAMES[0])
    learn(detect_fast, image)
    assert_fast(detect_fast(image), FRAMES[0])
    alive, image = weakref.ref(image), None
    fresh.settle()
    tracker.release_memory()
    assert taken and alive() is None and tracker.memory_stats().device_in_use == 0
    assert_fast(detect_fast(fresh.to_device(FRAMES[1])), FRAMES[1])


def test_ever_new_settings_do_not_pile_up(fresh, monkeypatch):
    monkeypatch.setattr(bindings, "MAX_BINDINGS", 4)
    image = fresh.to_device(FRAMES[0])
    for threshold in range(30, 40):
        assert_fast(detect_fast(image, threshold), FRAMES[0], threshold)
    assert len(fresh.runtime.context().plans.bindings) <= 4


def test_each_thread_has_its_own(fresh, taken):
    def work(index):
        image = fresh.to_device(FRAMES[index])
        return [detect_fast(image) for _ in range(LEARNING + 2)][-1]

    for found, frame in zip(in_threads(work, 3), FRAMES, strict=False):
        assert_fast(found, frame)
    assert len(taken) >= 6


@pytest.mark.parametrize("place", ["numpy", "pinned", "device"])
def test_a_tracker_mixes_known_signatures_with_others(fresh, taken, mode, place):
    put = {"numpy": np.array, "pinned": pinned, "device": fresh.to_device}[place]
    frames = scenes.pan(9, **SMALL)
    klt, checked = (FeatureTracker(10, mode=mode, channels="rgb") for _ in range(2))
    [each.add([[40, 20]]) for each in (klt, checked)]  # robust mode's first builds new graphs
    [each.drop(each.update(frames[0]).ids[-1:]) for each in (klt, checked)]  # as a first drop does
    for index, frame in enumerate(frames):
        if index == 5:
            [each.drop(each.add([[20, 20], [30, 30]])[:1]) for each in (klt, checked)]
        given = put(np.dstack([frame, frame // 2, ~frame]) if index % 3 == 0 else frame)
        tracks = klt.update(given)
        assert digest(tracks) == digest(checked.update(given, mask=np.ones_like(frame)))
    assert taken.count("frame") == 5


def test_a_tracker_checks_a_size_that_it_knew_before_a_reset(fresh):
    klt = FeatureTracker(10)
    learn(klt.update, FRAMES[0])
    klt.reset()
    learn(klt.update, np.ascontiguousarray(FRAMES[0][:60]))
    with pytest.raises(ValueError, match="call reset"):
        klt.update(FRAMES[0])


@pytest.fixture
def points_parameter(fresh):
    """Declares `PointSource points` of a kernel, with these fields."""
    kernel, graph = ("common/points.cu", "ingest_points"), Graph(fresh.runtime)
    arguments = dict.fromkeys(name for name, _ in kernels.signature(*kernel)._fields_)
    node = graph.add(":".join(kernel), (1, 1), arguments)
    return graph, lambda fields: graph.parameter(node, "points", fields)


def test_only_declared_addresses_move_with_an_input(points_parameter):
    graph, declare = points_parameter
    parameter, cache = declare(POINT_SOURCE), bindings.Bindings()
    parameter.set(4096 + 64, 4096, 4100, 4096, 4096, 0, 0)  # strides and rows like the address
    cache.add("signature", types.SimpleNamespace(graph=graph), {"points": 4096}, None)
    cache["signature"].bind([1 << 20])
    assert parameter.words == ((1 << 20) + 64, 4096, 4100, 4096, 1 << 20, 0, 0)


def test_fields_that_are_not_the_kernels_are_refused(points_parameter):
    with pytest.raises(TypeError, match=r"points has \('data', 'row_stride'"):
        points_parameter[1](("data", "column_stride", "row_stride"))


@pytest.mark.parametrize("place", ["numpy", "device"])
def test_a_steady_frame_enters_the_files_that_the_architecture_page_lists(fresh, mode, place):
    frame = np.array(FRAMES[0]) if place == "numpy" else fresh.to_device(FRAMES[0])
    klt, package, entered = FeatureTracker(10, mode=mode), Path(tracker.__file__).parent, set()
    for _ in range(6):
        tracks = klt.update(frame).wait()
    fresh.synchronize()
    sys.setprofile(lambda frame, *_: entered.add(Path(frame.f_code.co_filename)))
    try:
        tracks = klt.update(frame)
        points = tracks.points
    finally:
        sys.setprofile(None)
    files = {path.relative_to(package).as_posix() for path in entered if package in path.parents}
    page = (package.parent / "docs/architecture.md").read_text(encoding="utf-8")
    section = page.split("## A steady frame")[1].split("\n## ")[0]
    listed = set(re.findall(r"^\| \d+ \| `(\S+\.py)`", section, re.MULTILINE))
    unused = "_cuda/image/staging.py" if place == "device" else "_runtime/signatures.py"
    if fresh.name == "emulator":  # which has its own driver, and its own reader of signatures
        files -= {"_runtime/device.py"}
        listed -= {"_runtime/driver.py", "_runtime/signatures.py"}
    assert len(points) and files == listed - {unused} and len(files) <= 8


@pytest.mark.parametrize("fresh", ["cuda"], indirect=True)
@pytest.mark.parametrize("dtype", ["uint8", "float32", "bfloat16"])
def test_pytorch_tensors_on_their_streams(fresh, taken, dtype):
    torch = pytest.importorskip("torch")
    scale = 1 if dtype == "uint8" else 255
    tensors = [(torch.as_tensor(f).cuda() / scale).to(getattr(torch, dtype)) for f in FRAMES]
    hosts = [tensor.cpu() for tensor in tensors]
    klt, twin, image = FeatureTracker(20), FeatureTracker(20), torch.empty_like(tensors[0])
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        results = []
        for tensor in tensors:
            torch.cuda._sleep(10_000_000)
            results += detect_fast(image.copy_(tensor)), klt.update(image)
            image.zero_()
    assert set(taken) == (set() if dtype == "bfloat16" else {"call", "frame"})
    expected = [each for host in hosts for each in (detect_fast(host), twin.update(host))]
    assert digest(*results) == digest(*expected)
