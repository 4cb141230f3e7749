"""Fit patches to a frame, as kernels/paths/align.cuh does, which defines the words."""

from typing import NamedTuple

import numpy as np

from tracker._cpu.paths.patch import INNER, ROW, SAMPLES, Floats, K, Poses, View, dot, weighted


class Fit(NamedTuple):
    poses: Poses
    costs: Floats
    grid_costs: Floats


class Templates:
    def __init__(self, view: View, patches: Floats, trust: Floats | None = None) -> None:
        self._view = view
        cells = patches.reshape(*patches.shape[:3], ROW, ROW)

        def inner(down: int, across: int) -> Floats:
            part = cells[..., 1 + down : ROW - 1 + down, 1 + across : ROW - 1 + across]
            return part.reshape(*patches.shape[:3], -1)

        own = inner(0, 0)
        weights = own[3] if trust is None else own[3] * trust[..., INNER]
        self._weights = weights / weights.sum(axis=-1, keepdims=True)
        self._mean = weighted(own[:3], self._weights)
        self._colours = own[:3] - self._mean
        self._squares = dot(self._colours, self._colours)
        across, down = (
            0.5 * (inner(0, 1) - inner(0, -1))[:3],
            0.5 * (inner(1, 0) - inner(-1, 0))[:3],
        )
        self._slopes = [each - weighted(each, self._weights) for each in (across, down)]
        across, down = self._slopes
        self._tensor = np.array([dot(across, across), dot(across, down), dot(down, down)])
        self._arms = np.array(
            [[np.full(len(INNER), 1 / spacing), *SAMPLES] for spacing in view.scales.spacings],
            np.float32,
        ).transpose(0, 2, 1)

    def align(self, poses: Poses, steps: int, shift: float = 0, warp: float = 0) -> Fit:
        """`shift` and `warp` are the stiffnesses. With no `warp`, it only shifts."""
        arms = self._arms if warp else self._arms[..., :1]
        count, pairs = len(poses.places), arms.shape[-1]
        products = (arms[..., None] * arms[..., None, :]).reshape(K.GRIDS, -1, pairs**2)
        holds = np.repeat([shift / self._view.scales.unit**2, warp, warp][:pairs], 2)
        travelled = np.zeros((count, 2 * pairs))
        for _ in range(steps):
            residuals, weights, _ = self._compare(poses)
            sums = ((self._tensor * weights) @ products).mean(axis=1)
            matrices = sums[[[0, 1], [1, 2]]].reshape(2, 2, count, pairs, pairs)
            matrices = matrices.transpose(2, 3, 0, 4, 1).reshape(count, 2 * pairs, 2 * pairs)
            pulls = [((dot(each, residuals) * weights) @ arms).mean(0) for each in self._slopes]
            wanted = np.stack(pulls, axis=-1).reshape(count, -1) - holds * travelled
            step = (
                K.OVERSTEP * np.linalg.solve(matrices + np.diag(holds), wanted[..., None])[..., 0]
            )
            travelled += step
            poses = _stepped(poses, step.astype(np.float32))
        grid_costs = np.log(self._compare(poses)[2][..., 0])
        return Fit(poses, grid_costs.mean(axis=0), grid_costs)

    def _compare(self, poses: Poses) -> tuple[Floats, Floats, Floats]:
        """Return the residuals, their weights in the next step, and each grid's mismatch."""
        sampled = self._view.sample_all(poses, SAMPLES)
        seen, weights = sampled[:3], sampled[3] * self._weights
        present = weights.sum(axis=-1, keepdims=True)
        weights /= present
        was, now = weighted(self._colours, weights), weighted(seen, weights)
        seen -= now
        before = np.maximum(weighted(self._squares, weights) - dot(was, was), 0)
        after = weighted(dot(seen, seen), weights)
        gain = np.sqrt((before + K.NOISE) / (after + K.NOISE))
        variance = before + gain**2 * after + K.NOISE
        then, now = self._mean + was + K.BLACK, now + K.BLACK
        tint = now * (then.sum(axis=0) / now.sum(axis=0)) - then

        seen *= gain
        seen -= self._colours
        seen += was + K.TINT * tint
        squared = dot(seen, seen)
        shares = 1 / (1 + squared / (K.OUTLIER * variance))
        weights *= shares
        mismatch = (weighted(squared, weights) + K.PLAIN * K.NOISE) / variance + K.MIN_MISMATCH
        mismatch += K.FADED * (K.NOISE / (before + K.NOISE) - K.NOISE / (after + K.NOISE)) ** 2
        weights *= shares
        weights *= present / (variance * mismatch)
        return seen, weights, mismatch


def _stepped(poses: Poses, step: Floats) -> Poses:
    places, warps = poses.places - poses.warped(step[:, :2]), poses.warps
    if step.shape[1] > 2:
        warps = warps - warps @ step[:, 2:].reshape(-1, 2, 2).transpose(0, 2, 1)
    return Poses(places, warps)
