"""`add` and `drop` on the GPU: queued behind the frame, and with the CPU back end's outcome."""

import numpy as np
import pytest

from tests.support import scenes
from tracker import BatchTracker, FeatureTracker, memory_stats, release_memory

FRAME = scenes.pan(1, shape=(60, 80))[0]
HALF_HIDDEN = np.where(np.arange(80) < 40, FRAME, 128).astype(np.uint8)


def same(first, second):
    for name in ("ids", "ages", "lost_ids", "lost_reasons", "remembered_ids"):
        np.testing.assert_array_equal(getattr(first, name, 0), getattr(second, name, 0), name)
    np.testing.assert_allclose(first.points, second.points, atol=0.01)


def test_a_mask_has_a_row_for_each_of_the_last_results(rig, put):
    klt = FeatureTracker(200)
    first = klt.update(FRAME)
    assert 8 < len(first) < 200
    klt.drop(first.ids[:2])
    klt.add([[-5, -5]])  # which the next frame loses
    klt.drop(put(first.ids == 5))  # whose rows the edits have not moved
    klt.drop(put(np.arange(400) >= 2 * len(first) - 2)[::2])  # padded, where it is true as well
    klt.drop(put((first.ids == 7)[:, None]))  # as cv2 gives its masks
    assert klt.update(FRAME).lost_ids.tolist() == [0, 1, 5, len(first) - 1, 7, len(first)]
    for bad in np.ones(3, bool), np.ones((200, 2), bool), np.True_:
        with pytest.raises(ValueError, match=r"mask of shape .* the last result has \d+ tracks"):
            klt.drop(put(bad))


def test_a_mask_before_any_frame_drops_nothing(rig):
    klt = FeatureTracker(3, detector=None)
    klt.add([[20, 20], [30, 30]])
    klt.drop(np.ones(3, bool))
    assert len(klt.update(FRAME)) == 2


@pytest.mark.parametrize("given", ["list", "ids", "mask", "result", "added"])
def test_edits_do_not_wait_for_the_frame(fresh, mode, given):
    klt, frame = FeatureTracker(6, mode=mode, detector=None), fresh.to_device(FRAME)
    ids, mask = fresh.to_device(np.int32([0, 1])), fresh.to_device(np.arange(6) < 2)
    klt.add([[20, 20], [40, 30]])
    klt.warm_up(frame)
    klt.update(frame), klt.update(frame).wait()
    fresh.spy.calls.clear()
    with fresh.stalled():
        tracks = klt.update(frame)
        if given == "added":
            assert klt.add(np.full((6, 2), 30)).tolist() == list(range(2, 8))
        else:
            klt.drop({"list": [0, 1], "ids": ids, "mask": mask, "result": tracks}[given])
        after = klt.update(frame)
        assert fresh.spy.waits == fresh.spy.calls["build_graph"] == 0
    assert (len(tracks), after.lost_ids.tolist()) == (2, [0, 1])


@pytest.mark.parametrize("detector", ["harris", None])
def test_a_reset_after_edits_holds_no_memory_and_ignores_an_old_mask(fresh, detector):
    klt = FeatureTracker(200, detector=detector)
    klt.add([[20, 20]])
    mask = np.ones(len(klt.update(FRAME)), bool)
    klt.drop([0])
    (last,) = klt.add([[30, 30]])
    klt.reset()
    release_memory()
    assert memory_stats().device_reserved == 0
    assert klt.add([[20, 20]]).tolist() == [last + 1]
    klt.drop(mask)
    assert klt.update(FRAME).ids[0] == last + 1


def test_ids_may_be_overwritten_as_drop_returns(gpu):
    klt = FeatureTracker(8)
    klt.update(FRAME)
    on_host, on_device = np.int64([1]), gpu.to_device(np.int64([2]))
    klt.drop(on_host), klt.drop(on_device)
    on_host.fill(5), on_device.fill(6)
    assert klt.update(FRAME).lost_ids.tolist() == [1, 2]


@pytest.mark.parametrize("seed", range(3))
def test_any_run_of_edits_ends_as_on_the_cpu(gpu, mode, seed):
    rng, settings = np.random.default_rng(seed), {"mode": mode, "max_level": 0, "min_distance": 6}
    ours, twin = FeatureTracker(12, **settings), FeatureTracker(12, **settings, backend="cpu")
    corners = FeatureTracker(40, **settings, backend="cpu").update(FRAME).points
    for frame in FRAME, FRAME, HALF_HIDDEN, HALF_HIDDEN, FRAME, FRAME:
        tracks = twin.update(frame)
        same(ours.update(frame), tracks)
        known = np.concatenate([tracks.ids, getattr(tracks, "remembered_ids", tracks.ids)])
        for kind in rng.integers(3, size=4):
            if kind == 0:
                points = rng.permutation(corners[corners[:, 0] < 25])[: rng.integers(1, 8)]
                known = np.append(known, given := twin.add(points))
                np.testing.assert_array_equal(ours.add(points), given)
            else:
                doomed = rng.choice(known, 2) if kind == 1 else rng.random(len(tracks)) < 0.2
                twin.drop(doomed), ours.drop(gpu.to_device(doomed))


def test_more_rows_than_a_block_has_threads(gpu):
    points = np.random.default_rng(0).uniform(20, 40, (2500, 2))
    results = []
    for backend in "cpu", "cuda":
        klt = FeatureTracker(2500, backend=backend)
        klt.add(points)
        first = klt.update(FRAME)
        klt.drop(first.ids % 3 == 0), klt.add(points[:1000]), klt.add(points[:1400])
        klt.drop(np.arange(4000)[::-7]), klt.drop(np.arange(3000, 4800))  # which bars too many
        state = klt._engine.get_state()
        results.append([state.ids, state.points, state.removed_ids, state.next_id])
        results[-1] += [state.removed_reasons, *state.barred]
    np.testing.assert_equal(*results)
    assert len(state.barred.points) == 2500


def test_each_camera_of_a_batch_is_edited_alone(rig, put):
    batch = BatchTracker(18, 5, max_level=0)  # in two groups
    batch.update([FRAME[:32, :48]] * 18)
    batch.drop(1, put(np.arange(5) == 2)), batch.drop(17, put(np.int64([0, 3])))
    assert batch.add(16, [[20, 20]]).tolist() == [5]
    lost = [tracks.lost_ids.tolist() for tracks in batch.update([FRAME[:32, :48]] * 18)]
    assert lost[16][0] == 4
    assert {i: ids for i, ids in enumerate(lost) if ids and i != 16} == {1: [2], 17: [0, 3]}
