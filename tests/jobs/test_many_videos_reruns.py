"""What a rerun into a folder skips, makes again and keeps."""

import hashlib
import json
import os
import shutil
from contextlib import nullcontext
from pathlib import Path

import pytest

from tests.support.folder_runs import run, statuses
from tests.support.systems import WINDOWS, symlink
from tests.support.video_runs import FRAMES, MIXED, ROOT, contents, workplace  # noqa: F401
from tracker import FeatureTracker, load_tracks
from tracker._jobs import track_videos


@pytest.mark.parametrize("format", ["npz", "csv"])
def test_a_rerun_skips_only_what_is_finished(format):
    first = track_videos(MIXED.split(), "out", format=format)
    before, written = contents("out"), first[0].output.stat().st_ino
    again = track_videos(MIXED.split(), "out", format=format, min_distance=10.0)
    assert [each.status for each in again] == ["skipped", "skipped", "failed", "skipped", "failed"]
    assert [(r.frames, r.tracks) for r in again] == [(r.frames, r.tracks) for r in first]
    assert first[0].output.stat().st_ino == written
    assert contents("out").keys() == before.keys()


@pytest.mark.parametrize(
    "change",
    [{"max_frames": 5}, {"mode": "robust"}, {"epsilon": 1}, {"format": "csv"}, {"overwrite": True}],
    ids=str,
)
def test_other_settings_are_tracked_again(change):
    track_videos("a/clip.avi", "out", max_features=5)
    assert statuses("a/clip.avi", "out", max_features=5, **change) == ["tracked"]


def test_a_changed_input_is_tracked_again():
    inputs = ["a/clip.avi", "gated"]
    track_videos(inputs, "out")
    os.utime("a/clip.avi", (1, 1))
    shutil.copy("gated/0.png", "gated/5.png")
    assert statuses(inputs, "out") == ["tracked", "tracked"]
    assert statuses(inputs, "out") == ["skipped", "skipped"]


def flipped(data, at):
    return data[:at] + bytes([data[at] ^ 1]) + data[at + 1 :]


