"""Boxes on rendered objects, against their true boxes.

These clips are too long for the emulator. test_boxes.py holds its kernels to the CPU's answers.
"""

import itertools

import numpy as np
import pytest

from tests.support import scenes
from tests.support.box_scenes import PATTERNS, Sprite, iou, pattern, render, spinning
from tracker import BoxTracker

pytestmark = [
    pytest.mark.parametrize("rig", ["cpu", "cuda"], indirect=True),
    pytest.mark.usefixtures("rig"),
]

MOVER = Sprite((60, 60), (50, 50), (2, 1))
SITTER = Sprite((150, 80), (44, 44))
WALL = Sprite((60, 90), (110, 150), texture="grass")

# The first sprite is the object. Then come the frames, and the size of its box beside its own.
KEPT = {
    "doubling": ([MOVER._replace(size=(40, 40), growth=2 ** (1 / 60))], 61, 1),
    "halving": ([MOVER._replace(size=(80, 70), growth=0.5 ** (1 / 60))], 61, 1),
    "doubling quickly": ([MOVER._replace(growth=2 ** (1 / 15))], 16, 1),
    "turning": ([MOVER._replace(turn=2)], 30, 1),
    "fast": ([MOVER._replace(velocity=(14, 4))], 11, 1),
    "small": ([Sprite((30, 40), (15, 15), (2.3, 1.2))], 61, 1),
    "small and fast": ([Sprite((30, 40), (15, 15), (5, 2))], 30, 1),
    "loose": ([MOVER], 30, 1.8),
    "loose and slow": ([MOVER._replace(velocity=(0.4, 0.2))], 50, 1.5),
    "walking": ([Sprite((40, 80), (30, 80), (2.5, 0.3), stride=12)], 61, 1.2),
    "behind a pole": ([MOVER, WALL._replace(centre=(110, 90), size=(16, 170))], 55, 1),
    "half hidden": ([SITTER, Sprite((80, 115), (70, 70), (3, 0), texture="grass")], 45, 1),
}
# With the first frame in which it may be lost, and the first by which it must be.
HIDDEN = {
    "going behind a wall": ([MOVER, WALL._replace(centre=(160, 90))], 22, 36),
    "covered": ([SITTER, WALL._replace(velocity=(2, 0))], 17, 30),
    "covered slowly": ([SITTER, WALL._replace(centre=(70, 90), velocity=(0.6, 0))], 40, 79),
    "covered quickly": ([SITTER, WALL._replace(velocity=(9, 0))], 4, 8),
    "covered by a blank": ([SITTER, WALL._replace(velocity=(2, 0), texture=90)], 17, 30),
    "leaving the frame": ([SITTER._replace(centre=(190, 80), velocity=(3, 0))], 16, 25),
}


def carried(frames, boxes):
    """Return boxes (frames, N, 4), confidences and lost flags, from one detection."""
    tracker = BoxTracker()
    results = [tracker.update(frames[0], boxes), *map(tracker.update, frames[1:])]
    return [np.array([getattr(r, f) for r in results]) for f in ("boxes", "confidences", "lost")]


def path(sprite, count, looseness=1):
    return np.array([sprite.box(time, looseness) for time in range(count)])


@pytest.mark.parametrize(("sprites", "count", "looseness"), KEPT.values(), ids=KEPT)
def test_a_box_stays_on_its_object(sprites, count, looseness):
    truth = path(sprites[0], count, looseness)
    boxes, _, lost = carried(render(sprites, count), truth[0])
    assert not lost.any() and iou(boxes[:, 0], truth).min() > 0.8


@pytest.mark.parametrize(("sprites", "soonest", "latest"), HIDDEN.values(), ids=HIDDEN)
def test_a_hidden_box_is_lost_before_it_slides(sprites, soonest, latest):
    truth = path(sprites[0], latest + 2)
    boxes, confidences, lost = (a[:, 0] for a in carried(render(sprites, latest + 2), truth[0]))
    end = lost.argmax()
    assert soonest <= end <= latest and lost[end:].all()
    assert iou(boxes[:end], truth[:end]).min() > 0.85
    assert confidences[1] > 0.9 and 0 < confidences[end - 1] < 0.7 and not confidences[end:].any()
    assert (boxes[end:] == boxes[end - 1]).all()


