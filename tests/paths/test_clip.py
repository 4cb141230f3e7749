"""`follow_points` on frames in memory: what it takes, what it refuses, and its result."""

import io
import itertools
import pickle
import sys
import threading

import cv2
import numpy as np
import pytest

from tests.support import scenes
from tests.support.followers import witness  # noqa: F401
from tests.support.media import views
from tests.support.path_scenes import behind_a_bar, grid_of
from tracker import Paths, detect_corners, draw_tracks, follow_points, memory_stats, warm_up
from tracker._api import clip_frames
from tracker._inputs import queries as limits
from tracker._runtime.gpus import to_numpy

# ruff: noqa: F811
CLIP = np.stack(views(6, (40, 24)))
QUERIES = [[1, 30, 5], [3, 8.5, 20]]


@pytest.fixture(autouse=True)
def on_the_cpu(monkeypatch):
    monkeypatch.setenv("TRACKER_BACKEND", "cpu")


def test_points_follow_a_pan_to_both_ends(rig, put):
    frames = np.stack(scenes.pan(3, step=(2, 1), shape=(48, 64)))
    queries = np.float32([[0, 30, 24], [2, 36, 20]])
    paths = follow_points(put(frames), put(queries))
    truth = queries[:, None, 1:] - (np.arange(3) - queries[:, :1])[..., None] * (2, 1)
    np.testing.assert_allclose(paths.points, truth, atol=0.3)
    assert paths.visible.all() and paths.confidences.shape == (2, 3) and len(paths) == 2
    copy = pickle.loads(pickle.dumps(paths))
    for name in ("points", "visible", "confidences"):
        np.testing.assert_array_equal(rig.to_host(getattr(paths.gpu, name)), getattr(copy, name))


def test_the_kernels_agree_with_the_cpu(gpu):
    """But for the dense flow, which only proposes."""
    queries = grid_of((60, 62), (30, 60), 2)
    frames = [frame[16:80, 32:96] for frame in behind_a_bar(queries, 4, "brick")[0][1::2]]
    ours, theirs = (follow_points(frames, queries - (32, 16), backend=n) for n in ("cuda", "cpu"))
    assert not ours.visible.all() and (ours.visible == theirs.visible).all()
    np.testing.assert_allclose(ours.points[ours.visible], theirs.points[ours.visible], atol=0.1)
    assert np.abs(ours.confidences - theirs.confidences)[ours.visible].max() < 0.05


def test_no_frame_of_a_longer_clip_stays_in_memory(fresh):
    def held(count):
        paths = follow_points([CLIP[0, :16, :16]] * count, [[8, 8]])
        assert paths.visible.all()
        fresh.settle()
        return memory_stats().device_in_use

    short = held(8)
    assert held(40) - short < 32 * 16 * 16 / 2  # under half a grey frame for each one more


def test_one_frame_and_the_outer_edge(rig):
    corners = [[-0.5, -0.5], [40, 24]]
    paths = follow_points(CLIP[:1], corners)
    assert paths.points[:, 0].tolist() == corners and paths.visible.shape == (2, 1)


def test_warming_up_leaves_nothing_to_compile(fresh):
    warm_up((16, 16), follow_points)
    fresh.spy.calls.clear()
    assert follow_points(CLIP[:2], [[1, 9, 9]]).visible[0, 1]
    assert fresh.spy.calls["compile"] == 0


class Lazy:
    """As an HDF5 data set."""

    shape = CLIP.shape

    def __len__(self):
        return len(CLIP)

    def __getitem__(self, number):
        return CLIP[number]

    def __array__(self, *_, **__):
        raise AssertionError("the whole clip was loaded")


def one_buffer():
    buffer = np.empty_like(CLIP[0])
    for frame in CLIP:
        buffer[...] = frame
        yield buffer


@pytest.mark.parametrize(
    "make",
    [
        lambda: CLIP,
        lambda: list(CLIP),
        lambda: CLIP.transpose(0, 3, 1, 2),
        lambda: CLIP.transpose(0, 3, 1, 2)[None],
        Lazy,
        one_buffer,
    ],
)
@pytest.mark.parametrize(("earliest", "latest"), [(0, 0), (1, 3), (5, 5)])
def test_frames_go_forward_from_the_earliest_and_back_from_the_latest(
    witness, make, earliest, latest
):
    paths = follow_points(make(), [[latest, 1, 2], [earliest, 3, 4]])
    witness.assert_saw(CLIP, earliest, latest)
    assert witness.queries.dtype == np.float32 and paths.points.shape == (2, 6, 2)


