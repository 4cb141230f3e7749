"""draw_tracks, draw_keypoints and draw_matches."""

from collections import deque
from types import SimpleNamespace

import cv2
import numpy as np
import PIL.Image
import pytest

from tests.support import scenes
from tests.trackfile.test_trackfile import save, video_with_gaps
from tracker import (
    FeatureTracker,
    Flow,
    detect_orb,
    draw_keypoints,
    draw_matches,
    draw_tracks,
    estimate_motion,
    load_tracks,
    match_descriptors,
)

BLACK = np.zeros((60, 80), np.uint8)
BGR = np.random.default_rng(0).integers(0, 256, (60, 80, 3), np.uint8)
RGB = BGR[..., ::-1]
WILD = [[np.nan, 1], [np.inf, 1], [1e9, 1], [-50, -50]]


def tracks(ids, points, previous=None, ages=None):
    return SimpleNamespace(
        ids=np.array(ids, np.int64),
        points=np.array(points, np.float32).reshape(-1, 2),
        previous=np.array(previous or points, np.float32).reshape(-1, 2),
        ages=np.array(ages or [0] * len(ids), np.int32),
    )


def lit(picture):
    return picture.max(axis=2) > 128


@pytest.fixture(params=["tracks", "keypoints", "matches"])
def draw(request):
    """Each call, marking (20, 10)."""
    return {
        "tracks": lambda image, **how: draw_tracks(image, tracks([1], [[20, 10]]), **how),
        "keypoints": lambda image, **how: draw_keypoints(image, [[20, 10]], **how),
        "matches": lambda image, **how: draw_matches(image, image, ([20, 10], [5, 10]), **how),
    }[request.param]


@pytest.mark.parametrize("channels", [(), (1,), (3,), (4,)])
def test_any_frame_gives_a_new_colour_picture(draw, channels):
    frame = np.random.default_rng(0).integers(0, 256, (60, 80, *channels), np.uint8)[::-1]
    before = frame.copy()
    picture = draw(frame)[:, :80]
    assert (picture.shape, picture.dtype) == ((60, 80, 3), np.uint8)
    assert np.all(picture[20:] == np.atleast_3d(frame)[20:, :, :3])
    assert np.any(picture[10, 20] != np.atleast_3d(frame)[10, 20, :3])
    np.testing.assert_array_equal(frame, before)


def test_other_forms_of_an_image_give_the_same_picture_in_their_own_order(draw):
    wanted = draw(BGR)
    np.testing.assert_array_equal(draw(BGR / 255), wanted)
    np.testing.assert_array_equal(draw(BGR.transpose(2, 0, 1)), wanted)
    np.testing.assert_array_equal(draw(BGR * 2.0, value_range=(0, 510)), wanted)
    np.testing.assert_array_equal(draw(RGB, channels="rgb"), wanted[..., ::-1])
    np.testing.assert_array_equal(draw(PIL.Image.fromarray(RGB)), wanted[..., ::-1])
    np.testing.assert_array_equal(draw(BGR[..., 0], channels="nv12"), draw(BGR[:40, :, 0]))


def test_an_image_on_the_gpu_gives_the_same_picture(gpu, draw):
    np.testing.assert_array_equal(draw(gpu.to_device(np.float32(BGR / 255))), draw(BGR))


@pytest.mark.parametrize(
    ("frame", "message"),
    [(None, "is None"), (scenes.refused(BGR), "varies"), (BLACK[:0], "empty"), (BLACK[0], "shape")],
)
def test_a_bad_image_is_refused(draw, frame, message):
    with pytest.raises(ValueError, match=f"(frame|image|first) .*{message}"):
        draw(frame)


def test_results_of_each_back_end_are_drawn_as_their_host_data(rig):
    first, second = (frame[:120, :160] for frame in scenes.pan(2))
    klt = FeatureTracker(20)
    recent = [klt.update(first), klt.update(second)]
    orb = detect_orb(first, 50)
    matches = match_descriptors(orb, detect_orb(second, 50))
    motion = estimate_motion(matches)
    assert motion.ok and recent[1].ages.any()

    copies = [tracks(each.ids, each.points, each.previous.tolist()) for each in recent]
    np.testing.assert_array_equal(draw_tracks(second, recent), draw_tracks(second, copies))
    rows = np.column_stack([orb.points, orb.sizes, orb.angles]).tolist()
    np.testing.assert_array_equal(
        draw_keypoints(first, orb), draw_keypoints(first, [cv2.KeyPoint(*row) for row in rows])
    )
    pair, mask = (matches.query_points, matches.train_points), rig.to_device(motion.inliers)
    np.testing.assert_array_equal(
        draw_matches(first, second, matches, motion), draw_matches(first, second, pair, mask)
    )