def least_iou(sprites, count, looseness=1, **scene):
    """Return it for the frames before the first sprite's box is lost, and whether it is."""
    truth = path(sprites[0], count, looseness)
    boxes, _, lost = (a[:, 0] for a in carried(render(sprites, count, **scene), truth[0]))
    return iou(boxes, truth)[~lost].min(initial=1), lost.any()


def crossing(random, speed, count, size, **named):
    """A sprite that passes the frame's middle in any direction, and a scene for it."""
    angle = random.uniform(0, 2 * np.pi)
    velocity = speed * np.array([np.cos(angle), np.sin(angle)])
    scene = {
        "background": random.choice(["gravel", "grass", "brick", "camera"]),
        "noise": random.choice([0, 1.5, 4]),
        "pan": random.integers(0, 3, 2) * random.integers(2),
    }
    return Sprite((120, 90) - velocity * (count - 1) / 2, size, velocity, **named), scene


def test_a_box_does_not_slip_on_a_pattern():
    random, results = np.random.default_rng(0), []
    for kind, period, speed in itertools.product(PATTERNS, (4, 7, 12, 32), (3, 13, 24)):
        size, texture = random.integers(44, 76, 2), pattern(kind, period)
        sprite, scene = crossing(random, speed, 5, size, texture=texture)
        results.append(least_iou([sprite], 5, **scene))
    ious, lost = np.transpose(results)
    assert ious.min() > 0.6 and np.median(ious) > 0.95 and lost.mean() <= 0.05


@pytest.mark.parametrize(("speed", "lost"), [(0, False), (2, False), (13, True)])
def test_on_wallpaper_only_a_slow_box_is_followed(speed, lost):
    sprite = Sprite((120, 90), (50, 50), (speed, 0))
    wallpaper = sprite._replace(size=(400, 200), texture=pattern("checks", 8))
    overlap, was_lost = least_iou([sprite, wallpaper], 4)
    assert overlap > 0.95 and was_lost == lost


def test_a_box_follows_a_plain_object():
    random, results = np.random.default_rng(0), []
    textures = 30, 128, 230, lambda x, y, time: 170 + 0.3 * x
    for texture, oval, speed in itertools.product(textures, (False, True), (0.5, 4, 15)):
        count, size = 24 if speed < 1 else 7, random.integers(30, 76, 2)
        sprite, scene = crossing(random, speed, count, size, texture=texture, oval=oval)
        results.append(least_iou([sprite], count, random.choice([1, 1.2]), **scene))
    ious, lost = np.transpose(results)
    # One may be lost, where it lies on its own grey.
    assert ious.min() > 0.8 and np.median(ious) > 0.9 and lost.sum() <= 1


@pytest.mark.parametrize(
    ("sprite", "shape"),
    [
        (MOVER._replace(size=(40, 40), growth=1.02), (180, 240)),
        (MOVER._replace(size=(70, 70), growth=0.98), (180, 240)),
        (Sprite((180, 200), (300, 300), (4, 1)), (420, 480)),
    ],
    ids=["growing", "shrinking", "large"],
)
def test_a_plain_box_keeps_to_its_objects_size(sprite, shape):
    overlap, lost = least_iou([sprite._replace(texture=220, oval=True)], 20, shape=shape)
    assert overlap > 0.75 and not lost


@pytest.mark.parametrize(
    ("name", "radius", "degrees", "ball", "velocity"),
    [
        ("astronaut", 50, 2, False, (0, 0)),
        ("grass", 35, -1.5, False, (0, 0)),
        ("camera", 45, -3, False, (0, 1)),
        ("gravel", 50, 3, True, (0, 0)),
    ],
)
def test_a_box_stays_on_an_object_that_turns(name, radius, degrees, ball, velocity):
    texture = spinning(name, radius, degrees, ball)
    sprite = Sprite((120, 75), (2 * radius,) * 2, velocity, texture=texture, oval=ball)
    overlap, lost = least_iou([sprite], 31)
    assert overlap > 0.68 and not lost