DAMAGE = {
    "emptied": lambda data: b"",
    "cut": lambda data: data[: len(data) // 2],
    "one bit": lambda data: flipped(data, len(data) - 9),
    "one in the middle": lambda data: flipped(data, len(data) // 2),
    "not text": lambda data: b"\xff\x00\xfe",
    "a list": lambda data: b"[1]",
}


@pytest.mark.parametrize("damage", DAMAGE)
@pytest.mark.parametrize("victim", ["clip.csv", "clip.npz", ".feature-tracker/clip/csv.json"])
def test_a_damaged_output_or_record_is_made_again(victim, damage):
    format = "csv" if "csv" in victim else "npz"
    track_videos("a/clip.avi", "out", format=format)
    before = contents("out")
    (path,) = Path("out").glob(victim)
    path.write_bytes(damaged := DAMAGE[damage](path.read_bytes()))
    is_output = path.suffix != ".json"
    with pytest.warns(UserWarning, match="has changed") if is_output else nullcontext():
        assert statuses("a/clip.avi", "out", format=format) == ["tracked"]
    kept = {f".feature-tracker/clip/changed-1.{format}": damaged} if is_output else {}
    assert contents("out") == before | kept


@pytest.mark.parametrize("format", ["npz", "csv"])
def test_no_edit_of_an_output_is_lost_unless_overwrite_is_given(format, capfd):
    assert run(f"a/clip.avi -o out --format {format}") == 0
    output = Path(f"out/clip.{format}")
    for number, settings in enumerate(["", "--max-frames 3", "--overwrite"], 1):
        assert run(f"gated -o {output} --max-frames {number}") == 0
        edited = output.read_bytes()
        assert run(f"a/clip.avi -o out --format {format} {settings}") == 0
        assert output.read_bytes() != edited
        kept = Path(f"out/.feature-tracker/clip/changed-{number}.{format}")
        if settings == "--overwrite":
            assert not kept.exists() and capfd.readouterr().err == ""
        else:
            assert kept.read_bytes() == edited and str(kept) in capfd.readouterr().err


def test_a_failure_midway_replaces_only_an_unfinished_output():
    (first,) = track_videos("gated", "out")
    before = contents("out")
    Path("gated/3.png").write_bytes(b"")
    for options in ({}, {"overwrite": True}):
        (result,) = track_videos("gated", "out", **options)
        assert (result.status, result.output) == ("failed", None) and "3.png" in result.error
        assert contents("out") == before
    first.output.unlink()
    for frames in (3, 2):
        Path(f"gated/{frames}.png").write_bytes(b"")
        (result,) = track_videos("gated", "out")
        assert (result.status, len(load_tracks(result.output))) == ("failed", frames)


@pytest.mark.parametrize("is_link", [False, True])
def test_a_new_output_keeps_the_permissions_and_the_link(is_link):
    (result,) = track_videos("a/clip.avi", "out")
    file = result.output
    if is_link:
        file = file.rename("elsewhere.npz")
        symlink("../elsewhere.npz", result.output)
    file.chmod(0o600)
    mode = 0o666 if WINDOWS else 0o600
    assert statuses("a/clip.avi", "out", max_frames=2) == ["tracked"]
    assert (len(load_tracks(file)), file.stat().st_mode & 0o777) == (2, mode)
    assert result.output.is_symlink() == is_link


@pytest.mark.parametrize("overwrite", [False, True])
@pytest.mark.parametrize("target", ["../a/clip.avi", "gated.npz"])
def test_the_target_of_a_link_in_an_outputs_place_is_left_alone(target, overwrite):
    result, _ = track_videos(["a/clip.avi", "gated"], "out")
    written, theirs = result.output.read_bytes(), Path("out", target).read_bytes()
    result.output.unlink()
    symlink(target, result.output)
    with pytest.warns(UserWarning, match="the link is now .*changed-1.npz"):
        assert statuses("a/clip.avi", "out", overwrite=overwrite) == ["tracked"]
    assert (Path("out", target).read_bytes(), result.output.read_bytes()) == (theirs, written)
    assert Path("out/.feature-tracker/clip/changed-1.npz").samefile(Path("out", target))


@pytest.mark.parametrize("record", [None, b"", b"{"], ids=["kept", "as 0.1.0 left it", "damaged"])
def test_an_edit_of_a_truncated_videos_output_is_set_aside(record):
    (first,) = track_videos("cut.avi", "out", format="csv")
    assert statuses("cut.avi", "out", format="csv", max_features=5) == ["failed"]
    store = Path("out/.feature-tracker/cut")
    assert not list(store.glob("changed-*"))
    first.output.write_bytes(edited := first.output.read_bytes() + b"a note\n")
    if record is not None:
        (store / "csv.json").write_bytes(record)
    with pytest.warns(UserWarning, match="has changed"):
        (again,) = track_videos("cut.avi", "out", format="csv")
    assert (store / "changed-1.csv").read_bytes() == edited
    assert len(load_tracks(again.output)) == first.frames


def test_the_record_is_as_documented_and_a_newer_one_is_not_trusted():
    track_videos("a/clip.avi", "out")
    path = Path("out/.feature-tracker/clip/npz.json")
    record = json.loads(path.read_text())
    manual = (Path(__file__).parents[2] / "docs/command.md").read_text()
    assert all(f"`{name}`" in manual for name in record)
    assert (record["format_version"], record["input"]) == (1, os.path.realpath("a/clip.avi"))
    for change in ({"format_version": 2}, {"decoder": "nvdec"}):
        path.write_text(json.dumps(record | change))
        assert statuses("a/clip.avi", "out") == ["tracked"]


@pytest.mark.parametrize("format", ["npz", "csv"])
def test_a_record_that_release_0_1_0_wrote_is_honoured(format):
    stored, store = ROOT / "tests/data/records-0.1.0", Path("out/.feature-tracker/clip")
    video = Path(shutil.copy(ROOT / "tests/data/odd_size.webm", "clip.webm")).resolve()
    os.utime(video, (1_700_000_000, 1_700_000_000))
    store.mkdir(parents=True)
    (store / f"{hashlib.sha256(bytes(video)).hexdigest()[:32]}.owner").touch()
    record = (stored / f"{format}.json").read_text().replace('"INPUT"', json.dumps(str(video)))
    (store / f"{format}.json").write_text(record)
    output = Path(shutil.copy(stored / f"clip.{format}", "out"))
    before, options = contents("out"), {"format": format, "max_features": 5, "grid": (2, 1)}

    (result,) = track_videos(video, "out", max_frames=3, **options)
    assert (result.status, result.output, result.frames, result.tracks) == ("skipped", output, 3, 5)
    assert contents("out") == before
    (result,) = track_videos(video, "out", max_frames=2, **options)
    assert (result.status, result.output, result.frames) == ("tracked", output, 2)


def test_an_interrupted_video_leaves_nothing(monkeypatch, capfd):
    update, calls = FeatureTracker.update, iter(range(100))

    def interrupted(self, frame):
        if next(calls) == FRAMES + 5:
            raise KeyboardInterrupt
        return update(self, frame)

    monkeypatch.setattr(FeatureTracker, "update", interrupted)
    assert run("gated a/clip.avi -o out") == 130
    assert "1 tracked, 0 skipped, 0 failed, 1 not done" in capfd.readouterr().out
    assert sorted(path.name for path in Path("out").iterdir()) == [".feature-tracker", "gated.npz"]
    assert statuses(["gated", "a/clip.avi"], "out") == ["skipped", "tracked"]
