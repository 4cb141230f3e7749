"""Images in every form, on the host and on the device."""

import cv2
import numpy as np
import pytest
from PIL import Image

from tests.support import checks, oracle, scenes
from tracker import (
    FeatureTracker,
    describe_orb,
    detect_corners,
    detect_fast,
    detect_orb,
    pinned_empty,
    track_points,
)

VIEWS = {
    "whole": lambda a: a,
    "odd crop": lambda a: a[3:-2, 1:-4],
    "narrow crop": lambda a: a[:, 7:40],
    "flip": lambda a: a[::-1, ::-1],
    "transpose": lambda a: a.transpose(1, 0, *range(2, a.ndim)),
    "second columns": lambda a: a[:, ::2],
}


def grey():
    return cv2.cvtColor(scenes.colour_photo(), cv2.COLOR_BGR2GRAY)


def assert_reads_as(image, expected, **options):
    wanted = oracle.corners(np.ascontiguousarray(expected), min_distance=3)
    assert len(wanted) > 10
    np.testing.assert_array_equal(detect_corners(image, min_distance=3, **options).points, wanted)


@pytest.mark.parametrize("view", VIEWS)
def test_strides(put, view):
    for image in (grey(), scenes.colour_photo()):
        assert_reads_as(VIEWS[view](put(image)), VIEWS[view](grey()))


def padded(array, *widths):
    return np.pad(array, widths, constant_values=255)


def doubled(array):
    return np.repeat(array, 2, axis=1) ^ np.uint8(np.arange(2 * array.shape[1]) % 2 * 255)


# Each shows a grey image as it is: a way to store it, a view of that, and its `value_range`.
FORMS = {
    "odd offset": (lambda a: padded(a, (2, 0), (1, 3)), lambda a: a[2:, 1:-3], None),
    "padded pitch": (lambda a: padded(a, (0, 0), (0, 56)), lambda a: a[:, :-56], None),
    "flip": (lambda a: a[::-1, ::-1], lambda a: a[::-1, ::-1], None),
    "transpose": (lambda a: a.T, lambda a: a.transpose(1, 0), None),
    "second columns": (doubled, lambda a: a[:, ::2], None),
    "one channel": (lambda a: np.dstack([~a, a, ~a]), lambda a: a[:, :, 1], None),
    "(H,W,1)": (lambda a: a, lambda a: a[:, :, None], None),
    "(3,H,W) in 0..1": (lambda a: np.stack([a] * 3) / np.float32(255), lambda a: a, None),
    "0..255": (np.float32, lambda a: a, (0, 255)),
    "12 bits": (lambda a: np.uint16(np.rint(a * (4095 / 255))), lambda a: a, (0, 4095)),
}


@pytest.mark.parametrize("call", checks.CHECKS)
def test_every_call_reads_every_form(put, call):
    picture = scenes.pan(1, shape=(40, 72))[0]
    for form, (store, view, value_range) in FORMS.items():

        def show(image, store=store, view=view):
            return view(put(scenes.frozen(store(image).copy())))

        assert checks.CHECKS[call](picture, show, value_range=value_range) > 5, form


def test_channel_layouts(put):
    bgr = scenes.colour_photo()
    assert_reads_as(put(bgr)[:, :, 1], bgr[:, :, 1])
    assert_reads_as(put(grey()[:, :, None]), grey())
    assert_reads_as(put(cv2.cvtColor(bgr, cv2.COLOR_BGR2BGRA)), grey())
    assert_reads_as(put(cv2.cvtColor(bgr, cv2.COLOR_BGR2RGBA)), grey(), channels="rgb")
    assert_reads_as(put(bgr)[:, :, ::-1], grey(), channels="rgb")
    assert_reads_as(put(bgr.transpose(2, 0, 1).copy()), grey())
    assert_reads_as(put(grey()[None, None]), grey())


def test_a_padded_pitch_and_a_strided_mask(put):
    padded = np.pad(grey(), ((0, 0), (0, 53)), constant_values=255)
    mask = scenes.checkerboard(grey().shape[::-1], 30)
    found = detect_corners(put(padded)[:, :203], mask=put(mask).transpose(1, 0))
    np.testing.assert_array_equal(found.points, oracle.corners(grey(), mask=mask.T.copy()))


def test_lists_pinned_memory_and_the_other_byte_order(rig):
    assert_reads_as(grey().tolist(), grey())
    assert_reads_as(grey() / np.longdouble(255), grey())
    records = np.zeros(grey().shape, [("flag", "u1"), ("sample", "f4")])
    records["sample"] = grey() / 255
    assert_reads_as(records["sample"], grey())
    assert_reads_as((grey() * np.uint16(257)).astype(">u2"), grey())
    pinned = pinned_empty(grey().shape)
    pinned[:] = grey()
    assert_reads_as(pinned, grey())


@pytest.mark.parametrize("mode", ["L", "RGB", "RGBA", "CMYK"])
def test_pil_goes_by_its_own_mode(rig, mode):
    picture = Image.fromarray(scenes.colour_photo()[..., ::-1]).convert(mode)
    assert_reads_as(picture, cv2.cvtColor(np.asarray(picture.convert("RGB")), cv2.COLOR_RGB2GRAY))


