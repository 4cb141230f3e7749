"""On a repeated pattern, a track is kept only with evidence for its copy, and its score says so."""

import itertools

import numpy as np
import pytest

from tests.support import patterns
from tests.support.patterns import Scene
from tracker import BatchTracker, FeatureTracker

SIZE = (176, 144)
PERIODS, STEPS = (4, 6.5, 11, 19, 32), (0, 2, 7, 13, 24)


def robust(**options):
    return FeatureTracker(30, mode="robust", **options)


def share(flags):
    return flags.sum() / max(len(flags), 1)


@pytest.mark.parametrize("kind", patterns.DISTINCT + patterns.EXACT)
def test_no_period_and_step_leaves_robust_mode_more_wrong_than_classic(rig, kind):
    rng, confident, right = np.random.default_rng(list(kind.__name__.encode())), [], []
    for index, period in enumerate(PERIODS):
        scene = Scene.of(kind, period, SIZE, 50, index)
        for step in STEPS:
            angle, noise, turn = rng.uniform(0, 2 * np.pi), rng.choice([0, 2]), rng.choice([0, 0.3])
            if rig.name == "emulator" and (period, step) not in ((11, 24), (32, 2)):
                continue
            film = scene.film(step * np.array([np.cos(angle), np.sin(angle)]), 3, noise, turn)
            wrong, scores = film.steps(robust())
            classic, _ = film.steps(FeatureTracker(30, backend="cpu"))
            # Exact copies give the same frames for a step and for that less a period. So where
            # classic mode keeps no track, and has no share, only the scores can be judged.
            if len(classic) or kind in patterns.DISTINCT:
                assert share(wrong) <= share(classic) + 0.02, (period, step)
            confident.append(wrong[scores > 0.9])
            right.append([(~wrong).sum(), (~classic).sum()])
    assert share(np.concatenate(confident)) < 0.03
    ours, theirs = np.sum(right, axis=0)
    assert ours > (theirs if kind in patterns.DISTINCT else 0)


def test_a_patterned_card_is_followed_across_a_still_scene_by_whole_periods(rig):
    scene = Scene.of(patterns.tiles, 8, (320, 240), 40)
    film = scene.film((16, 0), 3, 1, card=(40, 40, 220, 200), backdrop=(0, 0))
    wrong, _ = film.steps(robust())
    assert len(wrong) > 30 and share(wrong) < 0.05


def test_exact_copies_are_followed_only_by_small_or_predicted_steps_and_score_less(rig):
    scene = Scene.of(patterns.board, 16, SIZE, 50)
    wrong, scores = scene.film((1, 0.5), 3, 1).steps(robust())
    assert len(wrong) > 40 and not wrong.any() and scores.max() == np.float32(0.85)
    assert len(scene.film((1, 0.5), 2, 1).steps(robust(min_score=0.9))[0]) == 0

    first, second = scene.film((21, 0), 2, 1).frames
    for predicted, least in (None, 0), ([[1, 0, 20], [0, 1, 0], [0, 0, 1]], 15):
        klt = robust()
        klt.update(first)
        tracks = klt.update(second, predicted=predicted)
        steps = (tracks.points - tracks.previous)[tracks.ages > 0]
        assert len(steps) >= least and (np.abs(steps - (21, 0)) < 0.3).all()


@pytest.mark.parametrize("kind", [patterns.net, patterns.board, patterns.photograph])
def test_identical_frames_move_no_track_whatever_came_before(rig, kind):
    """The steps before are of a whole period, so the same again would also match."""
    frames, klt = Scene.of(kind, 8, SIZE, 50, 2).film((8, 0.5), 3).frames, robust()
    for frame in frames:
        before = klt.update(frame, predicted=[[1, 0, 8], [0, 1, 0], [0, 0, 1]])
    for predicted in None, [[1, 0, 8], [0, 1, 0], [0, 0, 1]]:
        tracks = klt.update(frames[-1], predicted=predicted)
        _, rows, later = np.intersect1d(before.ids, tracks.ids, return_indices=True)
        assert len(rows) > 20 and (tracks.points[later] == before.points[rows]).all()


def test_a_lone_point_on_a_net_keeps_its_knot_when_the_motion_turns_back(rig):
    scene, klt = Scene.of(patterns.net, 8, SIZE, 50, 2), robust(detector=None)
    klt.add([[79, 71]])
    for place in itertools.accumulate([0, 22, 22, -19, -6]):
        frame = np.uint8(scene.view(scene.pattern, np.c_[np.eye(2), (place, 0)]))
        tracks = klt.update(frame)
        assert np.abs(tracks.points - (79 + place, 71)).max() < 0.3 and tracks.scores[0] > 0.9


def test_each_camera_of_a_batch_has_its_own_evidence(rig):
    kinds = patterns.net, patterns.photograph, patterns.board
    films = [Scene.of(kind, 8, SIZE, 50, 2).film((6, 1), 3, 1).frames for kind in kinds]
    batch, lone = BatchTracker(3, max_features=30, mode="robust"), [robust() for _ in kinds]
    for frames in zip(*films, strict=True):
        result = batch.update(np.array(frames))
        for tracks, klt, frame in zip(result, lone, frames, strict=True):
            expected = klt.update(frame)
            for field in "ids", "points", "scores":
                assert np.array_equal(getattr(tracks, field), getattr(expected, field))


@pytest.mark.parametrize(("step", "backdrop"), [((7, 1), (0, 0)), ((0, 0), (9, 0))])
def test_a_small_patterned_object_keeps_a_motion_of_its_own(rig, step, backdrop):
    scene = Scene.of(patterns.tiles, 10, (256, 192), 40, 2)
    film = scene.film(step, 3, 1, card=(80, 60, 160, 140), backdrop=backdrop)
    wrong, _ = film.steps(FeatureTracker(100, mode="robust"))
    classic, _ = film.steps(FeatureTracker(100))
    assert (~wrong).sum() > max((~classic).sum(), 30) and share(wrong) < share(classic)