def test_empty_results_and_wild_points_draw_nothing():
    orb = detect_orb(BLACK, backend="cpu")
    matches = match_descriptors(orb, orb, backend="cpu")
    pictures = [
        draw_tracks(BLACK, FeatureTracker(backend="cpu").update(BLACK), color="age"),
        draw_tracks(BLACK, deque()),
        draw_tracks(BLACK, [tracks([1, 2, 3, 4], WILD)] * 2),
        draw_keypoints(BLACK, orb),
        draw_keypoints(BLACK, ()),
        draw_keypoints(BLACK, WILD),
        draw_keypoints(BLACK, [cv2.KeyPoint(x, y, 9, 0) for x, y in WILD]),
        draw_matches(BLACK, BLACK, matches, estimate_motion(matches, backend="cpu")),
        draw_matches(BLACK, BLACK, (WILD[:3], [[9, 9]] * 3)),
    ]
    assert [picture.any() for picture in pictures] == [False] * len(pictures)


def test_a_track_is_a_dot_with_a_line_from_its_previous_point():
    drawn = lit(draw_tracks(BLACK, tracks([1], [[50, 20]], [[10, 20]])))
    assert drawn[20, 10:45].all()
    assert drawn[19:22, 50].all()
    assert not drawn[:16].any()
    assert not drawn[25:].any()


def test_trails_follow_ids_keep_their_length_and_end_with_the_track():
    recent = deque(maxlen=3)
    for x in (10, 20, 30):
        recent.append(tracks([1, 2], [[x, 10], [x, 40]], [[x - 10, 10], [x - 10, 40]]))
    recent.append(tracks([2, 3], [[40, 50], [70, 25]], [[30, 40], [70, 25]]))
    picture = draw_tracks(BLACK, recent)
    drawn = lit(picture)
    assert drawn[40, 10:31].all() and drawn[45, 35] and drawn[25, 70]
    assert not drawn[:, :8].any()
    assert not drawn[:35, :65].any()
    np.testing.assert_array_equal(draw_tracks(BLACK, iter(recent)), picture)


def test_a_trail_passes_over_a_missing_point():
    steps = [tracks([1], [[x, 20]]) for x in (10, np.nan, 50)]
    assert lit(draw_tracks(BLACK, steps))[20, 10:45].all()


@pytest.mark.parametrize("beside", [[], [2]], ids=["alone", "beside a track with no gap"])
def test_a_trail_starts_again_after_a_gap(beside):
    steps = []
    for x in range(10, 80, 10):
        ids = beside if x in (30, 40) else [1, *beside]
        steps.append(tracks(ids, [[x, 20 * i] for i in ids], [[x - 10, 20 * i] for i in ids]))
    drawn = lit(draw_tracks(BLACK, steps))
    assert drawn[20, 50:65].all() and not drawn[20, :48].any()
    assert drawn[40, :65].all() == bool(beside)
    just_back = lit(draw_tracks(BLACK, steps[:5]))[20]
    assert just_back[50] and not just_back[:46].any()


@pytest.mark.parametrize("part", [slice(None), slice(6), slice(5, 6), slice(5, 7)])
def test_returned_tracks_are_drawn_alike_from_results_and_from_a_file(tmp_path, part):
    video, frame = video_with_gaps(), np.zeros((144, 192), np.uint8)
    history = load_tracks(save(tmp_path / "tracks.npz", video))
    assert video[5].returned.any()
    np.testing.assert_array_equal(
        draw_tracks(frame, video[part]), draw_tracks(frame, history[part])
    )


def test_loaded_tracks_are_drawn_whole_or_by_the_slice(tmp_path):
    video = [tracks([7], [[x, 20]], ages=[age]) for age, x in enumerate((10, 30, 50, 70))]
    history = load_tracks(save(tmp_path / "tracks.npz", video))
    assert lit(draw_tracks(BLACK, history))[20, 10:65].all()
    drawn = lit(draw_tracks(BLACK, history[2:3]))[20]
    assert drawn[30:45].all() and not drawn[:28].any() and not drawn[55:].any()


