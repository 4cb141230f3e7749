"""A header that claims a giant frame is refused before anything is decoded."""

import struct
import zlib

import cv2
import numpy as np
import tifffile

from tests.support.media import encode, views
from tests.video.test_video import run_python

SIDE = 20_000
PROGRAM = """
import sys
import av, psutil, tifffile, tracker
list(tracker.read_video(tracker.sample_video(), stop=2))
if sys.platform != "win32":
    import resource
    room = psutil.Process().memory_info().vms + 250 * 2**20
    resource.setrlimit(resource.RLIMIT_AS, (room, room))
for source in sys.argv[1:]:
    try:
        list(tracker.read_video(source))
    except ValueError as error:
        print(error)
"""


def giants():
    small = np.zeros((40, 56), np.uint8)
    for suffix, layout, order in [
        (".jpg", ">HH", 1),
        (".bmp", "<ii", -1),
        (".jp2", ">II", -1),
        (".png", ">II", -1),
    ]:
        data = cv2.imencode(suffix, small)[1].tobytes()
        stated = struct.pack(layout, *small.shape[::order])
        data = data.replace(stated, struct.pack(layout, SIDE, SIDE))
        if suffix == ".png":
            data = data[:29] + struct.pack(">I", zlib.crc32(data[12:29])) + data[33:]
        yield suffix, data
    yield ".pgm", b"P5\n# made up\n%d %d\n255\n" % (SIDE, SIDE)


def test_giant_frames_are_refused_by_name_under_a_memory_cap(tmp_path):
    files = []
    for suffix, data in [*giants(), (".tif", b"")]:
        (tmp_path / suffix[1:]).mkdir()
        files.append(tmp_path / suffix[1:] / f"a{suffix}")
        files[-1].write_bytes(data)
    tifffile.imwrite(files[-1], np.zeros((4, 4), np.uint8))
    with tifffile.TiffFile(files[-1], mode="r+b") as tiff:
        for name in ("ImageWidth", "ImageLength"):
            tiff.pages[0].tags[name].overwrite(SIDE)

    videos = [tmp_path / "a.y4m", encode(tmp_path / "a.avi", views(2), "rawvideo", pixels="bgr24")]
    videos[0].write_bytes(b"YUV4MPEG2 W%d H13000 F25:1 Cmono\nFRAME\n" % SIDE + bytes(99))
    stated, giant = struct.pack("<ii", 96, -64), struct.pack("<ii", SIDE, SIDE)
    videos[1].write_bytes(videos[1].read_bytes().replace(stated, giant))
    videos.append(tmp_path / "a.mjpeg")
    videos[-1].write_bytes(files[0].read_bytes() * 3)

    result = run_python(PROGRAM, *[file.parent for file in files], *videos)
    assert result.returncode == 0, result.stderr
    for file, line in zip(files + videos, result.stdout.splitlines(), strict=True):
        assert line.startswith(str(file)) and "16,384 pixels a side" in line