@pytest.mark.parametrize(
    ("own", "walls", "pan"),
    [
        ((-3, 0), (0, 0), (0, 0)),
        ((0, 2), (0, 0), (0, 0)),
        ((0, 0), (2, 0), (0, 0)),
        ((-2, -1), (1, -1), (2, 1)),
    ],
    ids=["coming out", "passing along", "uncovered", "uncovered in a pan"],
)
def test_a_box_that_is_detected_half_hidden_follows_its_object(own, walls, pan):
    sprite = Sprite((120, 80), (64, 64), own)
    wall = WALL._replace(centre=(160, 90), size=(80, 150), velocity=walls)
    overlap, lost = least_iou([sprite, wall], 12, pan=pan)
    assert overlap > 0.9 and not lost


def test_a_box_that_is_detected_mostly_hidden_does_not_follow_the_occluder():
    results = []
    motions = ((-3, 0), (0, 0)), ((0, 0), (3, 0)), ((-2, 0), (2, 0))
    for texture, (own, walls) in itertools.product(("astronaut", "brick", 200), motions):
        sprite = Sprite((110, 80), (64, 64), own, texture=texture)
        wall = WALL._replace(centre=(142, 90), size=(80, 150), velocity=walls)
        results.append(least_iou([sprite, wall], 9))
    assert min(overlap for overlap, _ in results) > 0.6


@pytest.mark.parametrize("velocity", [(3, 0), (0, -4), (-2, 2)])
@pytest.mark.parametrize(("centre", "size"), [((136, 104), (26, 56)), ((112, 90), (14, 90))])
def test_a_passer_by_that_was_in_a_parked_objects_box_does_not_take_it_along(
    centre, size, velocity
):
    parked = Sprite((120, 90), (80, 70), texture="camera")
    assert least_iou([parked, Sprite(centre, size, velocity, texture="grass")], 8)[0] > 0.85


def test_a_box_passes_behind_a_pole_on_a_blank_background():
    blank, pole = Sprite((120, 90), (240, 180), texture=100), WALL._replace(size=(14, 170))
    sprite = Sprite((70, 90), (56, 56), (4, 0), oval=True)
    overlap, lost = least_iou([sprite, blank, sprite, pole._replace(centre=(120, 90))], 20)
    assert overlap > 0.95 and not lost


@pytest.mark.parametrize(("name", "ball"), [("grass", False), ("camera", True), ("gravel", True)])
@pytest.mark.parametrize("degrees", [5, -7])
def test_a_box_that_slides_off_a_quickly_turning_object_is_lost(name, ball, degrees):
    blank = Sprite((120, 90), (240, 180), texture=60)
    sprite = Sprite((120, 90), (100, 100), texture=spinning(name, 50, degrees, ball), oval=ball)
    assert least_iou([sprite, blank, sprite], 13)[0] > 0.55


def id_at_the_end(frames, first, last):
    tracker = BoxTracker()
    results = [tracker.update(frames[0], first), *map(tracker.update, frames[1:-1])]
    assert results[-1].lost[0]
    return tracker.update(frames[-1], last).ids[0]


@pytest.mark.parametrize("direction", [(1, 0), (-1, 0), (0, 1), (0, -1)])
def test_an_object_that_has_left_gives_its_id_to_no_twin(direction):
    edge = np.array([120, 90]) * np.add(direction, 1)
    sprite = Sprite(edge - np.multiply(direction, 30), (44, 44), np.multiply(direction, 8))
    frames = render([sprite], 14)
    # A detector that sees the whole of it, where the first was lost.
    assert id_at_the_end(frames + frames[2:3], sprite.box(0), sprite.box(2)) == 1


@pytest.mark.parametrize(("first", "second"), [("astronaut", "grass"), ("grass", "camera")])
def test_a_box_that_leaves_does_not_pass_to_the_next_object_in_line(first, second):
    leader = Sprite((200, 90), (60, 60), (6, 0), texture=first)
    follower = leader._replace(centre=(135, 90), texture=second)
    assert id_at_the_end(render([leader, follower], 15), leader.box(0), follower.box(14)) == 1