@pytest.mark.parametrize("axes", [(0, 1, 2, 3), (0, 3, 1, 2)])
def test_a_clip_on_the_gpu_is_sliced_without_a_copy_or_a_wait(gpu, witness, axes):
    frames = gpu.to_device(np.ascontiguousarray(CLIP.transpose(axes)))
    gpu.spy.calls.clear()
    follow_points(frames, QUERIES, channels="rgb", device=0)
    assert gpu.spy.waits == gpu.spy.allocations == 0 and witness.place.gpu == 0
    assert len(witness.steps) == 9
    for number, image in witness.steps:
        assert image.rgb and image.pixels.owner is frames
        np.testing.assert_array_equal(to_numpy(image.pixels), CLIP[number])


def test_an_iterator_keeps_only_what_it_must_and_within_a_limit(witness, monkeypatch):
    monkeypatch.setattr(clip_frames, "_KEPT_BYTES", 4 * CLIP[0].nbytes)
    follow_points(iter(CLIP), [[3, 1, 1]])
    witness.assert_saw(CLIP, 3, 3)
    frames = iter(CLIP)
    with pytest.raises(ValueError, match=r"read only once, so the 5 up to the latest query"):
        follow_points(frames, [[4, 1, 1]])
    assert len(list(frames)) == 5


def test_masked_frames_and_whole_ones_share_a_format(witness):
    frames = np.ma.masked_array(CLIP)
    frames[2, :4] = np.ma.masked
    follow_points(frames, QUERIES)
    witness.assert_saw(frames.astype(np.float32).filled(np.nan), 1, 3)
    assert len({(image.pixels.dtype, image.value_range) for _, image in witness.steps}) == 1


def test_queries_come_in_any_form_of_points(rig, witness):
    corners = detect_corners(CLIP[0], 3)
    points = corners.points
    keypoints = [cv2.KeyPoint(*point, 1) for point in points.tolist()]
    for given in corners, rig.to_device(points), points[:, None], points.tolist(), keypoints:
        follow_points(CLIP, given)
        assert len(points) and witness.queries.tolist() == [[0, *point] for point in points]
    for given in [2, 5, 6], [[[2, 5, 6]]]:
        follow_points(CLIP, given)
        assert witness.queries.tolist() == [[2, 5, 6]]


@pytest.mark.parametrize("none", [[], np.empty((0, 2)), np.empty((0, 3))])
@pytest.mark.parametrize("form", [list, iter])
def test_no_queries_give_an_empty_result(form, none):
    paths = follow_points(form(CLIP), none)
    assert paths.points.shape == (0, 6, 2) and paths.visible.shape == (0, 6) and not len(paths)
    assert repr(paths) == "<Paths: 0 points through 6 frames>" and "0 points" in paths._repr_html_()
    np.testing.assert_array_equal(draw_tracks(CLIP[0], paths, index=0), CLIP[0])


@pytest.mark.parametrize(
    ("queries", "message"),
    [
        ([[0, 1, 1], [6, 1, 9]], r"queries\[1\] is in frame 6, but the clip's frames are 0 to 5$"),
        ([[0, 1, 1], [1.5, 1, 1.5]], r"queries\[1\] has frame 1.5, but frames are whole"),
        ([[-1, 1, 1]], "has frame -1"),
        ([[1e30, 1, 1]], "the limit is 16,777,216 frames"),
        ([[30.5, 12, 2]], "frame, x, y, in that order"),
        ([[30, 12, 2]], "frame, x, y, in that order"),
        ([[1, 1], [np.nan, 1], [1, np.inf]], r"queries\[1\] \(the first of 2 such\) .* x nan"),
        (np.ma.masked_equal([[1, 1], [7, 1]], 7), r"queries\[1\] .* finite"),
        ([[40.1, 1]], r"queries\[0\] is at x 40.1, y 1, outside the 40x24 frame$"),
        ([[1, -0.6]], "outside"),
        ([[0, 5, 5], [2, 20, 35]], r"queries\[1\] .* TAP-Vid's order"),
        (np.zeros((3, 4)), r"shape \(3, 4\)"),
        (np.zeros((65_537, 2)), "the limit is 65,536"),
        (None, "is None"),
    ],
)
def test_bad_queries_are_refused_before_any_work(witness, queries, message):
    with pytest.raises(ValueError, match=message):
        follow_points(CLIP, queries)
    assert not witness.steps


