"""The images that a project gets, the safety of its folder, and the command."""

import io
import shutil
from pathlib import Path

import cv2
import numpy as np
import PIL.Image
import pycolmap
import pytest
import tifffile

from tests.cli.test_cli import before_update, error_line, files, run, run_process
from tests.colmap.projects import CAMERA, database_of, saved, seen_from, short_walk
from tests.support.media import encode
from tracker import export_colmap


def as_colmap_reads(name):
    return pycolmap.Bitmap.read(f"out/images/{name}", True).to_array()[..., ::-1]


def test_a_folders_images_keep_their_names_and_are_read_as_they_were_tracked():
    frames = [seen_from(3 * step) for step in range(6)]
    names = ["1 é.png", "2.JPG", "3.png", "4.webp", "5.tif", "6.jpg"]
    saved([*frames[:2], frames[2] * np.uint16(257), *frames[3:]], names=names)
    tifffile.imwrite("in/5.tif", frames[4][..., ::-1])
    on_its_side, tags = io.BytesIO(), PIL.Image.Exif()
    tags[0x0112] = 6  # to be turned clockwise
    PIL.Image.fromarray(np.rot90(frames[5][..., ::-1])).save(on_its_side, "JPEG", exif=tags)
    Path("in/6.jpg").write_bytes(on_its_side.getvalue())

    project = export_colmap("in", "out", every=1)
    assert project.names == (*names[:3], "4.webp.png", *names[4:]) and set(project.shots) == {0}
    with database_of(project) as database:
        assert tuple(image.name for image in database.read_all_images()) == project.names
    for name in names[:2]:
        assert Path("out/images", name).read_bytes() == Path("in", name).read_bytes()
    for name, frame in zip(project.names, frames, strict=True):
        assert cv2.PSNR(as_colmap_reads(name), frame) > 27, name
        assert cv2.imread(f"out/images/{name}", cv2.IMREAD_UNCHANGED).dtype == np.uint8


def test_a_deep_stacks_pages_are_named_by_their_numbers():
    pages = np.uint16([seen_from(3 * step)[..., 1] for step in range(5)]) * 4
    tifffile.imwrite("stack.tif", pages, photometric="minisblack")
    project = export_colmap("stack.tif", "out", every=2, value_range=(0, 1020))
    assert project.names == ("000000.jpg", "000002.jpg", "000004.jpg")
    assert cv2.PSNR(as_colmap_reads("000002.jpg")[..., 0].copy(), seen_from(6)[..., 1].copy()) > 35


def test_the_command_fills_an_empty_folder(capfd):
    encode("walk.mp4", [seen_from(3 * step) for step in range(9)])
    Path("out").mkdir()
    lens = "--intrinsics 288 288 159.5 119.5"
    assert run(f"colmap walk.mp4 -o out --start 1 --every 2 --map {lens} --verbose") == 0
    out, err = capfd.readouterr()
    assert out.startswith("4 keyframes, 4 in sparse/0 (") and not err
    assert sorted(path.name for path in Path("out").iterdir()) == [
        *("database.db", "images", "keyframes.csv", "sparse")
    ]
    lines = Path("out/keyframes.csv").read_text().splitlines()
    assert lines[:3] == ["name,frame,time", "000001.jpg,1,0.04", "000003.jpg,3,0.12"]
    model = pycolmap.Reconstruction("out/sparse/0")
    assert model.cameras[1].params.tolist() == [288, 288, 160, 120]
    assert any(len(set(point.color)) > 1 for point in model.points3D.values())


def test_a_folder_is_replaced_only_on_request_and_other_files_stay(capfd):
    export_colmap(short_walk(count=4), "out", every=1, camera=CAMERA, map=True)
    mine = [Path("out", name) for name in ("notes.txt", "images/mine.png", "sparse/0/notes.txt")]
    for path in mine:
        path.write_text("mine")
    before = files()
    assert run("colmap in -o out") == 1
    assert "not empty" in error_line(capfd) and files() == before

    assert run("colmap in -o out --every 3 --overwrite -q") == 0
    written = "database.db", "keyframes.csv", "images/00.png", "images/03.png"
    left = {path for path in files() if path.parts[0] == "out"}
    assert left == {*mine, *(Path("out", name) for name in written)}


def test_a_name_like_a_formula_stays_text_and_is_still_the_projects_own():
    first = min(Path(short_walk()).iterdir())
    first.rename(first.with_name("-1.png"))
    assert run("colmap in -o out --every 1 -q") == 0 and Path("out/images/-1.png").exists()
    assert "\n'-1.png," in Path("out/keyframes.csv").read_text()
    first.with_name("-1.png").unlink()
    assert run("colmap in -o out --every 1 --overwrite -q") == 0
    assert not Path("out/images/-1.png").exists()


@pytest.mark.parametrize("source", ["out/images", "link", "links"])
def test_the_input_is_never_replaced(source, capfd):
    images = short_walk("out/images").resolve()
    Path("link").symlink_to(images)
    Path("links").mkdir()
    for image in images.iterdir():
        Path("links", image.name).symlink_to(image)
    before = files()
    assert run(f"colmap {source} -o out --overwrite") == 1
    assert "would replace the input" in error_line(capfd) and files() == before


def test_a_file_is_no_folder(capfd):
    short_walk()
    assert run("colmap in -o in/00.png/out") == 1
    assert "00.png is not a folder" in error_line(capfd)


def interrupt():
    raise KeyboardInterrupt


@pytest.mark.parametrize("moves", [None, 0, 3, 7])
def test_ctrl_c_leaves_the_earlier_project(monkeypatch, moves):
    """It comes while tracking, or as the files change places."""
    export_colmap(short_walk(), "out", every=1)
    before, move, count = files(), shutil.move, iter(range(100))
    if moves is None:
        before_update(monkeypatch, 2, interrupt)
    monkeypatch.setattr(
        shutil, "move", lambda *paths: (move(*paths), next(count) == moves and interrupt())
    )
    assert run("colmap in -o out --every 2 --overwrite") == 130
    assert files() == before and not list(Path("out").glob(".*"))


def test_sigterm_leaves_nothing():
    short_walk()
    stop = "tracker.FeatureTracker.update = lambda *_: signal.raise_signal(signal.SIGTERM)"
    command = "sys.exit(tracker._cli.main('colmap in -o out'.split()))"
    done = run_process("-c", f"import signal, sys, tracker._cli; {stop}; {command}")
    assert done.returncode == 143 and not Path("out").exists()


def test_a_damaged_image_leaves_nothing(capfd):
    (short_walk() / "02.png").write_bytes(b"\x89PNG")
    assert run("colmap in -o out") == 1
    assert "02.png is damaged" in error_line(capfd) and not Path("out").exists()


def test_it_writes_images_where_pycolmap_was_imported_first():
    saved([seen_from(angle) * np.uint16(257) for angle in (0, 6)])
    done = run_process("-c", "import pycolmap, tracker; tracker.export_colmap('in', 'out')")
    assert done.returncode == 0, done.stderr
    assert cv2.PSNR(as_colmap_reads("01.png"), seen_from(6)) > 40
