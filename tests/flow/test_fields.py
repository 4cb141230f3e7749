"""What `dense_flow` promises for both methods, and what can be done with a field."""

import pickle

import cv2
import numpy as np
import pytest
from scipy.ndimage import map_coordinates

from tests.emulator import EmulatedDriver
from tests.support import fields, scenes
from tests.support.calls import digest
from tracker import Flow, FlowField, dense_flow, detect_corners, estimate_motion, track_points
from tracker._runtime import gpus

FIRST, SECOND = map(scenes.frozen, scenes.pan(2, shape=(75, 101)))
SHIFT = -3, -2
each_method = pytest.mark.parametrize("method", fields.METHODS)


@each_method
def test_every_form_of_a_frame_gives_the_same_flow(rig, method):
    expected = dense_flow(FIRST, SECOND, method=method).flow
    assert fields.share_near(expected[10:-10, 10:-10], SHIFT, 0.3) > 0.95
    forms = [
        lambda frame: rig.to_device(np.dstack([frame] * 3)),
        lambda frame: np.asfortranarray(frame / 255),
        lambda frame: frame * np.uint16(257),
    ]
    for form in forms:
        flow = dense_flow(form(FIRST), form(SECOND), method=method).flow
        np.testing.assert_array_equal(flow, expected)
    thermal = [np.uint16(frame * 3.0 + 7000) for frame in (FIRST, SECOND)]
    for scaling in None, (7000, 7765):
        flow = dense_flow(*thermal, method=method, value_range=scaling).flow
        assert fields.share_near(flow, expected, 0.2) > 0.95


@each_method
def test_the_bytes_do_not_depend_on_the_order_of_the_threads(monkeypatch, method):
    digests = set()
    for seed in 1, 2:
        monkeypatch.setattr(gpus, "_state", gpus.Gpus(EmulatedDriver(1, seed)))
        digests.add(digest(dense_flow(FIRST, SECOND, method=method, check=True, backend="cuda")))
    assert len(digests) == 1


@each_method
def test_there_is_no_flow_near_a_gap_and_speckle_is_passed_over(rig, method):
    first, second = np.float32(scenes.pan(2, shape=(150, 200)))
    first[20:50, 20:50], second[100:130, 140:170] = np.nan, np.inf
    first[::13, ::11] = second[75] = np.nan
    field = dense_flow(first, np.ma.masked_invalid(second), method=method, check=True)
    missing = np.isnan(field.flow).any(axis=2)
    assert missing[18:52, 18:52].all() and missing[104:130, 145:171].all()
    near = np.zeros_like(missing)
    near[:70, :70] = near[82:, 123:193] = True
    assert not missing[~near].any() and not field.consistent[missing].any()
    inner = field.flow[10:-10, 10:-10][~missing[10:-10, 10:-10]]
    assert fields.share_near(inner[None], SHIFT, 0.5) > 0.99
    assert field.sample([[30, 30], [155, 115], [100, 75]]).found.tolist() == [False, False, True]
    nothing = dense_flow(np.full_like(first, np.nan), second, method=method)
    assert np.isnan(nothing.flow).all() and "no data" in repr(nothing)


@each_method
def test_the_check_finds_what_is_hidden_or_leaves(rig, method):
    first, second, _ = fields.sliding_square((6, 0))
    field = dense_flow(first, second, method=method, check=True)
    np.testing.assert_array_equal(field.flow, dense_flow(first, second, method=method).flow)
    back = dense_flow(second, first, method=method).flow
    ends = fields.places(first.shape) + field.flow
    there = np.dstack(
        [map_coordinates(back[..., n], ends.T[::-1], order=1, mode="nearest").T for n in (0, 1)]
    )
    lengths = (field.flow**2 + there**2).sum(axis=2)
    expected = ((field.flow + there) ** 2).sum(axis=2) <= 0.01 * lengths + 0.5
    expected &= ((ends >= -0.5) & (ends <= (179.5, 139.5))).all(axis=2)
    assert field.consistent.dtype == bool and (field.consistent != expected).sum() <= 2
    assert field.consistent[:25].mean() > 0.98
    assert field.consistent[50:90, 111:116].mean() < (0.5 if method == "dis" else 0.95)
    panned = dense_flow(FIRST, SECOND, method=method, check=True).consistent
    assert panned[:, :2].mean() < 0.3 and panned[10:-10, 10:-10].all()


