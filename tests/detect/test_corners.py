import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support import oracle, scenes
from tracker import corner_response, detect_corners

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


@pytest.mark.parametrize("method", ["shi-tomasi", "harris"])
@pytest.mark.parametrize("distance", [0, 10])
@pytest.mark.parametrize(
    "image",
    [
        scenes.checkerboard((256, 512), 8),
        scenes.checkerboard((256, 512), 5, white=3),
        scenes.checkerboard((64, 1280), 2),  # a plateau: every pixel is a candidate
        scenes.dots((320, 512)),
    ],
    ids=["board", "faint", "plateau", "dots"],
)
def test_thousands_of_ties_come_in_opencv_order(rig, image, distance, method):
    settings = {"max_features": 1500, "min_distance": distance, "method": method}
    expected = oracle.corners(image, **settings)
    np.testing.assert_array_equal(detect_corners(image, **settings).points, expected)


def test_every_run_gives_the_same_bytes(gpu):
    image = np.hstack([scenes.checkerboard((160, 256), 4), scenes.noise((160, 100))])
    count = 100 if gpu.name == "cuda" else 10
    runs = [detect_corners(image, 3000, min_distance=3) for _ in range(count)]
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
        ("grid", 8),
        ("grid", (8, 0)),
        ("grid", (8, 6, 1)),
        ("grid", (100, 100)),
        ("subpixel", "no"),
        ("subpixel_window", 10),
        ("subpixel_window", 65),
        ("subpixel_iterations", 0),
        ("subpixel_epsilon", -1),
        ("channels", "hsv"),
        ("value_range", (1, 1)),
        ("value_range", 255),
        ("value_range", (1e9, 1e9 + 255)),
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


def assert_refined_like_opencv(image, count, *settings):
    names = ("subpixel_window", "subpixel_iterations", "subpixel_epsilon")
    found = detect_corners(image, count, subpixel=True, **dict(zip(names, settings, strict=False)))
    plain = detect_corners(image, count)
    expected = oracle.subpixel(image, plain.points, *settings)
    assert (np.linalg.norm(found.points - expected, axis=1) <= 0.07).mean() >= 0.99
    np.testing.assert_array_equal(found.responses, plain.responses)


def test_subpixel_parity(rig, pair):
    assert_refined_like_opencv(pair[0], 1000)


@pytest.mark.parametrize("settings", [(3, 100, 0), (7, 1, 0.5), (23, 30, 0.01), (63, 5, 0.01)])
def test_subpixel_at_other_settings(rig, settings):
    assert_refined_like_opencv(scenes.photo("camera"), 150, *settings)


def test_subpixel_finds_a_true_corner(rig):
    board = scenes.checkerboard((400, 400), 205).astype(np.float32)
    image = np.rint(board.reshape(40, 10, 40, 10).mean(axis=(1, 3))).astype(np.uint8)
    np.testing.assert_allclose(
        detect_corners(image, 1, subpixel=True).points, [[20, 20]], atol=0.05
    )


@pytest.mark.parametrize("shape", [(1, 1), (14, 100), (100, 14)])
def test_subpixel_leaves_corners_of_a_tiny_image(rig, shape):
    image = scenes.noise(shape)
    found = detect_corners(image, subpixel=True)
    np.testing.assert_array_equal(found.points, oracle.corners(image))


def assert_response_close(image, **settings):
    ours = corner_response(image, **settings)
    expected = oracle.response(image, **{"method": "shi-tomasi"} | settings)
    assert type(ours) is np.ndarray and ours.dtype == np.float32 and ours.flags.writeable
    assert np.abs(ours - expected).max() <= 1e-5 * np.abs(expected).max()


@pytest.mark.parametrize("method", ["shi-tomasi", "harris"])
@pytest.mark.parametrize("block_size", [3, 7])
def test_response_map(rig, pair, method, block_size):
    assert_response_close(pair[0], method=method, block_size=block_size, harris_k=0.06)


@pytest.mark.parametrize("block_size", [2, 4, 19, 31])
@pytest.mark.parametrize("shape", [(1, 1), (5, 7), (99, 189)])
def test_response_map_at_other_block_sizes(rig, block_size, shape):
    assert_response_close(scenes.noise(shape), block_size=block_size)


@pytest.mark.parametrize("block_size", [2, 3, 8])
@pytest.mark.parametrize("shape", [(2, 16), (3, 32), (66, 128), (68, 144), (69, 160), (99, 192)])
def test_an_image_that_is_read_in_place_is_not_read_past_its_edges(gpu, block_size, shape):
    first, image, last = scenes.noise((3, *shape))
    between = gpu.to_device(np.stack([first, image, last]))[1]
    settings = {"max_features": 5000, "min_distance": 0, "block_size": block_size}
    found, copied = (
        detect_corners(between, **settings),
        detect_corners(image * 1.0, **settings, value_range=(0, 255)),
    )
    np.testing.assert_array_equal(found.points, oracle.corners(image, **settings))
    np.testing.assert_array_equal(found.responses, copied.responses)


def test_the_response_of_a_device_image_stays_there_without_a_wait(gpu):
    image = scenes.pan(1)[0]
    on_device, waits = gpu.to_device(image), gpu.spy.waits
    response = corner_response(on_device)
    assert gpu.spy.waits == waits and type(response) is type(on_device)
    np.testing.assert_array_equal(gpu.to_host(response), corner_response(image))
    with pytest.raises(ValueError, match="varies too little"):
        corner_response(gpu.to_device(scenes.refused(image)))
