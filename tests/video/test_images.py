"""Folders of images, and TIFF stacks."""

import struct
import tracemalloc

import cv2
import numpy as np
import pytest
import tifffile

from tests.support.media import assert_shows, read_all, read_until_error, views
from tests.support.systems import needs_posix
from tracker import read_video
from tracker._video.reader import describe_frame

COLOUR = np.array(views(6, (24, 16)))
GREY = COLOUR[..., 1]


def assert_reads(source, truth, tolerance=1e-9):
    frames = list(read_video(source))
    assert {frame.dtype for frame in frames} == {truth[0].dtype}
    assert all(frame.flags.c_contiguous and frame.flags.writeable for frame in frames)
    assert np.shape(frames) == np.shape(truth)
    assert np.abs(np.subtract(frames, truth, dtype=float)).mean() < tolerance


def write_pages(path, pages, file_options=None, **options):
    with tifffile.TiffWriter(path, **file_options or {}) as tiff:
        for page in pages:
            tiff.write(page, metadata=None, **options)
    return path


def named(folder, names):
    for number, name in enumerate(names):
        cv2.imwrite(str(folder / f"{name}.png"), np.full((4, 4), number, np.uint8))
    return folder


@pytest.mark.parametrize(
    "names",
    [
        "img_0.05 img_0.1 img_0.15 img_0.2",
        "t0.25s t0.5s t0.75s t1s t1.25s",
        "cam2_1700000000.123456 cam2_1700000000.5 cam2_1700000001.25",
        "z_-1.5 z_-0.5 z_0.5",
        "t_5e-05 t_0.0001 t_0.00015",
        "take1.1 take1.2 take1.9 take1.10 take1.11",
        "1.1 1.2 1.10",
        "shot1.8 shot1.9 shot1.10",
        "shot3.5 shot3.15 shot3.25 shot3.35",
        "2024.1.9 2024.1.10 2024.2.1",
        "clip_-1 clip_-2 clip_-10",
    ],
)
def test_names_are_read_as_times_or_as_counters(tmp_path, names):
    order = [frame[0, 0] for frame in read_video(named(tmp_path, names.split()))]
    assert order == list(range(len(order)))


def test_names_with_two_plausible_orders_are_refused(tmp_path):
    with pytest.raises(ValueError, match=r"a1\.25\.png comes before a1\.3\.png if the names are"):
        read_video(named(tmp_path, ["a1.3", "a1.25", "a1.7"]))


def test_deep_images_keep_their_values(tmp_path):
    frames = GREY.astype(np.uint16) + 29_300
    for number, suffix in enumerate([".png", ".tif", ".pgm"]):
        cv2.imwrite(str(tmp_path / f"{number}{suffix}"), frames[number])
    assert_reads(tmp_path, frames[:3])


def test_every_page_in_a_folder_is_a_frame(tmp_path):
    write_pages(tmp_path / "1.tif", GREY[:2], compression="lzw")
    cv2.imwrite(str(tmp_path / "2.png"), GREY[2])
    cv2.imwritemulti(str(tmp_path / "3.tiff"), GREY[3:])
    assert_reads(tmp_path, GREY)
    for start, step in [(1, 2), (4, 1), (-2, 1), (0, 5)]:
        video = read_video(tmp_path, start=start, step=step)
        assert video.frame_count == len(GREY[start::step])
        np.testing.assert_array_equal(list(video), GREY[start::step])
    assert describe_frame(video, video.index) == f"page 3 of {tmp_path / '3.tiff'}"
    with pytest.raises(ValueError, match="is an image, not a video"):
        read_video(write_pages(tmp_path / "lone.tif", GREY[:1]))


@pytest.mark.parametrize("dtype", ["u2", "i2", "i4", "f2", "f4", "f8"])
def test_pages_keep_their_type_in_either_byte_order(tmp_path, dtype):
    frames = (GREY * 3.0 - 100 * (dtype != "u2")).astype(dtype)
    for options in ({"byteorder": ">"}, {"bigtiff": True}):
        assert_reads(write_pages(tmp_path / "a.tif", frames, options), frames)