@pytest.mark.parametrize("absence", [1, 30])
def test_a_lost_box_gives_its_id_only_to_its_own_object(absence):
    textures = "astronaut", "camera", "brick", 40, 220, pattern("checks", 8)
    views, empty = [render([SITTER._replace(texture=t)], 1) for t in textures], render([], 1)
    box = SITTER.box(0)
    for first, last in itertools.product(range(len(views)), repeat=2):
        if absence == 1 or abs(first - last) < 2:
            frames = views[first] + empty * absence + views[last]
            assert (id_at_the_end(frames, box, np.add(box, (2, -2, 3, 1))) == 0) == (first == last)


def test_overlapping_boxes_keep_to_their_own_objects():
    sprites = [MOVER, Sprite((170, 115), (50, 50), (-2, 0), texture="camera")]
    truth = np.stack([path(sprite, 45) for sprite in sprites], axis=1)
    assert iou(truth[:, 0], truth[:, 1]).max() > 0.25
    boxes, _, lost = carried(render(sprites, 45), truth[0])
    assert not lost.any() and iou(boxes, truth).min() > 0.85


@pytest.mark.parametrize("sprite", [MOVER, KEPT["walking"][0][0]], ids=["rigid", "walking"])
def test_a_loose_box_leaves_with_an_object_that_was_at_rest(sprite):
    frames = render([sprite], 20)
    boxes, _, lost = carried(frames[:1] * 15 + frames, sprite.box(0, 1.4))
    assert not lost.any() and iou(boxes[-1, 0], sprite.box(19, 1.4)) > 0.85


def test_a_box_as_large_as_the_frame():
    boxes, _, lost = carried(scenes.pan(12, (5, 3), (400, 440), "camera"), [0, 0, 440, 400])
    assert not lost.any()
    np.testing.assert_allclose(boxes[-1, 0], [-55, -33, 385, 367], atol=1)


def test_small_boxes_follow_a_jolt_of_the_camera():
    corners = np.random.default_rng(0).uniform(60, 200, (20, 2))
    given = np.hstack([corners, corners + 20])
    boxes, _, lost = carried(scenes.pan(2, (24, 12), (300, 300)), given)
    assert lost.sum() <= 1
    np.testing.assert_allclose(boxes[1, ~lost[1]], given[~lost[1]] - [24, 12] * 2, atol=0.3)


EXPOSURES = {
    "darker": lambda frame: frame * 0.6,
    "brighter": lambda frame: frame * 1.5,
    "offset": lambda frame: frame + 45,
    "gamma": lambda frame: 255 * (frame / 255) ** 1.7,
    "contrast": lambda frame: 128 + (frame - 128) * 0.6,
}


@pytest.mark.parametrize("change", EXPOSURES.values(), ids=EXPOSURES)
@pytest.mark.parametrize(("texture", "least_iou"), [("astronaut", 0.95), (170, 0.85)])
def test_a_sudden_change_of_exposure(change, texture, least_iou):
    frames = render([MOVER._replace(texture=texture)], 8)
    frames[4:] = [np.uint8(change(np.float32(frame)).clip(0, 255)) for frame in frames[4:]]
    boxes, _, lost = carried(frames, MOVER.box(0))
    assert not lost.any() and iou(boxes[-1, 0], MOVER.box(7)) > least_iou


@pytest.mark.parametrize(("side", "max_kept"), [(15, 0.05), (30, 0.02), (80, 0)])
def test_a_cut_loses_the_boxes(side, max_kept):
    names = ["astronaut", "camera", "gravel", "grass", "brick"]
    photos, corners = [scenes.photo(name)[:300, :300] for name in names], scenes.noise((40, 2))
    given = np.hstack([corners * 0.8, corners * 0.8 + side])
    kept = [~carried([photos[i - 1], photos[i]], given)[2][1] for i in range(len(photos))]
    assert np.mean(kept) <= max_kept


def test_a_box_of_sensor_noise_is_lost_in_the_next_frame():
    blank = Sprite((120, 90), (150, 150), texture=120)
    assert carried(render([blank], 2, noise=3), blank.box(0, 0.5))[2][1].all()
