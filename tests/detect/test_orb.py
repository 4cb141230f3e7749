import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support import oracle, scenes
from tests.support.checks import ORB_FIELDS, assert_same_orb
from tracker import (
    FeatureTracker,
    describe_orb,
    detect_corners,
    detect_fast,
    detect_orb,
    track_points,
)

SETTINGS = [
    {},
    {"max_features": 2000},
    {"max_features": 20_000, "fast_threshold": 7, "edge_threshold": 19},
    {"score": "fast", "scale_factor": 1.5, "levels": 4},
    {"levels": 1, "edge_threshold": 30, "patch_size": 20, "fast_threshold": 0},
    {"scale_factor": 2, "levels": 5, "edge_threshold": 0, "patch_size": 49},
]


def assert_like_opencv(image, max_features=500, **settings):
    found = detect_orb(image, max_features, **settings)
    assert_same_orb(found, oracle.orb(image, max_features, **settings), max_features)
    return found


@pytest.mark.parametrize("settings", SETTINGS, ids=str)
def test_parity(rig, pair, settings):
    assert len(assert_like_opencv(pair[0], **settings)) > 50


@given(
    shape=st.tuples(st.integers(20, 140), st.integers(20, 280)),
    max_features=st.integers(1, 400),
    scale_factor=st.floats(1.01, 2),
    levels=st.integers(1, 5),
    edge_threshold=st.integers(0, 20),
    patch_size=st.integers(2, 60),
    fast_threshold=st.integers(0, 80),
    score=st.sampled_from(["harris", "fast"]),
    masked=st.booleans(),
)
def test_any_size_and_settings(
    rig,
    shape,
    max_features,
    scale_factor,
    levels,
    edge_threshold,
    patch_size,
    fast_threshold,
    score,
    masked,
):
    assert_like_opencv(
        scenes.noise(shape),
        max_features,
        scale_factor=scale_factor,
        levels=levels,
        edge_threshold=edge_threshold,
        patch_size=patch_size,
        fast_threshold=fast_threshold,
        score=score,
        mask=scenes.checkerboard(shape, 13) if masked else None,
    )


@pytest.mark.parametrize("patch_size", [2, 3, 4, 6, 9, 14, 16, 25, 34, 58, 82, 127, 198, 255])
def test_every_kind_of_patch(rig, patch_size):
    assert len(assert_like_opencv(scenes.pan(1)[0], 30, patch_size=patch_size, levels=2)) == 30


@pytest.mark.parametrize("max_features", [1, 2, 3, 7, 12, 13])
def test_the_cap_holds_where_the_levels_shares_round_up(rig, max_features):
    image = scenes.photo("camera")[100:400, 100:400]
    assert len(assert_like_opencv(image, max_features)) == max_features


def test_the_cap_holds_on_thousands_of_ties_and_every_run_gives_the_same_bytes(rig):
    image = scenes.dots((320, 512))
    assert len(oracle.orb(image)["points"]) > 1500
    count = 100 if rig.name == "cuda" else 3
    runs = [assert_like_opencv(image), *(detect_orb(image) for _ in range(count))]
    assert len({b"".join(getattr(run, name).tobytes() for name in ORB_FIELDS) for run in runs}) == 1


@pytest.mark.parametrize("score", ["harris", "fast"])
def test_the_cap_holds_on_a_checkerboard(rig, score):
    image = scenes.checkerboard((200, 260), 5)
    found = assert_like_opencv(image, 40, score=score)
    assert 20 < len(found) < len(oracle.orb(image, 40, score=score)["points"])


@pytest.mark.parametrize("score", ["harris", "fast"])
def test_a_small_cap_takes_the_strongest_of_the_whole_image(rig, score):
    image = scenes.noise((1080, 1920) if rig.name == "cuda" else (270, 480))
    assert len(assert_like_opencv(image, 20, score=score)) == 20


