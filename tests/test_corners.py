import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests import oracle, scenes
from tracker import detect_corners

SETTINGS = [
    {},
    {"method": "harris"},
    {"method": "harris", "harris_k": 0.1, "block_size": 7, "quality": 1e-4, "min_distance": 2.5},
    {"max_features": 5000, "quality": 0.001, "min_distance": 0},
    {"max_features": 50_000, "quality": 1e-4, "min_distance": 4},
    {"max_features": 100, "quality": 0.3, "min_distance": 7, "block_size": 7},
    {"min_distance": 30},
]


@pytest.mark.parametrize("settings", SETTINGS, ids=str)
def test_parity(rig, pair, settings):
    found = detect_corners(pair[0], **settings)
    assert oracle.share_in_common(found.points, oracle.corners(pair[0], **settings)) >= 0.995
    assert (np.diff(found.responses) <= 0).all()
    expected = oracle.response(pair[0], "shi-tomasi", settings.get("block_size", 3))
    if "method" not in settings:
        x, y = found.points.astype(int).T
        np.testing.assert_allclose(found.responses, expected[y, x], atol=1e-5 * expected.max())


@given(
    st.integers(1, 140),
    st.integers(1, 280),
    st.integers(1, 3000),
    st.floats(0, 40),
    st.floats(1e-4, 1),
    st.booleans(),
)
def test_any_size_and_spacing(rig, height, width, count, distance, quality, masked):
    image = scenes.noise((height, width))
    mask = scenes.noise((height, width), 1) & 1 if masked else None
    settings = {"min_distance": distance, "quality": quality, "mask": mask}
    found = detect_corners(image, count, **settings)
    assert oracle.share_in_common(found.points, oracle.corners(image, count, **settings)) >= 0.995


def dots(shape):
    image = np.zeros(shape, np.uint8)
    image[4::8, 4::8] = 255
    return image


@pytest.mark.parametrize("method", ["shi-tomasi", "harris"])
@pytest.mark.parametrize("distance", [0, 10])
@pytest.mark.parametrize(
    "image",
    [
        scenes.checkerboard((256, 512), 8),
        scenes.checkerboard((256, 512), 5, white=3),
        scenes.checkerboard((64, 1280), 2),  # a plateau: every pixel is a candidate
        dots((320, 512)),
    ],
    ids=["board", "faint", "plateau", "dots"],
)
def test_thousands_of_ties_come_in_opencv_order(rig, image, distance, method):
    settings = {"max_features": 1500, "min_distance": distance, "method": method}
    expected = oracle.corners(image, **settings)
    np.testing.assert_array_equal(detect_corners(image, **settings).points, expected)


def test_every_run_gives_the_same_bytes(gpu):
    image = np.hstack([scenes.checkerboard((160, 256), 4), scenes.noise((160, 100))])
    runs = [detect_corners(image, 3000, min_distance=3) for _ in range(10)]
    assert len({run.points.tobytes() + run.responses.tobytes() for run in runs}) == 1


def test_a_small_cap_takes_the_strongest_of_the_whole_image(rig):
    image = scenes.noise((1080, 1920))
    np.testing.assert_array_equal(detect_corners(image, 20).points, oracle.corners(image, 20))


def test_quality_is_relative_to_the_peak_inside_the_mask(rig):
    image = np.hstack([scenes.checkerboard((96, 96), 16), scenes.checkerboard((96, 96), 16, 3)])
    mask = np.zeros_like(image)
    mask[:, 100:] = 1
    found = detect_corners(image, mask=mask)
    assert len(found) == 25
    np.testing.assert_array_equal(found.points, oracle.corners(image, mask=mask))


@pytest.mark.parametrize("on_device", [False, True])
@pytest.mark.parametrize("value", [True, np.uint8(1), np.uint8(255), np.int64(256), 0.25])
def test_any_nonzero_mask_value_allows(rig, value, on_device):
    image = scenes.pan(1)[0]
    allowed = scenes.checkerboard(image.shape, 37)
    mask = (allowed > 0) * value
    found = detect_corners(image, mask=rig.to_device(mask) if on_device else mask)
    np.testing.assert_array_equal(found.points, oracle.corners(image, mask=allowed))


def test_nothing_allowed_or_nothing_there(rig):
    image = scenes.pan(1)[0]
    for found in (
        detect_corners(image, mask=np.zeros_like(image)),
        detect_corners(np.full_like(image, 9)),
        detect_corners(image, quality=1),
    ):
        assert found.points.shape == (0, 2) and found.responses.shape == (0,)


@pytest.mark.parametrize(
    "shape", [(1, 1), (1, 100), (100, 1), (2, 2), (3, 3), (63, 63), (100, 100)]
)
def test_tiny_images(rig, shape):
    image = scenes.noise(shape)
    np.testing.assert_array_equal(detect_corners(image).points, oracle.corners(image))


def test_a_distance_past_the_image_leaves_the_strongest_corner(rig):
    image = scenes.photo("gravel")
    found = detect_corners(image, min_distance=5000)
    np.testing.assert_array_equal(found.points, oracle.corners(image, 1))


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("max_features", -1),
        ("max_features", 0),
        ("max_features", 2.5),
        ("max_features", 10**7),
        ("max_features", "9"),
        ("method", "sift"),
        ("quality", 0),
        ("quality", float("nan")),
        ("min_distance", -1),
        ("block_size", 32),
        ("harris_k", 1),
        ("channels", "hsv"),
        ("value_range", (1, 1)),
        ("value_range", 255),
        ("backend", "opencl"),
        ("mask", np.ones((9, 8))),
    ],
    ids=lambda value: str(value)[:12],
)
def test_a_wrong_parameter_is_named_before_any_launch(gpu, name, value):
    launches = gpu.spy.calls["launch"]
    with pytest.raises(ValueError, match=name):
        detect_corners(scenes.noise((8, 9)), **{name: value})
    assert gpu.spy.calls["launch"] == launches


def test_numpy_scalars_and_whole_floats_serve_as_parameters(rig):
    image = scenes.pan(1)[0]
    found = detect_corners(image, 5e1, min_distance=np.int16(10), block_size=np.uint8(3))
    np.testing.assert_array_equal(found.points, oracle.corners(image, 50))