def test_every_layout_of_colour(tmp_path):
    path, rgb = tmp_path / "a.tif", COLOUR[..., ::-1]
    table = np.random.default_rng(0).integers(0, 256, (3, 256), np.uint16)
    alpha = np.full((*GREY.shape, 1), 9, np.uint8)
    for pages, options, truth in [
        (rgb, {"photometric": "rgb", "tile": (16, 16)}, COLOUR),
        (rgb.transpose(0, 3, 1, 2), {"photometric": "rgb", "planarconfig": "separate"}, COLOUR),
        (np.concatenate([rgb, alpha], 3), {"photometric": "rgb"}, COLOUR),
        (np.concatenate([GREY[..., None], alpha], 3), {"extrasamples": ["unassalpha"]}, GREY),
        (np.concatenate([255 - rgb, 0 * alpha], 3), {"photometric": "separated"}, COLOUR),
        (GREY, {"colormap": table * 257}, np.uint8(table[::-1].T[GREY])),
        (255 - GREY, {"photometric": "miniswhite"}, GREY),
        (GREY < 99, {"photometric": "miniswhite"}, np.uint8(GREY >= 99) * 255),
    ]:
        assert_reads(write_pages(path, pages, **options), truth)
    assert_reads(write_pages(path, rgb.copy(), compression="jpeg"), COLOUR, tolerance=4)


@pytest.mark.parametrize("tag", range(1, 9))
def test_a_page_is_turned_as_cv2_turns_a_jpeg(tmp_path, tag):
    jpeg = cv2.imencode(".jpg", GREY[0])[1].tobytes()
    exif = b"Exif\0\0MM\0*" + struct.pack(">IHHHIHHI", 8, 1, 0x0112, 3, 1, tag, 0, 0)
    (tmp_path / "1.jpg").write_bytes(jpeg[:2] + b"\xff\xe1\0%c" % (len(exif) + 2) + exif + jpeg[2:])
    for name, page in [("2.tif", GREY[0]), ("3.tif", GREY[0].astype("f4"))]:
        tifffile.imwrite(tmp_path / name, page, extratags=[(274, "H", 1, tag)])
    turned, *pages = read_video(tmp_path)
    assert_shows([np.uint8(page) for page in pages], [turned] * 2, tolerance=2)


def test_thumbnails_and_pyramids_are_no_frames(tmp_path):
    with tifffile.TiffWriter(tmp_path / "a.tif") as tiff:
        for page in GREY:
            tiff.write(page, subifds=1)
            tiff.write(page[::2, ::2], subfiletype=1)
            tiff.write(page[:12, :18], subfiletype=1)
            tiff.write(page[::4, ::4])
    assert read_video(tmp_path / "a.tif").frame_count == 6
    assert_reads(tmp_path / "a.tif", GREY)
    write_pages(tmp_path / "a.tif", [*GREY[:2], *GREY[:2, ::2, ::2]])
    assert [len(frame) for frame in read_video(tmp_path / "a.tif")] == [16, 16, 8, 8]


@pytest.mark.parametrize(
    ("options", "stated", "times"),
    [
        ({"imagej": True}, {"finterval": 0.5}, np.arange(6) / 2),
        ({"imagej": True, "truncate": True}, {"finterval": 20, "tunit": "ms"}, np.arange(6) / 50),
        ({"ome": True}, {"TimeIncrement": 1, "TimeIncrementUnit": "min"}, np.arange(6) * 60),
        ({"ome": True}, {"Plane": {"DeltaT": [1, 2, 4, 5, 7, 11]}}, [0, 1, 3, 4, 6, 10]),
        ({"truncate": True}, {}, [None] * 6),
    ],
)
def test_microscope_stacks_and_their_times(tmp_path, options, stated, times):
    frames = GREY * np.uint16(16)
    path = tmp_path / "a.tif"
    tifffile.imwrite(path, frames, byteorder=">", metadata={"axes": "TYX"} | stated, **options)
    assert_reads(path, frames)
    assert [time for _, time, _ in read_all(path, start=1)] == pytest.approx(list(times[1:]))