def test_sampling(rig, put):
    first, second, _ = fields.bent(scenes.photo()[20:121, 130:261])
    field = dense_flow(first, second)
    points = np.random.default_rng(0).uniform(10, [120, 90], (300, 2)).astype(np.float32)
    moved = field.sample(put(points))
    flows = [map_coordinates(field.flow[..., n], points.T[::-1], order=1) for n in (0, 1)]
    assert type(moved) is Flow and moved.found.all()
    np.testing.assert_allclose(moved.points, points + np.transpose(flows), atol=1e-4)
    windows = [
        [cv2.getRectSubPix(frame, (7, 7), place, patchType=cv2.CV_32F) for place in places.tolist()]
        for frame, places in ((first, points), (second, moved.points))
    ]
    np.testing.assert_allclose(
        moved.errors, np.abs(np.subtract(*windows)).mean(axis=(1, 2)), atol=0.01
    )

    field = dense_flow(FIRST, SECOND)
    awkward = field.sample([[100, 74], [100.1, 9], [1, 30], [np.nan, 1], [np.inf, -1e30]])
    assert awkward.found.tolist() == [True, False, False, False, False]
    assert np.isinf(awkward.errors[1:]).all() and len(field.sample([])) == 0
    lost = track_points(FIRST, FIRST, [[50, 40], [-9, 9]])
    assert field.sample(lost).found.tolist() == [True, False]


def test_a_chain_of_fields_never_waits(gpu):
    frames = [gpu.to_device(frame) for frame in (FIRST, SECOND)]

    def chain():
        field = dense_flow(*frames, initial=dense_flow(*frames, preset="ultrafast"), check=True)
        corners = detect_corners(frames[0], 50)
        return field, estimate_motion(corners, field.sample(corners), "similarity")

    chain()[1].wait()
    with gpu.stalled():
        waits, launches = gpu.spy.waits, gpu.spy.calls["launch"]
        field, motion = chain()
        assert field.gpu.flow.shape == (75, 101, 2) and len(field) == 75
        assert gpu.spy.waits == waits and gpu.spy.calls["launch"] == launches + 5
    np.testing.assert_allclose(motion.matrix[:2, 2], SHIFT, atol=0.1)
    np.testing.assert_array_equal(gpu.to_host(field.gpu.consistent), field.consistent)


def test_every_form_of_an_initial_flow_is_the_same(rig):
    def from_guess(initial):
        return dense_flow(FIRST, SECOND, method="farneback", iterations=1, initial=initial).flow

    field = dense_flow(FIRST, SECOND)
    flow = field.flow.copy()
    planar = np.moveaxis(flow, 2, 0).copy().transpose(1, 2, 0)
    for initial in field.to_host(), field.gpu.flow, planar, rig.to_device(np.float64(flow)):
        np.testing.assert_array_equal(from_guess(initial), from_guess(field))
    flow[:40] = 0
    for wild in np.nan, np.inf, 1e300:
        guess = np.float64(flow)
        guess[:40] = wild, 7
        np.testing.assert_array_equal(from_guess(guess), from_guess(flow))
    np.testing.assert_array_equal(from_guess(np.ma.masked_greater(guess, 1e9)), from_guess(flow))