def test_colour_follows_the_id_and_not_the_row():
    first = draw_tracks(BLACK, tracks([3, 4], [[10, 10], [40, 40]]))
    second = draw_tracks(BLACK, tracks([2**40, 3], [[10, 10], [40, 40]]))
    assert first[10, 10].tolist() == second[40, 40].tolist() != first[40, 40].tolist()


def test_colour_by_age_goes_from_red_by_green_to_blue():
    aged = tracks([1, 2, 3, 4], [[x, 10] for x in (10, 30, 50, 70)], ages=[0, 15, 100, 10**6])
    colours = draw_tracks(BLACK, aged, color="age")[10, 10::20]
    assert colours.argmax(axis=1).tolist() == [2, 1, 0, 0]
    assert colours[2].tolist() == colours[3].tolist()


def test_one_colour_is_used_as_given():
    pictures = (
        draw_tracks(BLACK, tracks([1], [[20, 10]]), color=(1, 2, 250)),
        draw_keypoints(RGB, [[20, 10]], color=np.uint8([1, 2, 250]), channels="rgb"),
    )
    assert [picture[10, 20].tolist() for picture in pictures] == [[1, 2, 250]] * 2


def test_a_keypoint_shows_its_size_and_its_angle_if_it_has_one():
    down, none = (lit(draw_keypoints(BLACK, [cv2.KeyPoint(40, 30, 40, a)])) for a in (90, -1))
    for drawn in (down, none):
        assert drawn[30, [20, 40, 60]].all() and drawn[[10, 50], 40].all()
        assert not drawn[13:26, 40].any() and not drawn[30, 45:57].any()
    assert down[36:50, 40].all() and not none[36:47, 40].any()


def test_lost_points_are_left_out():
    columns = {"points": np.float32([[10, 10], [40, 40]]), "found": np.array([True, False])}
    drawn = lit(draw_keypoints(BLACK, Flow(columns, 2)))
    assert drawn[10, 10] and not drawn[20:].any()


def test_images_of_different_sizes_and_kinds_are_joined():
    picture = draw_matches(BLACK[:30, :20], PIL.Image.fromarray(RGB), ([[5, 5]], [[30, 5]]))
    assert picture.shape == (60, 100, 3) and not picture[12:, :20].any()
    np.testing.assert_array_equal(picture[12:, 20:], BGR[12:])
    assert picture[5, 5].tolist() == picture[5, 50].tolist() != [0, 0, 0]


@pytest.mark.parametrize("inliers", [[True, False], np.uint8([[255], [0]])])
def test_inliers_are_green_and_lie_over_the_red_outliers(inliers):
    pair = [[10, 30], [10, 10]], [[70, 30], [70, 50]]
    picture = draw_matches(BLACK, BLACK, pair, inliers)
    assert picture[[30, 10, 30], [10, 10, 80]].argmax(axis=1).tolist() == [1, 2, 1]


def bare_matches():
    return match_descriptors(BLACK[:2, :32], BLACK[:2, :32], backend="cpu")


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: draw_tracks(BLACK, np.zeros((4, 2))), TypeError, "tracks.*not ndarray"),
        (lambda: draw_tracks(BLACK, [None]), TypeError, "tracks.*not NoneType"),
        (lambda: draw_tracks(BLACK, tracks([], []), color="red"), ValueError, "'id', 'age' or"),
        (lambda: draw_keypoints(BLACK, [], color=(0, 0, 256)), ValueError, "color must be"),
        (lambda: draw_keypoints(BLACK, np.zeros((4, 3))), ValueError, "keypoints has shape"),
        (lambda: draw_matches(BLACK, BLACK, bare_matches()), ValueError, "bare descriptors"),
        (lambda: draw_matches(BLACK, BLACK, [cv2.DMatch()] * 3), TypeError, "or a pair"),
        (lambda: draw_matches(BLACK, BLACK, (WILD, WILD[1:])), ValueError, "4 points but .* 3"),
        (lambda: draw_matches(BLACK, BLACK, (WILD, WILD), [1]), ValueError, "each of 4 matches"),
    ],
)
def test_bad_arguments_are_named(call, error, message):
    with pytest.raises(error, match=message):
        call()