@pytest.mark.parametrize(
    ("kind", "axes"), [("imagej", "TCYX"), ("imagej", "TZYX"), ("imagej", "ZCYX"), ("ome", "TCYX")]
)
def test_a_hyperstack_is_read_one_channel_or_slice_at_a_time(tmp_path, kind, axes):
    path, stated = tmp_path / "a.tif", {"axes": axes, "finterval": 2, "TimeIncrement": 2}
    tifffile.imwrite(path, GREY.reshape(3, 2, 16, 24), metadata=stated, **{kind: True})
    for step in (None, 3):
        with pytest.raises(ValueError, match=r"2 channels or slices in turn; .* a step of 2"):
            list(read_video(path, step=step))
    _, times, frames = zip(*read_all(path, start=1, step=2), strict=True)
    np.testing.assert_array_equal(frames, GREY[1::2])
    assert times == (0, 2, 4)


@pytest.mark.parametrize("kind", ["imagej", "ome"])
def test_a_plain_stack_may_call_its_pages_channels(tmp_path, kind):
    tifffile.imwrite(tmp_path / "a.tif", GREY, metadata={"axes": "CYX"}, **{kind: True})
    assert_reads(tmp_path / "a.tif", GREY)


def test_times_run_on_through_a_folder(tmp_path):
    for name in "ab":
        stated = {"axes": "TYX", "finterval": 0.25}
        tifffile.imwrite(tmp_path / f"{name}.tif", GREY, imagej=True, metadata=stated)
    video = read_video(tmp_path, start=8)
    next(video)
    assert (video.time, video.fps, video.frame_count) == (2, 4, 4)


@pytest.mark.parametrize("maker", ["tifffile", "libtiff", "imagej"])
def test_a_truncated_stack_gives_its_pages_and_then_an_error(tmp_path, maker, caplog):
    path, frames = tmp_path / "a.tif", np.array(views(6))[..., 1]
    if maker == "libtiff":
        cv2.imwritemulti(str(path), frames)
    elif maker == "imagej":
        tifffile.imwrite(path, frames, imagej=True)
    else:
        write_pages(path, frames)
    path.write_bytes(path.read_bytes()[: path.stat().st_size * 3 // 5])
    np.testing.assert_array_equal(read_until_error(path, "a.tif is .*damaged"), frames[:3])


@pytest.mark.filterwarnings("ignore::DeprecationWarning")  # pytest would keep one for each page
def test_memory_is_flat_over_a_long_stack(tmp_path):
    tifffile.imwrite(tmp_path / "a.tif", np.zeros((1200, 32, 32), np.uint16))
    with read_video(tmp_path / "a.tif") as video:
        assert video.frame_count == 1200
        tracemalloc.start()
        try:
            assert sum(1 for _ in zip(range(600), video, strict=False)) == 600
            assert tracemalloc.get_traced_memory()[0] < 300_000
        finally:
            tracemalloc.stop()


@needs_posix("control characters in names")
def test_an_error_spells_out_the_control_characters_of_a_name(tmp_path):
    cv2.imwrite(str(tmp_path / "a.png"), np.zeros((8, 8), np.uint8))
    for name in ("b\n\x1b[2J.png", "b\n\x1b[2J.mp4"):
        (tmp_path / name).write_text("no picture")
    for source in (tmp_path, *tmp_path.glob("b*"), tmp_path / "b\n\x1b[2J.absent"):
        with pytest.raises((OSError, ValueError)) as raised:
            list(read_video(source))
        assert r"b\n\x1b[2J" in str(raised.value) and str(raised.value).isprintable()
