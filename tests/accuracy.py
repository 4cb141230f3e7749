"""Print how well each mode tracks, beside the loop that an application writes with OpenCV.

python -m tests.accuracy                        rendered clips, where the truth is known
python -m tests.accuracy --lag 5 VIDEO ...      real footage of a rigid scene
python -m tests.accuracy --covariances          their calibration, on rendered clips
"""

import argparse
import contextlib
import functools
from concurrent.futures import ThreadPoolExecutor

import cv2
import numpy as np

from tests.support import clips
from tracker import FeatureTracker, read_video
from tracker._cli.bench.opencv_loop import OpenCVTracker

PHOTOS = ("astronaut", "camera", "chelsea")
LENGTHS = dict.fromkeys(clips.KINDS, 100) | {"jumps": 40, "drive": 40}
TRACKERS = {
    "OpenCV": OpenCVTracker,
    "classic": FeatureTracker,
    "robust": lambda features: FeatureTracker(features, mode="robust"),
}


def epipolar_score(results, lag):
    """Fit one epipolar geometry to each two frames `lag` apart, and measure their tracks by it.

    Returns the mean number within a pixel of it, the share beyond, and the median distance.
    """
    distances = []
    for before, after in zip(results, results[lag:], strict=False):
        _, rows, later = np.intersect1d(before.ids, after.ids, return_indices=True)
        starts, ends = before.points[rows], after.points[later]
        matrix = None
        with contextlib.suppress(cv2.error):  # too few points, or a camera that has not moved
            matrix, _ = cv2.findFundamentalMat(starts, ends, cv2.USAC_ACCURATE, 1.0, 0.999)
        if matrix is None or len(rows) < 20:
            distances.append(np.full(len(rows), np.inf))
        else:
            a, b, c = cv2.computeCorrespondEpilines(starts, 1, matrix).reshape(-1, 3).T
            distances.append(np.abs(a * ends[:, 0] + b * ends[:, 1] + c))
    every = np.concatenate(distances)
    return (every <= 1).sum() / len(distances), (every > 1).mean(), np.median(every)


def rendered(kind, seed):
    def render(index):
        return clips.KINDS[kind](PHOTOS[index], LENGTHS[kind], (640, 480), seed + index)

    with ThreadPoolExecutor() as pool:
        films = list(pool.map(render, range(len(PHOTOS))))
    for name, make in TRACKERS.items():
        scores = [clips.score(clip, list(map(make(300).update, clip.frames))) for clip in films]
        error, wrong, kept, right = np.mean(scores, axis=0)
        shares = f"wrong {wrong:5.1%}  kept {kept:4.0%}"
        print(f"{kind:10} {name:8} error {error:5.2f} px  {shares}  right {right:3.0f}")


def calibrated(seed):
    names = "coins", "chelsea", "text", "page"  # none was used to fit the factors
    for noise in 1, 2, 4, 8:
        films = [clips.steady(n, 40, (640, 480), seed + i, noise) for i, n in enumerate(names)]
        for mode in "classic", "robust":
            make = functools.partial(FeatureTracker, 300, mode=mode, covariance=True)
            inside, spread = clips.calibration(make, films)
            print(f"noise {noise} {mode:8} inside {inside:.1%}  spread {spread:.1f}")


def filmed(path, lag):
    frames = [cv2.cvtColor(f, cv2.COLOR_BGR2GRAY) if f.ndim == 3 else f for f in read_video(path)]
    for name, make in TRACKERS.items():
        agree, stray, residual = epipolar_score(list(map(make(500).update, frames)), lag)
        print(f"{path} {name:8} agree {agree:3.0f}  stray {stray:5.1%}  residual {residual:.2f} px")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("videos", nargs="*", help="files, or folders of images")
    parser.add_argument("--lag", type=int, default=5, help="frames between the two views")
    parser.add_argument("--kinds", nargs="+", default=list(clips.KINDS), choices=clips.KINDS)
    parser.add_argument("--covariances", action="store_true")
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()
    print("Back end:", FeatureTracker().backend)
    for video in args.videos:
        filmed(video, args.lag)
    if args.covariances:
        calibrated(args.seed)
    for kind in () if args.videos or args.covariances else args.kinds:
        rendered(kind, args.seed)