@pytest.mark.parametrize(
    ("convert", "value_range"),
    [
        (lambda a: a / np.float32(255), None),
        (lambda a: a / 255, None),
        (lambda a: (a / 255).astype(np.float16), None),
        (lambda a: a * np.uint16(257), None),
        (lambda a: a.astype(np.int64), None),
        (lambda a: a.astype(np.float32), (0, 255)),
        (lambda a: a / 127.5 - 1, (-1, 1)),
        (lambda a: np.rint(a * (4095 / 255)).astype(np.uint16), (0, 4095)),
        (lambda a: (a - np.int16(128)).astype(np.int8), (-128, 127)),
    ],
)
def test_other_types(put, convert, value_range):
    for image in (grey(), scenes.colour_photo()):
        assert_reads_as(put(convert(image)), grey(), value_range=value_range)


def test_a_given_range_saturates_and_bool_is_black_and_white(put):
    stretched = np.clip((grey().astype(int) - 100) * 3, 0, 255).astype(np.uint8)
    assert_reads_as(put(grey()), stretched, value_range=(100, 185))
    assert_reads_as(put(grey() > 128), (grey() > 128) * np.uint8(255))


@pytest.mark.parametrize("argument", checks.IMAGE_ARGUMENTS)
def test_samples_that_float32_cannot_tell_apart_are_an_error(put, argument):
    image = scenes.pan(1, shape=(40, 72))[0]
    name, prepare = checks.IMAGE_ARGUMENTS[argument]
    with pytest.raises(ValueError, match=f"^{name} varies too little.*subtract"):
        len(prepare(put(image / 255))(put(scenes.refused(image))))


def test_an_error_is_not_lost_in_the_middle_of_a_chain(put):
    good = put(grey())
    with pytest.raises(ValueError, match=r"a call that failed|varies too little"):
        corners = detect_corners(put(scenes.refused(grey())))
        track_points(good, good, track_points(good, good, corners)).wait()
    corners = detect_corners(put(grey() / 255))
    assert track_points(good, good, track_points(good, good, corners)).found.all()


def test_a_rejected_first_frame_does_not_count(put):
    klt = FeatureTracker(5)
    with pytest.raises(ValueError, match="varies too little"):
        klt.update(put(scenes.refused(scenes.noise((50, 60))))).wait()
    ids = klt.add([[70, 70], [100, 100]])
    tracks = klt.update(put(grey()))
    np.testing.assert_array_equal(tracks.ids[:2], ids)
    assert not tracks.ages.any()


def test_a_rejected_frame_leaves_the_tracker_as_it_was(put):
    frames = scenes.pan(3)
    klt, undisturbed = FeatureTracker(50), FeatureTracker(50)
    for index, frame in enumerate(frames):
        for one in (klt, undisturbed):
            one.drop([index])
        with pytest.raises(ValueError, match="varies too little"):
            klt.update(put(scenes.refused(scenes.noise(frame.shape)))).wait()
        ours, expected = klt.update(put(frame / 255)), undisturbed.update(frame)
        for name in ("ids", "points", "ages", "lost_ids"):
            np.testing.assert_array_equal(getattr(ours, name), getattr(expected, name))


@pytest.mark.parametrize("value", [np.float32(200), np.uint16(0), np.uint16(7), np.int32(-5)])
def test_a_constant_frame_is_never_an_error(put, value):
    assert len(detect_corners(put(np.full((40, 50), value)))) == 0
    assert len(detect_corners(put(np.full((40, 50, 3), value) * np.uint8([1, 2, 3])))) == 0


@pytest.mark.parametrize(
    ("image", "error", "message"),
    [
        (None, ValueError, "image is None: did reading it fail"),
        (np.zeros((0, 0), np.uint8), ValueError, "image is empty"),
        (np.zeros((9, 9, 2), np.uint8), ValueError, r"shape \(9, 9, 2\)"),
        (np.zeros(9, np.uint8), ValueError, r"shape \(9,\)"),
        (np.zeros((9, 9), complex), TypeError, "complex"),
        ("frame.png", TypeError, "image must be an array of real numbers, not 'frame.png'"),
        (np.broadcast_to(np.float32(0), (10**6, 10**6)), ValueError, "16,384"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_images(rig, image, error, message):
    with pytest.raises(error, match=message):
        detect_corners(image)


@pytest.mark.parametrize("argument", checks.IMAGE_ARGUMENTS)
def test_every_call_names_a_missing_or_empty_image_at_once(put, argument):
    (name, prepare), good = checks.IMAGE_ARGUMENTS[argument], put(grey())
    call = prepare(good)
    with pytest.raises(ValueError, match=f"^{name} is None: did reading it fail"):
        call(None)
    for empty in (put(np.zeros((0, 0), np.uint8)), good[:, :0]):
        with pytest.raises(ValueError, match=f"^{name} is empty"):
            call(empty)


@pytest.mark.parametrize("detect", [detect_corners, detect_fast, detect_orb])
def test_a_constant_frame_between_textured_ones_gives_nothing_that_any_call_takes(put, detect):
    frame = scenes.pan(1, shape=(80, 100))[0]
    results = [detect(put(image)) for image in (frame, np.full_like(frame, 77), frame)]
    nothing = results[1]
    assert len(nothing) == 0 < len(results[0])
    np.testing.assert_array_equal(results[2].points, results[0].points)
    assert describe_orb(put(frame), nothing).descriptors.shape == (0, 32)
    assert track_points(put(frame), put(frame), nothing).points.shape == (0, 2)
    assert len(FeatureTracker().add(nothing)) == 0
