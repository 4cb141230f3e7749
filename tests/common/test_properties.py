"""Every kernel against cv2, at random sizes, memory layouts, sample types and parameters.

Windows, block sizes and image types come from short lists, since each compiles a kernel.
"""

import functools
from typing import NamedTuple

import cv2
import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from tests.support import checks, oracle, scenes
from tests.support.layouts import Layout, layouts
from tests.support.matching_cases import related, scattered, within
from tracker import detect_corners, knn_match, match_descriptors

# Each type's samples for the grey levels, and the `value_range` that they need.
SAMPLES = {
    "uint8": (lambda a: a, None),
    "int8": (lambda a: (np.int16(a) - 128).astype(np.int8), (-128, 127)),
    "uint16": (lambda a: a * np.uint16(257), (0, 65535)),
    "12 bits": (lambda a: np.rint(a * (4095 / 255)).astype(np.uint16), (0, 4095)),
    "int32": (lambda a: np.int32(a) * 1000 - 5, (-5, 254_995)),
    "int64": (lambda a: a.astype(np.int64), None),
    "float16": (lambda a: (a / 255).astype(np.float16), None),
    "float32": (lambda a: a / np.float32(255), None),
    "float64": (lambda a: a / 127.5 - 1, (-1, 1)),
}
MASK_VALUES = [True, np.uint8(1), np.int8(-128), np.uint16(256), np.int64(1 << 40)]
MASK_VALUES += [np.float16(6e-8), np.float32(1e-45), np.float64(-1e-300), np.float32("nan")]
POINT_TYPES = ["f4", "f8", "f2", "u1", "i1", "u2", "i2", "u4", "i4", "u8", "i8"]


class Scene(NamedTuple):
    shape: tuple
    content: str
    channels: int  # 0 for no such axis
    order: str
    planar: bool
    samples: str
    layout: Layout

    def picture(self):
        height, width = self.shape
        if self.content == "noise":
            bgr = scenes.noise((height, width, 3), height)
        else:
            photo = scenes.photo(self.content)
            bgr = np.dstack([photo[top:, 130:][:height, :width] for top in (100, 101, 103)])
        return bgr if self.channels > 1 else bgr[..., 0].copy()

    def show(self, rig, picture):
        if self.channels == 1:
            picture = picture[..., None]
        elif self.channels:
            colours = picture[..., ::-1] if self.order == "rgb" else picture
            picture = np.dstack([colours, scenes.noise(self.shape)])[..., : self.channels]
        if self.channels and self.planar and self.shape[1] > 4:  # or it reads as channels last
            picture = picture.transpose(2, 0, 1)
        return self.layout.of(rig, SAMPLES[self.samples][0](picture))

    def options(self):
        return {"channels": self.order, "value_range": SAMPLES[self.samples][1]}

    def check(self, rig, check, **options):
        check(self.picture(), functools.partial(self.show, rig), **self.options(), **options)


def scenes_of(least=1, contents=("gravel", "astronaut", "noise")):
    return st.builds(
        Scene,
        st.tuples(st.integers(least, 75), st.integers(least, 150)),
        st.sampled_from(contents),
        st.sampled_from([0, 0, 1, 3, 4]),
        st.sampled_from(["bgr", "rgb"]),
        st.booleans(),
        st.just("uint8") | st.sampled_from(list(SAMPLES)),
        layouts,
    )


def options(**strategies):
    return st.fixed_dictionaries(strategies)


masks = st.none() | st.tuples(st.sampled_from(MASK_VALUES), layouts)
responses = {"block_size": st.sampled_from([3, 2, 4, 7, 19]), "harris_k": st.floats(0, 0.2)}
methods = st.sampled_from(["shi-tomasi", "harris"])
spacings = {"quality": st.floats(1e-3, 0.5), "min_distance": st.floats(1, 20)}
patches = {
    "scale_factor": st.floats(1.05, 2),
    "edge_threshold": st.integers(1, 12),  # at 0, cv2 describes points outside the image
    "patch_size": st.integers(2, 60),
}
flows = {
    "window": st.sampled_from([21, 15, (9, 31), (32, 5)]),
    "max_level": st.integers(0, 4),
    "max_iterations": st.integers(1, 40),
    "epsilon": st.floats(0, 0.01),
    "min_eigenvalue": st.floats(1e-5, 1e-2),
}


def masking(rig, shape, mask):
    """cv2's mask as `allowed`, and ours as `mask`."""
    if mask is None:
        return {"allowed": None, "mask": None}
    (value, layout), allowed = mask, scenes.checkerboard(shape, 11)
    zero = np.asarray(value).dtype.type(-0.0)
    return {"allowed": allowed, "mask": layout.of(rig, np.where(allowed, value, zero))}


@given(
    scenes_of(),
    masks,
    options(max_features=st.integers(1, 500), method=methods, **responses, **spacings),
)
def test_corners(rig, scene, mask, settings):
    scene.check(rig, checks.check_corners, **masking(rig, scene.shape, mask), **settings)


@given(scenes_of(), options(method=methods, **responses))
def test_response_maps(rig, scene, settings):
    scene.check(rig, checks.check_response, **settings)


@given(
    scenes_of(least=27),
    st.sampled_from([11, 3, 7, 23]),
    # cv2 rounds samples past an edge differently, and many steps that never settle amplify that.
    st.integers(1, 5),
    st.floats(0, 0.5),
)
def test_subpixel_corners(rig, scene, window, iterations, epsilon):
    picture = scene.picture()
    found = detect_corners(
        scene.show(rig, picture),
        20,
        subpixel=True,
        subpixel_window=window,
        subpixel_iterations=iterations,
        subpixel_epsilon=epsilon,
        **scene.options(),
    )
    grey = checks.grey(picture)
    starts = expected = oracle.corners(grey, 20)
    if len(starts):
        expected = oracle.subpixel(grey, starts, window, iterations, epsilon)
    sound = ~oracle.may_sample_wrongly(starts, grey, window)
    np.testing.assert_allclose(found.points[sound], expected[sound], atol=0.05, rtol=0)