@pytest.mark.parametrize("on_device", [False, True])
@pytest.mark.parametrize("value", [True, np.uint8(1), np.uint8(255)])
def test_any_nonzero_mask_value_allows_on_every_level(rig, value, on_device):
    image = scenes.photo("gravel")[:300, :400]
    allowed = scenes.checkerboard(image.shape, 37)
    mask = (allowed > 0) * value
    found = detect_orb(image, mask=rig.to_device(mask) if on_device else mask)
    expected = oracle.orb(image, mask=allowed)
    assert set(found.octaves) == set(range(8))
    np.testing.assert_array_equal(found.points, expected["points"])


@pytest.mark.parametrize("shape", [(1, 1), (1, 100), (100, 1), (63, 63), (100, 100)])
def test_levels_that_are_too_small_are_skipped(rig, shape):
    image = scenes.noise(shape)
    found = assert_like_opencv(image) if min(shape) > 1 else detect_orb(image)
    assert found.descriptors.shape == (len(found), 32) and (len(found) > 0) >= (shape == (100, 100))
    assert len(describe_orb(image, found)) == len(found)


def test_levels_with_no_pixels_leave_the_others_as_they_were(rig):
    image, settings = scenes.pan(1)[0], {"scale_factor": 3, "edge_threshold": 5}
    found = detect_orb(image, 10_000, levels=32, **settings)
    expected = oracle.orb(image, 10_000, levels=5, **settings)
    for name in ORB_FIELDS:
        np.testing.assert_array_equal(getattr(found, name), expected[name], name)


def test_describing_detected_keypoints_changes_nothing(rig, pair):
    found = detect_orb(pair[0], scale_factor=1.1, levels=12)
    for given_as in (found, found.to_host()):
        described = describe_orb(pair[0], given_as, scale_factor=1.1)
        for name in (*ORB_FIELDS, "valid"):
            np.testing.assert_array_equal(getattr(described, name), getattr(found, name), name)


@pytest.mark.parametrize("settings", [{}, {"edge_threshold": 1, "patch_size": 40}], ids=str)
def test_keypoints_of_mixed_octaves_keep_their_order(rig, settings):
    image, random = scenes.photo("camera")[:203, :311], np.random.default_rng(0)
    halves = random.integers(-6, [630, 414], (300, 2)) / 2
    keypoints = [
        cv2.KeyPoint(x, y, 31, random.uniform(-90, 400), row, int(random.integers(10)), row)
        for row, (x, y) in enumerate(halves)
    ]
    kept, descriptors = oracle.orb_detector(**settings).compute(image, keypoints)
    rows = [keypoint.class_id for keypoint in kept]
    found = describe_orb(image, keypoints, **settings)
    np.testing.assert_array_equal(np.flatnonzero(found.valid), sorted(rows))
    np.testing.assert_array_equal(found.descriptors[rows], descriptors)
    assert 100 < len(rows) < 300 and not found.descriptors[~found.valid].any()
    for name in ("points", "responses", "angles", "octaves"):
        np.testing.assert_array_equal(getattr(found, name), oracle.columns(keypoints)[name])


@pytest.mark.parametrize("form", ["array", "device", "list", "opencv", "fast", "flow", "tracks"])
def test_points_with_no_angle_get_the_detectors(rig, form):
    image = scenes.pan(1)[0]
    expected = oracle.orb(image, 100_000, levels=1)
    points = oracle.fast(image)[0]

    def as_tracks():
        klt = FeatureTracker(len(points), min_distance=1)
        klt.add(points)
        return klt.update(image)

    given_as = {
        "array": lambda: points[:, None].astype(np.int16),
        "device": lambda: rig.to_device(points.astype(float)),
        "list": points.tolist,
        "opencv": lambda: cv2.FastFeatureDetector_create(20).detect(image),
        "fast": lambda: detect_fast(image),
        "flow": lambda: track_points(image, image, points, min_eigenvalue=0),
        "tracks": as_tracks,
    }[form]()
    found, raster = describe_orb(image, given_as), np.lexsort(expected["points"].T)
    assert len(found) == len(points)
    for name in ("points", "angles", "sizes", "octaves", "descriptors"):
        np.testing.assert_array_equal(getattr(found, name)[found.valid], expected[name][raster])


