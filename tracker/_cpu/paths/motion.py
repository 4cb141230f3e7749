"""Where the dense flow of a step leads points, as in kernels/paths/motion.cuh."""

from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from tracker._contract.dense import DisSettings
from tracker._cpu.flow.dense import flow_between, interpolated
from tracker._cpu.paths.patch import INNER, NEARNESS, SAMPLES, Floats, K

# The flow only proposes, and these take a third of the time that the GPU's settings would.
_QUICK: dict[str, Any] = {"stride": 4, "descents": 12, "refinements": 0}


class Flows:
    """cv2 would enlarge its finest level to the frame's size, so it is given small frames."""

    def __init__(
        self, previous: NDArray[np.uint8], current: NDArray[np.uint8], settings: DisSettings
    ) -> None:
        """The frames come from `shrunk`."""
        self._scale = _scale(settings)
        settings = settings._replace(finest_level=min(settings.finest_level, 1), **_QUICK)
        self._ahead = flow_between(previous, current, None, settings)
        self._back = flow_between(current, previous, None, settings)

    @staticmethod
    def shrunk(colours: NDArray[np.uint8], settings: DisSettings) -> NDArray[np.uint8]:
        grey, scale = cv2.cvtColor(colours, cv2.COLOR_BGR2GRAY), _scale(settings)
        return cv2.resize(grey, None, None, scale, scale, cv2.INTER_AREA)  # type: ignore[return-value]

    def ahead(self, places: Floats) -> Floats:
        return self._at(self._ahead, places)

    def back(self, places: Floats) -> Floats:
        return self._at(self._back, places)

    def companions_velocities(
        self, places: Floats, velocities: Floats, gaps: Floats, unit: float
    ) -> Floats:
        spacings = unit * K.COMPANION_SPACING * (1 + K.COMPANION_GROWTH * gaps)
        flows = self.ahead(places[:, None] + spacings[:, None, None] * SAMPLES.T)
        alike = unit * K.ALIKE + K.ALIKE_SHARE * lengths(velocities)
        likeness = 1 / (1 + (lengths(flows - velocities[:, None]) / alike[:, None]) ** 2)
        weights = NEARNESS[INNER] * np.square(np.square(likeness))
        sums = np.einsum("ns,nsi->ni", weights, flows) + K.INERTIA * velocities
        return np.asarray(sums / (weights.sum(axis=1, keepdims=True) + K.INERTIA))

    def _at(self, flow: Floats, places: Floats) -> Floats:
        return interpolated(flow, (places + 0.5) * self._scale - 0.5) / self._scale


def lengths(vectors: Floats) -> Floats:
    return np.asarray(np.hypot(vectors[..., 0], vectors[..., 1]))


def _scale(settings: DisSettings) -> float:
    return float(0.5 ** max(settings.finest_level - 1, 0))