def test_a_field_outlives_later_calls_and_its_gpu(rig):
    field = dense_flow(FIRST, SECOND, check=True)
    dense_flow(SECOND, FIRST, check=True).wait()
    copy, points = pickle.loads(pickle.dumps(field)), [[50.5, 40.25], [1, 1], [99, 73]]
    assert type(copy) is FlowField and digest(copy) == digest(field)
    assert np.median(copy.flow[..., 0]) < -2.5 and not field.flow.flags.writeable
    for name in "points", "found", "errors":
        ours, theirs = (getattr(each.sample(points), name) for each in (copy, field))
        np.testing.assert_allclose(ours, theirs, atol=1e-3)
    assert repr(field).startswith("<FlowField: 101x75, 3.") and "consistent" in field._repr_html_()
    assert dir(field.gpu) == ["consistent", "flow"] and copy.gpu.flow.shape == (75, 101, 2)
    with pytest.raises(AttributeError, match="check=True"):
        _ = dense_flow(FIRST, SECOND).gpu.consistent
    with pytest.raises(ValueError, match="on the host"):
        copy.sample(points, stream=0)


def test_a_large_field_comes_back_in_pieces(gpu, monkeypatch):
    monkeypatch.setattr(cv2, "getNumThreads", lambda: 8)
    monkeypatch.setattr("tracker._cuda.image.staging._PIECE_BYTES", 400_000)
    field = dense_flow(*scenes.pan(2, shape=(300, 401)), preset="ultrafast")
    downloads = gpu.spy.calls["download"]
    assert field.flow.shape == (300, 401, 2) and gpu.spy.calls["download"] == downloads + 3
    np.testing.assert_array_equal(field.flow, gpu.to_host(field.gpu.flow))


def test_a_bad_frame_fails_all_that_is_made_from_its_field(gpu):
    bad = gpu.to_device(scenes.refused(FIRST))
    failed = dense_flow(bad, bad)
    with pytest.raises(ValueError, match="previous"):
        _ = failed.flow
    with pytest.raises(ValueError, match="the field is the result of a call that failed"):
        failed.sample([[9, 9]]).wait()
    with pytest.raises(ValueError, match="initial is the result of a call that failed"):
        dense_flow(FIRST, SECOND, initial=failed).wait()
    good = dense_flow(SECOND + 0.0, SECOND + 0.0)
    assert dense_flow(FIRST, SECOND, initial=good).sample([[50, 40]]).found.all()


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"method": "tvl1"}, "method must be one of 'dis', 'farneback'"),
        ({"preset": 2}, "preset must be one of 'ultrafast'"),
        ({"window": 21}, "window is a setting of method='farneback'"),
        ({"method": "farneback", "preset": "fast"}, "preset is a setting of method='dis'"),
        *(
            ({"method": "farneback", name: value}, f"{name} must be")
            for name, value in [
                ("pyramid_scale", 1),
                ("levels", -1),
                ("window", 1),
                ("window", (15, 15)),
                ("iterations", 0),
                ("poly_n", 16),
                ("poly_sigma", np.nan),
                ("gaussian", "yes"),
            ]
        ),
        ({"check": None}, "check must be True or False"),
        ({"current": SECOND[1:]}, "must be the same size"),
        ({"previous": FIRST[:15], "current": SECOND[:15]}, "at least 16 pixels a side"),
        ({"previous": None}, "previous is None"),
        ({"initial": np.zeros((2, 75, 101))}, r"initial has shape \(2, 75, 101\)"),
        ({"initial": Flow({"points": np.zeros((1, 2))}, 1)}, "initial is a Flow"),
    ],
)
def test_bad_arguments_launch_nothing(gpu, change, message):
    launches = gpu.spy.calls["launch"]
    with pytest.raises((ValueError, TypeError), match=message):
        dense_flow(**{"previous": FIRST, "current": SECOND} | change)
    assert gpu.spy.calls["launch"] == launches


@each_method
def test_8k(gpu, method):
    if gpu.name != "cuda":
        pytest.skip("too slow on the emulator")
    wide = np.tile(scenes.mosaic((1536, 2560)), (3, 4))
    field = dense_flow(wide[:4321, :7681], wide[2:4323, 3:7684], method=method, check=True)
    for corner in np.s_[:999, :999], np.s_[-999:, -999:]:
        np.testing.assert_allclose(np.median(field.flow[corner], axis=(0, 1)), SHIFT, atol=0.1)