@given(scenes_of(), masks, st.integers(0, 80), st.booleans(), st.none() | st.integers(1, 300))
def test_fast(rig, scene, mask, threshold, nonmax, cap):
    # Without suppression, cv2 has no scores to apply a cap by.
    settings = {"threshold": threshold, "nonmax": nonmax, "max_features": cap if nonmax else None}
    scene.check(rig, checks.check_fast, **masking(rig, scene.shape, mask), **settings)


@given(
    scenes_of(least=16),
    masks,
    options(
        max_features=st.integers(1, 150),
        levels=st.integers(1, 4),
        fast_threshold=st.integers(0, 50),
        score=st.sampled_from(["harris", "fast"]),
        **patches,
    ),
)
def test_orb(rig, scene, mask, settings):
    scene.check(rig, checks.check_orb, **masking(rig, scene.shape, mask), **settings)


def points_around(shape, dtype, seed, count=40):
    """Some lie outside the image, if the type can hold them."""
    low, high = (0, 127) if dtype[0] == "u" else (-4, 127 if dtype == "i1" else np.inf)
    points = np.random.default_rng(seed).uniform(-4, np.add(shape[::-1], 4), (count, 2))
    return points.clip(low, high).astype(dtype)


@given(scenes_of(least=16), st.integers(0, 1000), options(**patches))
def test_describing_keypoints(rig, scene, seed, settings):
    random = np.random.default_rng(seed)
    keypoints = [
        cv2.KeyPoint(x, y, 31, random.uniform(0, 360), 0, int(random.integers(4)), row)
        for row, (x, y) in enumerate(points_around(scene.shape, "f4", seed).tolist())
    ]
    scene.check(rig, checks.check_description, keypoints=keypoints, **settings)


@given(scenes_of(), layouts, st.sampled_from(POINT_TYPES), st.floats(0, 360), options(**patches))
def test_describing_plain_points(rig, scene, layout, dtype, angle, settings):
    points = points_around(scene.shape, dtype, 0)
    keypoints = [
        cv2.KeyPoint(x, y, 31, angle, 0, 0, row) for row, (x, y) in enumerate(points.tolist())
    ]
    settings |= {"keypoints": keypoints, "given": layout.of(rig, points), "default_angle": angle}
    scene.check(rig, checks.check_description, **settings)


@given(
    scenes_of(least=8, contents=["gravel"]),
    layouts,
    st.sampled_from(POINT_TYPES),
    st.booleans(),
    options(**flows),
)
def test_lucas_kanade(rig, scene, layout, dtype, guessed, settings):
    points = points_around(scene.shape, dtype, 0)
    scene.check(
        rig,
        checks.check_flow,
        points=points,
        guesses=np.minimum(points, 126) + 1 if guessed and scene.shape[1] < 122 else None,
        show_points=functools.partial(layout.of, rig),
        **settings,
    )


@given(
    scenes_of(least=8, contents=["gravel"]),
    masks,
    options(
        max_features=st.integers(1, 60),
        detector=methods,
        max_backward_error=st.floats(0.05, 2),
        **responses,
        **spacings,
        **flows,
    ),
)
def test_a_tracker_frame(rig, scene, mask, settings):
    scene.check(rig, checks.check_tracker, **masking(rig, scene.shape, mask), **settings)


@given(
    st.tuples(st.integers(1, 70), st.integers(1, 300)),
    st.sampled_from([32, 64]) | st.integers(1, 64),
    st.tuples(layouts, layouts, layouts),
    masks,
    st.none() | st.tuples(st.integers(0, 20), st.sampled_from(POINT_TYPES)),
    st.integers(2, 12),
    st.floats(0.5, 1),
)
def test_matching(rig, sizes, width, forms, mask, search, k, ratio):
    query, train = related(*sizes, width)
    sides = forms[0].of(rig, query), forms[1].of(rig, train)
    limits = masking(rig, sizes, mask)
    allowed = limits.pop("allowed")
    allowed = np.ones(sizes, bool) if allowed is None else allowed > 0
    if search:
        (radius, dtype), starts, ends = search, scattered(sizes[0], 1), scattered(sizes[1], 2)
        allowed &= within(radius, starts, ends)
        positions, points = (forms[2].of(rig, side.astype(dtype)) for side in (starts, ends))
        limits |= {"radius": radius, "positions": positions, "train_points": points}
    matcher = cv2.BFMatcher(cv2.NORM_HAMMING)
    rows = matcher.knnMatch(query, train, k, np.uint8(allowed))
    back = matcher.knnMatch(train, query, 1, np.uint8(allowed).T.copy())

    nearest = knn_match(*sides, k, **limits)
    for indices, distances, row in zip(nearest.indices, nearest.distances, rows, strict=True):
        assert indices.tolist() == [m.trainIdx for m in row] + [-1] * (k - len(row))
        assert distances.tolist() == [m.distance for m in row] + [np.inf] * (k - len(row))
    matches = match_descriptors(*sides, ratio=ratio, cross_check=True, **limits)
    assert matches.pairs.tolist() == [
        [best.queryIdx, best.trainIdx]
        for best, *rivals in filter(None, rows)
        if back[best.trainIdx][0].trainIdx == best.queryIdx
        and (not rivals or best.distance < ratio * rivals[0].distance)
    ]
