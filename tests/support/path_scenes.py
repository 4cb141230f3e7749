"""Rendered clips for `follow_points`, with each point's true path."""

import numpy as np

from tests.support.box_scenes import Sprite, render


def grid_of(xs, ys, side):
    """Points from the first x and y to the last."""
    axes = np.meshgrid(np.linspace(*xs, side), np.linspace(*ys, side))
    return np.float32(np.dstack(axes).reshape(-1, 2))


def with_noise(frames, grey_levels=1.5):
    noise = np.random.default_rng(0).normal(0, grey_levels, np.shape(frames))
    return np.uint8((frames + noise).clip(0, 255).round())


def errors(paths, truth):
    return np.linalg.norm(paths.points - truth, axis=2)


def behind_a_bar(queries, speed, texture, width=14):
    """Return frames, true paths, and how deep each point lies behind the bar in each frame.

    The bar crosses x = 60 of a still scene.
    """
    bar, count = Sprite((52 - width, 48), (width, 96), (speed, 0), texture=texture), 42 // speed + 2
    sides = np.array([bar.box(time)[::2] for time in range(count)])
    depths = np.minimum(queries[:, :1] - sides[:, 0], sides[:, 1] - queries[:, :1])
    return render([bar], count, (96, 128)), np.repeat(queries[:, None], count, axis=1), depths
