"""What kernels leave in their buffers: grey and pyramids, alone and in a batch."""

import functools

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support import oracle, scenes
from tracker import detect_corners, detect_fast, detect_orb
from tracker._contract.settings import (
    corner_settings,
    fast_settings,
    flow_settings,
    orb_settings,
    patch_settings,
    subpixel_settings,
)
from tracker._cuda.detect.detection import DetectionPlan
from tracker._cuda.detect.detector import Inputs
from tracker._cuda.detect.fast import FastPlan
from tracker._cuda.detect.orb import OrbPlan
from tracker._cuda.flow.points import FlowPlan
from tracker._cuda.image.ingest import PixelFormat, source_words
from tracker._runtime.graph import Graph

GREY = PixelFormat("image", np.dtype(np.uint8), None)
FLOW = flow_settings(21, 3, 30, 0.01, 1e-4)


def corners_on(grid=None):
    return corner_settings(100, "shi-tomasi", 0.01, 10, 3, 0.04, grid)


def with_border(context, image):
    """Download a bordered image."""
    width, height = image.outer_size
    start = image.origin.address - image.border * (image.pitch + 1)
    data = context.runtime.download(start, width * height).reshape(height, width)
    return data[:, : image.width + 2 * image.border]


def reflected(image, border):
    return cv2.copyMakeBorder(image, *[border] * 4, cv2.BORDER_REFLECT_101)


@pytest.fixture
def for_three(monkeypatch):
    """Builds a plan for three cameras, whose axis every kernel has."""

    def build(kind, *arguments):
        with monkeypatch.context() as patch:
            patch.setattr("tracker._cuda.common.plan.Graph", functools.partial(Graph, cameras=3))
            return kind(*arguments)

    return build


def set_stack(image, stack):
    image._source.set(*source_words(stack.address, stack.strides[1:], False, stack.strides[0]))


def camera_tables(context, table, cameras):
    table.wait()
    data = context.runtime.download(table.block.address, cameras * table.layout.nbytes).reshape(
        cameras, -1
    )
    return [
        {name: table.layout.unpack(row.data, 0, name) for name in table.layout.columns}
        for row in data
    ]


@pytest.mark.parametrize(
    ("channels", "rgb", "code"),
    [
        (3, False, cv2.COLOR_BGR2GRAY),
        (4, False, cv2.COLOR_BGRA2GRAY),
        (3, True, cv2.COLOR_RGB2GRAY),
        (4, True, cv2.COLOR_RGBA2GRAY),
    ],
)
@pytest.mark.parametrize("width", [457, 456])  # whose rows are whole words
def test_grey_is_identical(gpu, channels, rgb, code, width):
    image = scenes.noise((101, width, channels))
    with gpu.runtime.context() as context:
        plan = DetectionPlan(gpu.runtime, Inputs((width, 101), GREY), corners_on())
        plan.image.set(*context.inputs(image), rgb)
        context.launch(plan).wait()
        np.testing.assert_array_equal(with_border(context, plan.grey), cv2.cvtColor(image, code))


def assert_pyramids_identical(gpu, images, settings):
    size = images[0].shape[::-1]
    with gpu.runtime.context() as context:
        plan = FlowPlan(gpu.runtime, size, (GREY, GREY), 1, (np.dtype("f4"), None), False, settings)
        *staged, points = context.inputs(*images, np.zeros((0, 2), np.float32))
        for image, pixels in zip(plan.images, staged, strict=True):
            image.set(pixels)
        plan.points.set(points, None)
        context.launch(plan).wait()
        for frame, image in enumerate(images):
            top, levels = cv2.buildOpticalFlowPyramid(
                image, settings.window, settings.max_level, withDerivatives=False
            )
            assert plan.pyramids.top_level == top
            for level, expected in enumerate(levels):
                ours = plan.pyramids.frame(frame, level)
                np.testing.assert_array_equal(
                    with_border(context, ours), reflected(np.array(expected), ours.border)
                )


