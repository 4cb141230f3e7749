"""Use an installed package as the README does, in the current folder. install.sh runs this."""

import runpy
import subprocess
import sys
from pathlib import Path

import numpy as np

import tracker

ROOT = Path(__file__).parents[2]
PACKAGE = Path(tracker.__file__).parent


def command(*arguments):
    program = Path(sys.executable).with_name("feature-tracker")
    return subprocess.check_output([program, *arguments], text=True)


def kernel_files(folder):
    return {path.relative_to(folder) for path in folder.glob("kernels/**/*.cu*")}


def main():
    assert PACKAGE.is_relative_to(sys.prefix), PACKAGE
    assert kernel_files(PACKAGE) == kernel_files(ROOT)

    np.set_printoptions(threshold=20)
    example = {"__name__": "__main__"}
    for block in runpy.run_path(str(ROOT / "tests/support/pages.py"))["blocks"](ROOT / "README.md"):
        if block.language == "python":
            exec(block.code, example)
    tracks = example["tracks"]
    assert len(tracks) > 250 and (tracks.ages > 20).sum() > 100

    print(info := command("info"))
    assert tracker.__version__ in info and "cpu" in info

    print(command("track", tracker.sample_video(), "-o", "tracks.npz", "--max-features", "300"))
    saved = tracker.load_tracks("tracks.npz")
    assert len(saved) == sum(1 for _ in tracker.read_video(tracker.sample_video()))
    np.testing.assert_array_equal(saved[-1].ids, tracks.ids)
    np.testing.assert_array_equal(saved[-1].points, tracks.points)


if __name__ == "__main__":
    main()