@pytest.mark.parametrize("angle", [-1, 0, 123.4])
def test_a_default_angle_gives_opencvs_descriptors_at_that_angle(rig, angle):
    image = scenes.pan(1)[0]
    turned = [cv2.KeyPoint(x, y, 7, angle) for x, y in oracle.fast(image)[0]]
    found = describe_orb(image, detect_fast(image), default_angle=angle)
    expected = oracle.orb_detector().compute(image, turned)[1]
    np.testing.assert_array_equal(found.descriptors[found.valid], expected)
    with pytest.raises(ValueError, match="default_angle"):
        describe_orb(image, found, default_angle=float("nan"))


def test_at_a_scale_factor_of_one_every_octave_is_the_image(rig):
    image = scenes.pan(1)[0]
    level, mixed = (
        [cv2.KeyPoint(80, 70, 7, 30 * row, 0, octave) for row, octave in enumerate(octaves)]
        for octaves in ((0, 0, 0), (3, 0, 1))
    )
    expected = oracle.orb_detector().compute(image, level)[1]
    np.testing.assert_array_equal(describe_orb(image, mixed, scale_factor=1).descriptors, expected)


def test_bad_points_are_invalid_and_stay_so_down_the_chain(rig):
    image = scenes.pan(1)[0]
    points = [[np.nan, 70], [80, 70], [np.inf, 70], [1e9, -1e9], [-5, 70], [10, 70], [90, 75]]
    found = describe_orb(image, points)
    assert found.valid.tolist() == [False, True, False, False, False, False, True]
    assert "7 points, 2 with descriptors" in repr(found)
    np.testing.assert_array_equal(
        found.descriptors[1], describe_orb(image, [80, 70]).descriptors[0]
    )
    np.testing.assert_array_equal(track_points(image, image, found).found, found.valid)
    np.testing.assert_array_equal(describe_orb(image, found, edge_threshold=0).valid, found.valid)
    np.testing.assert_array_equal(FeatureTracker().add(found) >= 0, found.valid)
    assert describe_orb(image, []).descriptors.shape == (0, 32)


def test_a_chain_on_the_device_never_waits(gpu):
    image = gpu.to_device(scenes.pan(1)[0])
    chains = [
        lambda: describe_orb(image, detect_corners(image, subpixel=True, grid=(2, 2))),
        lambda: describe_orb(image, detect_fast(image)),
        lambda: describe_orb(image, detect_orb(image, grid=(3, 2))),
    ]
    for chain in chains:
        chain().wait()
        with gpu.stalled():
            waits = gpu.spy.waits
            described = chain()
            assert gpu.spy.waits == waits
        assert described.valid.sum() > 20


def test_a_failed_input_fails_its_description(gpu):
    image = scenes.pan(1)[0]
    failed = detect_fast(gpu.to_device(scenes.refused(image)))
    with pytest.raises(ValueError, match="keypoints is the result of a call that failed"):
        describe_orb(image, failed).wait()


def test_octaves_of_another_detector_are_refused(rig):
    with pytest.raises(ValueError, match=r"keypoints\[0\] has octave 8389119"):
        describe_orb(scenes.pan(1)[0], [cv2.KeyPoint(50, 50, 3, 0, 0, 8389119)])


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("max_features", 0),
        ("scale_factor", 1),
        ("scale_factor", 0.5),
        ("scale_factor", float("nan")),
        ("levels", 0),
        ("levels", 33),
        ("edge_threshold", -1),
        ("patch_size", 1),
        ("patch_size", 256),
        ("fast_threshold", 256),
        ("score", "shi-tomasi"),
        ("grid", "8x6"),
        ("mask", np.ones((9, 8))),
    ],
    ids=lambda value: str(value)[:12],
)
def test_a_wrong_parameter_is_named_before_any_launch(gpu, name, value):
    launches = gpu.spy.calls["launch"]
    with pytest.raises(ValueError, match=name):
        detect_orb(scenes.noise((8, 9)), **{name: value})
    assert gpu.spy.calls["launch"] == launches