@pytest.mark.parametrize("width", [16, 32, 48, 64, 80, 144])
def test_aligned_rows_are_mirrored_into_the_border(gpu, width):
    assert_pyramids_identical(gpu, [scenes.noise((40, width))] * 2, FLOW)


def test_pyramid_is_identical(gpu, pair):
    assert_pyramids_identical(gpu, pair, FLOW)


@given(st.integers(1, 300), st.integers(1, 300), st.integers(0, 8))
def test_pyramid_is_identical_at_any_size(gpu, height, width, max_level):
    images = [scenes.noise((height, width), seed) for seed in (0, 1)]
    assert_pyramids_identical(gpu, images, FLOW._replace(window=(3, 3), max_level=max_level))


@pytest.mark.parametrize("extra", [*range(-9, 10), 15, 16, 17, 63, 64, 65])
def test_pyramid_is_identical_wherever_an_edge_cuts_a_tile(gpu, extra):
    """Three levels here are large enough to be made together, and the fourth is not."""
    images = [scenes.noise((320 + extra, 384 + extra), seed) for seed in (0, 1)]
    assert_pyramids_identical(gpu, images, FLOW._replace(window=(3, 3), max_level=4))


def test_each_camera_of_a_batch_gets_its_own_corners_and_flow(gpu, for_three):
    clips = [scenes.pan(2, name=name) for name in ("gravel", "camera", "coins")]
    first, second = np.stack(clips, axis=1)
    points = oracle.corners(first[0], 50)
    with gpu.runtime.context() as context:
        *stacks, starts = context.inputs(first, second, points)
        detection = for_three(DetectionPlan, gpu.runtime, Inputs((200, 150), GREY), corners_on())
        set_stack(detection.image, stacks[0])
        corners = camera_tables(context, context.launch(detection), 3)
        flow = for_three(
            FlowPlan, gpu.runtime, (200, 150), (GREY, GREY), 50, (points.dtype, None), False, FLOW
        )
        for image, stack in zip(flow.images, stacks, strict=True):
            set_stack(image, stack)
        flow.points.set(starts, None)
        flows = camera_tables(context, context.launch(flow), 3)
    for camera, (a, b) in enumerate(clips):
        np.testing.assert_array_equal(corners[camera]["points"], oracle.corners(a, 100))
        ends, status, _ = oracle.flow(a, b, points)
        np.testing.assert_array_equal(flows[camera]["status"], status)
        np.testing.assert_allclose(flows[camera]["points"][status], ends[status], atol=0.01)


@pytest.mark.parametrize("grid", [None, (3, 2)])
def test_a_batch_of_detections_equals_lone_ones(gpu, for_three, grid):
    stack = np.array([scenes.pan(1, name=name)[0] for name in ("gravel", "camera", "coins")])
    patch = patch_settings(1.2, 31, 31)
    refined = corners_on(grid)._replace(subpixel=subpixel_settings(1, 11, 40, 1e-3))
    for kind, settings, detect in [
        (
            FastPlan,
            fast_settings(0, True, None, grid),
            lambda i: detect_fast(i, 0, grid=grid),
        ),
        (
            FastPlan,
            fast_settings(0, True, 50, grid),
            lambda i: detect_fast(i, 0, max_features=50, grid=grid),
        ),
        (
            OrbPlan,
            orb_settings(500, 8, 0, "harris", grid, patch),
            lambda i: detect_orb(i, fast_threshold=0, grid=grid),
        ),
        (DetectionPlan, refined, lambda i: detect_corners(i, 100, subpixel=True, grid=grid)),
    ]:
        with gpu.runtime.context() as context:
            plan = for_three(kind, gpu.runtime, Inputs((200, 150), GREY), settings)
            set_stack(plan.image, *context.inputs(stack))
            tables = camera_tables(context, context.launch(plan), 3)
        for image, together in zip(stack, tables, strict=True):
            assert len(together["points"]) > 10
            np.testing.assert_equal(together, detect(image).to_host()._columns)
