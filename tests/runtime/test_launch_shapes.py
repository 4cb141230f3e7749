"""A plan's shape follows the GPU, the count and nearby sizes, and no result may show it."""

import numpy as np
import pytest

from tests.support import oracle, scenes
from tests.support.calls import digest
from tracker import FeatureTracker, detect_corners, detect_fast, detect_orb

PHOTO = scenes.pan(1, shape=(256, 256))[0]
SIZES = [(256, 256), (129, 144), (200, 131), (131, 255), (256, 256), (129, 144)]
DETECTIONS = {
    "corners": (detect_corners, {"max_features": 50}),
    "wide block": (detect_corners, {"max_features": 50, "block_size": 7, "subpixel": True}),
    "grid": (detect_corners, {"max_features": 50, "grid": (3, 2)}),
    "fast": (detect_fast, {}),
    "capped fast": (detect_fast, {"max_features": 50, "grid": (2, 3)}),
}


@pytest.mark.parametrize("place", ["host", "masked", "device"])
@pytest.mark.parametrize("name", DETECTIONS)
def test_nearby_sizes_share_a_plan(gpu, name, place):
    detect, settings = DETECTIONS[name]
    gpu.runtime.context().shed()
    built = gpu.spy.calls["build_graph"]
    for height, width in SIZES:
        crop = PHOTO[-height:, :width]
        given = settings | (
            {"mask": scenes.checkerboard(crop.shape, 30)} if place == "masked" else {}
        )
        found = detect(gpu.to_device(crop.copy()) if place == "device" else crop, **given)
        expected = detect(crop, **given, backend="cpu")
        np.testing.assert_allclose(found.points, expected.points, atol=0.01)
    # Rows of whole vectors may be read in place, which is another plan.
    assert gpu.spy.calls["build_graph"] - built <= (
        1 if name in ("wide block", "capped fast") else 2
    )


def test_the_size_of_the_gpu_changes_no_byte(fresh, monkeypatch):
    frames, digests = scenes.pan(3, shape=(240, 420)), set()
    for count in 1, 200:
        monkeypatch.setattr(fresh.spy.real, "multiprocessors", count)
        fresh.runtime.context().shed()
        results = [orb := detect_orb(frames[0], 60), detect_corners(frames[0], 60, block_size=4)]
        for mode in "classic", "robust":
            klt = FeatureTracker(20, mode=mode)
            klt.update(frames[0]), klt.drop([3])
            results += klt.update(frames[1]), klt.update(frames[2])
        digests.add(digest(*results))
    assert len(digests) == 1
    np.testing.assert_array_equal(orb.descriptors, oracle.orb(frames[0], 60)["descriptors"])


def test_many_tracks_are_thinned_as_a_few_are(gpu, mode, monkeypatch):
    """A zoom out brings tracks together."""
    frames, digests = [scenes.warped(PHOTO[:96, :128], 0, 0.94**i, (0, 0)) for i in range(4)], set()
    for many in 0, 10_000:
        for module in "workspace", "robust":
            monkeypatch.setattr(f"tracker._cuda.track.{module}.MANY_TRACKS", many)
        klt = FeatureTracker(70, mode=mode, max_level=1, min_distance=6)
        first = klt.update(frames[0])
        klt.add(np.vstack([first.points[:5] + 1, first.points[:2] + 1]))
        results = [klt.update(frame) for frame in frames]
        assert results[0].lost_ids.tolist()[-5:] == [0, 1, 2, 3, 4]
        digests.add(digest(*results))
    assert len(digests) == 1