@pytest.mark.parametrize("form", [list, iter])
@pytest.mark.parametrize(
    ("frames", "message"),
    [
        ([], "the clip has no frames"),
        (CLIP[:1], r"queries\[0\] \(the first of 2 such\) is in frame 1, but .* 0 to 0"),
        (CLIP[:3], r"queries\[1\] is in frame 3, but .* 0 to 2"),
        ([*CLIP, CLIP[0, 1:]], r"frames\[6\]: it is 40x23 .* other frames are 40x24"),
        ([*CLIP, CLIP[0] / 255], r"frames\[6\]: it is float64, but the other frames are uint8"),
        ([*CLIP, CLIP[0, ..., 0]], "it is grey, but the other frames are in colour"),
        ([*CLIP, None], r"frames\[6\]: frame is None"),
        (CLIP[:, :15], "at least 16 pixels a side"),
    ],
)
def test_bad_frames_are_named(witness, form, frames, message):
    with pytest.raises(ValueError, match=message):
        follow_points(form(frames), QUERIES)


def test_what_is_no_clip_is_refused():
    for image in CLIP[0], CLIP[0, ..., 0]:
        with pytest.raises(ValueError, match="which is one image"):
            follow_points(image, QUERIES)
    for other in None, {0: CLIP[0]}, cv2.VideoCapture():
        with pytest.raises(TypeError, match="frames must be a sequence of images"):
            follow_points(other, QUERIES)


def test_a_result_past_the_limit_is_refused(witness, monkeypatch):
    monkeypatch.setattr(limits, "MAX_CELLS", 10)
    with pytest.raises(ValueError, match="2 points can be followed through at most 5 frames"):
        follow_points(CLIP, QUERIES)
    assert not witness.steps
    with pytest.raises(ValueError, match="at most 5 frames"):
        follow_points(itertools.cycle(CLIP), QUERIES)


@pytest.mark.parametrize("is_terminal", [False, True])
@pytest.mark.parametrize("progress", [None, False, True])
def test_only_a_terminal_shows_progress_unasked(witness, monkeypatch, is_terminal, progress):
    screen, threads = io.StringIO(), threading.active_count()
    screen.isatty = lambda: is_terminal
    monkeypatch.setattr(sys, "stderr", screen)
    follow_points(CLIP, QUERIES, progress=progress)
    is_shown = is_terminal if progress is None else progress
    assert "0/9" in screen.getvalue() if is_shown else not screen.getvalue()
    assert threading.active_count() <= threads


def test_the_result_describes_itself_and_pickles_publicly(witness):
    paths = follow_points(CLIP, QUERIES)
    assert repr(paths) == "<Paths: 2 points through 6 frames, 75.0% visible>"
    assert "<td>(29, 5)</td><td>(34, 5)</td><td>4</td>" in paths._repr_html_()
    assert dir(paths.gpu) == ["confidences", "points", "visible"]
    assert not paths.points.flags.writeable
    data = pickle.dumps(paths)
    assert b"tracker._" not in data and type(pickle.loads(data)) is Paths


def test_a_hidden_point_is_a_ring_and_its_trail_is_grey():
    x = np.float32([10, 30, 50, 70])
    columns = {
        "points": np.stack([x, np.full(4, 20, np.float32)], axis=1)[None],
        "visible": np.array([[True, True, False, True]]),
        "confidences": np.ones((1, 4), np.float32),
    }
    paths, black = Paths(columns, 1), np.zeros((40, 80), np.uint8)

    def drawn(**options):
        return draw_tracks(black, paths, color=(0, 0, 255), **options).astype(int)

    hidden = drawn(index=2)
    assert hidden[20, 20, 2] > 200 > 10 > hidden[20, 20, 0]  # seen at both ends
    assert hidden[20, 40].min() == hidden[20, 40].max() > 100
    assert hidden[24, 50, 2] > 150 and not hidden[20, 52].any() and not hidden[:, 60:].any()
    seen = drawn(index=-1, trail=1)
    assert seen[20, 71, 2] > 200 and seen[20, 60].any() and not seen[:, :45].any()
    with pytest.raises(TypeError, match="index=0"):
        drawn()
    with pytest.raises(ValueError, match="index must be an integer from -4 to 3"):
        drawn(index=4)
    with pytest.raises(TypeError, match="for a result of follow_points"):
        draw_tracks(black, [], index=0)
